//! The dialect of Oracle 12.2 and later. Values are sent and read as text, in fixed formats.
//!
//! Oracle stores unquoted names in upper case. Towpath uses those names in lower case, as the other
//! databases spell them.

use towpath_wire::{Cause, cause};

use super::catalogue::{CatalogueQueries, DiagnosticQuery};
use super::interface::{DatabaseKind, Dialect, SavepointStatements, after_key_by_columns};
use super::merging::{
    MergeDialect, {self},
};
use super::placeholders::{
    PlaceholderDialect, {self},
};
use super::shape::TableShape;
use super::statement::{Statement, join_sql};
use crate::table::Column;
use crate::value::{ColumnLength, ColumnType, Row, Value, split_declared_type};

const NUMBER_FORMAT: &str = "'TM9', 'NLS_NUMERIC_CHARACTERS=''.,'''";
const DATE_TIME_FORMAT: &str = "YYYY-MM-DD HH24:MI:SS";

pub struct Oracle;

/// The SQL that converts a name from Towpath's spelling to Oracle's.
#[macro_export]
macro_rules! oracle_stored_name {
    ($name:literal) => {
        concat!(
            "CASE WHEN ",
            $name,
            " = LOWER(",
            $name,
            ") THEN UPPER(",
            $name,
            ") ELSE ",
            $name,
            " END"
        )
    };
}

/// The SQL that converts a name from Oracle's spelling to Towpath's.
macro_rules! known_name {
    ($name:literal) => {
        concat!(
            "CASE WHEN ",
            $name,
            " = UPPER(",
            $name,
            ") THEN LOWER(",
            $name,
            ") ELSE ",
            $name,
            " END"
        )
    };
}

/// Makes a query about a table. In it, `asked` has the table's schema as `home`, and its `name`.
#[macro_export]
macro_rules! oracle_table_query {
    ($($part:expr),*) => {
        concat!(
            "WITH asked AS (SELECT NVL(", $crate::oracle_stored_name!("home"), ", SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')) AS home, ",
            $crate::oracle_stored_name!("name"), " AS name FROM (SELECT TO_CHAR(?) AS home, TO_CHAR(?) AS name FROM dual)) ", $($part),*
        )
    };
}

/// Interprets a declared type. An unknown type is treated as text.
fn parse_type(declared: &str) -> ColumnType {
    let (words, sizes) = split_declared_type(declared);
    let digits = sizes.first().copied().unwrap_or(6);
    match (words.as_str(), &sizes[..]) {
        ("number", &[0..=4, 0]) => ColumnType::signed(16),
        ("number", &[0..=9, 0]) => ColumnType::signed(32),
        ("number", &[0..=18, 0]) => ColumnType::signed(64),
        ("number", &[digits, scale]) => ColumnType::Decimal(Some((digits, scale))),
        ("number" | "float", _) => ColumnType::Decimal(None),
        ("binary_float", _) => ColumnType::Float32,
        ("binary_double", _) => ColumnType::Float64,
        ("varchar2" | "nvarchar2", &[max]) => ColumnType::Text(ColumnLength::AtMost(max)),
        ("char" | "nchar", &[size]) => ColumnType::Text(ColumnLength::Fixed(size)),
        ("raw", &[max]) => ColumnType::Bytes(ColumnLength::AtMost(max)),
        ("blob" | "long raw", _) => ColumnType::BYTES,
        ("date", _) => ColumnType::DateTime(0),
        ("timestamp", _) => ColumnType::DateTime(digits),
        ("timestamp with time zone" | "timestamp with local time zone", _) => {
            ColumnType::Instant(digits)
        }
        _ => ColumnType::TEXT,
    }
}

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
        CatalogueQueries {
            columns: oracle_table_query!("SELECT ", known_name!("column_name"), ", LOWER(data_type) || CASE
                    WHEN data_type = 'NUMBER' AND data_scale IS NOT NULL THEN '(' || NVL(data_precision, 38) || ',' || data_scale || ')'
                    WHEN data_type = 'RAW' THEN '(' || data_length || ')'
                    WHEN char_length > 0 THEN '(' || char_length || ')' END,
                    CASE virtual_column WHEN 'YES' THEN '1' ELSE '0' END, nullable
                FROM all_tab_cols, asked WHERE owner = home AND table_name = name AND hidden_column = 'NO' ORDER BY column_id"),
            uniques: oracle_table_query!("SELECT part.constraint_name, ", known_name!("column_name"), "
                FROM all_constraints rule JOIN all_cons_columns part
                    ON part.owner = rule.owner AND part.constraint_name = rule.constraint_name, asked
                WHERE rule.owner = home AND rule.table_name = name AND constraint_type IN ('P', 'U') AND status = 'ENABLED'
                ORDER BY constraint_type, part.constraint_name, position"),
            parents: oracle_table_query!("SELECT ", known_name!("parent.table_name"), "
                FROM all_constraints child JOIN all_constraints parent
                    ON parent.owner = child.r_owner AND parent.constraint_name = child.r_constraint_name, asked
                WHERE child.owner = home AND child.table_name = name"),
            triggers: oracle_table_query!("SELECT LOWER(trigger_name), 'O', TO_CHAR(object_id)
                FROM all_triggers own JOIN all_objects thing ON thing.owner = own.owner AND object_name = trigger_name, asked
                WHERE table_owner = home AND table_name = name AND object_type = 'TRIGGER' AND own.status = 'ENABLED'"),
            user_triggers: oracle_table_query!("SELECT LOWER(trigger_name), NULL, CASE WHEN triggering_event LIKE '%DELETE%' THEN '1' ELSE '0' END, '1'
                FROM all_triggers, asked
                WHERE table_owner = home AND table_name = name AND status = 'ENABLED' AND SUBSTR(trigger_name, 1, 8) <> 'TOWPATH_'
                ORDER BY trigger_name"),
            stored_code: "SELECT 'routine', object_name, NULL FROM user_objects WHERE object_type IN ('PROCEDURE', 'FUNCTION', 'PACKAGE')
                UNION ALL SELECT 'table', table_name, NULL FROM user_triggers WHERE SUBSTR(trigger_name, 1, 8) <> 'TOWPATH_'",
            row_security: Some(DiagnosticQuery {
                query: oracle_table_query!("SELECT USER FROM all_policies, asked
                    WHERE object_owner = home AND object_name = name AND enable = 'YES' AND sel = 'YES'
                        AND NOT EXISTS (SELECT 1 FROM session_privs WHERE privilege = 'EXEMPT ACCESS POLICY')"),
                explain: |account| {
                    cause!(
                        "remedy-exempt-access-policy",
                        "run GRANT EXEMPT ACCESS POLICY TO {account}",
                        account
                    )
                },
            }),
            deferrable_uniques: None,
            foreign_keys: oracle_table_query!("SELECT child.constraint_name, ",
                known_name!("child.owner"), ", ", known_name!("child.table_name"), ", ",
                known_name!("child.owner"), ", ", known_name!("child.table_name"), ", ",
                known_name!("theirs.owner"), ", ", known_name!("theirs.table_name"), ", ",
                known_name!("theirs.owner"), ", ", known_name!("theirs.table_name"), ", delete_rule, 'NO ACTION', ",
                known_name!("ours.column_name"), ", ", known_name!("theirs.column_name"), "
                FROM all_constraints child
                JOIN all_cons_columns ours ON ours.owner = child.owner AND ours.constraint_name = child.constraint_name
                JOIN all_cons_columns theirs ON theirs.owner = child.r_owner AND theirs.constraint_name = child.r_constraint_name
                    AND theirs.position = ours.position, asked
                WHERE child.owner = home AND constraint_type = 'R' AND status = 'ENABLED' ORDER BY child.constraint_name, ours.position"),
        }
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
