//! Capture triggers for SQLite. They fire for each row. SQLite itself refuses to drop a column that
//! they name.
//!
//! A row that REPLACE removes fires no trigger. So before each write, the rows that it would
//! collide with are logged.

use towpath_sql::dialect::{Dialect, join_sql, sqlite};
use towpath_sql::table::Column;
use towpath_sql::value::digest::fingerprint;
use towpath_sql::value::{Row, Value};

use super::interface::TriggerDialect;
use super::log::{EVENTS, TriggerLog, WantedTrigger};

const CREATE_TRAIL_TABLE: &str = "CREATE TABLE IF NOT EXISTS towpath_trail (trail TEXT)";

pub(super) struct SqliteTriggers;

const DIALECT: sqlite::Sqlite = sqlite::Sqlite;

/// A unique index, on which a write may collide with other rows.
struct UniqueIndex {
    parts: Vec<IndexPart>,
    /// What follows WHERE, if the index is partial.
    condition: Option<String>,
}

/// A column or an expression of an index.
struct IndexPart {
    term: String,
    collation: String,
}

/// The start of a statement that logs the row with this alias. FROM or WHERE may follow.
fn log_insert(log: &TriggerLog, row: &str) -> String {
    let values = log.list_columns(
        |_, column| format!("{row}.{}", DIALECT.quote(&column.name)),
        ", ",
    );
    format!(
        "INSERT INTO {} {} SELECT (SELECT trail FROM towpath_trail), {values}",
        log.name.name,
        log.insert_columns()
    )
}

/// Splits a CREATE INDEX into the terms in its parentheses, without ASC or DESC, and the text after
/// them.
fn index_terms(create: &str) -> (Vec<String>, &str) {
    let mut terms = Vec::new();
    let mut depth = 0;
    let mut closing_quote = None;
    let mut start = 0;
    for (at, character) in create.char_indices() {
        match (character, depth) {
            _ if closing_quote.is_some() => {
                closing_quote = closing_quote.filter(|closing| *closing != character)
            }
            ('\'' | '"' | '`', _) => closing_quote = Some(character),
            ('[', _) => closing_quote = Some(']'),
            ('(', 0) => {
                depth = 1;
                start = at + 1;
            }
            ('(', _) => depth += 1,
            (',' | ')', 1) => {
                let term = create[start..at].trim();
                let is_order = |word: &str| {
                    word.eq_ignore_ascii_case("asc") || word.eq_ignore_ascii_case("desc")
                };
                let unordered = term
                    .rsplit_once(char::is_whitespace)
                    .filter(|(_, last)| is_order(last));
                terms.push(unordered.map_or(term, |(term, _)| term).to_owned());
                start = at + 1;
                if character == ')' {
                    break;
                }
            }
            (')', _) => depth -= 1,
            _ => {}
        }
    }
    (terms, &create[start..])
}

/// Reads one index from its rows of [`TriggerDialect::facts_query`].
fn parse_index(rows: &[Row]) -> UniqueIndex {
    let create = rows[0][3].to_string();
    let (terms, rest) = index_terms(&create);
    let condition = rest
        .to_ascii_lowercase()
        .find("where")
        .map(|at| rest[at + "where".len()..].trim().to_owned());
    let part = |(index, row): (usize, &Row)| IndexPart {
        term: match &row[1] {
            Value::Null => terms.get(index).cloned().unwrap_or("NULL".into()),
            column => DIALECT.quote(&column.to_string()),
        },
        collation: row[2].to_string(),
    };
    UniqueIndex {
        parts: rows.iter().enumerate().map(part).collect(),
        condition,
    }
}

/// Whether an expression contains this column's name as a whole word.
fn mentions_column(term: &str, column: &str) -> bool {
    let term = term.to_lowercase();
    let column = column.replace('"', "\"\"").to_lowercase();
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    term.match_indices(&column).any(|(at, _)| {
        !term[..at].ends_with(is_in_word) && !term[at + column.len()..].starts_with(is_in_word)
    })
}

/// The statements that log the rows with which the row NEW collides.
///
/// An index that has all the logged columns, compared exactly, needs none: the entry for NEW then
/// has the same key.
fn log_collisions(log: &TriggerLog) -> String {
    let (columns, indexes): (Vec<Row>, Vec<Row>) = log
        .facts
        .iter()
        .cloned()
        .partition(|row| row[0] == Value::Null);
    let is_logged_anyway = |parts: &Vec<IndexPart>| {
        let is_exact = |name: String| {
            parts
                .iter()
                .any(|part| part.term == name && part.collation == "BINARY")
        };
        log.columns
            .iter()
            .all(|column| is_exact(DIALECT.quote(&column.name)))
    };
    let table = DIALECT.quote(&log.shared_table.name);
    let of_new = |term: &str| {
        let used = columns
            .iter()
            .map(|row| row[1].to_string())
            .filter(|name| mentions_column(term, name));
        let new = join_sql(
            used.map(|name| format!(", NEW.{0} AS {0}", DIALECT.quote(&name))),
            "",
        );
        format!("(SELECT {term} FROM (SELECT 0{new}) AS {table})")
    };
    // A partial index is used only by a query that has its condition. And its terms may fail for a
    // row that does not meet that condition.
    let statement = |UniqueIndex { parts, condition }: UniqueIndex| {
        let condition = condition.map(|condition| format!("({condition}\n  )"));
        let collides = |IndexPart { term, collation }: &IndexPart| {
            let new = match &condition {
                Some(condition) => of_new(&format!("CASE WHEN {condition} THEN {term} END")),
                None => of_new(term),
            };
            format!("({term}) COLLATE {} = {new}", DIALECT.quote(collation))
        };
        let conditions = join_sql(
            condition
                .clone()
                .into_iter()
                .chain(parts.iter().map(collides)),
            " AND ",
        );
        format!(
            "{} FROM {table} WHERE {conditions}",
            log_insert(log, &table)
        )
    };
    let indexes = indexes.chunk_by(|a, b| a[0] == b[0]).map(parse_index);
    join_sql(
        indexes
            .filter(|index| !is_logged_anyway(&index.parts))
            .map(statement),
        ";\n  ",
    )
}

/// A trigger with its SQL.
struct SqliteTriggerDefinition {
    trigger: WantedTrigger,
    /// When the trigger fires, as in `AFTER DELETE`.
    timing: String,
    body: String,
}

/// All triggers of a log. Those for collisions are named by their text, so that they count as
/// missing after a unique index has changed.
fn definitions(log: &TriggerLog) -> Vec<SqliteTriggerDefinition> {
    let has_changed = |_, column: &Column| {
        let name = DIALECT.quote(&column.name);
        format!("OLD.{name} IS NOT NEW.{name} COLLATE BINARY")
    };
    let differs = log.list_columns(has_changed, " OR ");
    let old = log_insert(log, "OLD");
    let new = log_insert(log, "NEW");
    let bodies = [new.clone(), format!("{old} WHERE {differs};\n  {new}"), old];
    let mut definitions = Vec::new();
    for (event, body) in EVENTS.into_iter().zip(bodies) {
        definitions.push(SqliteTriggerDefinition {
            trigger: log.trigger(event),
            timing: format!("AFTER {}", event.to_uppercase()),
            body,
        });
    }
    let collisions = log_collisions(log);
    if !collisions.is_empty() {
        for timing in ["BEFORE INSERT", "BEFORE UPDATE"] {
            let suffix = format!("{:.8}", fingerprint(&(timing, &collisions)));
            definitions.push(SqliteTriggerDefinition {
                trigger: log.trigger(&suffix),
                timing: timing.to_owned(),
                body: collisions.clone(),
            });
        }
    }
    definitions
}

impl TriggerDialect for SqliteTriggers {
    /// For each part of each unique index: the index, the column, its collation and the index's
    /// SQL. The table's columns are listed too, with NULL for the index.
    ///
    /// An integer primary key has no index of its own, nor has the rowid of a table without one.
    /// They are listed as an index with an empty name.
    fn facts_query(&self) -> Option<&'static str> {
        Some(
            "SELECT list.name AS label, part.name, upper(coll), (SELECT sql FROM sqlite_schema WHERE name = list.name), seqno AS place
                FROM pragma_index_list(?2, coalesce(?1, 'main')) AS list, pragma_index_xinfo(list.name) AS part
                WHERE list.\"unique\" AND part.key
            UNION ALL SELECT '', name, 'BINARY', NULL, 0 FROM pragma_table_info(?2) WHERE pk
                AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?2) WHERE origin = 'pk')
            UNION ALL SELECT label, '_rowid_', 'BINARY', NULL, 0 FROM pragma_table_list(?2), (SELECT '' AS label UNION ALL SELECT NULL)
                WHERE NOT wr AND schema = coalesce(?1, 'main') AND (EXISTS (SELECT 1 FROM pragma_index_list(?2) WHERE origin = 'pk')
                    OR NOT EXISTS (SELECT 1 FROM pragma_table_info(?2) WHERE pk))
            UNION ALL SELECT NULL, name, NULL, NULL, cid FROM pragma_table_xinfo(?2)
            ORDER BY label, place",
        )
    }

    fn wanted(&self, log: &TriggerLog) -> Vec<WantedTrigger> {
        definitions(log)
            .into_iter()
            .map(|definition| definition.trigger)
            .collect()
    }

    fn install(&self, log: &TriggerLog) -> Vec<String> {
        let columns = log.list_columns(|name, _| name, ", ");
        let table = DIALECT.quote(&log.shared_table.name);
        let mut statements = vec![
            CREATE_TRAIL_TABLE.to_owned(),
            format!(
                "CREATE TABLE IF NOT EXISTS {} (id INTEGER PRIMARY KEY, trail, {columns})",
                log.name.name
            ),
        ];
        for SqliteTriggerDefinition {
            trigger,
            timing,
            body,
        } in definitions(log)
        {
            let name = trigger.name;
            statements.push(format!("DROP TRIGGER IF EXISTS {name}"));
            statements.push(format!(
                "CREATE TRIGGER {name} {timing} ON {table} BEGIN\n  {body};\nEND"
            ));
        }
        statements
    }

    fn is_transactional(&self) -> bool {
        true
    }

    fn removals_query(&self) -> &'static str {
        "SELECT name, format('DROP %s \"%w\"', upper(type), name) FROM sqlite_schema
        WHERE type IN ('table', 'trigger') AND name LIKE ? ORDER BY type DESC"
    }

    /// The data version is that of the whole file, so a write to any table changes it.
    fn activity_query(&self) -> Option<&'static str> {
        Some("SELECT data_version FROM pragma_data_version WHERE coalesce(?1, ?2) IS NOT NULL")
    }
}
