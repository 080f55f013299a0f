//! What a target table does by itself when it is written: its foreign keys and its triggers.

use anyhow::Result;
use towpath_wire::{Cause, cause};

use super::{
    reach::{self, StoredCode},
    reactions::UserTriggers,
};
use crate::{
    Database,
    ancestry::Ancestry,
    database::about,
    engine::ForeignKeySwitch,
    error::RowError,
    foreign_key::{ForeignKey, ForeignKeyEnd, ReferentialAction},
    table::{Table, TableName},
};

/// A cascade is followed through at most so many tables that Towpath does not write.
const MAX_CASCADE_DEPTH: usize = 4;

/// A table that is to be written.
pub(crate) struct RulesSubject<'a> {
    pub(crate) target: &'a TableName,
    /// Where its rows come from, if it gets all of them.
    pub(crate) source: Option<&'a Table>,
}

#[derive(Default, PartialEq)]
pub(crate) struct TableRules {
    /// `None` while it is not made.
    pub(crate) table: Option<Table>,
    /// The foreign keys of which it is the child, and those of which it is the parent.
    pub(super) parents: Vec<ForeignKeyRule>,
    pub(super) children: Vec<ForeignKeyRule>,
    pub(super) triggers: UserTriggers,
    /// The tables that Towpath writes, and that its triggers are known to write too. It may be among them itself.
    pub(crate) writes_into: Vec<TableName>,
    /// Each by its name, with the condition that the row `written` breaks it.
    pub(super) deferrable_uniques: Vec<(String, String)>,
    /// How foreign keys are switched off, if the engine can do that and the account may.
    pub(super) switch: Option<ForeignKeySwitch>,
    /// What the account lacks for that.
    pub(crate) missing_switch_grant: Option<String>,
}

#[derive(PartialEq)]
pub(super) struct ForeignKeyRule {
    pub(super) key: ForeignKey,
    /// Towpath writes both its tables. So the source says what becomes of the children, and no cascade may.
    pub(super) is_synced: bool,
    /// Otherwise, each chain of foreign keys by which a delete cascades from its child on into a table that Towpath writes.
    pub(super) indirect_cascades: Vec<Vec<ForeignKey>>,
    /// It is part of a circle, whose tables cannot be filled one after the other.
    is_circular: bool,
    /// The source has that circle too, and answers for it.
    pub(super) is_trusted: bool,
}

impl TableRules {
    /// The rules of each table, and the order in which to write them. `others` are those that other feeds write.
    pub(crate) async fn read(
        db: &mut Database,
        subjects: &[RulesSubject<'_>],
        others: &[TableName],
    ) -> Result<(Vec<Self>, Ancestry)> {
        let keys = db
            .foreign_keys(subjects.iter().map(|subject| subject.target).collect())
            .await?;
        let mut names = Vec::new();
        for subject in subjects {
            names.push(db.locate(subject.target, &keys).await?);
        }
        let index = |end: &ForeignKeyEnd| {
            names
                .iter()
                .position(|name| name.may_be(&end.root) || name.may_be(&end.table))
        };
        let indexes = Vec::from_iter(
            keys.iter()
                .map(|key| (index(&key.child), index(&key.parent))),
        );
        let is_parent = |child, parent| indexes.contains(&(Some(child), Some(parent)));
        let by_keys = Ancestry::new(subjects.len(), is_parent);
        let is_synced = |key: &ForeignKey| {
            index(&key.child).is_some() || others.iter().any(|other| other.may_be(&key.child.root))
        };
        let reference = |(key, indexes): (&ForeignKey, &(Option<usize>, Option<usize>))| {
            let circle = indexes
                .0
                .zip(indexes.1)
                .filter(|(child, parent)| by_keys.descends(*parent, *child));
            let sources = circle
                .and_then(|(child, parent)| subjects[child].source.zip(subjects[parent].source));
            ForeignKeyRule {
                key: key.clone(),
                is_synced: is_synced(key),
                indirect_cascades: indirect_cascades(&mut vec![key], &keys, &is_synced),
                is_circular: circle.is_some(),
                is_trusted: sources.is_some_and(|(child, parent)| child.points_to(&parent.name)),
            }
        };

        let missing_grant = db.missing_grant_to_uncheck().await?;
        let home = db.home().await?;
        let qualified = |table: &TableName| TableName {
            schema: table.schema.clone().or(home.clone()),
            ..table.clone()
        };
        let mut code = None;
        let mut all = Vec::new();
        for (own, subject) in subjects.iter().enumerate() {
            let mut rules =
                Self::read_own(db, subject.target, missing_grant.clone(), &mut code).await?;
            let keys = keys.iter().zip(&indexes);
            rules.parents = keys
                .clone()
                .filter(|(_, indexes)| indexes.0 == Some(own))
                .map(reference)
                .collect();
            rules.children = keys
                .filter(|(_, indexes)| indexes.1 == Some(own))
                .map(reference)
                .collect();
            let is_written = |other: &&TableName| rules.triggers.reach.includes(&qualified(other));
            rules.writes_into = subjects
                .iter()
                .map(|other| other.target)
                .filter(is_written)
                .cloned()
                .collect();
            if rules.writes_only_own_row(&qualified(subject.target)) {
                rules.writes_into.retain(|other| other != subject.target);
            }
            rules.writes_into.sort_by_key(ToString::to_string);
            all.push(rules);
        }
        // A trigger that adds rows to another table would find them taken, if that table came first.
        let is_filled_by = |table: usize, writer: usize| {
            all[writer].writes_into.contains(subjects[table].target)
                && !by_keys.descends(writer, table)
        };
        let is_reached_from = |table: usize, ancestor: usize| {
            let chains = all[ancestor]
                .children
                .iter()
                .flat_map(|child| &child.indirect_cascades);
            chains
                .filter_map(|chain| chain.last())
                .any(|key| index(&key.child) == Some(table))
        };
        let order = Ancestry::new(subjects.len(), |late, early| {
            is_parent(late, early) || is_filled_by(late, early) || is_reached_from(late, early)
        });
        Ok((all, order))
    }

    /// All but what concerns other tables.
    async fn read_own(
        db: &mut Database,
        name: &TableName,
        missing_grant: Option<String>,
        code: &mut Option<StoredCode>,
    ) -> Result<Self> {
        let catalogue = db.engine.catalogue();
        let table = db.describe(name).await?;
        db.require_full_sight(name).await?;
        let uniques = match catalogue.deferrable_uniques {
            Some(query) => db.rows(about(query, name)).await?,
            None => Vec::new(),
        };
        Ok(Self {
            table,
            triggers: UserTriggers::read(db, name, code).await?,
            deferrable_uniques: uniques
                .iter()
                .map(|row| (row[0].to_string(), row[1].to_string()))
                .collect(),
            switch: db
                .engine
                .foreign_key_switch()
                .filter(|_| missing_grant.is_none()),
            missing_switch_grant: missing_grant,
            ..Self::default()
        })
    }

    /// Whether its triggers write no other row of it than their own, which is read back.
    fn writes_only_own_row(&self, name: &TableName) -> bool {
        let uniques = self.table.iter().flat_map(|table| &table.uniques);
        let single = uniques
            .filter(|unique| unique.len() == 1)
            .map(|unique| unique[0].to_lowercase());
        let texts = Vec::from_iter(self.triggers.visible.iter().map(|trigger| &trigger.text));
        reach::write_only_own_row(
            &texts,
            name,
            &Vec::from_iter(single.chain(["rowid".into()])),
        )
    }

    /// The GRANT that the account lacks to see its triggers.
    pub(crate) fn missing_trigger_grant(&self) -> Option<&str> {
        self.triggers.missing_grant.as_deref()
    }

    /// What decides which rows it takes, in short. When that changes, a row that was refused may no longer be.
    pub(crate) fn outline(&self) -> Vec<&str> {
        let keys = self
            .parents
            .iter()
            .chain(&self.children)
            .map(|reference| &reference.key.name);
        let reactions = self
            .triggers
            .visible
            .iter()
            .flat_map(|trigger| &trigger.text);
        let uniques = self
            .table
            .iter()
            .flat_map(|table| table.uniques.iter().flatten());
        let grants = self
            .missing_switch_grant
            .iter()
            .chain(&self.triggers.missing_grant);
        keys.chain(reactions)
            .chain(uniques)
            .chain(grants)
            .map(String::as_str)
            .collect()
    }

    pub(super) fn has_foreign_keys(&self) -> bool {
        !self.parents.is_empty() || !self.children.is_empty()
    }

    /// Whether its triggers are kept from firing. What they would write into other tables comes from the source.
    pub(super) fn is_always_unchecked(&self) -> bool {
        !self.writes_into.is_empty()
            && self
                .switch
                .is_some_and(|unchecked| unchecked.stops_triggers)
    }

    /// Whether an ordinary write of it may set off a trigger.
    pub(crate) fn usually_fires_triggers(&self) -> bool {
        self.triggers.may_fire(self.is_always_unchecked())
    }

    /// Whether its triggers may write any table, for all that can be told.
    pub(crate) fn has_opaque_triggers(&self) -> bool {
        self.triggers.reach.is_opaque
    }

    /// Whether a delete is to cascade into a table that Towpath does not write.
    pub(super) fn cascades_outside(&self) -> bool {
        self.children
            .iter()
            .any(|child| !child.is_synced && child.key.on_delete != ReferentialAction::Restrict)
    }

    /// Whether a row can be deleted and added again without a trigger or a foreign key acting on that.
    pub(super) fn can_replace_quietly(&self) -> bool {
        let can_uncheck = self.switch.is_some();
        !self.triggers.may_fire(can_uncheck) && (can_uncheck || self.children.is_empty())
    }

    /// What is likely to refuse or alter the source's rows unless it is bypassed.
    pub(crate) fn obstacle(&self) -> Option<Cause> {
        let is_obstacle = |child: &&ForeignKeyRule| child.is_circular || child.would_cascade(true);
        let by_key = self.children.iter().find(is_obstacle).map(|child| {
            cause!(
                "the-foreign-key",
                "the foreign key {name}",
                name = child.key.name
            )
        });
        by_key.or(self.triggers.visible.first().map(|trigger| {
            cause!(
                "the-trigger",
                "the trigger or rule {name}",
                name = trigger.name
            )
        }))
    }

    /// Why a row is refused, and the right that might have let it in.
    pub(super) fn explain(&self, fault: &RowError) -> Cause {
        let has_rules = self.has_foreign_keys() || self.triggers.may_fire(false);
        match self
            .missing_switch_grant
            .as_ref()
            .filter(|_| fault.is_conflict && has_rules)
        {
            Some(grant) => cause!(
                "advice-same-keys",
                "{fault}; if the source has the same keys, have a DBA run {grant}",
                fault,
                grant
            ),
            None => Cause::shown(fault),
        }
    }

    /// The tables that are read to check its foreign keys.
    pub(crate) fn related_tables(&self) -> impl Iterator<Item = &TableName> {
        let parents = self.parents.iter().map(|parent| &parent.key.parent.table);
        let keys = self
            .children
            .iter()
            .flat_map(|child| child.indirect_cascades.iter().flatten().chain([&child.key]));
        parents.chain(keys.map(|key| &key.child.table))
    }

    pub(crate) fn is_its_own_parent(&self) -> bool {
        self.parents
            .iter()
            .any(|parent| parent.key.parent.root == parent.key.child.root)
    }
}

impl ForeignKeyRule {
    /// Whether it would change or delete rows that only the source may.
    pub(super) fn would_cascade(&self, is_removal: bool) -> bool {
        match is_removal {
            true => {
                (self.is_synced && self.key.on_delete != ReferentialAction::Restrict)
                    || !self.indirect_cascades.is_empty()
            }
            false => self.is_synced && self.key.on_update != ReferentialAction::Restrict,
        }
    }
}

/// The chains that lead on from the last key of `path`. See [`ForeignKeyRule::indirect_cascades`].
fn indirect_cascades<'k>(
    path: &mut Vec<&'k ForeignKey>,
    keys: &'k [ForeignKey],
    is_synced: &dyn Fn(&ForeignKey) -> bool,
) -> Vec<Vec<ForeignKey>> {
    let last = path[path.len() - 1];
    let mut chains = Vec::new();
    if is_synced(last)
        || last.on_delete != ReferentialAction::Cascade
        || path.len() > MAX_CASCADE_DEPTH
    {
        return chains;
    }
    for next in keys.iter().filter(|next| {
        next.parent.root == last.child.root && next.on_delete != ReferentialAction::Restrict
    }) {
        path.push(next);
        if is_synced(next) {
            chains.push(path[1..].iter().copied().cloned().collect());
        }
        chains.extend(indirect_cascades(path, keys, is_synced));
        path.pop();
    }
    chains
}

impl Database {
    /// The name with its schema, where these foreign keys have a namesake that it must be told from.
    async fn locate(&mut self, table: &TableName, keys: &[ForeignKey]) -> Result<TableName> {
        let mut ends = keys
            .iter()
            .flat_map(|key| [&key.child.root, &key.parent.root]);
        if table.schema.is_some() || !ends.any(|end| end.may_be(table)) {
            return Ok(table.clone());
        }
        let qualified = TableName {
            schema: self.home().await?,
            ..table.clone()
        };
        Ok(if self.describe(&qualified).await?.is_some() {
            qualified
        } else {
            table.clone()
        })
    }
}
