//! The triggers that note which keys of a table change.
//!
//! On PostgreSQL and MySQL they let the application's write through, whatever becomes of the table's
//! columns. If they cannot note its keys, they leave an entry whose trail is [`LOST`].

mod mysql;
mod oracle;
mod postgres;
mod sql_server;
mod sqlite;

pub(super) use {mysql::MySql, oracle::Oracle, postgres::Postgres, sql_server::SqlServer, sqlite::Sqlite};

use super::list;
use crate::table::{Column, TableName};

pub(crate) const LOST: &str = "!";

/// A change table of Towpath's. Its columns are `id`, `trail`, and `c0`, `c1` and so on.
pub(crate) struct Log {
    pub(crate) name: TableName,
    /// The table that it is about, and the columns of that which it notes.
    pub(crate) of: TableName,
    pub(crate) columns: Vec<Column>,
}

pub(crate) trait Triggers: Sync {
    /// A query for the schema in which this connection makes its tables.
    fn home(&self) -> &'static str;

    /// What ends the names of a table's triggers.
    fn suffixes(&self) -> &'static [&'static str] {
        &["insert", "update", "delete"]
    }

    /// Makes the change table and the triggers, or whichever of them are missing.
    fn install(&self, log: &Log) -> Vec<String>;

    /// A query for all whose name is like its parameter: that name, and the statement that drops it.
    fn removals(&self) -> &'static str;

    /// A query about a table, for sentences on the changes that its triggers would miss.
    fn blind_spots(&self) -> &'static str;

    /// A statement that gives this transaction's entries its parameter as their trail.
    fn set_trail(&self) -> &'static str;

    /// A statement that must follow that before the transaction ends.
    fn clear_trail(&self) -> &'static str;

    /// Statements that delete exactly these runs of ids, and wait for no other entry.
    fn delete_runs(&self, table: &str, id: &str, runs: &[(i64, i64)]) -> Vec<String> {
        let statement = |runs: &[(i64, i64)]| {
            let runs = runs.iter().map(|(first, last)| format!("{id} BETWEEN {first} AND {last}"));
            format!("DELETE FROM {table} WHERE {}", list(runs, " OR "))
        };
        runs.chunks(100).map(statement).collect()
    }

    /// Statements as the database's own command-line client reads them.
    fn script(&self, statements: &[String]) -> String {
        statements.iter().map(|statement| format!("{statement};\n\n")).collect()
    }
}

impl Log {
    pub(crate) fn trigger(&self, suffix: &str) -> String {
        format!("{}_{suffix}", self.name.name)
    }

    /// One item for each column, given its name in the change table.
    fn each(&self, item: impl Fn(String, &Column) -> String, between: &str) -> String {
        list(
            self.columns.iter().enumerate().map(|(place, column)| item(format!("c{place}"), column)),
            between,
        )
    }

    /// What follows `INSERT INTO` and the change table's name.
    fn filled(&self) -> String {
        format!("(trail, {})", self.each(|name, _| name, ", "))
    }
}
