//! PostgreSQL. Values travel as text, and a column of them as one array.

use std::{fmt::Write, ops::Range};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, PgConnection, Row as _, TypeInfo,
    postgres::{PgArguments, PgConnectOptions, PgRow},
};

use super::{
    Catalogue, Engine, Parameter, Session, Shape, Statement, list,
    triggers::{self, Triggers},
};
use crate::{
    database::plainly,
    table::{Column, words_and_sizes},
    value::{Length, Row, Type, Value, try_row},
    watchdog::LOCK_TIMEOUT_SECONDS,
};

/// With these, a value prints the same on every server.
pub(super) const SPELLING: [&str; 4] = [
    "SET TimeZone = 'UTC'",
    "SET DateStyle = 'ISO, YMD'",
    "SET IntervalStyle = 'postgres'",
    "SET extra_float_digits = 3",
];

pub(super) struct Postgres;

pub(super) async fn connect(url: &str) -> Result<(&'static dyn Engine, Box<dyn Session>)> {
    let mut connection = url.parse::<PgConnectOptions>()?.disable_statement_logging().connect().await?;
    connection.execute_all(Postgres.setup()).await?;
    Ok((&Postgres, Box::new(connection)))
}

/// Adds a value to `all`, and returns where it lies there. NULL lies nowhere.
fn spell(all: &mut String, value: &Value, kind: &Type) -> Option<Range<usize>> {
    let start = all.len();
    match value {
        Value::Null => return None,
        Value::Bytes(wkb) if *kind == Type::Geometry => all.push_str(&hex::encode(wkb)),
        value => _ = write!(all, "{value}"),
    }
    Some(start..all.len())
}

impl Postgres {
    /// The rows as a table `given`, whose columns `c0`, `c1` and so on have the types of those at `places`.
    fn given(
        shape: Shape,
        rows: &[&Row],
        places: &[usize],
        around: impl FnOnce(String) -> String,
    ) -> Vec<Statement> {
        let column = |&place: &usize| {
            let (mut all, kind) = (String::new(), &shape.columns[place].kind);
            let places = rows.iter().map(|row| spell(&mut all, &row[place], kind)).collect();
            Parameter::Texts(all, places)
        };
        let casts = list(
            places.iter().map(|place| format!("c{place}::{} AS c{place}", shape.columns[*place].declared)),
            ", ",
        );
        let arrays = list((1..=places.len()).map(|number| format!("${number}::text[]")), ", ");
        let names = list(places.iter().map(|place| format!("c{place}")), ", ");
        let sql = around(format!("(SELECT {casts} FROM unnest({arrays}) AS texts ({names})) AS given"));
        vec![Statement { sql, parameters: places.iter().map(column).collect() }]
    }
}

fn bind(
    Statement { sql, parameters }: Statement,
) -> sqlx::query::Query<'static, sqlx::Postgres, PgArguments> {
    parameters.into_iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, parameter| match parameter {
        Parameter::One(value) => query.bind((value != Value::Null).then(|| value.to_string())),
        Parameter::Texts(all, places) => {
            query.bind(Vec::from_iter(places.into_iter().map(|place| Some(&all[place?]))))
        }
    })
}

fn values(row: &PgRow) -> sqlx::Result<Row> {
    let value = |place| match row.column(place).type_info().name() {
        "TEXT" => Ok(row.try_get_unchecked::<Option<_>, _>(place)?.map_or(Value::Null, Value::Text)),
        "BYTEA" => Ok(row.try_get::<Option<_>, _>(place)?.map_or(Value::Null, Value::Bytes)),
        _ => Ok(row.try_get::<Option<_>, _>(place)?.map_or(Value::Null, Value::Text)),
    };
    try_row((0..row.len()).map(value))
}

fn kind(declared: &str) -> Type {
    let (words, sizes) = words_and_sizes(declared);
    let digits = sizes.first().copied().unwrap_or(6);
    match (words.trim_start_matches("public."), &sizes[..]) {
        ("boolean", _) => Type::Bool,
        ("smallint", _) => Type::signed(16),
        ("integer", _) => Type::signed(32),
        ("bigint", _) => Type::signed(64),
        ("numeric", &[digits, scale]) => Type::Decimal(Some((digits, scale))),
        ("numeric", _) => Type::Decimal(None),
        ("money", _) => Type::Decimal(Some((19, 2))),
        ("real", _) => Type::Float32,
        ("double precision", _) => Type::Float64,
        ("character varying", &[most]) => Type::Text(Length::AtMost(most)),
        ("character", &[size]) => Type::Text(Length::Fixed(size)),
        ("bytea", _) => Type::BYTES,
        ("date", _) => Type::Date,
        ("time without time zone", _) => Type::Time(digits),
        ("timestamp without time zone", _) => Type::DateTime(digits),
        ("timestamp with time zone", _) => Type::Instant(digits),
        ("json" | "jsonb", _) => Type::Json,
        ("uuid", _) => Type::Uuid,
        ("geometry" | "geography", _) => Type::Geometry,
        _ => Type::TEXT,
    }
}

#[async_trait]
impl Session for PgConnection {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        bind(statement).fetch(self).map(|row| values(&row?)).map_err(plainly).boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        Ok(match statement.parameters.is_empty() {
            true => sqlx::raw_sql(AssertSqlSafe(statement.sql))
                .execute(self)
                .await
                .map_err(plainly)?
                .rows_affected(),
            false => bind(statement).execute(self).await.map_err(plainly)?.rows_affected(),
        })
    }
}

impl Engine for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    fn check_name(&self, name: &str) -> Result<()> {
        anyhow::ensure!(
            name.len() <= 63,
            "PostgreSQL would cut the name {name} to 63 bytes, and could take it for another; choose a shorter one"
        );
        Ok(())
    }

    fn setup(&self) -> Vec<String> {
        // Rows are looked up by key, in tables that may grow a thousandfold while the connection lasts.
        let planning =
            ["SET jit = off", "SET plan_cache_mode = force_custom_plan", "SET random_page_cost = 1.1"];
        let lock_timeout = format!("SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'");
        SPELLING.into_iter().chain(planning).map(String::from).chain([lock_timeout]).collect()
    }

    fn triggers(&self) -> &'static dyn Triggers {
        &triggers::Postgres
    }

    fn catalogue(&self) -> Catalogue {
        Catalogue {
            // The second type has no length, because a cast to one cuts what an assignment refuses.
            columns: "SELECT attname::text, format_type(base, size), (attgenerated <> '')::int::text, format_type(base, -1),
                    (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum WHERE enumtypid = base)
                FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid, LATERAL
                    (SELECT coalesce(nullif(typbasetype, 0), atttypid) AS base, greatest(typtypmod, atttypmod) AS size) AS plain
                WHERE attrelid = to_regclass(concat(quote_ident($1) || '.', quote_ident($2))) AND attnum > 0 AND NOT attisdropped
                ORDER BY attnum",
            uniques: "SELECT indexrelid::text, attname::text
                FROM pg_index, unnest(indkey) WITH ORDINALITY AS part (number, place), pg_attribute
                WHERE indrelid = to_regclass(concat(quote_ident($1) || '.', quote_ident($2))) AND indisunique
                    AND indpred IS NULL AND indexprs IS NULL AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number
                ORDER BY indisprimary DESC, indexrelid, place",
            parents: "SELECT relname::text FROM pg_constraint JOIN pg_class ON pg_class.oid = confrelid
                WHERE conrelid = to_regclass(concat(quote_ident($1) || '.', quote_ident($2)))",
            triggers: "SELECT tgname::text FROM pg_trigger
                WHERE tgrelid = to_regclass(concat(quote_ident($1) || '.', quote_ident($2))) AND tgenabled IN ('O', 'A')",
        }
    }

    fn column(&self, name: String, declared: &str, more: &[Value]) -> Column {
        let labels = more.get(1).and_then(|labels| serde_json::from_str(&labels.to_string()).ok());
        let cast = more.first().map_or(declared.to_owned(), Value::to_string);
        // Text is read as money by the server's locale, and a number is not.
        let cast = if cast == "money" { "numeric::money".into() } else { cast };
        Column::new(name, labels.map_or_else(|| kind(declared), Type::Enum), cast)
    }

    fn declare(&self, name: &str, wanted: &Type, _: usize) -> (Column, String) {
        let declared = match wanted {
            Type::Bool => "boolean".into(),
            _ if wanted.fits_signed(16) => "smallint".into(),
            _ if wanted.fits_signed(32) => "integer".into(),
            _ if wanted.fits_signed(64) => "bigint".into(),
            Type::Int { .. } => "numeric(20,0)".into(),
            Type::Decimal(Some((digits, scale))) => format!("numeric({digits},{scale})"),
            Type::Decimal(None) | Type::Numeric => "numeric".into(),
            Type::Float32 => "real".into(),
            Type::Float64 => "double precision".into(),
            Type::Text(Length::AtMost(most @ 1..) | Length::Fixed(most @ 1..)) => {
                format!("character varying({most})")
            }
            Type::Text(_) | Type::Enum(_) | Type::Any => "text".into(),
            Type::Bytes(_) | Type::Geometry => "bytea".into(),
            Type::Date => "date".into(),
            Type::Time(_) => "time without time zone".into(),
            Type::DateTime(_) => "timestamp without time zone".into(),
            Type::Instant(_) => "timestamp with time zone".into(),
            Type::Json => "json".into(),
            Type::Uuid => "uuid".into(),
        };
        (self.column(name.to_owned(), &declared, &[]), declared)
    }

    fn select(&self, column: &Column, raw: bool) -> String {
        let name = self.stored(column);
        match column.kind {
            Type::Bytes(_) => format!("{name}::bytea"),
            _ if raw => format!("convert_to({name}::text, current_setting('server_encoding'))"),
            Type::Geometry => format!("decode({name}::text, 'hex')"),
            Type::Decimal(_) => format!("{name}::numeric::text"),
            _ => format!("{name}::text"),
        }
    }

    /// To cut text is to count its characters, whereas its bytes are known.
    fn cut(&self, column: &Column, selected: String, most: usize) -> String {
        let cut = format!("substr({selected}, 1, {})", most + 1);
        match column.declared.as_str() {
            "text" | "character varying" => {
                format!("CASE WHEN octet_length({selected}) > {most} THEN {cut} ELSE {selected} END")
            }
            _ => cut,
        }
    }

    fn rewrites_json(&self, column: &Column) -> bool {
        column.declared == "jsonb"
    }

    fn bind(&self, statement: &mut Statement, value: &Value, column: &Column) -> String {
        let mut text = String::new();
        let spelt = spell(&mut text, value, &column.kind);
        statement.parameters.push(Parameter::One(spelt.map_or(Value::Null, |_| Value::Text(text))));
        format!("${}::text::{}", statement.parameters.len(), column.declared)
    }

    /// A table that is truncated or rewritten after a snapshot began would look empty to it, so the
    /// locks come first. They are given up before a deadlock could make the application the victim.
    fn snapshot(&self, tables: &[&str]) -> Vec<String> {
        let mut statements = Vec::from(
            ["BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"].map(String::from),
        );
        if !tables.is_empty() {
            statements.push("SET LOCAL lock_timeout = '500ms'".into());
            statements.push(format!("LOCK {} IN ACCESS SHARE MODE", tables.join(", ")));
        }
        statements
    }

    fn objection(&self, value: &Value) -> Option<&'static str> {
        matches!(value, Value::Text(text) if text.contains('\0'))
            .then_some("has a NUL character, which PostgreSQL's text cannot hold")
    }

    fn takes_as_written(&self, text: &str, kind: &Type) -> bool {
        let is_far = text.ends_with(" BC")
            || text.find('-').is_some_and(|year| year > 4 && text[..year].parse::<u32>().is_ok());
        // Whether a far time has an offset must suit the column, as for any other.
        let suits = match kind {
            Type::Date => !text.contains(':'),
            Type::DateTime(6) => !text.contains('+'),
            Type::Instant(6) => text.contains('+'),
            _ => false,
        };
        (is_far && suits)
            || (matches!(text, "infinity" | "-infinity")
                && matches!(kind, Type::Date | Type::DateTime(_) | Type::Instant(_)))
    }

    fn make_schema(&self, schema: &str) -> Option<String> {
        (schema != "public").then(|| format!("CREATE SCHEMA IF NOT EXISTS {}", self.quote(schema)))
    }

    fn lookup(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        let selected = shape.selected(self);
        Self::given(shape, rows, shape.key, |given| {
            format!("SELECT {selected} FROM {given} JOIN {} kept ON {}", shape.table, shape.same_key(self))
        })
    }

    fn insert(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        let names = shape.names(self);
        Self::given(shape, rows, &shape.all(), |given| {
            format!("INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE SELECT * FROM {given}", shape.table)
        })
    }

    fn update(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        let changes = shape.changes(self);
        Self::given(shape, rows, &shape.all(), |given| {
            format!("UPDATE {} kept SET {changes} FROM {given} WHERE {}", shape.table, shape.same_key(self))
        })
    }

    fn delete(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement> {
        Self::given(shape, rows, shape.key, |given| {
            format!("DELETE FROM {} kept USING {given} WHERE {}", shape.table, shape.same_key(self))
        })
    }
}
