//! Triggers for each row. SQLite itself refuses to drop a column that they name.

use super::{Log, Triggers};
use crate::engine::{Engine, sqlite};

pub(in crate::engine) struct Sqlite;

impl Triggers for Sqlite {
    fn home(&self) -> &'static str {
        "SELECT NULL"
    }

    fn install(&self, log: &Log) -> Vec<String> {
        let (engine, name) = (sqlite::Sqlite, &log.name.name);
        let values = |of| log.each(|_, column| format!("{of}.{}", engine.quote(&column.name)), ", ");
        let note = |of| {
            format!(
                "INSERT INTO {name} {} SELECT (SELECT trail FROM towpath_trail), {}",
                log.filled(),
                values(of)
            )
        };
        let differs = log.each(
            |_, column| format!("OLD.{0} IS NOT NEW.{0} COLLATE BINARY", engine.quote(&column.name)),
            " OR ",
        );
        let bodies =
            [note("NEW"), format!("{} WHERE {differs};\n  {}", note("OLD"), note("NEW")), note("OLD")];
        let mut statements = vec![
            TRAIL.to_owned(),
            format!(
                "CREATE TABLE IF NOT EXISTS {name} (id INTEGER PRIMARY KEY, trail, {})",
                log.each(|name, _| name, ", ")
            ),
        ];
        for (event, body) in self.suffixes().iter().zip(bodies) {
            let (trigger, table) = (log.trigger(event), engine.quote(&log.of.name));
            statements.push(format!("DROP TRIGGER IF EXISTS {trigger}"));
            statements.push(format!(
                "CREATE TRIGGER {trigger} AFTER {} ON {table} BEGIN\n  {body};\nEND",
                event.to_uppercase()
            ));
        }
        statements
    }

    fn removals(&self) -> &'static str {
        "SELECT name, format('DROP %s \"%w\"', upper(type), name) FROM sqlite_schema
        WHERE type IN ('table', 'trigger') AND name LIKE ? ORDER BY type DESC"
    }

    fn blind_spots(&self) -> &'static str {
        "SELECT 'a row that INSERT OR REPLACE removes for the sake of another unique column fires no trigger'
        WHERE (SELECT count(*) FROM pragma_index_list(?2, coalesce(?1, 'main')) WHERE \"unique\" AND origin != 'pk')
            + EXISTS (SELECT 1 FROM pragma_table_info(?2, coalesce(?1, 'main')) WHERE pk > 0) > 1"
    }

    /// It has no variables. But it has one writer at a time, so nobody else sees this row.
    fn set_trail(&self) -> &'static str {
        "CREATE TABLE IF NOT EXISTS towpath_trail (trail TEXT); INSERT INTO towpath_trail VALUES (?)"
    }

    fn clear_trail(&self) -> &'static str {
        "DELETE FROM towpath_trail"
    }
}

const TRAIL: &str = "CREATE TABLE IF NOT EXISTS towpath_trail (trail TEXT)";
