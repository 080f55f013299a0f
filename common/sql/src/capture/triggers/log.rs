//! A trigger log, and the triggers that fill it.

use std::sync::Arc;

use crate::{
    dialect::list,
    foreign_key::ForeignKey,
    table::{Column, TableName},
    value::Row,
};

pub(crate) const LOST: &str = "!";

/// The trail of an entry that stands for rows of its table which were changed by a cascade too long
/// to follow.
pub(crate) const UNSEEN: &str = "?";

pub(super) const EVENTS: [&str; 3] = ["insert", "update", "delete"];

/// A change table of Towpath's. Its columns are `id`, `trail`, and `c0`, `c1` and so on.
pub(crate) struct Log {
    pub(crate) name: TableName,
    /// The table that it is about, and the columns of that which it notes.
    pub(crate) of: TableName,
    pub(crate) columns: Vec<Column>,
    /// The answer to [`Triggers::facts`].
    pub(crate) facts: Vec<Row>,
    /// The database's foreign keys, where [`Triggers::misses_cascades`].
    pub(crate) foreign_keys: Arc<[ForeignKey]>,
    /// The account as which MySQL's triggers are to run, if not the one that makes them.
    pub(crate) definer: Option<&'static str>,
}

impl Log {
    /// One on its own table that fires for ordinary writes.
    pub(super) fn trigger(&self, suffix: &str) -> Trigger {
        Trigger {
            name: format!("{}_{suffix}", self.name.name),
            table: self.of.clone(),
            modes: "OA",
        }
    }

    /// One item for each column, given its name in the change table.
    pub(super) fn list_columns(
        &self,
        item: impl Fn(String, &Column) -> String,
        between: &str,
    ) -> String {
        list(
            self.columns
                .iter()
                .enumerate()
                .map(|(index, column)| item(format!("c{index}"), column)),
            between,
        )
    }

    /// What follows `INSERT INTO` and the change table's name.
    pub(super) fn insert_columns(&self) -> String {
        format!("(trail, {})", self.list_columns(|name, _| name, ", "))
    }
}

/// A trigger that a table needs.
pub(crate) struct Trigger {
    pub(crate) name: String,
    pub(crate) table: TableName,
    /// The modes that will do, in PostgreSQL's letters: it fires for Ordinary writes, for those of
    /// a Replica, or Always.
    pub(super) modes: &'static str,
}

impl Trigger {
    pub(crate) fn is_among(&self, present: &[Present]) -> bool {
        present
            .iter()
            .any(|other| other.name == self.name && self.modes.contains(&other.mode))
    }
}

/// A row of [`crate::engine::Catalogue::triggers`].
pub(crate) struct Present {
    pub(crate) name: String,
    pub(crate) mode: String,
    pub(crate) identity: String,
}
