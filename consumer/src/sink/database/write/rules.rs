//! What a target table does by itself when it is written: its foreign keys and its triggers.
//!
//! A table is called *synced* if Towpath writes it, by this feed or by another.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::ancestry::TableAncestry;
use towpath_sql::dialect::{ForeignKeySwitch, table_query};
use towpath_sql::error::RowError;
use towpath_sql::foreign_key::ReferentialAction;
use towpath_sql::table::{Table, TableName};
use towpath_wire::{Cause, cause};

use super::grants;
use super::key_graph::{ForeignKeyRule, RulesSubject, SubjectGraph};
use super::trigger_reach::{self, StoredCode};
use super::user_triggers::UserTriggers;

/// The foreign keys and triggers of one target table, and the ways to bypass them.
#[derive(Default, PartialEq)]
pub(crate) struct TableRules {
    /// The table's description. `None` if it does not exist yet.
    pub(crate) table: Option<Table>,
    /// The foreign keys by which this table refers to its parents.
    pub(super) parents: Vec<ForeignKeyRule>,
    /// The foreign keys by which children refer to this table.
    pub(super) children: Vec<ForeignKeyRule>,
    pub(super) triggers: UserTriggers,
    /// The tables of this write that its triggers are known to write too. The table itself may be
    /// among them.
    pub(crate) writes_into: Vec<TableName>,
    /// The unique keys that the switch also turns off. Each is a name, and the condition that the
    /// row `written` breaks the key.
    pub(super) deferrable_uniques: Vec<(String, String)>,
    /// How foreign keys are switched off, if the engine can do that and the account has the right.
    pub(super) switch: Option<ForeignKeySwitch>,
    /// The GRANT that the account lacks to use the switch.
    pub(crate) missing_switch_grant: Option<String>,
}

impl TableRules {
    /// Reads the rules of each subject, and finds the order in which to write the tables.
    ///
    /// `others` are the tables that other feeds write.
    pub(crate) async fn read(
        db: &mut Database,
        subjects: &[RulesSubject<'_>],
        others: &[TableName],
    ) -> Result<(Vec<Self>, TableAncestry)> {
        let graph = SubjectGraph::read(db, subjects, others).await?;
        let missing_switch_grant = grants::missing_for_switch(db).await?;
        let default_schema = db.default_schema().await?;
        let mut code = None;
        let mut all = Vec::new();
        for (index, subject) in subjects.iter().enumerate() {
            let missing_grant = missing_switch_grant.clone();
            let mut rules = Self::read_own(db, subject.target, missing_grant, &mut code).await?;
            rules.parents = graph.rules_where(|edge| edge.child == Some(index));
            rules.children = graph.rules_where(|edge| edge.parent == Some(index));
            rules.writes_into = rules.tables_written(subject.target, subjects, &default_schema);
            all.push(rules);
        }
        let order = graph.write_order(
            |table| &all[table].writes_into,
            |table| &all[table].children,
        );
        Ok((all, order))
    }

    /// The subjects that the triggers of this table, `own`, are known to write, sorted.
    fn tables_written(
        &self,
        own: &TableName,
        subjects: &[RulesSubject],
        default_schema: &Option<String>,
    ) -> Vec<TableName> {
        let qualified = |table: &TableName| TableName {
            schema: table.schema.clone().or(default_schema.clone()),
            ..table.clone()
        };
        let mut written: Vec<TableName> = subjects
            .iter()
            .map(|subject| subject.target)
            .filter(|target| self.triggers.reach.includes(&qualified(target)))
            .cloned()
            .collect();
        if self.writes_only_own_row(&qualified(own)) {
            written.retain(|target| target != own);
        }
        written.sort_by_key(ToString::to_string);
        written
    }

    /// Reads those rules that do not depend on other tables.
    async fn read_own(
        db: &mut Database,
        name: &TableName,
        missing_grant: Option<String>,
        code: &mut Option<StoredCode>,
    ) -> Result<Self> {
        let catalogue = db.dialect.catalogue();
        let table = db.describe(name).await?;
        db.require_all_rows_visible(name).await?;
        let uniques = match catalogue.deferrable_uniques {
            Some(query) => db.rows(table_query(query, name)).await?,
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
                .dialect
                .foreign_key_switch()
                .filter(|_| missing_grant.is_none()),
            missing_switch_grant: missing_grant,
            ..Self::default()
        })
    }

    /// Whether its triggers write no row of it but the one that fired them. Reading back covers
    /// that row.
    fn writes_only_own_row(&self, name: &TableName) -> bool {
        let uniques = self.table.iter().flat_map(|table| &table.uniques);
        let single = uniques
            .filter(|unique| unique.len() == 1)
            .map(|unique| unique[0].to_lowercase());
        let texts = Vec::from_iter(self.triggers.visible.iter().map(|trigger| &trigger.text));
        let keys = Vec::from_iter(single.chain(["rowid".into()]));
        trigger_reach::write_only_own_row(&texts, name, &keys)
    }

    /// The GRANT that the account lacks to see the table's triggers.
    pub(crate) fn missing_trigger_grant(&self) -> Option<&str> {
        self.triggers.missing_grant.as_deref()
    }

    /// Texts that stand for all that decides which rows the table accepts. When they change, a row
    /// that was refused may be accepted.
    pub(crate) fn outline(&self) -> Vec<&str> {
        let keys = self
            .parents
            .iter()
            .chain(&self.children)
            .map(|reference| &reference.key.name);
        let triggers = self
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
        keys.chain(triggers)
            .chain(uniques)
            .chain(grants)
            .map(String::as_str)
            .collect()
    }

    pub(super) fn has_foreign_keys(&self) -> bool {
        !self.parents.is_empty() || !self.children.is_empty()
    }

    /// Whether the switch is available, and also keeps triggers from firing.
    pub(super) fn can_stop_triggers(&self) -> bool {
        self.switch.is_some_and(|switch| switch.stops_triggers)
    }

    /// Whether every write stops the table's triggers. The rows that those would write into synced
    /// tables come from the source instead.
    pub(super) fn is_always_unchecked(&self) -> bool {
        !self.writes_into.is_empty() && self.can_stop_triggers()
    }

    /// Whether an ordinary write of the table may fire a trigger.
    pub(crate) fn usually_fires_triggers(&self) -> bool {
        self.triggers.may_fire(self.is_always_unchecked())
    }

    /// Whether its triggers may write tables that cannot be determined.
    pub(crate) fn has_opaque_triggers(&self) -> bool {
        self.triggers.reach.is_opaque
    }

    /// Whether a delete must cascade into a table that is not synced.
    pub(super) fn cascades_outside(&self) -> bool {
        self.children
            .iter()
            .any(|child| !child.is_synced && child.key.on_delete != ReferentialAction::Restrict)
    }

    /// Whether a row can be deleted and inserted again without a trigger or a foreign key acting on
    /// that.
    pub(super) fn can_replace_quietly(&self) -> bool {
        let can_uncheck = self.switch.is_some();
        !self.triggers.may_fire(can_uncheck) && (can_uncheck || self.children.is_empty())
    }

    /// Names a foreign key or trigger that is likely to refuse or alter the source's rows, unless
    /// it is bypassed.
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

    /// Says why a row is refused, and names the right that might have let it in.
    pub(super) fn explain(&self, fault: &RowError) -> Cause {
        let has_rules = self.has_foreign_keys() || self.triggers.may_fire(false);
        match &self.missing_switch_grant {
            Some(grant) if fault.is_conflict && has_rules => cause!(
                "advice-same-keys",
                "{fault}; if the source has the same keys, have a DBA run {grant}",
                fault,
                grant
            ),
            _ => Cause::from_display(fault),
        }
    }

    /// The tables that are read to check this table's foreign keys.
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
