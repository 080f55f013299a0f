//! One connection to any engine, and what can be done with it whichever that is.

pub(crate) mod metadata_table;
pub(crate) mod paging;
pub(crate) mod storage;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use towpath_wire::cause;

pub(crate) use crate::dialect::{COUNT, about, with_text};

use self::paging::{Budget, PageQuery};
use crate::{
    dialect::{Engine, Need, Parameter, Shape, Statement, typed},
    driver::{Access, Watchdog, connect, liveness::LivenessProbe, watchdog::WatchedSession},
    error::{Denied, RowError, from_sqlx},
    foreign_key::ForeignKey,
    table::{Column, Table, TableName},
    value::{Row, Value, row_size},
};

pub struct Database {
    pub(crate) engine: &'static dyn Engine,
    pub(crate) session: WatchedSession,
}

impl Database {
    /// No error repeats the URL, which may hold a password.
    pub async fn open(url: &str, access: Access) -> Result<Self> {
        let connecting = async {
            let (engine, mut session) = connect(url, access).await?;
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

    /// Has its calls watched by one who shows their stalls, and tries again when one has missed its
    /// deadline.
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

    /// Whether it has been given up, or another SQLite file has taken the place of the one that is
    /// open.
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

    /// Reads one page of the rows in `scope`, in the order of their key, and gives each row to
    /// `each`.
    ///
    /// `from` is the bookmark that the previous page returned. Returns this page's bookmark, or
    /// `None` at the end of the table. Rows with a NULL in their key are left out.
    pub(crate) async fn page(
        &mut self,
        shape: Shape<'_>,
        scope: &[(usize, Value)],
        from: Option<&str>,
        budget: Budget,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<Option<String>> {
        let PageQuery { statement, limit } =
            PageQuery::new(self.engine, shape, scope, from, budget)?;
        let mut rows = self.read(shape, statement);
        let mut count = 0;
        let mut bytes = 0;
        while let Some(row) = rows.try_next().await? {
            count += 1;
            bytes += row_size(&row);
            if count == limit || bytes >= budget.bytes {
                let bookmark = paging::bookmark(shape, &row, count, bytes, budget)?;
                each(row)?;
                return Ok(Some(bookmark));
            }
            each(row)?;
        }
        Ok(None)
    }

    /// Counts the rows in `scope` that pass `is_counted`.
    ///
    /// `is_counted` gets a row in which only the columns at `needed`, and those of the scope, are
    /// filled. The count takes one statement that uses no key, so it also sees rows that pages and
    /// lookups have missed.
    pub(crate) async fn count(
        &mut self,
        shape: Shape<'_>,
        scope: &[(usize, Value)],
        needed: &[usize],
        is_counted: impl Fn(&Row) -> bool,
    ) -> Result<u64> {
        if needed.is_empty() && scope.is_empty() {
            let query = format!("SELECT {COUNT} FROM {}", shape.table);
            return self.number(query).await;
        }
        let mut needed = needed.to_vec();
        needed.extend(scope.iter().map(|(index, _)| index));
        let columns = Vec::from_iter(needed.iter().map(|&index| shape.columns[index].clone()));
        let narrow = Shape {
            table: shape.table,
            columns: &columns,
            key: &[],
        };
        let statement = paging::scan(self.engine, shape, narrow, scope);
        let mut rows = self.read(narrow, statement);
        let mut row = shape.row_of([]);
        let mut count = 0;
        while let Some(values) = rows.try_next().await? {
            for (&index, value) in needed.iter().zip(values) {
                row[index] = value;
            }
            count += u64::from(is_counted(&row));
        }
        Ok(count)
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
            .rows(self.engine.default_schema_query())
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

    /// At least the foreign keys of all tables in the schemas of these tables, and in those of
    /// their ancestors.
    pub(crate) async fn foreign_keys(
        &mut self,
        tables: Vec<&TableName>,
    ) -> Result<Vec<ForeignKey>> {
        let mut pending = Vec::from_iter(tables.iter().map(|table| table.schema.clone()));
        let mut read = Vec::new();
        let mut all = Vec::new();
        while let Some(schema) = pending.pop() {
            if read.contains(&schema) {
                continue;
            }
            let parameter = || Parameter::One(schema.clone().map_or(Value::Null, Value::Text));
            let sql = self.engine.catalogue().foreign_keys.to_owned();
            let rows = self
                .rows(Statement {
                    sql,
                    parameters: vec![parameter(), parameter()],
                })
                .await?;
            for rows in rows.chunk_by(|a, b| a[..3] == b[..3]) {
                let mut key = ForeignKey::from_catalogue(rows).with_context(|| {
                    cause!("unexpected-catalogue", "the catalogue is not as expected")
                })?;
                if rows[0][9] == Value::Null {
                    self.read_actions(&mut key).await?;
                }
                if !all.contains(&key) {
                    pending.push(key.parent.root.schema.clone());
                    all.push(key);
                }
            }
            read.push(schema);
        }
        Ok(all)
    }

    /// Reads a foreign key's actions from the definition of its table.
    ///
    /// MariaDB's catalogue hides them from an account that has rights only on single tables.
    async fn read_actions(&mut self, key: &mut ForeignKey) -> Result<()> {
        let show = format!(
            "SHOW CREATE TABLE {}",
            self.engine.quote_table(&key.child.table)
        );
        let definition = self.rows(show).await?.concat().pop();
        let definition = definition.map(|text| text.to_string()).unwrap_or_default();
        key.set_actions_from(self.engine, &definition);
        Ok(())
    }

    /// As a GRANT names it. `None` if the engine has no accounts.
    pub(crate) async fn account(&mut self) -> Result<Option<String>> {
        let Some(query) = self.engine.account_query() else {
            return Ok(None);
        };
        Ok(self.texts(query).await?.pop())
    }

    /// For a table that is named with its schema.
    pub(crate) fn need_to_enter(&self, table: &TableName) -> Option<Need> {
        self.engine
            .need_to_enter(&self.engine.quote(table.schema.as_ref()?))
    }

    /// A GRANT for each need that is not met.
    pub(crate) async fn missing_grants(&mut self, needs: Vec<Need>) -> Result<Vec<String>> {
        let Some(account) = self.account().await? else {
            return Ok(Vec::new());
        };
        let mut missing = Vec::new();
        for Need { right, trials } in needs {
            self.run(self.engine.begin()).await?;
            match self.run_all(trials).await {
                Err(error) if error.is::<Denied>() => {
                    missing.push(format!("GRANT {right} TO {account}"))
                }
                // It has passed the check of its rights.
                Err(error) if error.is::<RowError>() => {}
                outcome => outcome?,
            }
            self.run("ROLLBACK").await?;
        }
        missing.dedup();
        Ok(missing)
    }

    pub(crate) async fn require_rights(&mut self, needs: Vec<Need>) -> Result<()> {
        let missing = self.missing_grants(needs).await?;
        ensure!(
            missing.is_empty(),
            cause!(
                "account-lacks-rights",
                "the account lacks rights; have a DBA run {grants}",
                grants = missing.join("; ")
            )
        );
        Ok(())
    }
}
