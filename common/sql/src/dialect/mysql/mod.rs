//! The dialects of MySQL and MariaDB, whether they are reached by the native driver or by ODBC.
//!
//! [`catalogue`] has the queries that describe tables, and [`types`] reads declared types.

mod catalogue;
mod types;

use chrono::{DateTime, Utc};
use towpath_wire::{Cause, cause};

use self::types::{UTC_COMMENT, is_impossible_date, ordinal, parse_type};
use super::catalogue::{CatalogueQueries, SessionQueries, StorageIds};
use super::interface::{
    DatabaseKind, Dialect, ForeignKeySwitch, LOCK_TIMEOUT_SECONDS, after_key_by_columns,
};
use super::placeholders::{self, PlaceholderDialect};
use super::shape::TableShape;
use super::statement::Statement;
use super::{innodb, wkb};
use crate::table::Column;
use crate::value::{ColumnLength, ColumnType, Row, Value};

/// InnoDB's limit on the size of a key.
const MAX_KEY_BYTES: usize = 3072;

/// The two flavours of this dialect.
#[derive(PartialEq)]
pub enum MySql {
    /// MariaDB.
    Maria,
    /// MySQL itself, which Oracle publishes.
    Oracle,
}

impl PlaceholderDialect for MySql {
    const ROWS: [&str; 2] = ["(", ")"];
    const STRICTLY: &str = "";

    /// In an `IN` list, MySQL converts neither character sets nor times as it does for `=`.
    fn can_list(&self, column: &Column) -> bool {
        matches!(column.kind, ColumnType::Int { .. }) && column.declared.contains("int")
    }

    /// Numbers are cast. Text would be compared with a decimal as a float, and no index is used for
    /// a list with both signed and unsigned numbers.
    fn placeholder(&self, column: &Column) -> String {
        match column.kind {
            _ if !column.declared.starts_with("decimal")
                && matches!(column.kind, ColumnType::Decimal(_)) =>
            {
                "?".into()
            }
            ColumnType::Decimal(Some((digits @ ..=65, scale))) => {
                format!("CAST(? AS DECIMAL({digits},{scale}))")
            }
            // MySQL would first try a bare parameter as a date, and so read 24:00:00 as midnight.
            ColumnType::Time(_) => "CAST(concat(?) AS TIME(6))".into(),
            ColumnType::Int { max, .. } if max > i64::MAX.into() => "CAST(? AS UNSIGNED)".into(),
            _ => "?".into(),
        }
    }

    fn encode(&self, value: &Value, column: &Column) -> Value {
        match (value, &column.kind) {
            (Value::Bytes(bytes), ColumnType::Geometry) => {
                Value::Bytes(wkb::to_mysql(bytes).unwrap_or_default())
            }
            // The shortest decimal for the largest 32-bit float is a little above it, and would be
            // out of range.
            (Value::Float(number), ColumnType::Float32) => Value::Float(f64::from(*number as f32)),
            // `float(p,s)` and `double(p,s)` print as decimals, but are found only by the floats
            // that they store.
            (Value::Decimal(_), _) if column.declared.starts_with("float") => value
                .to_string()
                .parse::<f32>()
                .map_or(value.clone(), |narrow| Value::Float(narrow.into())),
            (Value::Decimal(_), _) if column.declared.starts_with("double") => value
                .to_string()
                .parse()
                .map_or(value.clone(), Value::Float),
            (Value::Instant(time), _) => Value::DateTime(time.naive_utc()),
            _ => value.clone(),
        }
    }
}

impl Dialect for MySql {
    fn kind(&self) -> DatabaseKind {
        match self {
            Self::Maria => DatabaseKind::MariaDb,
            Self::Oracle => DatabaseKind::MySql,
        }
    }

    fn setup(&self) -> Vec<String> {
        let common = [
            "SET time_zone = '+00:00', net_write_timeout = 3600,
                sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'",
            // A stricter level would lock the gaps between rows, and so hold up the application.
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        ];
        let of_flavour = match self {
            // MariaDB would turn a long list of keys into a table without an index, and might then
            // scan that for each row.
            Self::Maria => "SET in_predicate_conversion_threshold = 0",
            // MySQL's catalogue would otherwise show a table's statistics of up to a day ago.
            Self::Oracle => "SET information_schema_stats_expiry = 0",
        };
        let lock_timeouts = format!(
            "SET lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}, innodb_lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}"
        );
        common
            .into_iter()
            .chain([of_flavour])
            .map(String::from)
            .chain([lock_timeouts])
            .collect()
    }

    /// The id includes the client's address, because a number alone may be used again after a
    /// restart.
    fn session_queries(&self) -> Option<SessionQueries> {
        Some(SessionQueries {
            own_id: "SELECT CAST(concat(id, ' ', host) AS CHAR) FROM information_schema.processlist WHERE id = connection_id()",
            is_busy: "SELECT 'x' FROM information_schema.processlist WHERE concat(id, ' ', host) = ? AND command <> 'Sleep'",
            terminate: "SELECT CAST(concat('KILL ', id) AS CHAR) FROM information_schema.processlist WHERE concat(id, ' ', host) = ?",
        })
    }

    fn foreign_key_switch(&self) -> Option<ForeignKeySwitch> {
        Some(ForeignKeySwitch {
            off: "SET foreign_key_checks = 0",
            on: "SET foreign_key_checks = 1",
            spans_transaction: false,
            stops_triggers: false,
            right: None,
        })
    }

    fn set_clock(&self, time: Option<DateTime<Utc>>) -> Option<String> {
        match time {
            Some(time) if time.timestamp() < 1 || time.timestamp() > i32::MAX.into() => None,
            Some(time) => Some(format!("SET timestamp = {}", time.format("%s%.6f"))),
            None => Some("SET timestamp = DEFAULT".into()),
        }
    }

    fn retype(&self, table: &str, column: &Column, declared: &str, _: bool) -> Option<Vec<String>> {
        let required = if column.is_required { " NOT NULL" } else { "" };
        Some(vec![format!(
            "ALTER TABLE {table} MODIFY {} {declared}{required}",
            self.quote(&column.name)
        )])
    }

    fn account_query(&self) -> Option<&'static str> {
        Some(
            "SELECT CAST(concat(quote(left(account, char_length(account) - char_length(host) - 1)), '@', quote(host)) AS CHAR)
            FROM (SELECT current_user() AS account, substring_index(current_user(), '@', -1) AS host) AS own",
        )
    }

    /// A rollback does not undo a change of the schema. But preparing a statement checks its
    /// rights.
    fn dry_run_create(&self, create: String) -> Option<String> {
        Some(format!(
            "PREPARE towpath_rehearsal FROM '{}'",
            create.replace('\\', "\\\\").replace('\'', "''")
        ))
    }

    fn right_to_create(&self, schema: &str) -> String {
        format!("CREATE, ALTER, INDEX, SELECT, INSERT, UPDATE, DELETE, TRIGGER ON {schema}.*")
    }

    fn trigger_grants_query(&self) -> Option<&'static str> {
        Some("SHOW GRANTS")
    }

    fn case_folding_query(&self) -> Option<&'static str> {
        Some("SELECT 'x' FROM dual WHERE @@lower_case_table_names > 0")
    }

    /// A row may declare 65,535 bytes. InnoDB also keeps each column of under 256 bytes inside the
    /// page, which has 8,126 bytes for a row. About half of each limit is left for other columns.
    fn is_row_full(&self, columns: &[Column]) -> bool {
        let bytes = columns.iter().filter_map(|column| match column.kind {
            ColumnType::Text(ColumnLength::AtMost(max) | ColumnLength::Fixed(max)) => {
                Some(u64::from(max) * 4)
            }
            _ => None,
        });
        bytes.clone().sum::<u64>() > 30_000
            || bytes.filter(|bytes| *bytes < 256).sum::<u64>() > 3000
    }

    fn own_tables_query(&self) -> Option<&'static str> {
        Some(
            "SELECT CAST(table_name AS CHAR) FROM information_schema.tables WHERE table_schema = database() AND table_type = 'BASE TABLE'",
        )
    }

    fn short_lock_timeout(&self) -> &'static [&'static str] {
        &["SET lock_wait_timeout = 1"]
    }

    /// MySQL has no `IF NOT EXISTS` for an index. The caller must recognise the error instead.
    fn if_absent(&self, create: String) -> String {
        create.replacen("CREATE TABLE", "CREATE TABLE IF NOT EXISTS", 1)
    }

    fn catalogue(&self) -> CatalogueQueries {
        catalogue::QUERIES
    }

    fn default_schema_query(&self) -> &'static str {
        "SELECT CAST(database() AS CHAR)"
    }

    /// The time of creation shows an ALTER TABLE, which keeps the table's id if it rebuilds
    /// nothing.
    fn storage_query(&self) -> &'static str {
        "SELECT CAST(create_time AS CHAR) FROM information_schema.tables WHERE table_schema = coalesce(?, database()) AND table_name = ?"
    }

    fn storage_ids(&self) -> Option<StorageIds> {
        let query = match self {
            Self::Maria => {
                "SELECT CAST(name AS CHAR), CAST(table_id AS CHAR) FROM information_schema.innodb_sys_tables"
            }
            Self::Oracle => {
                "SELECT CAST(name AS CHAR), CAST(table_id AS CHAR) FROM information_schema.innodb_tables"
            }
        };
        Some(StorageIds {
            query,
            right: "PROCESS ON *.*",
            is_of: innodb::is_stored_as,
        })
    }

    fn set_trail(&self) -> &'static str {
        "SET @towpath_trail = ?"
    }

    fn clear_trail(&self) -> &'static str {
        "SET @towpath_trail = NULL"
    }

    /// The details are: the comment, whether it is nullable, and whether it has nothing but its
    /// type.
    ///
    /// Any column may alter a value: MySQL rounds the numbers in JSON, reorders a set, and replaces
    /// characters that some character sets lack.
    fn column(&self, name: String, declared: &str, details: &[Value]) -> Column {
        let detail = |index: usize| details.get(index).map(Value::to_string).unwrap_or_default();
        let comment = detail(0);
        Column {
            may_alter: true,
            is_required: detail(1) == "NO",
            has_only_type: detail(2) == "1" && (comment.is_empty() || comment == UTC_COMMENT),
            ..Column::new(name, parse_type(declared, &comment), declared)
        }
    }

    fn declare(&self, name: &str, wanted: &ColumnType, key_length: usize) -> (Column, String) {
        let key_bytes = (MAX_KEY_BYTES / key_length.max(1)) as u32;
        let declared = match wanted {
            ColumnType::Bool => "tinyint(1)".into(),
            _ if wanted.fits_signed(16) => "smallint".into(),
            _ if wanted.fits_signed(32) => "int".into(),
            _ if wanted.fits_signed(64) => "bigint".into(),
            ColumnType::Int { .. } => "bigint unsigned".into(),
            ColumnType::Decimal(Some((digits @ ..=65, scale @ ..=30))) if scale <= digits => {
                format!("decimal({digits},{scale})")
            }
            ColumnType::Decimal(_) | ColumnType::Numeric => "decimal(65,30)".into(),
            ColumnType::Float32 => "float".into(),
            ColumnType::Float64 => "double".into(),
            ColumnType::Uuid => "varchar(36)".into(),
            ColumnType::Text(
                ColumnLength::AtMost(max @ ..=255) | ColumnLength::Fixed(max @ ..=255),
            ) if max * 4 <= key_bytes => {
                format!("varchar({max})")
            }
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any | ColumnType::Json
                if key_length > 0 =>
            {
                format!("varchar({})", key_bytes / 4)
            }
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any => "longtext".into(),
            ColumnType::Bytes(_) | ColumnType::Geometry if key_length > 0 => {
                format!("varbinary({key_bytes})")
            }
            ColumnType::Bytes(_) => "longblob".into(),
            ColumnType::Geometry => "geometry".into(),
            ColumnType::Date => "date".into(),
            ColumnType::Time(_) => "time(6)".into(),
            ColumnType::DateTime(_) | ColumnType::Instant(_) => "datetime(6)".into(),
            ColumnType::Json => "json".into(),
        };
        // These collations tell `a`, `A` and `a ` apart.
        let collation = if *self == Self::Maria {
            "utf8mb4_nopad_bin"
        } else {
            "utf8mb4_0900_bin"
        };
        let (comment, attributes) = match (wanted, parse_type(&declared, "")) {
            (ColumnType::Instant(_), _) => (UTC_COMMENT, format!(" COMMENT '{UTC_COMMENT}'")),
            (_, ColumnType::Text(_)) => ("", format!(" CHARACTER SET utf8mb4 COLLATE {collation}")),
            _ => Default::default(),
        };
        let column = self.column(name.to_owned(), &declared, &[Value::Text(comment.into())]);
        (column, declared + &attributes)
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// Most types are read as text, which keeps a zero date and the whole range of TIME.
    fn select(&self, column: &Column, raw: bool) -> String {
        let name = self.stored_column(column);
        match column.kind {
            ColumnType::Bytes(_) | ColumnType::Geometry => format!("CAST({name} AS BINARY)"),
            _ if raw => format!("CAST({name} AS BINARY)"),
            ColumnType::Float32 | ColumnType::Float64 => name,
            ColumnType::Int { .. } => format!("CAST({name} + 0 AS CHAR)"),
            _ => format!("CAST({name} AS CHAR)"),
        }
    }

    fn decode(&self, value: Value, column: &Column) -> Value {
        match (value, &column.kind) {
            (Value::Text(text), ColumnType::Bool | ColumnType::Int { .. }) => {
                text.parse().map_or(Value::Text(text), Value::Int)
            }
            (Value::Bytes(stored), ColumnType::Geometry) => {
                Value::Bytes(wkb::from_mysql(&stored).unwrap_or(stored))
            }
            (Value::Text(time), ColumnType::Instant(_)) if !is_impossible_date(&time) => {
                Value::Text(time + "+00")
            }
            // Columns differ in how many zeros they print after the seconds.
            (Value::Text(time), ColumnType::DateTime(_) | ColumnType::Instant(_))
                if time.contains('.') && is_impossible_date(&time) =>
            {
                Value::Text(time.trim_end_matches('0').trim_end_matches('.').into())
            }
            (value, _) => value,
        }
    }

    /// MariaDB stores JSON as plain text, and so does not rewrite it.
    fn rewrites_json(&self, column: &Column) -> bool {
        *self == Self::Oracle && column.kind == ColumnType::Json
    }

    /// MySQL uses no index for a comparison of row values.
    fn after_key(&self, statement: &mut Statement, shape: TableShape, row: &Row) -> String {
        let in_order =
            |(value, column)| ordinal(value, column).unwrap_or_else(|| Value::clone(value));
        let row = row.iter().zip(shape.columns).map(in_order).collect();
        after_key_by_columns(self, statement, shape, &row)
    }

    fn index_part(&self, column: &Column) -> String {
        let is_long = column.declared.ends_with("text") || column.declared.ends_with("blob");
        self.quote(&column.name) + if is_long { "(100)" } else { "" }
    }

    fn snapshot(&self, _: &[&str]) -> Vec<String> {
        [
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
            "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
        ]
        .map(String::from)
        .into()
    }

    fn refusal_reason(&self, value: &Value, column: &Column) -> Option<Cause> {
        match (value, &column.kind) {
            (Value::Float(number), _) if !number.is_finite() => Some(cause!(
                "value-not-in-mysql",
                "is a value that MySQL's numbers do not have"
            )),
            (Value::Bytes(wkb), ColumnType::Geometry) if !wkb::suits_mysql(wkb) => Some(cause!(
                "geometry-not-in-mysql",
                "is empty, curved or of more than two dimensions, which MySQL's geometry cannot be"
            )),
            _ => None,
        }
    }

    /// A `tinyint(1)` holds more than true and false, a `year` may be 0, and a date may be
    /// impossible.
    fn accepts_outside_type(&self, value: &Value, column: &Column) -> Option<Value> {
        let number = || value.to_string().parse().ok();
        match (value, &column.kind) {
            (_, ColumnType::Bool) => number()
                .filter(|number| (-128..=255).contains(number))
                .map(Value::Int),
            (_, ColumnType::Int { min: 1901, .. }) => {
                number().filter(|number| *number == 0).map(Value::Int)
            }
            (Value::Text(text), ColumnType::Date)
                if text.len() == 10 && is_impossible_date(text) =>
            {
                Some(value.clone())
            }
            (Value::Text(text), ColumnType::DateTime(_) | ColumnType::Instant(_))
                if is_impossible_date(text) =>
            {
                Some(self.decode(value.clone(), column))
            }
            _ => None,
        }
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
