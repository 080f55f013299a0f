//! MySQL and MariaDB.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, MySqlConnection, Row as _, TypeInfo,
    mysql::{MySqlArguments, MySqlConnectOptions, MySqlRow},
};

use super::{
    Catalogue, Engine, Parameter, Session, Shape, Statement, follows_by_parts,
    placeholders::{self, Placeholders},
    triggers::{self, Triggers},
    wkb,
};
use crate::{
    database::plainly,
    table::{Column, words_and_sizes},
    value::{Length, Row, Type, Value, try_row},
    watchdog::LOCK_TIMEOUT_SECONDS,
};

/// TIMESTAMP ends in 2038, so instants go into a DATETIME that has this comment.
const UTC: &str = "UTC";
/// The bytes that InnoDB allows a key.
const KEY_BYTES: usize = 3072;

#[derive(PartialEq)]
pub(super) enum MySql {
    Maria,
    Oracle,
}

struct Connection {
    open: MySqlConnection,
    max_allowed_packet: u64,
}

pub(super) async fn connect(url: &str) -> Result<(&'static dyn Engine, Box<dyn Session>)> {
    // A server keeps few prepared statements for all its clients, and each size of batch is one.
    let options = url.parse::<MySqlConnectOptions>()?.statement_cache_capacity(16);
    let mut open = options.disable_statement_logging().connect().await?;
    let about = sqlx::query_as("SELECT version(), CAST(@@max_allowed_packet AS UNSIGNED)");
    let (version, max_allowed_packet): (String, u64) = about.fetch_one(&mut open).await?;
    let engine = if version.contains("MariaDB") { &MySql::Maria } else { &MySql::Oracle };
    let mut connection = Connection { open, max_allowed_packet };
    connection.execute_all(engine.setup()).await?;
    Ok((engine, Box::new(connection)))
}

fn bind(
    Statement { sql, parameters }: Statement,
) -> sqlx::query::Query<'static, sqlx::MySql, MySqlArguments> {
    parameters.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, parameter| match parameter {
        Parameter::One(Value::Null) | Parameter::Texts(..) => query.bind(None::<String>),
        Parameter::One(Value::Bool(truth)) => query.bind(truth),
        Parameter::One(Value::Int(number)) if let Ok(number) = i64::try_from(number) => query.bind(number),
        Parameter::One(Value::Int(number)) => query.bind(number as u64),
        Parameter::One(Value::Float(number)) => query.bind(number),
        Parameter::One(Value::Bytes(bytes)) => query.bind(bytes),
        Parameter::One(other) => query.bind(other.to_string()),
    })
}

fn values(row: &MySqlRow) -> sqlx::Result<Row> {
    let value = |place| {
        Ok(match row.column(place).type_info().name() {
            // By way of its shortest decimal, so that 0.1 stays 0.1.
            "FLOAT" => row.try_get::<Option<f32>, _>(place)?.map(|number| Value::Text(format!("{number:e}"))),
            "DOUBLE" => row.try_get::<Option<_>, _>(place)?.map(Value::Float),
            name if name.ends_with("BLOB") || name.ends_with("BINARY") => {
                row.try_get_unchecked::<Option<_>, _>(place)?.map(Value::Bytes)
            }
            _ => row.try_get_unchecked::<Option<_>, _>(place)?.map(Value::Text),
        }
        .unwrap_or(Value::Null))
    };
    try_row((0..row.len()).map(value))
}

fn kind(declared: &str, comment: &str) -> Type {
    if let Some(labels) = declared.strip_prefix("enum('").and_then(|rest| rest.strip_suffix("')")) {
        return Type::Enum(
            labels.split("','").map(|label| label.replace("''", "'").replace("\\\\", "\\")).collect(),
        );
    }
    let (words, sizes) = words_and_sizes(declared);
    let integer = if words.contains("unsigned") { Type::unsigned } else { Type::signed };
    let digits = sizes.first().copied().unwrap_or(0);
    match (words.split(' ').next().unwrap_or_default(), &sizes[..]) {
        ("tinyint", [1]) => Type::Bool,
        ("tinyint", _) => integer(8),
        ("smallint", _) => integer(16),
        ("mediumint", _) => integer(24),
        ("int", _) => integer(32),
        ("bigint", _) => integer(64),
        ("bit", _) => Type::unsigned(digits),
        ("year", _) => Type::Int { min: 1901, max: 2155 },
        ("decimal" | "float" | "double", &[digits, scale]) => Type::Decimal(Some((digits, scale))),
        ("float", _) => Type::Float32,
        ("double", _) => Type::Float64,
        ("varchar", _) => Type::Text(Length::AtMost(digits)),
        ("char", _) => Type::Text(Length::Fixed(digits)),
        ("varbinary", _) => Type::Bytes(Length::AtMost(digits)),
        ("binary", _) => Type::Bytes(Length::Fixed(digits)),
        (blob, _) if blob.ends_with("blob") => Type::BYTES,
        ("date", _) => Type::Date,
        ("time", _) => Type::Time(digits),
        ("datetime", _) if comment != UTC => Type::DateTime(digits),
        ("datetime" | "timestamp", _) => Type::Instant(digits),
        ("json", _) => Type::Json,
        ("uuid", _) => Type::Uuid,
        (shape, _) if ["geom", "point", "linestring", "polygon"].iter().any(|part| shape.contains(part)) => {
            Type::Geometry
        }
        _ => Type::TEXT,
    }
}

impl Placeholders for MySql {
    const ROWS: [&str; 2] = ["(", ")"];
    const STRICTLY: &str = "";

    /// Text would be compared with a decimal as a float, and no index serves a list of both signed and unsigned numbers.
    fn placeholder(&self, column: &Column) -> String {
        match column.kind {
            Type::Decimal(Some((digits @ ..=65, scale))) => format!("CAST(? AS DECIMAL({digits},{scale}))"),
            Type::Int { max, .. } if max > i64::MAX.into() => "CAST(? AS UNSIGNED)".into(),
            _ => "?".into(),
        }
    }

    fn encode(&self, value: &Value, column: &Column) -> Value {
        match (value, &column.kind) {
            (Value::Bytes(bytes), Type::Geometry) => Value::Bytes(wkb::to_mysql(bytes).unwrap_or_default()),
            // The shortest form of the largest float is a little larger than it.
            (Value::Float(number), Type::Float32) => Value::Float(f64::from(*number as f32)),
            // An enum is ordered by the number of its label, and would be compared with text by its letters.
            (Value::Text(text), Type::Enum(labels)) => labels
                .iter()
                .position(|label| label == text)
                .map_or(value.clone(), |at| Value::Int(at as i128 + 1)),
            (Value::Instant(time), _) => Value::DateTime(time.naive_utc()),
            _ => value.clone(),
        }
    }
}

#[async_trait]
impl Session for Connection {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        bind(statement).fetch(&mut self.open).map(|row| values(&row?)).map_err(plainly).boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        Ok(match statement.parameters.is_empty() {
            // Not every statement can be prepared.
            true => sqlx::raw_sql(AssertSqlSafe(statement.sql))
                .execute(&mut self.open)
                .await
                .map_err(plainly)?
                .rows_affected(),
            false => bind(statement).execute(&mut self.open).await.map_err(plainly)?.rows_affected(),
        })
    }

    fn most_bytes(&self) -> usize {
        self.max_allowed_packet as usize
    }
}

impl Engine for MySql {
    fn name(&self) -> &'static str {
        if *self == Self::Maria { "mariadb" } else { "mysql" }
    }

    fn setup(&self) -> Vec<String> {
        let all = [
            "SET time_zone = '+00:00', net_write_timeout = 3600,
                sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ZERO_DATE,NO_ZERO_IN_DATE'",
            // A stricter level would lock the gaps between rows, and so hold up the application.
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        ];
        // It would turn a long list of keys into a table without an index, and may then read that for each row.
        let maria = (*self == Self::Maria).then_some("SET in_predicate_conversion_threshold = 0");
        let lock_timeouts = format!(
            "SET lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}, innodb_lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}"
        );
        all.into_iter().chain(maria).map(String::from).chain([lock_timeouts]).collect()
    }

    fn triggers(&self) -> &'static dyn Triggers {
        &triggers::MySql
    }

    fn catalogue(&self) -> Catalogue {
        Catalogue {
            columns: "SELECT CAST(column_name AS CHAR), CAST(column_type AS CHAR),
                    CAST(coalesce(generation_expression, '') <> '' AS CHAR), CAST(column_comment AS CHAR)
                FROM information_schema.columns WHERE table_schema = coalesce(?, database()) AND table_name = ?
                ORDER BY ordinal_position",
            uniques: "SELECT CAST(index_name AS CHAR), CAST(column_name AS CHAR) FROM information_schema.statistics
                WHERE table_schema = coalesce(?, database()) AND table_name = ? AND non_unique = 0
                ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index",
            parents: "SELECT CAST(referenced_table_name AS CHAR) FROM information_schema.referential_constraints
                WHERE constraint_schema = coalesce(?, database()) AND table_name = ?",
            triggers: "SELECT CAST(trigger_name AS CHAR) FROM information_schema.triggers
                WHERE event_object_schema = coalesce(?, database()) AND event_object_table = ?",
        }
    }

    fn column(&self, name: String, declared: &str, more: &[Value]) -> Column {
        let comment = more.first().map(Value::to_string).unwrap_or_default();
        Column::new(name, kind(declared, &comment), declared)
    }

    fn declare(&self, name: &str, wanted: &Type, keys: usize) -> (Column, String) {
        let room = (KEY_BYTES / keys.max(1)) as u32;
        let declared = match wanted {
            Type::Bool => "tinyint(1)".into(),
            _ if wanted.fits_signed(16) => "smallint".into(),
            _ if wanted.fits_signed(32) => "int".into(),
            _ if wanted.fits_signed(64) => "bigint".into(),
            Type::Int { .. } => "bigint unsigned".into(),
            Type::Decimal(Some((digits @ ..=65, scale @ ..=30))) if scale <= digits => {
                format!("decimal({digits},{scale})")
            }
            Type::Decimal(_) | Type::Numeric => "decimal(65,30)".into(),
            Type::Float32 => "float".into(),
            Type::Float64 => "double".into(),
            Type::Uuid => "varchar(36)".into(),
            Type::Text(Length::AtMost(most @ ..=255) | Length::Fixed(most @ ..=255)) if most * 4 <= room => {
                format!("varchar({most})")
            }
            Type::Text(_) | Type::Enum(_) | Type::Any | Type::Json if keys > 0 => {
                format!("varchar({})", room / 4)
            }
            Type::Text(_) | Type::Enum(_) | Type::Any => "longtext".into(),
            Type::Bytes(_) | Type::Geometry if keys > 0 => format!("varbinary({room})"),
            Type::Bytes(_) => "longblob".into(),
            Type::Geometry => "geometry".into(),
            Type::Date => "date".into(),
            Type::Time(_) => "time(6)".into(),
            Type::DateTime(_) | Type::Instant(_) => "datetime(6)".into(),
            Type::Json => "json".into(),
        };
        // These tell `a`, `A` and `a ` apart.
        let collation = if *self == Self::Maria { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        let (comment, more) = match (wanted, kind(&declared, "")) {
            (Type::Instant(_), _) => (UTC, format!(" COMMENT '{UTC}'")),
            (_, Type::Text(_)) => ("", format!(" CHARACTER SET utf8mb4 COLLATE {collation}")),
            _ => Default::default(),
        };
        (self.column(name.to_owned(), &declared, &[Value::Text(comment.into())]), declared + &more)
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    /// As text, a zero date and the whole range of TIME survive.
    fn select(&self, column: &Column, raw: bool) -> String {
        let name = self.stored(column);
        match column.kind {
            Type::Bytes(_) | Type::Geometry => format!("CAST({name} AS BINARY)"),
            _ if raw => format!("CAST({name} AS BINARY)"),
            Type::Float32 | Type::Float64 => name,
            Type::Int { .. } => format!("CAST({name} + 0 AS CHAR)"),
            _ => format!("CAST({name} AS CHAR)"),
        }
    }

    fn decode(&self, value: Value, kind: &Type) -> Value {
        match (value, kind) {
            (Value::Bytes(stored), Type::Geometry) => {
                Value::Bytes(wkb::from_mysql(&stored).unwrap_or(stored))
            }
            (Value::Text(time), Type::Instant(_)) if !time.starts_with("0000-00") => {
                Value::Text(time + "+00")
            }
            (value, _) => value,
        }
    }

    /// MariaDB's JSON is text.
    fn rewrites_json(&self, column: &Column) -> bool {
        *self == Self::Oracle && column.kind == Type::Json
    }

    /// Its index is not used for a comparison of rows.
    fn follows(&self, statement: &mut Statement, shape: Shape, row: &Row) -> String {
        follows_by_parts(self, statement, shape, row)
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

    fn objection(&self, value: &Value) -> Option<&'static str> {
        matches!(value, Value::Float(number) if !number.is_finite())
            .then_some("is a value that MySQL's numbers do not have")
    }

    fn lookup(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::lookup(self, shape, rows)
    }

    fn insert(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::insert(self, shape, rows)
    }

    fn update(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::update(self, shape, rows)
    }

    fn delete(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        placeholders::delete(self, shape, rows)
    }

    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String {
        placeholders::bind(self, statement, value, column)
    }
}
