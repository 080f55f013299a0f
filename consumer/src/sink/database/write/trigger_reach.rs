//! Finds the tables that a trigger writes: directly, through routines, and through the triggers of
//! the tables that it writes.
//!
//! No catalogue has this information, so the SQL text is scanned for it. The scan is a heuristic
//! and not a parser. All names are in lower case.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::table::TableName;
use towpath_sql::value::Value;

/// The words that begin a statement which writes.
const WRITE_KEYWORDS: [&str; 6] = ["insert", "replace", "update", "delete", "merge", "truncate"];
/// After one of these words, a write keyword names an event or a lock, as in `FOR UPDATE`.
const NOT_A_STATEMENT: [&str; 6] = ["before", "after", "of", "on", "or", "for"];
/// The tokens that end the part of a statement which names the written tables.
const AFTER_THE_TABLES: [&str; 9] = [
    "set", "values", "select", "where", "using", "(", ";", "'", "=",
];
/// The words that call a routine, or run dynamic SQL.
const CALL_KEYWORDS: [&str; 3] = ["call", "exec", "execute"];

/// The tables that some triggers write.
#[derive(Debug, Default, PartialEq)]
pub(super) struct TriggerReach {
    /// The names as the SQL has them, with or without a schema.
    tables: BTreeSet<String>,
    /// The triggers may write any other table too, since some code is hidden or builds its
    /// statements at run time.
    pub(super) is_opaque: bool,
}

impl TriggerReach {
    /// Whether the triggers are known to write this table. Its name must include the schema, where
    /// the engine has schemas.
    pub(super) fn includes(&self, table: &TableName) -> bool {
        self.tables.iter().any(|name| is_name_of(name, table))
    }
}

/// The text of a trigger or a routine. `None` if the account may not read it.
pub(super) type CodeText = Option<String>;

/// All the triggers and routines that a trigger may cause to run.
#[derive(Default)]
pub(super) struct StoredCode {
    /// The triggers, by the name of their table.
    triggers: HashMap<String, Vec<CodeText>>,
    /// The routines, by their name. Several may have the same name.
    routines: HashMap<String, Vec<CodeText>>,
}

pub(super) fn code_text(value: &Value) -> CodeText {
    (*value != Value::Null).then(|| value.to_string())
}

impl StoredCode {
    pub(super) async fn read(db: &mut Database) -> Result<Self> {
        let mut code = Self::default();
        for row in db.rows(db.dialect.catalogue().stored_code).await? {
            let texts = if row[0].to_string() == "table" {
                &mut code.triggers
            } else {
                &mut code.routines
            };
            texts
                .entry(row[1].to_string().to_lowercase())
                .or_default()
                .push(code_text(&row[2]));
        }
        Ok(code)
    }

    /// Scans these texts, and all the code that they lead to.
    pub(super) fn reach<'a>(&'a self, mut pending: Vec<&'a CodeText>) -> TriggerReach {
        let mut reach = TriggerReach::default();
        let mut called = BTreeSet::new();
        while let Some(text) = pending.pop() {
            let Some(text) = text else {
                reach.is_opaque = true;
                continue;
            };
            let words = tokenize(text);
            for table in tables_written(&words) {
                if reach.tables.insert(table.clone()) {
                    pending.extend(self.triggers.get(last_part(table)).into_iter().flatten());
                }
            }
            let mentioned = words
                .iter()
                .filter_map(|word| self.routines.get_key_value(last_part(word)));
            for (name, texts) in mentioned {
                if called.insert(name) {
                    pending.extend(texts);
                }
            }
            let is_unknown_call = |pair: &[String]| {
                CALL_KEYWORDS.contains(&pair[0].as_str())
                    && !self.routines.contains_key(last_part(&pair[1]))
            };
            reach.is_opaque |= words.windows(2).any(is_unknown_call);
        }
        reach
    }
}

/// A name without its qualifiers.
fn last_part(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or_default()
}

/// Whether a name in SQL text may mean this table.
fn is_name_of(name: &str, table: &TableName) -> bool {
    let schema = name.rsplit('.').nth(1).zip(table.schema.as_ref());
    last_part(name) == table.name.to_lowercase()
        && schema.is_none_or(|(named, own)| named == own.to_lowercase())
}

/// Whether a table's triggers write that table, but only the row for which they fire. That is how
/// rows get their timestamps in SQLite.
///
/// Each of `keys` is a column that is unique by itself.
pub(super) fn write_only_own_row(texts: &[&CodeText], table: &TableName, keys: &[String]) -> bool {
    let words = Vec::from_iter(
        texts
            .iter()
            .copied()
            .flatten()
            .flat_map(|text| tokenize(&format!("{text}\n;"))),
    );
    let statements = words.split(|word| word == ";");
    let mut own = statements
        .filter(|statement| tables_written(statement).any(|name| is_name_of(name, table)))
        .peekable();
    let finds_own_row = |statement: &[String]| match statement {
        [.., word, column, symbol, value] if word == "where" && symbol == "=" => {
            keys.iter().any(|key| {
                last_part(column) == key
                    && [format!("new.{key}"), format!("old.{key}")].contains(value)
            })
        }
        _ => false,
    };
    own.peek().is_some() && own.all(finds_own_row)
}

/// Splits SQL into names and symbols, without quotes and without `--` comments.
fn tokenize(text: &str) -> Vec<String> {
    let is_in_name = |symbol: char| symbol.is_alphanumeric() || "_$.-".contains(symbol);
    let text = text.to_lowercase().replace(['"', '`', '[', ']'], "");
    let mut words = Vec::new();
    for line in text.lines().filter_map(|line| line.split("--").next()) {
        for piece in line.split_inclusive(|symbol| !is_in_name(symbol)) {
            let name_end = piece.trim_end_matches(|symbol| !is_in_name(symbol)).len();
            let (name, symbol) = piece.split_at(name_end);
            words.extend(
                [name, symbol.trim()]
                    .into_iter()
                    .filter(|word| !word.is_empty())
                    .map(String::from),
            );
        }
    }
    words
}

/// The words that may name a written table. Keywords and aliases are among them, and match no
/// table.
fn tables_written(words: &[String]) -> impl Iterator<Item = &String> {
    let begins_statement = |at: &usize| {
        let before = at.checked_sub(1).map_or("", |before| &words[before]);
        WRITE_KEYWORDS.contains(&words[*at].as_str()) && !NOT_A_STATEMENT.contains(&before)
    };
    let named = |at: usize| {
        words[at + 1..]
            .iter()
            .take_while(|word| !AFTER_THE_TABLES.contains(&word.as_str()))
    };
    (0..words.len()).filter(begins_statement).flat_map(named)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trigger_reaches_what_it_writes_and_not_what_it_reads() {
        let texts =
            |name: &str, text: Option<&str>| (name.to_owned(), vec![text.map(String::from)]);
        let code = StoredCode {
            triggers: [texts(
                "queue",
                Some("DELETE FROM b WHERE true; DELETE FROM queue"),
            )]
            .into(),
            routines: [
                texts("credit", Some("UPDATE a SET n = 1")),
                texts("hidden", None),
            ]
            .into(),
        };
        for (text, written, is_opaque) in [
            (
                "UPDATE ONLY \"Hydro\".A SET n = (SELECT count(*) FROM b)",
                "a",
                false,
            ),
            (
                "INSERT IGNORE `a`(n) SELECT n FROM b; -- update b",
                "a",
                false,
            ),
            ("UPDATE c JOIN b ON b.id > 0 SET b.n = 1", "b", false),
            (
                "CREATE TRIGGER x AFTER UPDATE ON a BEGIN SELECT replace(b, 'delete', a); END",
                "",
                false,
            ),
            ("INSERT INTO audit.a SELECT NEW.*", "", false),
            ("PERFORM app.credit(1)", "a", false),
            ("INSERT INTO queue VALUES (1)", "b", false),
            ("SET @n = hidden()", "", true),
            ("CALL unknown()", "", true),
            (
                "EXECUTE format('INSERT INTO %I VALUES (1)', name)",
                "",
                true,
            ),
        ] {
            let reach = code.reach(vec![&Some(text.into())]);
            let found = String::from_iter(
                ["a", "b"]
                    .into_iter()
                    .filter(|name| reach.includes(&TableName::parse(&format!("hydro.{name}")))),
            );
            assert_eq!(
                (found.as_str(), reach.is_opaque),
                (written, is_opaque),
                "{text}"
            );
        }
    }

    #[test]
    fn a_stamp_is_told_from_a_write_of_other_rows() {
        for (text, is_stamp) in [
            (
                "BEGIN UPDATE t SET at = 1 WHERE t.id = NEW.id; INSERT INTO log VALUES (1); END",
                true,
            ),
            (
                "BEGIN UPDATE t SET latest = 0 WHERE id <> NEW.id; END",
                false,
            ),
            (
                "BEGIN UPDATE t SET n = n + 1 WHERE id = NEW.parent; END",
                false,
            ),
            ("BEGIN INSERT INTO queue VALUES (1); END", false),
        ] {
            let found = write_only_own_row(
                &[&Some(text.into())],
                &TableName::parse("t"),
                &["id".into()],
            );
            assert_eq!(found, is_stamp, "{text}");
        }
    }
}
