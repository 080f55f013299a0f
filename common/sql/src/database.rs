//! One connection to any engine, and what can be done with it whichever that is.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use towpath_wire::cause;

use crate::{
    engine::{self, Engine, Parameter, Shape, Statement, typed},
    error::{Denied, from_sqlx},
    liveness::LivenessProbe,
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

impl Database {
    /// No error repeats the URL, which may hold a password.
    pub async fn open(url: &str, access: Access) -> Result<Self> {
        let connecting = async {
            let (engine, mut session) = engine::connect(url, access).await?;
            let liveness = LivenessProbe::for_session(url, engine, &mut *session).await?;
            anyhow::Ok(Self {
                engine,
                session: WatchedSession::new(session, liveness),
            })
        };
        let connected = tokio::time::timeout(Duration::from_secs(30), connecting).await;
        let connected = connected
            .ok()
            .with_context(|| cause!("database-connect-timeout", "it did not answer within 30 s"))?;
        connected.map_err(|error| error.downcast().map_or_else(|other| other, from_sqlx))
    }

    /// Has its calls watched by one who shows their stalls, and tries again when one has missed its deadline.
    pub fn watch_with(&mut self, watchdog: &Watchdog) {
        self.session.watchdog = watchdog.clone();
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
        self.session
            .execute_all(statements.iter().map(ToString::to_string).collect())
            .await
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
        Ok(self
            .rows(statement)
            .await?
            .iter()
            .filter_map(|row| row.first())
            .map(Value::to_string)
            .collect())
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
                .map(|(index, (value, column))| {
                    typed(engine, value, column, shape.key.contains(&index))
                })
                .collect()
        };
        self.session.query(statement).map_ok(finish).boxed()
    }

    /// `None` if there is no such table or view.
    pub(crate) async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        name.schema
            .iter()
            .chain([&name.name])
            .try_for_each(|part| self.engine.check_name(part))?;
        let catalogue = self.engine.catalogue();
        let mut columns = Vec::new();
        let described = self.rows(about(catalogue.columns, name)).await;
        if described.as_ref().is_err_and(|error| error.is::<Denied>()) {
            self.require_rights(Vec::from_iter(self.need_to_enter(name)))
                .await?;
        }
        for row in described? {
            let ([name, declared, generated], more) =
                row.split_first_chunk().with_context(|| {
                    cause!("unexpected-catalogue", "the catalogue is not as expected")
                })?;
            let column = self
                .engine
                .column(name.to_string(), &declared.to_string(), more);
            columns.push(Column {
                generated: generated.to_string() == "1",
                ..column
            });
        }
        if columns.is_empty() {
            return Ok(None);
        }
        let uniques = self.rows(about(catalogue.uniques, name)).await?;
        // A part without a name is an expression.
        let uniques = uniques
            .chunk_by(|a, b| a[0] == b[0])
            .filter(|index| index.iter().all(|row| row[1] != Value::Null))
            .map(|index| index.iter().map(|row| row[1].to_string()).collect());
        let uniques = uniques.collect();
        let mut parents = self.texts(about(catalogue.parents, name)).await?;
        parents.sort();
        parents.dedup();
        Ok(Some(Table {
            name: name.clone(),
            columns,
            uniques,
            parents,
        }))
    }

    /// The schema in which this connection makes its tables, if the engine has schemas.
    pub(crate) async fn home(&mut self) -> Result<Option<String>> {
        let home = self
            .rows(self.engine.triggers().home())
            .await?
            .concat()
            .pop();
        Ok(home
            .filter(|home| *home != Value::Null)
            .map(|home| home.to_string()))
    }

    /// The same for all the ways to spell a table's name. The table need not exist.
    pub(crate) async fn identity(&mut self, table: &TableName) -> Result<String> {
        let schema = table
            .schema
            .clone()
            .or(self.home().await?)
            .unwrap_or("main".into());
        let quoted = self.engine.quote_table(&TableName {
            schema: Some(schema),
            ..table.clone()
        });
        Ok(match self.engine.case_folding_query() {
            Some(query) if !self.rows(query).await?.is_empty() => quoted.to_ascii_lowercase(),
            _ => quoted,
        })
    }

    /// A table or view that the user has named.
    pub(crate) async fn require(&mut self, name: &str) -> Result<Table> {
        let table = self.describe(&TableName::parse(name)).await?.with_context(|| cause!("no-such-table", "the source has no such table or view that the account may read; letter case counts, and a schema is written schema.table"))?;
        self.require_full_sight(&table.name).await?;
        Ok(table)
    }

    /// Fails if a policy hides rows of this table from the account. They would pass for deleted.
    pub(crate) async fn require_full_sight(&mut self, table: &TableName) -> Result<()> {
        let Some(probe) = self.engine.catalogue().row_security else {
            return Ok(());
        };
        match self
            .texts(about(probe.query, table))
            .await?
            .first()
            .map(|name| (probe.explain)(name))
        {
            Some(remedy) => bail!(cause!(
                "row-security-hides",
                "row-level security hides rows of {table} from the account, and they would pass for deleted; {remedy}",
                table,
                remedy
            )),
            None => Ok(()),
        }
    }

    /// For a query that selects [`COUNT`].
    pub(crate) async fn number(&mut self, statement: impl Into<Statement>) -> Result<u64> {
        Ok(self
            .texts(statement)
            .await?
            .first()
            .with_context(|| cause!("no-count", "there is no count"))?
            .trim()
            .parse()?)
    }
}

/// `count(*)` as every engine can give it.
pub(crate) const COUNT: &str = "CAST(count(*) AS CHAR(20))";

/// A query of the catalogue about one table.
pub(crate) fn about(sql: &str, table: &TableName) -> Statement {
    let parts = [
        table.schema.clone().map_or(Value::Null, Value::Text),
        Value::Text(table.name.clone()),
    ];
    Statement {
        sql: sql.to_owned(),
        parameters: parts.map(Parameter::One).into(),
    }
}

/// A statement with one parameter.
pub(crate) fn with_text(sql: &str, text: &str) -> Statement {
    Statement {
        sql: sql.to_owned(),
        parameters: vec![Parameter::One(Value::Text(text.to_owned()))],
    }
}
