//! The dialect of SQL Server 2016 SP1 and later.
//!
//! Here a column's declared type is followed by `collate` and its collation, or by `identity`, if
//! it has one of those.

use chrono::Timelike;
use towpath_wire::{Cause, cause};

use super::catalogue::{CatalogueQueries, DiagnosticQuery};
use super::interface::{
    DatabaseKind, Dialect, LOCK_TIMEOUT_SECONDS, SavepointStatements, after_key_by_columns,
};
use super::merging::{self, MergeDialect};
use super::shape::TableShape;
use super::statement::{Parameter, Statement, join_sql};
use crate::table::Column;
use crate::value::{ColumnLength, ColumnType, Row, Value, split_declared_type};

/// The limit on the size of a primary key.
const MAX_KEY_BYTES: u32 = 900;

pub struct SqlServer;

/// Makes a query about a table. In it, `asked` has the table's `id`.
macro_rules! sql_server_table_query {
    ($query:literal) => {
        concat!(
            "WITH asked AS (SELECT OBJECT_ID(ISNULL(QUOTENAME(?) + '.', '') + QUOTENAME(?)) AS id) ",
            $query
        )
    };
}

/// A declared type without its collation or `identity`.
fn base_type(declared: &str) -> &str {
    declared.split(' ').next().unwrap_or_default()
}

/// Interprets a declared type. An unknown type is treated as text.
fn parse_type(declared: &str) -> ColumnType {
    let (words, sizes) = split_declared_type(base_type(declared));
    let digits = sizes.first().copied().unwrap_or(7);
    match (words.as_str(), &sizes[..]) {
        ("bit", _) => ColumnType::Bool,
        ("tinyint", _) => ColumnType::unsigned(8),
        ("smallint", _) => ColumnType::signed(16),
        ("int", _) => ColumnType::signed(32),
        ("bigint", _) => ColumnType::signed(64),
        ("decimal" | "numeric", &[digits, scale]) => ColumnType::Decimal(Some((digits, scale))),
        ("money", _) => ColumnType::Decimal(Some((19, 4))),
        ("smallmoney", _) => ColumnType::Decimal(Some((10, 4))),
        ("real", _) => ColumnType::Float32,
        ("float", _) => ColumnType::Float64,
        ("varchar" | "nvarchar", &[max]) => ColumnType::Text(ColumnLength::AtMost(max)),
        ("char" | "nchar", &[size]) => ColumnType::Text(ColumnLength::Fixed(size)),
        ("varbinary", &[max]) => ColumnType::Bytes(ColumnLength::AtMost(max)),
        ("binary", &[size]) => ColumnType::Bytes(ColumnLength::Fixed(size)),
        ("varbinary" | "image" | "timestamp", _) => ColumnType::BYTES,
        ("date", _) => ColumnType::Date,
        ("time", _) => ColumnType::Time(digits),
        ("smalldatetime", _) => ColumnType::DateTime(0),
        ("datetime", _) => ColumnType::DateTime(3),
        ("datetime2", _) => ColumnType::DateTime(digits),
        ("datetimeoffset", _) => ColumnType::Instant(digits),
        ("uniqueidentifier", _) => ColumnType::Uuid,
        _ => ColumnType::TEXT,
    }
}

impl MergeDialect for SqlServer {
    fn values_table(&self, names: &[String], rows: &[Vec<String>]) -> String {
        let tuples = join_sql(rows.iter().map(|row| format!("({})", row.join(", "))), ", ");
        format!("(VALUES {tuples}) given ({})", names.join(", "))
    }
}

impl Dialect for SqlServer {
    fn kind(&self) -> DatabaseKind {
        DatabaseKind::SqlServer
    }

    fn caveat(&self) -> Option<&'static str> {
        Some(
            "Towpath's dialect for SQL Server has not met a real server; try it on a copy first, and run `towpath verify`",
        )
    }

    /// Row counts are off, because an error could hide behind the counts that a table's triggers
    /// return.
    fn setup(&self) -> Vec<String> {
        vec![
            "SET NOCOUNT ON; SET DATEFORMAT ymd; SET ANSI_WARNINGS ON; SET XACT_ABORT OFF; SET TEXTSIZE -1"
                .into(),
            format!("SET LOCK_TIMEOUT {}", LOCK_TIMEOUT_SECONDS * 1000),
        ]
    }

    fn count_query(&self) -> Option<&'static str> {
        Some("SELECT @@ROWCOUNT")
    }

    fn case_folding_query(&self) -> Option<&'static str> {
        Some("SELECT 'x' WHERE 'a' = 'A'")
    }

    fn account_query(&self) -> Option<&'static str> {
        Some("SELECT QUOTENAME(USER_NAME())")
    }

    fn short_lock_timeout(&self) -> &'static [&'static str] {
        &["SET LOCK_TIMEOUT 300"]
    }

    fn catalogue(&self) -> CatalogueQueries {
        CatalogueQueries {
            columns: sql_server_table_query!("SELECT name, CONCAT(word, CASE
                    WHEN word IN ('decimal', 'numeric') THEN CONCAT('(', precision, ',', scale, ')')
                    WHEN word IN ('time', 'datetime2', 'datetimeoffset') THEN CONCAT('(', scale, ')')
                    WHEN word NOT LIKE '%char' AND word NOT LIKE '%binary' THEN ''
                    WHEN max_length < 0 THEN '(max)'
                    ELSE CONCAT('(', max_length / IIF(word LIKE 'n%', 2, 1), ')') END,
                    IIF(collation_name IS NULL, '', CONCAT(' collate ', collation_name COLLATE DATABASE_DEFAULT)),
                    IIF(is_identity = 1, ' identity', '')),
                    IIF(is_computed = 1 OR generated_always_type > 0 OR word = 'timestamp', '1', '0'), IIF(is_nullable = 1, 'Y', 'N')
                FROM sys.columns JOIN asked ON object_id = id
                CROSS APPLY (SELECT COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)) AS word) base
                ORDER BY column_id"),
            uniques: sql_server_table_query!("SELECT whole.name, COL_NAME(id, column_id)
                FROM sys.indexes whole JOIN asked ON whole.object_id = id
                JOIN sys.index_columns part ON part.object_id = id AND part.index_id = whole.index_id
                WHERE is_unique = 1 AND has_filter = 0 AND is_disabled = 0 AND key_ordinal > 0
                ORDER BY is_primary_key DESC, whole.name, key_ordinal"),
            parents: sql_server_table_query!("SELECT OBJECT_NAME(referenced_object_id) FROM sys.foreign_keys JOIN asked ON parent_object_id = id"),
            triggers: sql_server_table_query!("SELECT name, 'O', CONCAT(object_id, '') FROM sys.triggers JOIN asked ON parent_id = id WHERE is_disabled = 0"),
            user_triggers: sql_server_table_query!("SELECT name, OBJECT_DEFINITION(object_id), CONCAT(OBJECTPROPERTY(object_id, 'ExecIsDeleteTrigger'), ''), '1'
                FROM sys.triggers JOIN asked ON parent_id = id
                WHERE is_disabled = 0 AND LEFT(name, 8) <> 'towpath_' ORDER BY name"),
            stored_code: "SELECT 'table', OBJECT_NAME(parent_id), OBJECT_DEFINITION(object_id) FROM sys.triggers
                    WHERE parent_class = 1 AND is_disabled = 0 AND LEFT(name, 8) <> 'towpath_'
                UNION ALL SELECT 'routine', name, OBJECT_DEFINITION(object_id) FROM sys.procedures",
            row_security: Some(DiagnosticQuery {
                query: sql_server_table_query!("SELECT whole.name
                    FROM sys.security_predicates part JOIN asked ON target_object_id = id
                    JOIN sys.security_policies whole ON whole.object_id = part.object_id WHERE predicate_type = 0 AND is_enabled = 1"),
                explain: |policy| {
                    cause!(
                        "remedy-switch-off-policy",
                        "switch off the security policy {policy}",
                        policy
                    )
                },
            }),
            deferrable_uniques: None,
            // This lists the keys of every schema.
            foreign_keys: "SELECT name, child_home, child, child_home, child, parent_home, parent, parent_home, parent,
                    delete_referential_action_desc, update_referential_action_desc,
                    COL_NAME(part.parent_object_id, parent_column_id), COL_NAME(part.referenced_object_id, referenced_column_id)
                FROM sys.foreign_keys whole JOIN sys.foreign_key_columns part ON constraint_object_id = whole.object_id
                CROSS APPLY (SELECT OBJECT_SCHEMA_NAME(whole.parent_object_id) AS child_home, OBJECT_NAME(whole.parent_object_id) AS child,
                    OBJECT_SCHEMA_NAME(whole.referenced_object_id) AS parent_home, OBJECT_NAME(whole.referenced_object_id) AS parent) named
                WHERE is_disabled = 0 AND CONCAT(?, ?) IS NOT NULL ORDER BY whole.object_id, constraint_column_id",
        }
    }

    fn default_schema_query(&self) -> &'static str {
        "SELECT SCHEMA_NAME()"
    }

    fn storage_query(&self) -> &'static str {
        sql_server_table_query!(
            "SELECT CONVERT(varchar(40), modify_date, 121) FROM sys.objects JOIN asked ON object_id = id"
        )
    }

    fn set_trail(&self) -> &'static str {
        "EXEC sp_set_session_context N'towpath_trail', ?"
    }

    fn clear_trail(&self) -> &'static str {
        "EXEC sp_set_session_context N'towpath_trail', NULL"
    }

    /// Any column may alter a value. For example, a `varchar` replaces the characters that its code
    /// page lacks.
    fn column(&self, name: String, declared: &str, details: &[Value]) -> Column {
        let kind = parse_type(declared);
        Column {
            is_padded: matches!(kind, ColumnType::Text(ColumnLength::Fixed(_))),
            is_immutable: declared.ends_with(" identity"),
            is_required: details
                .first()
                .is_some_and(|nullable| nullable.to_string() == "N"),
            may_alter: true,
            ..Column::new(name, kind, declared)
        }
    }

    /// Lengths are doubled, because some characters take two units of an `nvarchar`.
    fn declare(&self, name: &str, wanted: &ColumnType, key_length: usize) -> (Column, String) {
        let max_size = if key_length > 0 {
            MAX_KEY_BYTES / key_length as u32
        } else {
            8000
        };
        let declared = match wanted {
            ColumnType::Bool => "bit".into(),
            _ if wanted.fits_signed(16) => "smallint".into(),
            _ if wanted.fits_signed(32) => "int".into(),
            _ if wanted.fits_signed(64) => "bigint".into(),
            ColumnType::Int { .. } => "decimal(20,0)".into(),
            ColumnType::Decimal(Some((digits @ ..=38, scale))) if scale <= digits => {
                format!("decimal({digits},{scale})")
            }
            ColumnType::Decimal(_) | ColumnType::Numeric => "decimal(38,15)".into(),
            ColumnType::Float32 => "real".into(),
            ColumnType::Float64 => "float".into(),
            ColumnType::Text(ColumnLength::AtMost(max @ 1..) | ColumnLength::Fixed(max @ 1..))
                if *max <= max_size / 4 =>
            {
                format!("nvarchar({})", max * 2)
            }
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any | ColumnType::Json
                if key_length > 0 =>
            {
                format!("nvarchar({})", max_size / 2)
            }
            ColumnType::Text(_) | ColumnType::Enum(_) | ColumnType::Any | ColumnType::Json => {
                "nvarchar(max)".into()
            }
            ColumnType::Bytes(_) | ColumnType::Geometry if key_length > 0 => {
                format!("varbinary({max_size})")
            }
            ColumnType::Bytes(_) | ColumnType::Geometry => "varbinary(max)".into(),
            ColumnType::Date => "date".into(),
            ColumnType::Time(_) => "time(7)".into(),
            ColumnType::DateTime(_) => "datetime2(7)".into(),
            ColumnType::Instant(_) => "datetimeoffset(7)".into(),
            ColumnType::Uuid => "uniqueidentifier".into(),
        };
        // This collation tells `a` from `A`.
        let collation = if declared.starts_with("nvarchar") {
            " collate Latin1_General_100_BIN2"
        } else {
            ""
        };
        let declared = declared + collation;
        (self.column(name.to_owned(), &declared, &[]), declared)
    }

    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn select(&self, column: &Column, raw: bool) -> String {
        let name = self.stored_column(column);
        match column.kind {
            _ if raw => format!("CONVERT(varbinary(max), {name})"),
            ColumnType::Bytes(_) => format!("CONVERT(varbinary(max), {name})"),
            ColumnType::Float32 | ColumnType::Float64 => name,
            ColumnType::Decimal(Some((digits, scale))) => {
                format!("CONVERT(varchar(50), CONVERT(decimal({digits},{scale}), {name}))")
            }
            ColumnType::Date | ColumnType::Time(_) | ColumnType::DateTime(_) => {
                format!("CONVERT(varchar(40), {name}, 121)")
            }
            ColumnType::Instant(_) => {
                format!(
                    "CONVERT(varchar(40), CONVERT(datetime2(7), SWITCHOFFSET({name}, 0)), 121) + 'Z'"
                )
            }
            ColumnType::Text(ColumnLength::Fixed(_)) => {
                format!("RTRIM(CONVERT(nvarchar(max), {name}))")
            }
            ColumnType::Text(_) => format!("CONVERT(nvarchar(max), {name})"),
            _ => format!("CONVERT(varchar(40), {name})"),
        }
    }

    fn truncate(&self, _: &Column, selected: String, max: usize) -> String {
        format!("SUBSTRING({selected}, 1, {})", max + 1)
    }

    fn limit_rows(&self, rows: usize, query: String) -> String {
        query.replacen("SELECT ", &format!("SELECT TOP ({rows}) "), 1)
    }

    fn if_absent(&self, create: String) -> String {
        // The errors say that the name of a table (2714) or of an index (1913) is taken.
        let create = create.replace('\'', "''");
        format!(
            "BEGIN TRY EXEC (N'{create}') END TRY BEGIN CATCH IF ERROR_NUMBER() NOT IN (2714, 1913) THROW END CATCH"
        )
    }

    fn after_key(&self, statement: &mut Statement, shape: TableShape, row: &Row) -> String {
        after_key_by_columns(self, statement, shape, row)
    }

    fn refusal_reason(&self, value: &Value, column: &Column) -> Option<Cause> {
        match (value, base_type(&column.declared)) {
            (Value::Float(number), _) if !number.is_finite() => Some(cause!(
                "value-not-in-sql-server",
                "is a value that SQL Server's numbers do not have"
            )),
            (Value::DateTime(time), "smalldatetime") if time.second() != 0 => Some(cause!(
                "value-rounded-to-minute",
                "would be rounded to a minute"
            )),
            // A `datetime` has steps of 1/300 s, which print as 0, 3 and 7 in the third digit.
            (Value::DateTime(time), "datetime")
                if !matches!(time.nanosecond() / 1_000_000 % 10, 0 | 3 | 7) =>
            {
                Some(cause!(
                    "value-rounded-to-tick",
                    "would be rounded to 1/300 s; make the column a datetime2"
                ))
            }
            _ => None,
        }
    }

    fn savepoint(&self) -> SavepointStatements {
        SavepointStatements {
            set: &["SAVE TRANSACTION part"],
            release: &[],
            rollback: &["ROLLBACK TRANSACTION part"],
        }
    }

    fn snapshot(&self, _: &[&str]) -> Vec<String> {
        ["SET TRANSACTION ISOLATION LEVEL SNAPSHOT", "BEGIN"]
            .map(String::from)
            .into()
    }

    /// The casts have no length, because such a cast would cut a value that an assignment refuses.
    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String {
        statement.parameters.push(Parameter::One(value.clone()));
        let collation = column
            .declared
            .find(" collate ")
            .map_or("", |at| &column.declared[at..]);
        match (&column.kind, base_type(&column.declared)) {
            (ColumnType::Text(ColumnLength::AtMost(_) | ColumnLength::Fixed(_)), word)
                if !word.starts_with('n') =>
            {
                format!("CAST(CAST(? AS nvarchar(max)){collation} AS varchar(max))")
            }
            (ColumnType::Text(_), _) => format!("CAST(? AS nvarchar(max)){collation}"),
            (ColumnType::Bytes(_), _) => "CAST(? AS varbinary(max))".into(),
            (_, word) => format!("CAST(? AS {word})"),
        }
    }

    fn lookup(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        merging::lookup(self, shape, rows)
    }

    fn insert(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        let mut statements = merging::insert(self, shape, rows);
        let is_identity = |column: &Column| column.declared.ends_with(" identity");
        if shape.columns.iter().any(is_identity) {
            // In a statement with parameters, the setting ends with that statement.
            let allow_identity = format!("SET IDENTITY_INSERT {} ON; ", shape.table);
            for statement in &mut statements {
                statement.sql.insert_str(0, &allow_identity);
            }
        }
        statements
    }

    fn update(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        merging::merge(
            self,
            shape,
            rows,
            &shape.all_indexes(),
            &format!("UPDATE SET {};", shape.assignments_from_given(self)),
        )
    }

    fn delete(&self, shape: TableShape, rows: &[&Row]) -> Vec<Statement> {
        merging::merge(self, shape, rows, shape.key, "DELETE;")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_would_be_rounded_is_refused_and_no_cast_cuts() {
        for (declared, time, is_refused) in [
            ("smalldatetime", "2026-01-01T08:00:00", false),
            ("smalldatetime", "2026-01-01T08:00:29", true),
            ("datetime", "2026-01-01T08:00:00.997", false),
            ("datetime", "2026-01-01T08:00:00.999", true),
            ("datetime2(3)", "2026-01-01T08:00:00.999", false),
        ] {
            let column = SqlServer.column("at".into(), declared, &[]);
            let refusal =
                SqlServer.refusal_reason(&Value::DateTime(time.parse().unwrap()), &column);
            assert_eq!(refusal.is_some(), is_refused, "{time} in {declared}");
        }
        for declared in ["varchar(8000)", "nvarchar(4000)", "varbinary(8000)"] {
            let column = SqlServer.column("long".into(), declared, &[]);
            let cast = SqlServer.bind(&mut Statement::default(), &Value::Null, &column);
            assert!(!cast.contains("000") && column.may_alter, "{cast}");
        }
    }
}
