//! The dialect of SQLite. Its columns accept any value, and some silently turn text that looks like
//! a number into a float.

use towpath_wire::{Cause, cause};

use super::catalogue::CatalogueQueries;
use super::interface::{DatabaseKind, Dialect, ForeignKeySwitch};
use super::placeholders::{self, PlaceholderDialect};
use super::shape::TableShape;
use super::statement::Statement;
use crate::table::Column;
use crate::value::{ColumnType, Row, Value, split_declared_type};

pub struct Sqlite;

/// Interprets a declared type: first by the customary names, and then by SQLite's own rules of
/// affinity, in their order.
fn parse_type(declared: &str) -> ColumnType {
    let (words, sizes) = split_declared_type(declared);
    let has = |parts: &[&str]| parts.iter().any(|part| words.contains(part));
    match (words.as_str(), &sizes[..]) {
        ("" | "any", _) => ColumnType::Any,
        ("bool" | "boolean", _) => ColumnType::Bool,
        ("decimal_text", &[digits, scale]) => ColumnType::Decimal(Some((digits, scale))),
        ("decimal_text", _) => ColumnType::Decimal(None),
        ("date", _) => ColumnType::Date,
        ("time", _) => ColumnType::Time(9),
        ("datetime" | "timestamp", _) => ColumnType::DateTime(9),
        ("timestamptz", _) => ColumnType::Instant(9),
        ("json" | "json_text", _) => ColumnType::Json,
        ("uuid" | "uuid_text", _) => ColumnType::Uuid,
        ("geometry", _) => ColumnType::Geometry,
        _ if has(&["int"]) => ColumnType::signed(64),
        _ if has(&["char", "clob", "text"]) => ColumnType::TEXT,
        _ if has(&["blob"]) => ColumnType::BYTES,
        _ if has(&["real", "floa", "doub"]) => ColumnType::Float64,
        _ => ColumnType::Numeric,
    }
}

impl PlaceholderDialect for Sqlite {
    /// Without the SELECT, a key of several columns would not be looked up by its index.
    const ROWS: [&str; 2] = ["(SELECT * FROM (VALUES ", "))"];
    /// A table may be declared with ON CONFLICT REPLACE, which would delete another row.
    const STRICTLY: &str = " OR ABORT";
}

impl Dialect for Sqlite {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::Sqlite
    }

    fn foreign_key_switch(&self) -> Option<ForeignKeySwitch> {
        Some(ForeignKeySwitch {
            off: "PRAGMA foreign_keys = OFF",
            on: "PRAGMA foreign_keys = ON",
            spans_transaction: true,
            stops_triggers: false,
            right: None,
        })
    }

    fn can_recreate_triggers(&self) -> bool {
        true
    }

    /// SQLite cannot alter a column, so a new column replaces the old one. That is not possible for
    /// a key.
    fn retype(
        &self,
        table: &str,
        column: &Column,
        declared: &str,
        is_key: bool,
    ) -> Option<Vec<String>> {
        let name = self.quote(&column.name);
        let steps = [
            format!("ALTER TABLE {table} ADD towpath_wider {declared}"),
            format!("UPDATE {table} SET towpath_wider = {name}"),
            format!("ALTER TABLE {table} DROP {name}"),
            format!("ALTER TABLE {table} RENAME towpath_wider TO {name}"),
        ];
        (!is_key).then(|| steps.into())
    }

    fn case_folding_query(&self) -> Option<&'static str> {
        Some("SELECT 'x'")
    }

    fn account_query(&self) -> Option<&'static str> {
        None
    }

    fn catalogue(&self) -> CatalogueQueries {
        CatalogueQueries {
            columns: "SELECT name, type, hidden > 1, dflt_value IS NULL AND NOT \"notnull\", \"notnull\"
                FROM pragma_table_xinfo(?2, coalesce(?1, 'main')) WHERE hidden != 1 ORDER BY cid",
            uniques: "SELECT '' AS label, name, pk AS place FROM pragma_table_info(?2, coalesce(?1, 'main')) WHERE pk > 0
                UNION ALL
                SELECT list.name, part.name, seqno
                FROM pragma_index_list(?2, coalesce(?1, 'main')) AS list, pragma_index_info(list.name) AS part
                WHERE list.\"unique\" AND NOT partial AND origin != 'pk'
                ORDER BY label, place",
            parents: "SELECT \"table\" FROM pragma_foreign_key_list(?2, coalesce(?1, 'main'))",
            triggers: "SELECT name, 'O', (SELECT schema_version FROM pragma_schema_version) FROM sqlite_schema
                WHERE type = 'trigger' AND tbl_name = ?2 COLLATE NOCASE",
            user_triggers: "SELECT name, sql, sql LIKE '%delete%', 1 FROM sqlite_schema
                WHERE type = 'trigger' AND tbl_name = ?2 COLLATE NOCASE AND substr(name, 1, 8) <> 'towpath_' ORDER BY rowid",
            stored_code: "SELECT 'table', tbl_name, sql FROM sqlite_schema WHERE type = 'trigger' AND substr(name, 1, 8) <> 'towpath_'",
            row_security: None,
            deferrable_uniques: None,
            // A key that names no columns of its parent refers to the primary key.
            foreign_keys: "SELECT child.name || ' ' || id, NULL, child.name, NULL, child.name, NULL, \"table\", NULL, \"table\",
                    on_delete, on_update, \"from\", coalesce(\"to\", (SELECT name FROM pragma_table_info(\"table\") WHERE pk = seq + 1))
                FROM sqlite_schema AS child, pragma_foreign_key_list(child.name)
                WHERE child.type = 'table' AND ?1 IS ?2 ORDER BY child.name, id, seq",
        }
    }

    fn default_schema_query(&self) -> &'static str {
        "SELECT NULL"
    }

    /// The schema's version is that of the whole file. It does not say which table has changed.
    fn storage_query(&self) -> &'static str {
        "SELECT schema_version FROM pragma_schema_version WHERE coalesce(?1, ?2) IS NOT NULL"
    }

    /// A table that is created anew gets the last row of the schema. That goes unnoticed only if it
    /// had that row before.
    fn files_query(&self) -> &'static str {
        "SELECT rowid, rootpage FROM sqlite_schema WHERE type = 'table' AND name = ?2 COLLATE NOCASE AND coalesce(?1, 'main') = 'main'"
    }

    /// SQLite has no session variables, so the trail is a row. There is one writer at a time, so no
    /// other sees it.
    fn set_trail(&self) -> &'static str {
        "CREATE TABLE IF NOT EXISTS towpath_trail (trail TEXT); INSERT INTO towpath_trail VALUES (?)"
    }

    fn clear_trail(&self) -> &'static str {
        "DELETE FROM towpath_trail"
    }

    /// The details are: whether the column has nothing but its type, and NOT NULL.
    fn column(&self, name: String, declared: &str, details: &[Value]) -> Column {
        let kind = parse_type(declared);
        Column {
            // Unless the type's name contains TEXT, text that looks like a number is stored as a
            // number.
            may_alter: matches!(kind, ColumnType::Json | ColumnType::Uuid)
                && !declared.to_lowercase().contains("text"),
            has_only_type: details.first() == Some(&Value::Int(1)),
            is_required: details.get(1) == Some(&Value::Int(1)),
            ..Column::new(name, kind, declared)
        }
    }

    /// A type with TEXT in its name keeps values exactly as they are written.
    fn declare(&self, name: &str, wanted: &ColumnType, _: usize) -> (Column, String) {
        let declared = match wanted {
            ColumnType::Bool => "BOOLEAN".into(),
            _ if wanted.fits_signed(64) => "INTEGER".into(),
            ColumnType::Int { .. } => "DECIMAL_TEXT(20,0)".into(),
            ColumnType::Decimal(Some((digits, scale))) => format!("DECIMAL_TEXT({digits},{scale})"),
            ColumnType::Decimal(None) => "DECIMAL_TEXT".into(),
            ColumnType::Numeric => "NUMERIC".into(),
            ColumnType::Float32 | ColumnType::Float64 => "REAL".into(),
            ColumnType::Text(_) | ColumnType::Enum(_) => "TEXT".into(),
            ColumnType::Bytes(_) => "BLOB".into(),
            ColumnType::Geometry => "GEOMETRY".into(),
            ColumnType::Date => "DATE".into(),
            ColumnType::Time(_) => "TIME".into(),
            ColumnType::DateTime(_) => "DATETIME".into(),
            ColumnType::Instant(_) => "TIMESTAMPTZ".into(),
            ColumnType::Json => "JSON_TEXT".into(),
            ColumnType::Uuid => "UUID_TEXT".into(),
            ColumnType::Any => String::new(),
        };
        (self.column(name.to_owned(), &declared, &[]), declared)
    }

    fn select(&self, column: &Column, raw: bool) -> String {
        // The name is qualified. Alone, the quoted name of a dropped column would be read as a
        // string.
        let name = self.stored_column(column);
        if raw {
            format!("CAST({name} AS BLOB)")
        } else {
            name
        }
    }

    /// `substr` would load the whole value, and would turn a number into text.
    fn truncate(&self, _: &Column, selected: String, max: usize) -> String {
        format!("iif(octet_length({selected}) > {max}, zeroblob({max} + 1), {selected})")
    }

    fn refusal_reason(&self, value: &Value, _: &Column) -> Option<Cause> {
        matches!(value, Value::Float(number) if number.is_nan())
            .then(|| cause!("value-null-in-sqlite", "would become NULL in SQLite"))
    }

    fn keeps_spelling(&self) -> bool {
        true
    }

    fn snapshot(&self, _: &[&str]) -> Vec<String> {
        vec!["BEGIN".into()]
    }

    fn begin(&self) -> &'static str {
        "BEGIN IMMEDIATE"
    }

    fn lookup(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::lookup(self, shape, rows)
    }

    fn insert(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::insert(self, shape, rows)
    }

    fn update(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::update(self, shape, rows)
    }

    fn delete(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::delete(self, shape, rows)
    }

    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String {
        placeholders::bind(self, statement, value, column)
    }
}
