//! One connection to any engine, and what can be done with it whichever that is.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;

use crate::{
    engine::{self, Engine, Parameter, Statement},
    table::{Column, Table, TableName},
    value::{Row, Value},
};

/// What is done with an SQLite file. A server needs no such word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It is made if it is missing.
    Write,
    /// Nothing is written, and one that is missing counts as empty.
    Rehearse,
}

pub struct Database {
    pub(crate) engine: Box<dyn Engine>,
}

impl Database {
    /// No error repeats the URL, which may hold a password.
    pub async fn open(url: &str, access: Access) -> Result<Self> {
        let connected = tokio::time::timeout(Duration::from_secs(30), engine::connect(url, access)).await;
        Ok(Self { engine: connected.ok().context("it did not answer within 30 s")?.map_err(plainly)? })
    }

    pub(crate) async fn run(&mut self, sql: impl Into<String>) -> Result<()> {
        self.engine.execute(sql.into().into()).await.map_err(|error| plainly(error.into()))
    }

    pub(crate) async fn rows(&mut self, statement: impl Into<Statement>) -> Result<Vec<Row>> {
        self.engine.query(statement.into()).try_collect().await.map_err(|error| plainly(error.into()))
    }

    /// `None` if there is no such table or view.
    pub(crate) async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let catalogue = self.engine.catalogue();
        let about = |sql: &str| {
            let parts =
                [name.schema.clone().map_or(Value::Null, Value::Text), Value::Text(name.name.clone())];
            Statement { sql: sql.to_owned(), parameters: parts.map(Parameter::One).into() }
        };
        let mut columns = Vec::new();
        for row in self.rows(about(catalogue.columns)).await? {
            let ([name, declared, generated], more) =
                row.split_first_chunk().context("the catalogue is not as expected")?;
            let column = self.engine.column(name.to_string(), &declared.to_string(), more);
            columns.push(Column { generated: generated.to_string() == "1", ..column });
        }
        let uniques = self.rows(about(catalogue.uniques)).await?;
        let uniques = uniques
            .chunk_by(|a, b| a[0] == b[0])
            .map(|index| index.iter().map(|row| row[1].to_string()).collect());
        let parents =
            self.rows(about(catalogue.parents)).await?.iter().map(|row| row[0].to_string()).collect();
        Ok((!columns.is_empty()).then(|| Table {
            name: name.clone(),
            columns,
            uniques: uniques.collect(),
            parents,
        }))
    }
}

/// sqlx tells a cause twice, and wraps the database's words in its own.
pub(crate) fn plainly(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<sqlx::Error>() {
        Some(sqlx::Error::Database(said)) => anyhow::anyhow!("{}", said.message()),
        Some(sqlx::Error::Configuration(_)) => {
            anyhow::anyhow!("its URL is not valid; in a password, write / ? # as %2F %3F %23")
        }
        Some(sqlx::Error::Io(cause)) => anyhow::anyhow!("the connection failed: {cause}"),
        _ => error,
    }
}
