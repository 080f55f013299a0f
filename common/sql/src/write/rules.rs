//! What a target table does by itself when it is written: its foreign keys and its triggers.

use anyhow::Result;

use crate::{
    Database,
    ancestry::Ancestry,
    database::about,
    engine::Unchecked,
    foreign_key::{Action, End, ForeignKey},
    table::{Table, TableName},
};

/// A table that is to be written.
pub(crate) struct Subject<'a> {
    pub(crate) target: &'a TableName,
    /// Where its rows come from, if it gets all of them.
    pub(crate) source: Option<&'a Table>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Rules {
    /// `None` while it is not made.
    pub(crate) table: Option<Table>,
    /// The foreign keys of which it is the child, and those of which it is the parent.
    pub(super) parents: Vec<Reference>,
    pub(super) children: Vec<Reference>,
    pub(super) reactions: Vec<Reaction>,
    /// The other tables that Towpath writes, and that its triggers write too.
    pub(crate) writes_into: Vec<TableName>,
    /// Each by its name, with the condition that the row `written` breaks it.
    pub(super) deferrable_uniques: Vec<(String, String)>,
    /// How foreign keys are switched off, if the engine can do that and the account may.
    pub(super) unchecked: Option<Unchecked>,
    /// What the account lacks for that.
    pub(crate) missing_grant: Option<String>,
}

#[derive(PartialEq)]
pub(super) struct Reference {
    pub(super) key: ForeignKey,
    /// Towpath writes both its tables. So the source says what becomes of the children, and no cascade may.
    pub(super) is_synced: bool,
    /// It is part of a circle, whose tables cannot be filled one after the other.
    is_circular: bool,
    /// The source has that circle too, and answers for it.
    pub(super) is_trusted: bool,
}

/// A trigger or a rule.
#[derive(PartialEq)]
pub(super) struct Reaction {
    pub(super) name: String,
    pub(super) text: String,
}

impl Rules {
    /// The rules of each table, and the order in which to write them. `others` are those that other feeds write.
    pub(crate) async fn read(
        db: &mut Database,
        subjects: &[Subject<'_>],
        others: &[TableName],
    ) -> Result<(Vec<Self>, Ancestry)> {
        let keys = db.foreign_keys(subjects.iter().map(|subject| subject.target).collect()).await?;
        let mut names = Vec::new();
        for subject in subjects {
            names.push(db.locate(subject.target, &keys).await?);
        }
        let place =
            |end: &End| names.iter().position(|name| name.may_be(&end.root) || name.may_be(&end.table));
        let places = Vec::from_iter(keys.iter().map(|key| (place(&key.child), place(&key.parent))));
        let is_parent = |child, parent| places.contains(&(Some(child), Some(parent)));
        let by_keys = Ancestry::new(subjects.len(), is_parent);
        let reference = |(key, places): (&ForeignKey, &(Option<usize>, Option<usize>))| {
            let circle = places.0.zip(places.1).filter(|(child, parent)| by_keys.descends(*parent, *child));
            let sources =
                circle.and_then(|(child, parent)| subjects[child].source.zip(subjects[parent].source));
            let is_trusted = sources.is_some_and(|(child, parent)| child.points_to(&parent.name));
            let is_synced = places.0.is_some() || others.iter().any(|other| other.may_be(&key.child.root));
            Reference { key: key.clone(), is_synced, is_circular: circle.is_some(), is_trusted }
        };

        let missing_grant = db.missing_grant_to_uncheck().await?;
        let mut all = Vec::new();
        for (own, subject) in subjects.iter().enumerate() {
            let mut rules = Self::of(db, subject.target, missing_grant.clone()).await?;
            let keys = keys.iter().zip(&places);
            rules.parents = keys.clone().filter(|(_, places)| places.0 == Some(own)).map(reference).collect();
            rules.children = keys.filter(|(_, places)| places.1 == Some(own)).map(reference).collect();
            let written =
                Vec::from_iter(rules.reactions.iter().flat_map(|reaction| tables_written_by(&reaction.text)));
            let targets = subjects.iter().map(|other| other.target).filter(|other| *other != subject.target);
            rules.writes_into =
                targets.filter(|other| written.contains(&other.name.to_lowercase())).cloned().collect();
            rules.writes_into.sort_by_key(ToString::to_string);
            all.push(rules);
        }
        // A trigger that adds rows to another table would find them taken, if that table came first.
        let is_filled_by = |table: usize, writer: usize| {
            all[writer].writes_into.contains(subjects[table].target) && !by_keys.descends(writer, table)
        };
        let order =
            Ancestry::new(subjects.len(), |late, early| is_parent(late, early) || is_filled_by(late, early));
        Ok((all, order))
    }

    /// All but what concerns other tables.
    async fn of(db: &mut Database, name: &TableName, missing_grant: Option<String>) -> Result<Self> {
        let catalogue = db.engine.catalogue();
        let table = db.describe(name).await?;
        db.require_full_sight(name).await?;
        let reactions = db.rows(about(catalogue.reactions, name)).await?;
        let uniques = match catalogue.deferrable_uniques {
            Some(query) => db.rows(about(query, name)).await?,
            None => Vec::new(),
        };
        Ok(Self {
            table,
            reactions: reactions
                .iter()
                .map(|row| Reaction { name: row[0].to_string(), text: row[1].to_string() })
                .collect(),
            deferrable_uniques: uniques.iter().map(|row| (row[0].to_string(), row[1].to_string())).collect(),
            unchecked: db.engine.unchecked().filter(|_| missing_grant.is_none()),
            missing_grant,
            ..Self::default()
        })
    }

    /// What decides which rows it takes, in short. When that changes, a row that was refused may no longer be.
    pub(crate) fn outline(&self) -> Vec<&str> {
        let keys = self.parents.iter().chain(&self.children).map(|reference| &reference.key.name);
        let reactions = self.reactions.iter().map(|reaction| &reaction.text);
        let uniques = self.table.iter().flat_map(|table| table.uniques.iter().flatten());
        keys.chain(reactions).chain(uniques).chain(&self.missing_grant).map(String::as_str).collect()
    }

    pub(super) fn has_foreign_keys(&self) -> bool {
        !self.parents.is_empty() || !self.children.is_empty()
    }

    /// Whether its triggers never fire. What they would write into other tables comes from the source.
    pub(crate) fn is_always_unchecked(&self) -> bool {
        !self.writes_into.is_empty() && self.unchecked.is_some_and(|unchecked| unchecked.stops_triggers)
    }

    /// What is likely to refuse or alter the source's rows unless it is bypassed.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let is_obstacle = |child: &&Reference| child.is_circular || child.would_cascade(true);
        let by_key =
            self.children.iter().find(is_obstacle).map(|child| format!("the foreign key {}", child.key.name));
        by_key.or(self.reactions.first().map(|reaction| format!("the trigger {}", reaction.name)))
    }

    /// The tables that are read to check its foreign keys.
    pub(crate) fn relatives(&self) -> impl Iterator<Item = &TableName> {
        let parents = self.parents.iter().map(|parent| &parent.key.parent.table);
        parents.chain(self.children.iter().map(|child| &child.key.child.table))
    }

    pub(crate) fn is_its_own_parent(&self) -> bool {
        self.parents.iter().any(|parent| parent.key.parent.root == parent.key.child.root)
    }
}

impl Reference {
    /// Whether it would change or delete rows that only the source may.
    pub(super) fn would_cascade(&self, removes: bool) -> bool {
        self.is_synced && (if removes { self.key.on_delete } else { self.key.on_update }) != Action::Restrict
    }
}

impl Database {
    /// The name with its schema, where these foreign keys have a namesake that it must be told from.
    async fn locate(&mut self, table: &TableName, keys: &[ForeignKey]) -> Result<TableName> {
        let mut ends = keys.iter().flat_map(|key| [&key.child.root, &key.parent.root]);
        if table.schema.is_some() || !ends.any(|end| end.may_be(table)) {
            return Ok(table.clone());
        }
        let at_home = TableName { schema: self.home().await?, ..table.clone() };
        Ok(if self.describe(&at_home).await?.is_some() { at_home } else { table.clone() })
    }
}

/// The names, in lower case, that follow INTO, UPDATE or DELETE FROM in a trigger's text.
fn tables_written_by(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace(['"', '`', '[', ']'], "");
    let is_in_name = |sign: char| sign.is_alphanumeric() || "_$.-".contains(sign);
    let words = text.split(|sign| !is_in_name(sign)).filter(|word| !["", "only", "ignore"].contains(word));
    let words = Vec::from_iter([""].into_iter().chain(words));
    let written =
        words.windows(3).filter(|three| matches!(three, [_, "into" | "update", _] | ["delete", "from", _]));
    written.filter_map(|three| three[2].rsplit('.').next()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_a_trigger_only_reads_is_not_written_by_it() {
        let text = "UPDATE ONLY \"Hydro\".total SET n = (SELECT count(*) FROM gauge); INSERT IGNORE INTO `log`(n) VALUES (1);
            DELETE FROM queue WHERE id = OLD.id";
        assert_eq!(tables_written_by(text), ["total", "log", "queue"]);
    }
}
