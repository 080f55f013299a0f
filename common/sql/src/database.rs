//! One connection to any engine, and what can be done with it whichever that is.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};

use crate::{
    engine::{self, Engine, Parameter, Shape, Statement, typed},
    table::{Column, Table, TableName},
    value::{Row, Value},
    watchdog::{Watchdog, WatchedSession},
};

/// What is done with an SQLite file. A server needs no such word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It is read, and its change tables are emptied.
    Capture,
    /// It is made if it is missing.
    Write,
    /// Nothing is written, and one that is missing counts as empty.
    Rehearse,
}

pub struct Database {
    pub(crate) engine: &'static dyn Engine,
    pub(crate) session: WatchedSession,
}

/// The data is at fault, and not the connection, the rights or the disk.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct AboutARow(pub(crate) String);

impl Database {
    /// No error repeats the URL, which may hold a password.
    pub async fn open(url: &str, access: Access) -> Result<Self> {
        let connected = tokio::time::timeout(Duration::from_secs(30), engine::connect(url, access)).await;
        let connected = connected.ok().context("it did not answer within 30 s")?;
        let (engine, session) =
            connected.map_err(|error| error.downcast().map_or_else(|other| other, plainly))?;
        Ok(Self { engine, session: WatchedSession::new(session) })
    }

    /// Has its calls watched by one who shows their stalls, and tries again when one has missed its deadline.
    pub fn watch_with(&mut self, watchdog: &Watchdog) {
        self.session.watchdog = watchdog.clone();
    }

    /// Whether it lets this login in, and is a database. It changes nothing, and returns its [`Self::caveat`].
    pub async fn probe(url: &str) -> Result<Option<&'static str>> {
        let mut db = Self::open(url, Access::Read).await?;
        db.describe(&TableName::parse("towpath_positions")).await.map(|_| db.caveat())
    }

    /// What users must know before they rely on its engine.
    pub fn caveat(&self) -> Option<&'static str> {
        self.engine.caveat()
    }

    /// Runs statements that were written for this engine, and that hold nothing from outside.
    pub async fn execute(&mut self, sql: &'static str) -> Result<()> {
        self.run(sql).await.map(drop)
    }

    /// Whether it has been given up, or another SQLite file has taken the place of the one that is open.
    pub fn is_stale(&self) -> bool {
        self.session.is_stale()
    }

    /// Returns how many rows the statement matched.
    pub(crate) async fn run(&mut self, statement: impl Into<Statement>) -> Result<u64> {
        self.session.execute(statement.into()).await
    }

    /// For statements without parameters.
    pub(crate) async fn run_script(&mut self, statements: &[impl ToString]) -> Result<()> {
        self.session.execute_all(statements.iter().map(ToString::to_string).collect()).await
    }

    pub(crate) async fn run_all(&mut self, statements: Vec<impl Into<Statement>>) -> Result<()> {
        for statement in statements {
            self.run(statement).await?;
        }
        Ok(())
    }

    /// Values come as the engine stores or prints them.
    pub(crate) async fn rows(&mut self, statement: impl Into<Statement>) -> Result<Vec<Row>> {
        self.session.query(statement.into()).try_collect().await
    }

    /// The first value of each row.
    pub(crate) async fn texts(&mut self, statement: impl Into<Statement>) -> Result<Vec<String>> {
        Ok(self.rows(statement).await?.iter().filter_map(|row| row.first()).map(Value::to_string).collect())
    }

    /// The rows of a statement that selects the columns of `shape`, typed.
    pub(crate) fn read<'a>(
        &'a mut self,
        shape: Shape<'a>,
        statement: Statement,
    ) -> BoxStream<'a, Result<Row>> {
        let engine = self.engine;
        let finish = move |row: Row| {
            let cells = row.into_iter().zip(shape.columns).enumerate();
            cells
                .map(|(place, (value, column))| typed(engine, value, column, shape.key.contains(&place)))
                .collect()
        };
        self.session.query(statement).map_ok(finish).boxed()
    }

    /// `None` if there is no such table or view.
    pub(crate) async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        name.schema.iter().chain([&name.name]).try_for_each(|part| self.engine.check_name(part))?;
        let catalogue = self.engine.catalogue();
        let mut columns = Vec::new();
        for row in self.rows(about(catalogue.columns, name)).await? {
            let ([name, declared, generated], more) =
                row.split_first_chunk().context("the catalogue is not as expected")?;
            let column = self.engine.column(name.to_string(), &declared.to_string(), more);
            columns.push(Column { generated: generated.to_string() == "1", ..column });
        }
        if columns.is_empty() {
            return Ok(None);
        }
        let uniques = self.rows(about(catalogue.uniques, name)).await?;
        let uniques = uniques
            .chunk_by(|a, b| a[0] == b[0])
            .map(|index| index.iter().map(|row| row[1].to_string()).collect());
        let uniques = uniques.collect();
        let mut parents = self.texts(about(catalogue.parents, name)).await?;
        parents.sort();
        Ok(Some(Table { name: name.clone(), columns, uniques, parents }))
    }

    /// A table or view that the user has named.
    pub(crate) async fn require(&mut self, name: &str) -> Result<Table> {
        self.describe(&TableName::parse(name)).await?.context(
            "the source has no such table or view; letter case counts, and a schema is written schema.table",
        )
    }
}

/// A query of the catalogue about one table.
pub(crate) fn about(sql: &str, table: &TableName) -> Statement {
    let parts = [table.schema.clone().map_or(Value::Null, Value::Text), Value::Text(table.name.clone())];
    Statement { sql: sql.to_owned(), parameters: parts.map(Parameter::One).into() }
}

/// A statement with one parameter.
pub(crate) fn with_text(sql: &str, text: &str) -> Statement {
    Statement { sql: sql.to_owned(), parameters: vec![Parameter::One(Value::Text(text.to_owned()))] }
}

/// sqlx tells a cause twice, and wraps the database's words in its own.
pub(crate) fn plainly(error: sqlx::Error) -> anyhow::Error {
    match error {
        sqlx::Error::Database(said) if said.code().is_some_and(|code| is_about_a_row(&code)) => {
            AboutARow(said.message().to_owned()).into()
        }
        sqlx::Error::Database(said) => anyhow!("{}", said.message()),
        sqlx::Error::Configuration(_) => {
            anyhow!("its URL is not valid; in a password, write / ? # as %2F %3F %23")
        }
        sqlx::Error::Io(cause) => anyhow!("the connection failed: {cause}"),
        other => other.into(),
    }
}

pub(crate) fn is_about_a_row(code: &str) -> bool {
    match code.parse::<u32>() {
        // SQLite's TOOBIG, CONSTRAINT and MISMATCH.
        Ok(number) if code.len() < 5 => matches!(number & 0xff, 18..=20),
        // By SQLSTATE: a warning made an error, bad data, a constraint, too large for an index, and a trigger's refusal.
        _ => ["01", "22", "23", "54", "P0", "45"].iter().any(|class| code.starts_with(class)),
    }
}
