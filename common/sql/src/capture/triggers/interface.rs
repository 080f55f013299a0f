//! The trait that makes the SQL of capture by triggers for one kind of database.

use std::collections::BTreeSet;

use super::log::{EVENTS, Log, Present, Trigger};
use crate::dialect::{DiagnosticQuery, Engine, StorageIds, list};

pub(crate) trait Triggers: Sync {
    /// The dialect of the same database.
    fn dialect(&self) -> &'static dyn Engine;

    /// The dialect's [`Engine::storage_query`].
    fn storage(&self) -> &'static str {
        self.dialect().storage_query()
    }

    /// The dialect's [`Engine::files_query`].
    fn files(&self) -> &'static str {
        self.dialect().files_query()
    }

    /// The dialect's [`Engine::storage_ids`].
    fn storage_ids(&self) -> Option<StorageIds> {
        self.dialect().storage_ids()
    }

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

    /// A query about a table, for a row if a trigger of Towpath's is in a state that fails the
    /// application's writes. It says why.
    fn broken(&self) -> Option<DiagnosticQuery> {
        None
    }

    /// What an account must be granted on a table to see its triggers.
    fn right_to_see(&self) -> Option<&'static str> {
        None
    }

    /// A query about an account, for a row if a setting of the server is likely to keep it from
    /// making triggers.
    fn obstacle(&self) -> Option<DiagnosticQuery> {
        None
    }

    /// Where triggers fail the application's writes once the account that made them is dropped.
    fn definer(&self) -> Option<Definer> {
        None
    }

    /// The quoted roles that must be able to read Towpath's tables, or else a backup that they make
    /// of the database would fail.
    fn readers(&self, _log: &Log) -> Vec<String> {
        Vec::new()
    }

    /// Makes the change table if it is missing, and the triggers anew.
    fn install(&self, log: &Log) -> Vec<String>;

    /// Whether those statements can be one transaction.
    fn is_transactional(&self) -> bool {
        false
    }

    /// A query for all whose name is like its parameter: that name, and the statement that drops
    /// it.
    fn removals(&self) -> &'static str;

    /// A query about a table, whose answer changes with every write to it.
    fn activity(&self) -> Option<&'static str> {
        None
    }

    /// A sentence on the changes that neither the triggers nor the catalogue show.
    fn blind_spots(&self) -> Option<&'static str> {
        None
    }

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
