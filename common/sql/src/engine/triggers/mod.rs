//! The triggers that note which keys of a table change, and what the catalogue shows of the changes that fire none.
//!
//! On PostgreSQL and MySQL they let the application's write through, whatever becomes of the table's
//! columns. If they cannot note its keys, they leave an entry whose trail is [`LOST`].

mod cascades;
mod mysql;
mod oracle;
mod postgres;
mod sql_server;
mod sqlite;

pub(super) use {
    mysql::MySqlTriggers, oracle::OracleTriggers, postgres::PostgresTriggers,
    sql_server::SqlServerTriggers, sqlite::SqliteTriggers,
};

use std::{collections::BTreeSet, sync::Arc};

use super::{DiagnosticQuery, list};
use crate::{
    foreign_key::ForeignKey,
    table::{Column, TableName},
    value::Row,
};

pub(crate) const LOST: &str = "!";
/// The trail of an entry that stands for rows of its table which were changed by a cascade too long to follow.
pub(crate) const UNSEEN: &str = "?";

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

/// A trigger that a table needs.
pub(crate) struct Trigger {
    pub(crate) name: String,
    pub(crate) table: TableName,
    /// The modes that will do, in PostgreSQL's letters: it fires for Ordinary writes, for those of a Replica, or Always.
    modes: &'static str,
}

/// A row of [`crate::engine::Catalogue::triggers`].
pub(crate) struct Present {
    pub(crate) name: String,
    pub(crate) mode: String,
    pub(crate) identity: String,
}

impl Trigger {
    pub(crate) fn is_among(&self, present: &[Present]) -> bool {
        present
            .iter()
            .any(|other| other.name == self.name && self.modes.contains(&other.mode))
    }
}

const EVENTS: [&str; 3] = ["insert", "update", "delete"];

pub(crate) trait Triggers: Sync {
    /// A query for the schema in which this connection makes its tables.
    fn home(&self) -> &'static str;

    /// A query about a table, for what its triggers depend on besides the columns that they note.
    fn facts(&self) -> Option<&'static str> {
        None
    }

    /// Whether a foreign key's cascade fires no trigger.
    fn misses_cascades(&self) -> bool {
        false
    }

    /// All that it takes to note every write.
    fn wanted(&self, log: &Log) -> Vec<Trigger> {
        EVENTS.map(|event| log.trigger(event)).into()
    }

    /// Whether these triggers of the table note at least an INSERT, UPDATE or DELETE that names it.
    fn see_ordinary_writes(&self, log: &Log, present: &[Present]) -> bool {
        EVENTS
            .iter()
            .all(|event| log.trigger(event).is_among(present))
    }

    /// A query about a table, for a row if a trigger of Towpath's is in a state that fails the application's writes. It says why.
    fn broken(&self) -> Option<DiagnosticQuery> {
        None
    }

    /// What an account must be granted on a table to see its triggers.
    fn right_to_see(&self) -> Option<&'static str> {
        None
    }

    /// A query about an account, for a row if a setting of the server is likely to keep it from making triggers.
    fn obstacle(&self) -> Option<DiagnosticQuery> {
        None
    }

    /// Where triggers fail the application's writes once the account that made them is dropped.
    fn definer(&self) -> Option<Definer> {
        None
    }

    /// The quoted roles that must be able to read Towpath's tables, or else a backup that they make of the database would fail.
    fn readers(&self, _log: &Log) -> Vec<String> {
        Vec::new()
    }

    /// Makes the change table if it is missing, and the triggers anew.
    fn install(&self, log: &Log) -> Vec<String>;

    /// Whether those statements can be one transaction.
    fn is_transactional(&self) -> bool {
        false
    }

    /// A query for all whose name is like its parameter: that name, and the statement that drops it.
    fn removals(&self) -> &'static str;

    /// A query about a table, whose answer changes when its rows may have changed without a trigger firing.
    fn storage(&self) -> &'static str;

    /// A query about a table, whose answer changes when it is made anew or its partitions change, and seldom otherwise.
    fn files(&self) -> &'static str {
        self.storage()
    }

    /// Where [`Self::storage`] does not show a TRUNCATE, what does.
    fn storage_ids(&self) -> Option<StorageIds> {
        None
    }

    /// A query about a table, whose answer changes with every write to it.
    fn activity(&self) -> Option<&'static str> {
        None
    }

    /// A sentence on the changes that neither the triggers nor the catalogue show.
    fn blind_spots(&self) -> Option<&'static str> {
        None
    }

    /// A statement that gives this transaction's entries its parameter as their trail.
    fn set_trail(&self) -> &'static str;

    /// A statement that must follow that before the transaction ends.
    fn clear_trail(&self) -> &'static str;

    /// Statements that delete exactly these runs of ids, and wait for no other entry.
    fn delete_runs(&self, table: &str, id: &str, runs: &[(i64, i64)]) -> Vec<String> {
        let statement = |runs: &[(i64, i64)]| {
            let runs = runs
                .iter()
                .map(|(first, last)| format!("{id} BETWEEN {first} AND {last}"));
            format!("DELETE FROM {table} WHERE {}", list(runs, " OR "))
        };
        runs.chunks(100).map(statement).collect()
    }

    /// Statements as the database's own command-line client reads them.
    fn script(&self, statements: &[String]) -> String {
        statements
            .iter()
            .map(|statement| format!("{statement};\n\n"))
            .collect()
    }
}

/// An account of Towpath's that nobody logs in with, and as which its triggers run.
pub(crate) struct Definer {
    pub(crate) account: &'static str,
    /// The statements that make it, with its rights in these schemas.
    pub(crate) create: fn(&BTreeSet<String>) -> Vec<String>,
    /// A query about an account, for a row if that may run them and name the definer.
    pub(crate) is_allowed: &'static str,
    /// An account that needs none, since every server has it.
    pub(crate) lasting: &'static str,
}

/// A list of the server's tables, each with an id that changes when it is emptied or rebuilt.
#[derive(Clone, Copy)]
pub(crate) struct StorageIds {
    /// For the name and the id of each.
    pub(crate) query: &'static str,
    /// What follows GRANT to let an account run that.
    pub(crate) right: &'static str,
    /// Whether a name in the list is that of this table, which is named with its schema, or of one of its partitions.
    pub(crate) is_of: fn(&str, &TableName) -> bool,
}

impl Log {
    /// One on its own table that fires for ordinary writes.
    fn trigger(&self, suffix: &str) -> Trigger {
        Trigger {
            name: format!("{}_{suffix}", self.name.name),
            table: self.of.clone(),
            modes: "OA",
        }
    }

    /// One item for each column, given its name in the change table.
    fn list_columns(&self, item: impl Fn(String, &Column) -> String, between: &str) -> String {
        list(
            self.columns
                .iter()
                .enumerate()
                .map(|(index, column)| item(format!("c{index}"), column)),
            between,
        )
    }

    /// What follows `INSERT INTO` and the change table's name.
    fn insert_columns(&self) -> String {
        format!("(trail, {})", self.list_columns(|name, _| name, ", "))
    }
}
