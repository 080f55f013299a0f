//! A trigger log, which is the table into which triggers write the keys that change, and the
//! triggers that a log needs.

use std::sync::Arc;

use towpath_sql::dialect::join_sql;
use towpath_sql::foreign_key::ForeignKey;
use towpath_sql::table::{Column, TableName};
use towpath_sql::value::Row;

/// The trail of an entry from a trigger that could not log its keys.
pub(crate) const LOST_TRAIL: &str = "!";

/// The trail of an entry that stands for rows which were changed by a cascade too long to follow.
pub(crate) const UNSEEN_TRAIL: &str = "?";

/// The events that every log has a trigger for.
pub(super) const EVENTS: [&str; 3] = ["insert", "update", "delete"];

/// The trigger log of one shared table. Its columns are `id`, `trail`, and then `c0`, `c1` and so
/// on.
pub(crate) struct TriggerLog {
    pub(crate) name: TableName,
    /// The shared table.
    pub(crate) shared_table: TableName,
    /// The columns of the shared table whose values are logged.
    pub(crate) columns: Vec<Column>,
    /// The rows of the [`super::TriggerDialect::facts_query`] query.
    pub(crate) facts: Vec<Row>,
    /// The database's foreign keys, if [`super::TriggerDialect::misses_cascades`].
    pub(crate) foreign_keys: Arc<[ForeignKey]>,
    /// The account as which MySQL's triggers run, if not the one that creates them.
    pub(crate) definer: Option<&'static str>,
}

impl TriggerLog {
    /// A trigger on the shared table that fires for ordinary writes.
    pub(super) fn trigger(&self, suffix: &str) -> WantedTrigger {
        WantedTrigger {
            name: format!("{}_{suffix}", self.name.name),
            table: self.shared_table.clone(),
            modes: "OA",
        }
    }

    /// Joins one piece of SQL for each logged column. `item` gets the column's name in the log, and
    /// the column of the shared table.
    pub(super) fn list_columns(
        &self,
        item: impl Fn(String, &Column) -> String,
        separator: &str,
    ) -> String {
        join_sql(
            self.columns
                .iter()
                .enumerate()
                .map(|(index, column)| item(format!("c{index}"), column)),
            separator,
        )
    }

    /// The list of columns for an INSERT into the log.
    pub(super) fn insert_columns(&self) -> String {
        format!("(trail, {})", self.list_columns(|name, _| name, ", "))
    }
}

/// A trigger that a log needs.
pub(crate) struct WantedTrigger {
    pub(crate) name: String,
    pub(crate) table: TableName,
    /// The modes that are acceptable, in PostgreSQL's letters: it fires for (O)rdinary writes, for
    /// those of a (R)eplica, or (A)lways.
    pub(super) modes: &'static str,
}

impl WantedTrigger {
    /// Whether it is installed, in an acceptable mode.
    pub(crate) fn is_among(&self, present: &[InstalledTrigger]) -> bool {
        present
            .iter()
            .any(|other| other.name == self.name && self.modes.contains(&other.mode))
    }
}

/// An installed trigger: one row of the dialect's `triggers` query.
pub(crate) struct InstalledTrigger {
    pub(crate) name: String,
    pub(crate) mode: String,
    /// A value that changes when the trigger is created anew.
    pub(crate) identity: String,
}
