//! Runs the ledger's statements on SQLite or MySQL.
//!
//! The ledger uses only SQL that both engines understand, and only integers and text as values.
//! Times are stored as milliseconds since 1970, unless a table says otherwise. Every call has a
//! timeout.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sqlx::mysql::{MySqlConnectOptions, MySqlPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, MySql, MySqlPool, Row, Sqlite, SqlitePool, Type,
    ValueRef,
};
use towpath_config::DatabaseUrl;
use towpath_wire::cause;

/// The numbers of rows that one insert may have, besides 1. With so few sizes, each form of the
/// statement is prepared only once.
const ROWS_PER_INSERT: [usize; 2] = [64, 8];

/// A longer list of keys is split over several statements, because the engines limit the number of
/// values in one.
pub(crate) const MAX_LIST_LENGTH: usize = 500;

/// The limit for each statement that writes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
/// The limit for a query, which may be a search of the whole ledger.
const READ_TIMEOUT: Duration = Duration::from_secs(600);

/// A pool of connections to either engine.
pub(crate) enum LedgerDb {
    Sqlite(SqlitePool),
    MySql(MySqlPool),
}

/// A value for a `?` in a statement. `None` is NULL.
#[derive(Debug, Clone)]
pub(crate) enum BoundValue {
    Number(Option<i64>),
    Text(Option<String>),
}

/// A statement, or a part of one, with its values. Its text is made only of constants and checked
/// identifiers, so nothing from outside can become SQL.
#[derive(Debug, Clone, Default)]
pub(crate) struct Sql {
    text: String,
    params: Vec<BoundValue>,
    /// Whether the statement has a list of values. Lists come in every length, and would push the
    /// other statements out of the cache of prepared statements.
    is_uncached: bool,
}

/// Makes an [`Sql`] from a constant text and a value for each of its `?`.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::db::Sql::new($text, $crate::db::row![$($value),*])
    };
}

/// Makes the values of one row, for [`Sql::values`].
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::db::BoundValue::from($value)),*] };
}

pub(crate) use row;
pub(crate) use sql;

impl Sql {
    pub(crate) fn new(text: &'static str, params: Vec<BoundValue>) -> Self {
        Self {
            text: text.into(),
            params,
            is_uncached: false,
        }
    }

    /// Appends further parts, each after a space. An `Option` appends a part only if it is `Some`.
    pub(crate) fn append(mut self, parts: impl IntoIterator<Item = Self>) -> Self {
        for part in parts {
            self.is_uncached |= part.is_uncached;
            self.text.extend([" ", &part.text]);
            self.params.extend(part.params);
        }
        self
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// Makes the name of a table, an alias or an index. Fails unless it is lower-case letters and
    /// underscores.
    pub(crate) fn identifier(name: &str) -> Result<Self> {
        ensure!(
            name.chars().all(|c| c.is_ascii_lowercase() || c == '_'),
            "{name:?} is not a name in SQL"
        );
        Ok(Self {
            text: name.into(),
            ..Self::default()
        })
    }

    /// Makes `table.column`, with both names checked.
    pub(crate) fn column(table: &str, column: &str) -> Result<Self> {
        let text = format!(
            "{}.{}",
            Self::identifier(table)?.text,
            Self::identifier(column)?.text
        );
        Ok(Self {
            text,
            ..Self::default()
        })
    }

    /// Replaces each `{placeholder}` in the text by the part that `resolve` returns for it, and
    /// keeps the values in the order of their `?`.
    pub(crate) fn expand(self, resolve: impl Fn(&str) -> Result<Self>) -> Result<Self> {
        let mut expanded = Self {
            is_uncached: self.is_uncached,
            ..Self::default()
        };
        let mut params = self.params.into_iter();
        for (index, piece) in self.text.split(['{', '}']).enumerate() {
            let is_placeholder = index % 2 == 1;
            if is_placeholder {
                expanded = expanded.append([resolve(piece)?]);
            } else {
                expanded.text.push_str(piece);
                expanded
                    .params
                    .extend(params.by_ref().take(piece.matches('?').count()));
            }
        }
        Ok(expanded)
    }

    /// Makes `(?, ?, …)`. An empty list becomes `(NULL)`, which is valid SQL and contains nothing.
    pub(crate) fn list(values: impl IntoIterator<Item = impl Into<BoundValue>>) -> Self {
        let mut params = Vec::from_iter(values.into_iter().map(Into::into));
        if params.is_empty() {
            params.push(BoundValue::Number(None));
        }
        Self {
            text: format!("({})", vec!["?"; params.len()].join(",")),
            is_uncached: params.len() > 1,
            params,
        }
    }

    /// Completes an insert with these rows, in as many statements as that takes.
    pub(crate) fn values(&self, rows: impl IntoIterator<Item = Vec<BoundValue>>) -> Vec<Self> {
        let mut rows = Vec::from_iter(rows).into_iter();
        let mut statements = Vec::new();
        while let Some(width) = rows.as_slice().first().map(Vec::len) {
            let count = ROWS_PER_INSERT
                .into_iter()
                .find(|count| *count <= rows.len())
                .unwrap_or(1);
            let row_placeholders = format!("({})", vec!["?"; width].join(","));
            let placeholders = vec![row_placeholders; count].join(",");
            let params = rows.by_ref().take(count).flatten().collect();
            statements.push(Self {
                text: format!("{} VALUES {placeholders}", self.text),
                params,
                is_uncached: false,
            });
        }
        statements
    }
}

/// Runs the same code on either engine's pool, with `$engine` as the name of the engine's type.
macro_rules! with_pool {
    ($db:expr, $pool:ident, $engine:ident, $body:expr) => {
        match $db {
            LedgerDb::Sqlite($pool) => {
                type $engine = Sqlite;
                $body
            }
            LedgerDb::MySql($pool) => {
                type $engine = MySql;
                $body
            }
        }
    };
}

/// Turns an [`Sql`] into a query of sqlx with its values bound.
macro_rules! query {
    ($engine:ident, $sql:expr) => {{
        let Sql {
            text,
            params,
            is_uncached,
        } = $sql;
        let query = sqlx::query::<$engine>(AssertSqlSafe(text)).persistent(!is_uncached);
        params.into_iter().fold(query, |query, param| match param {
            BoundValue::Number(number) => query.bind(number),
            BoundValue::Text(text) => query.bind(text),
        })
    }};
}

impl LedgerDb {
    /// Makes the pool. It connects when it is first used.
    pub(crate) fn new(url: &DatabaseUrl) -> Result<Self> {
        let connect_timeout = towpath_runtime::time::real(Duration::from_secs(10));
        Ok(match url.file() {
            Some(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .pragma("journal_size_limit", "67108864")
                    // The cache and the log are large, because each commit changes pages all over
                    // the indexes of names and waybills.
                    .pragma("cache_size", "-16384")
                    .pragma("wal_autocheckpoint", "8192")
                    .busy_timeout(3 * connect_timeout);
                Self::Sqlite(
                    SqlitePoolOptions::new()
                        .max_connections(4)
                        .connect_lazy_with(options.disable_statement_logging()),
                )
            }
            None => {
                let options =
                    MySqlConnectOptions::from_str(url.with_password())?.disable_statement_logging();
                Self::MySql(
                    MySqlPoolOptions::new()
                        .max_connections(6)
                        .acquire_timeout(connect_timeout)
                        .connect_lazy_with(options),
                )
            }
        })
    }

    /// Gives the free pages of a SQLite file back to the file system. A MySQL server manages its
    /// own files.
    pub(crate) async fn compact(&self) -> Result<()> {
        match self {
            Self::Sqlite(pool) => {
                towpath_store::compact(pool.connect_options().get_filename()).await
            }
            Self::MySql(_) => Ok(()),
        }
    }

    /// Returns the start of an insert that skips a row whose key exists already.
    pub(crate) fn insert_or_ignore(&self, table: &'static str) -> Sql {
        let verb = if matches!(self, Self::Sqlite(_)) {
            "INSERT OR IGNORE INTO"
        } else {
            "INSERT IGNORE INTO"
        };
        sql!(verb).append([sql!(table)])
    }

    /// Returns the clause that makes a query use this index. It follows the table's name.
    pub(crate) fn index_hint(&self, index: Sql) -> Sql {
        let [before, after] = if matches!(self, Self::Sqlite(_)) {
            ["INDEXED BY", ""]
        } else {
            ["FORCE INDEX (", ")"]
        };
        sql!(before).append([index, sql!(after)])
    }

    /// Runs a query, and deserialises each row as an object with a field for each column. A column
    /// whose name ends in `_coded` holds the code of a cause, as JSON.
    pub(crate) async fn rows<T: DeserializeOwned>(&self, sql: Sql) -> Result<Vec<T>> {
        with_pool!(self, pool, Engine, {
            let rows = with_timeout(READ_TIMEOUT, query!(Engine, sql).fetch_all(pool)).await?;
            let read = rows.iter().map(|row| {
                let mut fields = Map::new();
                for column in row.columns() {
                    let index = column.ordinal();
                    let raw = row.try_get_raw(index)?;
                    let value = if raw.is_null() {
                        Value::Null
                    } else if <i64 as Type<Engine>>::compatible(&raw.type_info()) {
                        row.try_get::<i64, _>(index)?.into()
                    } else {
                        let text: String = row.try_get_unchecked(index)?;
                        if column.name().ends_with("_coded") {
                            serde_json::from_str(&text).unwrap_or_default()
                        } else {
                            text.into()
                        }
                    };
                    fields.insert(column.name().to_owned(), value);
                }
                Ok(serde_json::from_value(fields.into())?)
            });
            read.collect()
        })
    }

    /// Runs a query whose one column is a number. NULLs are left out.
    pub(crate) async fn numbers(&self, sql: Sql) -> Result<Vec<i64>> {
        with_pool!(self, pool, Engine, {
            let rows = with_timeout(READ_TIMEOUT, query!(Engine, sql).fetch_all(pool)).await?;
            rows.iter()
                .filter_map(|row| row.try_get(0).transpose())
                .map(|number| Ok(number?))
                .collect()
        })
    }

    /// Like [`Self::numbers`], but returns only the last number.
    pub(crate) async fn number(&self, sql: Sql) -> Result<Option<i64>> {
        Ok(self.numbers(sql).await?.pop())
    }

    /// Returns the value with this name in the table `ledger_facts`.
    pub(crate) async fn fact(&self, name: &'static str) -> Result<Option<i64>> {
        self.number(sql!("SELECT value FROM ledger_facts WHERE name = ?", name))
            .await
    }

    /// Runs the statements in order, in one transaction.
    pub(crate) async fn commit(&self, statements: Vec<Sql>) -> Result<()> {
        if statements.is_empty() {
            return Ok(());
        }
        with_pool!(self, pool, Engine, {
            let mut transaction = with_timeout(WRITE_TIMEOUT, pool.begin()).await?;
            for sql in statements {
                with_timeout(
                    WRITE_TIMEOUT,
                    query!(Engine, sql).execute(&mut *transaction),
                )
                .await?;
            }
            with_timeout(WRITE_TIMEOUT, transaction.commit()).await
        })
    }
}

/// Awaits a call to the database, and turns both kinds of timeout into errors that say what to
/// check.
async fn with_timeout<T>(
    timeout: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    match towpath_runtime::time::timeout(timeout, call).await {
        Ok(Err(sqlx::Error::PoolTimedOut)) => bail!(cause!(
            "ledger-database-away",
            "there is no connection to the ledger's database; see that it is running, and check the link to it"
        )),
        Ok(outcome) => Ok(outcome?),
        Err(_) => bail!(cause!(
            "ledger-database-silent",
            "the ledger's database has not answered for {seconds} s; look for a lock on its tables, and check the link to it",
            seconds = timeout.as_secs()
        )),
    }
}

/// Implements `From` for each type that can be bound, and for an `Option` of it.
macro_rules! params {
    ($($type:ty => $variant:ident $convert:expr,)*) => {$(
        impl From<$type> for BoundValue {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for BoundValue {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

params! {
    i64 => Number std::convert::identity,
    u64 => Number |number| number.min(i64::MAX as u64) as i64,
    DateTime<Utc> => Number |time| time.timestamp_millis(),
    String => Text std::convert::identity,
    &String => Text String::clone,
    &str => Text str::to_owned,
    &towpath_wire::Name => Text ToString::to_string,
    &towpath_wire::Cause => Text ToString::to_string,
}
