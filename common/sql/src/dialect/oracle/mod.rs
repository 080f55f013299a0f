//! The dialect of Oracle 12.2 and later. Values are sent and read as text, in fixed formats.
//!
//! Oracle stores unquoted names in upper case. Towpath uses those names in lower case, as the other
//! databases spell them.
//!
//! [`catalogue`] has the queries that describe tables, and [`types`] reads declared types.

mod catalogue;
mod types;

use towpath_wire::{Cause, cause};

use self::types::parse_type;
use super::catalogue::CatalogueQueries;
use super::interface::{DatabaseKind, Dialect, SavepointStatements, after_key_by_columns};
use super::merging::{self, MergeDialect};
use super::placeholders::{self, PlaceholderDialect};
use super::shape::TableShape;
use super::statement::{Statement, join_sql};
use crate::oracle_table_query;
use crate::table::Column;
use crate::value::{ColumnLength, ColumnType, Row, Value, split_declared_type};

const NUMBER_FORMAT: &str = "'TM9', 'NLS_NUMERIC_CHARACTERS=''.,'''";
const DATE_TIME_FORMAT: &str = "YYYY-MM-DD HH24:MI:SS";

pub struct Oracle;

/// The SQL that reads the expression `name`, which has this column's type, whatever the session's
/// settings are.
pub fn read_expression(name: &str, column: &Column) -> String {
    match column.kind {
        ColumnType::Int { .. } | ColumnType::Decimal(_) => {
            format!("TO_CHAR({name}, {NUMBER_FORMAT})")
        }
        ColumnType::Text(ColumnLength::Fixed(_)) => format!("RTRIM({name})"),
        ColumnType::DateTime(0) => format!("TO_CHAR({name}, '{DATE_TIME_FORMAT}')"),
        ColumnType::DateTime(_) => format!("TO_CHAR({name}, '{DATE_TIME_FORMAT}.FF9')"),
        ColumnType::Instant(_) => {
            format!("TO_CHAR(SYS_EXTRACT_UTC({name}), '{DATE_TIME_FORMAT}.FF9\"Z\"')")
        }
        _ => name.to_owned(),
    }
}

/// Whether the shape has a large object. One can be bound only directly into its column, so such
/// rows are written one at a time.
fn has_large_objects(shape: TableShape) -> bool {
    shape
        .columns
        .iter()
        .any(|column| column.declared.ends_with("lob") || column.declared.starts_with("long"))
}

impl Oracle {
    /// Updates one row without a MERGE.
    fn update_one(&self, shape: TableShape, row: &Row) -> Statement {
        let mut statement = Statement::default();
        let mut assignments = Vec::new();
        for index in shape.updatable_indexes() {
            let column = &shape.columns[index];
            let value = self.bind(&mut statement, &row[index], column);
            assignments.push(format!("{} = {value}", self.quote(&column.name)));
        }
        let mut conditions = Vec::new();
        for &index in shape.key {
            let column = &shape.columns[index];
            let value = self.bind(&mut statement, &row[index], column);
            conditions.push(self.compare(column, "=", &value));
        }
        statement.sql = format!(
            "UPDATE {} kept SET {} WHERE {}",
            shape.table,
            assignments.join(", "),
            conditions.join(" AND ")
        );
        statement
    }
}

impl PlaceholderDialect for Oracle {
    const ROWS: [&str; 2] = ["(", ")"];
    const STRICTLY: &str = "";

    /// Text is cast to the character set of its column. Otherwise no index would be used.
    fn placeholder(&self, column: &Column) -> String {
        match (
            &column.kind,
            split_declared_type(&column.declared).0.as_str(),
        ) {
            (ColumnType::Int { .. } | ColumnType::Decimal(_), _) => "TO_NUMBER(?)".into(),
            (ColumnType::Float32, _) => "TO_BINARY_FLOAT(?)".into(),
            (ColumnType::Float64, _) => "TO_BINARY_DOUBLE(?)".into(),
            (_, "date") => format!("CAST(TO_TIMESTAMP(?, '{DATE_TIME_FORMAT}.FF9') AS DATE)"),
            (ColumnType::DateTime(_), _) => format!("TO_TIMESTAMP(?, '{DATE_TIME_FORMAT}.FF9')"),
            (ColumnType::Instant(_), _) => {
                format!("FROM_TZ(TO_TIMESTAMP(?, '{DATE_TIME_FORMAT}.FF9'), '+00:00')")
            }
            (_, "raw") => "HEXTORAW(?)".into(),
            (_, "varchar2" | "char") => "TO_CHAR(?)".into(),
            (_, "nvarchar2" | "nchar") => "TO_NCHAR(?)".into(),
            _ => "?".into(),
        }
    }

    /// Numbers are bound as text too, because Oracle's driver cannot bind a 64-bit integer.
    fn encode(&self, value: &Value, column: &Column) -> Value {
        let nanoseconds = "%Y-%m-%d %H:%M:%S%.9f";
        Value::Text(match value {
            Value::Bytes(bytes) if column.declared.starts_with("raw") => hex::encode(bytes),
            Value::Null | Value::Bytes(_) => return value.clone(),
            Value::Float(_) => value.to_string().replace("Infinity", "INF"),
            Value::DateTime(time) => time.format(nanoseconds).to_string(),
            Value::Instant(time) => time.format(nanoseconds).to_string(),
            other => other.to_string(),
        })
    }
}

impl MergeDialect for Oracle {
    fn values_table(&self, names: &[String], rows: &[Vec<String>]) -> String {
        let select = |row: &Vec<String>| {
            let values = row
                .iter()
                .zip(names)
                .map(|(value, name)| format!("{value} AS {name}"));
            format!("SELECT {} FROM dual", join_sql(values, ", "))
        };
        format!(
            "({}) given",
            join_sql(rows.iter().map(select), " UNION ALL ")
        )
    }
}

impl Dialect for Oracle {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::Oracle
    }

    fn caveat(&self) -> Option<&'static str> {
        Some(
            "Towpath's dialect for Oracle has not met a real server; try it on a copy first, and run `towpath verify`",
        )
    }

    /// Without the last setting, a character that the database's character set lacks would be
    /// replaced silently.
    fn setup(&self) -> Vec<String> {
        vec!["ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' NLS_CALENDAR = 'GREGORIAN' NLS_SORT = BINARY NLS_COMP = BINARY \
            NLS_NCHAR_CONV_EXCP = TRUE".into()]
    }

    fn defers_constraints(&self) -> bool {
        true
    }

    fn account_query(&self) -> Option<&'static str> {
        Some("SELECT '\"' || USER || '\"' FROM dual")
    }

    /// A rollback does not undo a change of the schema.
    fn dry_run_create(&self, _: String) -> Option<String> {
        None
    }

    fn catalogue(&self) -> CatalogueQueries {
        catalogue::QUERIES
    }

    fn default_schema_query(&self) -> &'static str {
        "SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual"
    }

    /// TRUNCATE gives a table or partition a new data object id.
    fn storage_query(&self) -> &'static str {
        oracle_table_query!(
            "SELECT TO_CHAR(object_id), TO_CHAR(data_object_id), TO_CHAR(last_ddl_time, 'YYYYMMDDHH24MISS')
            FROM all_objects, asked WHERE owner = home AND object_name = name ORDER BY object_id"
        )
    }

    /// The trail is a row of a temporary table. That is missing (ORA-00942) if the table is shared
    /// without triggers, and then no trail is needed.
    fn set_trail(&self) -> &'static str {
        "BEGIN EXECUTE IMMEDIATE 'INSERT INTO towpath_trail VALUES (:1)' USING ?;
        EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;"
    }

    fn clear_trail(&self) -> &'static str {
        "BEGIN EXECUTE IMMEDIATE 'DELETE FROM towpath_trail';
        EXCEPTION WHEN OTHERS THEN IF SQLCODE <> -942 THEN RAISE; END IF; END;"
    }

    fn column(&self, name: String, declared: &str, details: &[Value]) -> Column {
        let kind = parse_type(declared);
        let is_required = details
            .first()
            .is_some_and(|nullable| nullable.to_string() == "N");
        let is_padded = matches!(kind, ColumnType::Text(ColumnLength::Fixed(_)));
        Column {
            is_padded,
            is_required,
            may_alter: true,
            ..Column::new(name, kind, declared)
        }
    }

    /// Text goes into the national types, which hold every character whatever the database's
    /// character set is. Some characters take two units there.
    fn declare(&self, name: &str, wanted: &ColumnType, key_length: usize) -> (Column, String) {
        let max_size = 2000 / key_length.max(1) as u32;
        let declared = match wanted {
            ColumnType::Bool => "number(1,0)".into(),
            ColumnType::Int { min, max } => {
                format!("number({},0)", min.abs().max(*max).ilog10() + 1)
            }
            ColumnType::Decimal(Some((digits @ ..=38, scale))) => {
                format!("number({digits},{scale})")
            }
            ColumnType::Decimal(_) | ColumnType::Numeric => "number".into(),
            ColumnType::Float32 => "binary_float".into(),
            ColumnType::Float64 => "binary_double".into(),
            ColumnType::Uuid | ColumnType::Time(_) => "varchar2(36)".into(),
            ColumnType::Text(ColumnLength::AtMost(max @ 1..) | ColumnLength::Fixed(max @ 1..))
                if *max <= max_size / 2 =>
            {
                format!("nvarchar2({})", max * 2)
            }
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any | ColumnType::Json
                if key_length > 0 =>
            {
                format!("nvarchar2({max_size})")
            }
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any | ColumnType::Json => {
                "nclob".into()
            }
            ColumnType::Bytes(_) | ColumnType::Geometry if key_length > 0 => {
                format!("raw({max_size})")
            }
            ColumnType::Bytes(_) | ColumnType::Geometry => "blob".into(),
            ColumnType::Date => "date".into(),
            ColumnType::DateTime(_) => "timestamp(9)".into(),
            // A key cannot be of the type that keeps its offset.
            ColumnType::Instant(_) if key_length > 0 => "timestamp(9) with local time zone".into(),
            ColumnType::Instant(_) => "timestamp(9) with time zone".into(),
        };
        (self.column(name.to_owned(), &declared, &[]), declared)
    }

    fn quote(&self, name: &str) -> String {
        let is_lower_case = name == name.to_lowercase();
        let stored = if is_lower_case {
            name.to_uppercase()
        } else {
            name.to_owned()
        };
        format!("\"{}\"", stored.replace('"', "\"\""))
    }

    fn select(&self, column: &Column, raw: bool) -> String {
        if raw && column.declared.contains("char") {
            format!("UTL_RAW.CAST_TO_RAW({})", self.stored_column(column))
        } else {
            read_expression(&self.stored_column(column), column)
        }
    }

    fn truncate(&self, _: &Column, selected: String, _: usize) -> String {
        selected
    }

    fn limit_rows(&self, rows: usize, query: String) -> String {
        format!("{query} FETCH FIRST {rows} ROWS ONLY")
    }

    fn if_absent(&self, create: String) -> String {
        // ORA-00955 says that the name is taken, and ORA-01408 that the columns have an index
        // already.
        let create = create.replace('\'', "''");
        format!(
            "BEGIN EXECUTE IMMEDIATE '{create}'; EXCEPTION WHEN OTHERS THEN IF SQLCODE NOT IN (-955, -1408) THEN RAISE; END IF; END;"
        )
    }

    /// Padding is ignored only if both sides have a fixed size, and large objects can be compared
    /// only by a function.
    fn compare(&self, column: &Column, operator: &str, value: &str) -> String {
        let stored = self.stored_column(column);
        match split_declared_type(&column.declared).0.as_str() {
            "char" => format!("{stored} {operator} CAST({value} AS CHAR(2000 BYTE))"),
            "nchar" => format!("{stored} {operator} CAST({value} AS NCHAR(1000))"),
            kind @ ("clob" | "nclob" | "blob") => {
                format!("DBMS_LOB.COMPARE({stored}, TO_{kind}({value})) {operator} 0")
            }
            _ => format!("{stored} {operator} {value}"),
        }
    }

    fn after_key(&self, statement: &mut Statement, shape: TableShape, row: &Row) -> String {
        after_key_by_columns(self, statement, shape, row)
    }

    /// Oracle stores an empty text or an empty binary value as NULL.
    fn as_stored(&self, value: Value) -> Value {
        match &value {
            Value::Text(text) if text.is_empty() => Value::Null,
            Value::Bytes(bytes) if bytes.is_empty() => Value::Null,
            _ => value,
        }
    }

    fn refusal_reason(&self, value: &Value, _: &Column) -> Option<Cause> {
        matches!(value, Value::Decimal(number) if number.normalized().digits() > 38).then(|| {
            cause!(
                "value-too-precise-for-oracle",
                "has more than the 38 digits that Oracle keeps"
            )
        })
    }

    fn savepoint(&self) -> SavepointStatements {
        SavepointStatements {
            set: &["SAVEPOINT part"],
            release: &[],
            rollback: &["ROLLBACK TO SAVEPOINT part"],
        }
    }

    fn snapshot(&self, _: &[&str]) -> Vec<String> {
        ["BEGIN", "SET TRANSACTION READ ONLY"]
            .map(String::from)
            .into()
    }

    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String {
        placeholders::bind(self, statement, value, column)
    }

    fn lookup(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        merging::lookup(self, shape, rows)
    }

    fn insert(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        if has_large_objects(shape) {
            rows.chunks(1)
                .flat_map(|row| placeholders::insert(self, shape, row))
                .collect()
        } else {
            merging::insert(self, shape, rows)
        }
    }

    fn update(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        if has_large_objects(shape) {
            rows.iter().map(|row| self.update_one(shape, row)).collect()
        } else {
            merging::merge(
                self,
                shape,
                rows,
                &shape.all_indexes(),
                &format!("UPDATE SET {}", shape.assignments_from_given(self)),
            )
        }
    }

    fn delete(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        let table = shape.table;
        let same_key = shape.key_matches_given(self);
        merging::statements(self, shape, rows, shape.key, |given| {
            format!(
                "DELETE FROM {table} WHERE ROWID IN (SELECT kept.ROWID FROM {given} JOIN {table} kept ON {same_key})"
            )
        })
    }
}
