//! The trait that makes the SQL of capture by triggers for one kind of database.

use std::collections::BTreeSet;

use towpath_sql::dialect::{DiagnosticQuery, join_sql};

use super::log::{EVENTS, InstalledTrigger, TriggerLog, WantedTrigger};

/// The SQL for capture by triggers in one kind of database. No method touches a database.
///
/// A *query about a table* takes two parameters: the table's schema, which may be NULL, and its
/// name.
pub(crate) trait TriggerDialect: Sync {
    /// A query about a table, for all that its triggers depend on besides the logged columns.
    fn facts_query(&self) -> Option<&'static str> {
        None
    }

    /// Whether the cascade of a foreign key fires no trigger.
    fn misses_cascades(&self) -> bool {
        false
    }

    /// All the triggers that are needed to log every write.
    fn wanted(&self, log: &TriggerLog) -> Vec<WantedTrigger> {
        EVENTS.map(|event| log.trigger(event)).into()
    }

    /// Whether the installed triggers log at least each INSERT, UPDATE and DELETE that names the
    /// table.
    fn logs_ordinary_writes(&self, log: &TriggerLog, present: &[InstalledTrigger]) -> bool {
        EVENTS
            .iter()
            .all(|event| log.trigger(event).is_among(present))
    }

    /// A query about a table that finds a trigger of Towpath's which makes the application's writes
    /// fail.
    fn broken_trigger_query(&self) -> Option<DiagnosticQuery> {
        None
    }

    /// The right that an account needs on a table to see its triggers.
    fn right_to_see(&self) -> Option<&'static str> {
        None
    }

    /// A query that takes an account, and finds a server setting that is likely to keep it from
    /// creating triggers.
    fn obstacle_query(&self) -> Option<DiagnosticQuery> {
        None
    }

    /// A separate account for the triggers, if they would fail the application's writes once the
    /// account that created them is dropped.
    fn definer(&self) -> Option<TriggerDefiner> {
        None
    }

    /// The quoted roles that must be able to read the log. Otherwise their backups of the database
    /// would fail.
    fn readers(&self, _log: &TriggerLog) -> Vec<String> {
        Vec::new()
    }

    /// The statements that create the log if it is missing, and create its triggers anew.
    fn install(&self, log: &TriggerLog) -> Vec<String>;

    /// Whether the statements of [`Self::install`] can run in one transaction.
    fn is_transactional(&self) -> bool {
        false
    }

    /// A query for the objects whose name is LIKE its parameter. Each row has the name, and the
    /// statement that drops the object.
    fn removals_query(&self) -> &'static str;

    /// A query about a table, whose result changes with every write to it.
    fn activity_query(&self) -> Option<&'static str> {
        None
    }

    /// A sentence about the changes that neither the triggers nor the catalogue show.
    fn blind_spots(&self) -> Option<&'static str> {
        None
    }

    /// Statements that delete exactly these inclusive ranges of ids from a log, without waiting for
    /// the lock of any other entry.
    fn delete_ranges(&self, table: &str, id: &str, runs: &[(i64, i64)]) -> Vec<String> {
        let statement = |runs: &[(i64, i64)]| {
            let runs = runs
                .iter()
                .map(|(first, last)| format!("{id} BETWEEN {first} AND {last}"));
            format!("DELETE FROM {table} WHERE {}", join_sql(runs, " OR "))
        };
        runs.chunks(100).map(statement).collect()
    }

    /// Formats statements as a script for the database's own command-line client.
    fn script(&self, statements: &[String]) -> String {
        statements
            .iter()
            .map(|statement| format!("{statement};\n\n"))
            .collect()
    }
}

/// An account that nobody logs in with, and as which Towpath's triggers run.
pub(crate) struct TriggerDefiner {
    pub(crate) account: &'static str,
    /// Returns the statements that create the account, with its rights in these schemas.
    pub(crate) create: fn(&BTreeSet<String>) -> Vec<String>,
    /// A query that takes an account, and returns a row if that may run those statements and name
    /// the definer.
    pub(crate) is_allowed: &'static str,
    /// An account that needs no separate definer, since every server has it and it is not dropped.
    pub(crate) permanent_account: &'static str,
}
