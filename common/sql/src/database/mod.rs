//! One connection to a database of any kind, with its dialect.
//!
//! - [`Database`] runs statements, reads rows, describes tables and tests rights.
//! - [`paging`] makes its queries for pages and counts.
//! - [`storage`] notices a table that was truncated or rebuilt.
//! - [`metadata_table`] is for Towpath's own small tables in a user's database.

pub mod metadata_table;
pub mod paging;
pub mod storage;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use towpath_wire::{Cause, cause};

use self::paging::{KeysetPageQuery, PageBudget};
use crate::dialect::{
    COUNT_AS_TEXT, Dialect, Parameter, RequiredRight, Statement, TableShape, table_query, typed,
};
use crate::driver::liveness::LivenessProbe;
use crate::driver::watchdog::WatchedSession;
use crate::driver::{self, OpenMode, Watchdog};
use crate::error::{PermissionDenied, RowError, from_sqlx};
use crate::foreign_key::ForeignKey;
use crate::table::{Column, Table, TableName};
use crate::value::{Row, Value, row_size};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// An open connection. Every call has a deadline.
///
/// After an error that is not about a row or a right, the connection should be dropped.
pub struct Database {
    pub dialect: &'static dyn Dialect,
    session: WatchedSession,
}

/// Connecting, running statements and reading rows.
impl Database {
    /// Connects to the database at this URL. No error repeats the URL, which may hold a password.
    pub async fn open(url: &str, access: OpenMode) -> Result<Self> {
        let connecting = async {
            let (dialect, mut session) = driver::connect(url, access).await?;
            let liveness = LivenessProbe::for_session(url, dialect, &mut *session).await?;
            anyhow::Ok(Self {
                dialect,
                session: WatchedSession::new(session, liveness),
            })
        };
        let Ok(connected) = towpath_runtime::time::timeout(CONNECT_TIMEOUT, connecting).await
        else {
            bail!(cause!(
                "database-connect-timeout",
                "it did not answer within 30 s"
            ));
        };
        connected.map_err(|error| match error.downcast() {
            Ok(of_sqlx) => from_sqlx(of_sqlx),
            Err(other) => other,
        })
    }

    /// Has this watchdog time the calls from now on.
    ///
    /// Its owner must show stalls, and try again after a missed deadline. Without this call, the
    /// deadline is the longest one.
    pub fn watch_with(&mut self, watchdog: &Watchdog) {
        self.session.watchdog = watchdog.clone();
    }

    /// What users must know before they rely on Towpath with this kind of database.
    pub fn caveat(&self) -> Option<&'static str> {
        self.dialect.caveat()
    }

    /// Runs fixed statements that were written for this kind of database.
    pub async fn execute(&mut self, sql: &'static str) -> Result<()> {
        self.run(sql).await.map(drop)
    }

    /// Whether the connection must be opened again: a call was given up, or another SQLite file has
    /// replaced the open one.
    pub fn is_stale(&self) -> bool {
        self.session.is_stale()
    }

    /// The limit on the size of the values in one statement.
    pub fn max_statement_bytes(&self) -> usize {
        self.session.max_statement_bytes()
    }

    /// Runs a statement. Returns how many rows it has matched.
    pub async fn run(&mut self, statement: impl Into<Statement>) -> Result<u64> {
        self.session.execute(statement.into()).await
    }

    /// Runs statements without parameters, in one round trip where the driver can.
    pub async fn run_script(&mut self, statements: &[impl ToString]) -> Result<()> {
        self.session
            .execute_all(statements.iter().map(ToString::to_string).collect())
            .await
    }

    /// Runs statements one at a time, up to the first error.
    pub async fn run_all(&mut self, statements: Vec<impl Into<Statement>>) -> Result<()> {
        for statement in statements {
            self.run(statement).await?;
        }
        Ok(())
    }

    /// All rows of a query. Values are untyped, as the database stores or prints them.
    pub async fn rows(&mut self, statement: impl Into<Statement>) -> Result<Vec<Row>> {
        self.session.query(statement.into()).try_collect().await
    }

    /// Like [`Self::rows`], for a result that may not fit into memory.
    pub fn stream(&mut self, statement: impl Into<Statement>) -> BoxStream<'_, Result<Row>> {
        self.session.query(statement.into())
    }

    /// The first value of each row of a query, as text.
    pub async fn texts(&mut self, statement: impl Into<Statement>) -> Result<Vec<String>> {
        Ok(self
            .rows(statement)
            .await?
            .iter()
            .filter_map(|row| row.first())
            .map(Value::to_string)
            .collect())
    }

    /// Streams the rows of a query that selects the columns of `shape`. Values get their columns'
    /// types.
    pub fn read<'a>(
        &'a mut self,
        shape: TableShape<'a>,
        statement: Statement,
    ) -> BoxStream<'a, Result<Row>> {
        let dialect = self.dialect;
        let with_types = move |row: Row| {
            let values = row.into_iter().zip(shape.columns).enumerate();
            values
                .map(|(index, (value, column))| {
                    typed(dialect, value, column, shape.key.contains(&index))
                })
                .collect()
        };
        self.session.query(statement).map_ok(with_types).boxed()
    }

    /// The result of a query that selects [`COUNT_AS_TEXT`].
    pub async fn query_count(&mut self, statement: impl Into<Statement>) -> Result<u64> {
        let texts = self.texts(statement).await?;
        let count = texts
            .first()
            .with_context(|| cause!("no-count", "there is no count"))?;
        Ok(count.trim().parse()?)
    }

    /// Reads one page of the rows in `scope`, in the order of their key, and gives each row to
    /// `each`.
    ///
    /// `from` is the bookmark that the previous page returned. Returns this page's bookmark, or
    /// `None` at the end of the table. Rows with a NULL in their key are left out.
    pub async fn page(
        &mut self,
        shape: TableShape<'_>,
        scope: &[(usize, Value)],
        from: Option<&str>,
        budget: PageBudget,
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<Option<String>> {
        let KeysetPageQuery { statement, limit } =
            KeysetPageQuery::new(self.dialect, shape, scope, from, budget)?;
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
    pub async fn count(
        &mut self,
        shape: TableShape<'_>,
        scope: &[(usize, Value)],
        needed: &[usize],
        is_counted: impl Fn(&Row) -> bool,
    ) -> Result<u64> {
        if needed.is_empty() && scope.is_empty() {
            let query = format!("SELECT {COUNT_AS_TEXT} FROM {}", shape.table);
            return self.query_count(query).await;
        }
        let mut needed = needed.to_vec();
        needed.extend(scope.iter().map(|(index, _)| index));
        let columns = Vec::from_iter(needed.iter().map(|&index| shape.columns[index].clone()));
        let narrow = TableShape {
            table: shape.table,
            columns: &columns,
            key: &[],
        };
        let statement = paging::scan(self.dialect, shape, narrow, scope);
        let mut rows = self.read(narrow, statement);
        let mut row = shape.row_with_key([]);
        let mut count = 0;
        while let Some(values) = rows.try_next().await? {
            for (&index, value) in needed.iter().zip(values) {
                row[index] = value;
            }
            count += u64::from(is_counted(&row));
        }
        Ok(count)
    }
}

/// The catalogue.
impl Database {
    /// Describes a table or view. `None` if it does not exist.
    pub async fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        for part in name.schema.iter().chain([&name.name]) {
            self.dialect.check_name(part)?;
        }
        let columns = self.read_columns(name).await?;
        if columns.is_empty() {
            return Ok(None);
        }
        let uniques = self.read_unique_keys(name).await?;
        let query = self.dialect.catalogue().parents;
        let mut parents = self.texts(table_query(query, name)).await?;
        parents.sort();
        parents.dedup();
        Ok(Some(Table {
            name: name.clone(),
            columns,
            uniques,
            parents,
        }))
    }

    async fn read_columns(&mut self, table: &TableName) -> Result<Vec<Column>> {
        let query = self.dialect.catalogue().columns;
        let rows = self.rows(table_query(query, table)).await;
        if rows
            .as_ref()
            .is_err_and(|error| error.is::<PermissionDenied>())
        {
            // If the right to the schema is missing, this fails with the GRANT for it.
            let need = self.schema_right(table);
            self.require_rights(Vec::from_iter(need)).await?;
        }
        let mut columns = Vec::new();
        for row in rows? {
            let ([name, declared, generated], details) =
                row.split_first_chunk().with_context(unexpected_catalogue)?;
            let mut column = self
                .dialect
                .column(name.to_string(), &declared.to_string(), details);
            column.generated = generated.to_string() == "1";
            columns.push(column);
        }
        Ok(columns)
    }

    async fn read_unique_keys(&mut self, table: &TableName) -> Result<Vec<Vec<String>>> {
        let query = self.dialect.catalogue().uniques;
        let rows = self.rows(table_query(query, table)).await?;
        let mut keys = Vec::new();
        for parts in rows.chunk_by(|a, b| a[0] == b[0]) {
            // A part without a column name is an expression. Such an index is of no use as a key.
            if parts.iter().all(|part| part[1] != Value::Null) {
                keys.push(parts.iter().map(|part| part[1].to_string()).collect());
            }
        }
        Ok(keys)
    }

    /// The default schema, in which this connection creates tables. `None` if there are no schemas.
    pub async fn default_schema(&mut self) -> Result<Option<String>> {
        let rows = self.rows(self.dialect.default_schema_query()).await?;
        let schema = rows.concat().pop().filter(|schema| *schema != Value::Null);
        Ok(schema.map(|schema| schema.to_string()))
    }

    /// A text that is the same for all spellings of a table's name. The table need not exist.
    pub async fn identity(&mut self, table: &TableName) -> Result<String> {
        let schema = table.schema.clone().or(self.default_schema().await?);
        let qualified = TableName {
            schema: Some(schema.unwrap_or("main".into())),
            ..table.clone()
        };
        let quoted = self.dialect.quote_table(&qualified);
        let ignores_case = match self.dialect.case_folding_query() {
            Some(query) => !self.rows(query).await?.is_empty(),
            None => false,
        };
        Ok(if ignores_case {
            quoted.to_ascii_lowercase()
        } else {
            quoted
        })
    }

    /// Describes a source table or view that the user has named. Fails unless it exists and the
    /// account sees all its rows.
    pub async fn require_table(&mut self, name: &str) -> Result<Table> {
        let Some(table) = self.describe(&TableName::parse(name)).await? else {
            bail!(cause!(
                "no-such-table",
                "the source has no such table or view that the account may read; letter case counts, and a schema is written schema.table"
            ));
        };
        self.require_all_rows_visible(&table.name).await?;
        Ok(table)
    }

    /// Fails if row-level security hides rows of this table from the account. They would look
    /// deleted.
    pub async fn require_all_rows_visible(&mut self, table: &TableName) -> Result<()> {
        let Some(diagnostic) = self.dialect.catalogue().row_security else {
            return Ok(());
        };
        let findings = self.texts(table_query(diagnostic.query, table)).await?;
        if let Some(finding) = findings.first() {
            bail!(cause!(
                "row-security-hides",
                "row-level security hides rows of {table} from the account, and they would pass for deleted; {remedy}",
                table,
                remedy = (diagnostic.explain)(finding)
            ));
        }
        Ok(())
    }

    /// The foreign keys in the schemas of these tables, and in the schemas that those keys refer
    /// to. Some dialects return more.
    pub async fn foreign_keys(&mut self, tables: Vec<&TableName>) -> Result<Vec<ForeignKey>> {
        let mut pending = Vec::from_iter(tables.iter().map(|table| table.schema.clone()));
        let mut visited = Vec::new();
        let mut keys = Vec::new();
        while let Some(schema) = pending.pop() {
            if visited.contains(&schema) {
                continue;
            }
            let parameter = || Parameter::One(schema.clone().map_or(Value::Null, Value::Text));
            let query = Statement {
                sql: self.dialect.catalogue().foreign_keys.to_owned(),
                parameters: vec![parameter(), parameter()],
            };
            let rows = self.rows(query).await?;
            // The first three values are the name of the key, and the schema and name of its table.
            for rows in rows.chunk_by(|a, b| a[..3] == b[..3]) {
                let mut key =
                    ForeignKey::from_catalogue(rows).with_context(unexpected_catalogue)?;
                let on_delete = &rows[0][9];
                if *on_delete == Value::Null {
                    self.read_actions(&mut key).await?;
                }
                if !keys.contains(&key) {
                    pending.push(key.parent.root.schema.clone());
                    keys.push(key);
                }
            }
            visited.push(schema);
        }
        Ok(keys)
    }

    /// Reads a foreign key's actions from the definition of its table.
    ///
    /// MariaDB's catalogue hides them from an account that has rights only on single tables.
    async fn read_actions(&mut self, key: &mut ForeignKey) -> Result<()> {
        let show = format!(
            "SHOW CREATE TABLE {}",
            self.dialect.quote_table(&key.child.table)
        );
        let definition = self.rows(show).await?.concat().pop();
        let definition = definition.map(|text| text.to_string()).unwrap_or_default();
        key.set_actions_from(self.dialect, &definition);
        Ok(())
    }
}

/// The account's rights.
impl Database {
    /// The account, as a GRANT names it. `None` if the database has no accounts.
    pub async fn account(&mut self) -> Result<Option<String>> {
        let Some(query) = self.dialect.account_query() else {
            return Ok(None);
        };
        Ok(self.texts(query).await?.pop())
    }

    /// The right to use the schema that this name has, if it has one and that takes a right.
    pub fn schema_right(&self, table: &TableName) -> Option<RequiredRight> {
        self.dialect
            .schema_right(&self.dialect.quote(table.schema.as_ref()?))
    }

    /// A GRANT for each right that the account lacks. Each is tested in a transaction that is
    /// rolled back.
    pub async fn missing_grants(&mut self, needs: Vec<RequiredRight>) -> Result<Vec<String>> {
        let Some(account) = self.account().await? else {
            return Ok(Vec::new());
        };
        let mut missing = Vec::new();
        for RequiredRight {
            right,
            test_statements,
        } in needs
        {
            self.run(self.dialect.begin()).await?;
            match self.run_all(test_statements).await {
                Err(error) if error.is::<PermissionDenied>() => {
                    missing.push(format!("GRANT {right} TO {account}"))
                }
                // An error about a row shows that the statement has passed the check of rights.
                Err(error) if error.is::<RowError>() => {}
                outcome => outcome?,
            }
            self.run("ROLLBACK").await?;
        }
        missing.dedup();
        Ok(missing)
    }

    /// Fails with the GRANTs for the rights that the account lacks.
    pub async fn require_rights(&mut self, needs: Vec<RequiredRight>) -> Result<()> {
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

fn unexpected_catalogue() -> Cause {
    cause!("unexpected-catalogue", "the catalogue is not as expected")
}
