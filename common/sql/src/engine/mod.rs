//! All that differs between databases.

mod mysql;
mod placeholders;
mod postgres;
mod sqlite;
mod wkb;

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::{
    Access,
    table::{Column, TableName},
    value::{Row, Type, Value},
};

/// SQL in which every name is quoted and every value bound.
#[derive(Default)]
pub(crate) struct Statement {
    pub(crate) sql: String,
    pub(crate) parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    One(Value),
    /// A column's values as one array of text. Only PostgreSQL has these.
    Texts(Vec<Option<String>>),
}

impl From<String> for Statement {
    fn from(sql: String) -> Self {
        Self { sql, parameters: Vec::new() }
    }
}

/// Some columns of a table, which rows are written to.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    /// Quoted.
    pub(crate) table: &'a str,
    pub(crate) columns: &'a [Column],
    /// Places among `columns`.
    pub(crate) key: &'a [usize],
}

/// Queries about a table. Each takes its schema, which may be NULL, and its name.
pub(crate) struct Catalogue {
    /// For each column: its name, its type, whether it is generated (`1`), and what [`Engine::column`] wants besides.
    pub(crate) columns: &'static str,
    /// The name of each unique index with each of its columns, in order, the primary key first.
    pub(crate) uniques: &'static str,
    /// The tables that its foreign keys point to.
    pub(crate) parents: &'static str,
}

/// One connection, with its session set to UTC and to refuse what it would otherwise bend.
#[async_trait]
pub(crate) trait Engine: Send + Sync {
    /// Values come as the engine stores or prints them.
    fn query(&mut self, statement: Statement) -> BoxStream<'_, sqlx::Result<Row>>;

    async fn execute(&mut self, statement: Statement) -> sqlx::Result<()>;

    fn catalogue(&self) -> Catalogue;

    /// Reads a row of [`Catalogue::columns`].
    fn column(&self, name: String, declared: &str, more: &[Value]) -> Column;

    /// The column that it would make for values of this type. `keys` is how many columns the
    /// table's key has if this is one of them, and else 0.
    fn declare(&self, name: &str, kind: &Type, keys: usize) -> (Column, String);

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn quote_table(&self, table: &TableName) -> String {
        Vec::from_iter(table.schema.iter().chain([&table.name]).map(|name| self.quote(name))).join(".")
    }

    /// The expression that reads a column without loss, or its stored bytes if `raw`.
    fn select(&self, column: &Column, raw: bool) -> String;

    /// What finishes the values that [`Self::select`] has read.
    fn decoder(&self) -> fn(Value, &Type) -> Value {
        |value, _| value
    }

    /// Why it cannot store this, though it fits the column's type.
    fn objection(&self, value: &Value) -> Option<&'static str>;

    /// Whether it has this value of its own, which no [`Value`] of that type stands for.
    fn takes_as_written(&self, _text: &str, _kind: &Type) -> bool {
        false
    }

    /// What must come before a table can be made in this schema.
    fn make_schema(&self, _schema: &str) -> Option<String> {
        None
    }

    fn begin(&self) -> &'static str {
        "BEGIN"
    }

    /// Reads at least the stored rows that have the keys of `rows`.
    fn lookup(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn insert(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;

    fn update(&self, shape: Shape, rows: &[&Row]) -> Vec<Statement>;
}

pub(crate) async fn connect(url: &str, access: Access) -> Result<Box<dyn Engine>> {
    Ok(match url.split_once(':').map_or("", |(scheme, _)| scheme) {
        "postgres" | "postgresql" => Box::new(postgres::Postgres::connect(url).await?),
        "mysql" | "mariadb" => Box::new(mysql::MySql::connect(url).await?),
        "sqlite" => Box::new(sqlite::Sqlite::connect(url, access).await?),
        _ => bail!("its URL must start with postgres://, mysql:// or sqlite://"),
    })
}

fn list(items: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(items).join(between)
}

impl Shape<'_> {
    fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&place| &self.columns[place])
    }

    /// The places of the columns outside the key.
    fn rest(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|place| !self.key.contains(place))
    }
}
