//! SQLite or MySQL behind one face. The ledger's SQL is what both understand, and its values are numbers and text.

use std::{str::FromStr, time::Duration};

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, MySql, MySqlPool, Row, Sqlite, SqlitePool, Type,
    ValueRef,
    mysql::{MySqlConnectOptions, MySqlPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use towpath_config::DatabaseUrl;
use towpath_wire::cause;

/// The rows of one statement that writes several.
const ROWS_PER_INSERT: [usize; 2] = [64, 8];

/// A longer list of keys is split over several statements, because the engines limit the number of
/// values in one.
pub(super) const MAX_LIST_LENGTH: usize = 500;

/// For each statement that writes, and for a query, which may be a search of the whole ledger.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
const READ_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) enum LedgerDb {
    Sqlite(SqlitePool),
    MySql(MySqlPool),
}

#[derive(Debug, Clone)]
pub(super) enum BoundValue {
    Number(Option<i64>),
    Text(Option<String>),
}

/// A statement with its values. Nothing from outside is ever part of its text.
#[derive(Debug, Clone, Default)]
pub(super) struct Sql {
    text: String,
    params: Vec<BoundValue>,
    /// It has a list. Those come in every length, and would push the other statements out of the cache.
    is_uncached: bool,
}

/// `sql!("… ? …", value, …)`
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::ledger::db::Sql::new($text, $crate::ledger::db::row![$($value),*])
    };
}

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::ledger::db::BoundValue::from($value)),*] };
}

pub(super) use {row, sql};

impl Sql {
    pub(super) fn new(text: &'static str, params: Vec<BoundValue>) -> Self {
        Self {
            text: text.into(),
            params,
            is_uncached: false,
        }
    }

    pub(super) fn append(mut self, more: impl IntoIterator<Item = Self>) -> Self {
        for Self {
            text,
            params,
            is_uncached,
        } in more
        {
            self.is_uncached |= is_uncached;
            self.text.extend([" ", &text]);
            self.params.extend(params);
        }
        self
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    /// The name of a table, an alias or an index.
    pub(super) fn identifier(name: &str) -> Result<Self> {
        ensure!(
            name.chars().all(|c| c.is_ascii_lowercase() || c == '_'),
            "{name:?} is not a name in SQL"
        );
        Ok(Self {
            text: name.into(),
            ..Self::default()
        })
    }

    pub(super) fn column(table: &str, column: &str) -> Result<Self> {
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

    /// Replaces each `{placeholder}` in the text by what `meaning` makes of it, with its values.
    pub(super) fn expand(self, resolve: impl Fn(&str) -> Result<Self>) -> Result<Self> {
        let mut expanded = Self {
            is_uncached: self.is_uncached,
            ..Self::default()
        };
        let mut params = self.params.into_iter();
        for (index, piece) in self.text.split(['{', '}']).enumerate() {
            if index % 2 == 1 {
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

    /// `(?, ?, …)`
    pub(super) fn list(values: impl IntoIterator<Item = impl Into<BoundValue>>) -> Self {
        let mut params = Vec::from_iter(values.into_iter().map(Into::into));
        params.extend(params.is_empty().then_some(BoundValue::Number(None)));
        Self {
            text: format!("({})", vec!["?"; params.len()].join(",")),
            is_uncached: params.len() > 1,
            params,
        }
    }

    /// As many statements as it takes to write these rows.
    pub(super) fn values(&self, rows: impl IntoIterator<Item = Vec<BoundValue>>) -> Vec<Self> {
        let (mut rows, mut statements) = (Vec::from_iter(rows).into_iter(), Vec::new());
        while let Some(width) = rows.as_slice().first().map(Vec::len) {
            // With few sizes, each is prepared only once.
            let count = ROWS_PER_INSERT
                .into_iter()
                .find(|count| *count <= rows.len())
                .unwrap_or(1);
            let placeholders = vec![format!("({})", vec!["?"; width].join(",")); count].join(",");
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

/// Runs the same code on either engine's pool.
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
    /// It connects when it is first used.
    pub(super) fn new(url: &DatabaseUrl) -> Result<Self> {
        let connect_timeout = Duration::from_secs(10);
        Ok(match url.file() {
            Some(file) => {
                let options = SqliteConnectOptions::new()
                    .filename(file)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .synchronous(SqliteSynchronous::Full)
                    .pragma("journal_size_limit", "67108864")
                    // Each commit changes pages all over the indexes of names and waybills.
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

    /// A server looks after its own files.
    pub(super) async fn compact(&self) -> Result<()> {
        match self {
            Self::Sqlite(pool) => {
                towpath_store::compact(pool.connect_options().get_filename()).await
            }
            Self::MySql(_) => Ok(()),
        }
    }

    /// The start of an insert that leaves a row alone if its key is taken.
    pub(super) fn insert_or_ignore(&self, table: &'static str) -> Sql {
        let verb = if matches!(self, Self::Sqlite(_)) {
            "INSERT OR IGNORE INTO"
        } else {
            "INSERT IGNORE INTO"
        };
        sql!(verb).append([sql!(table)])
    }

    /// Holds a query to an index. It follows the table's name.
    pub(super) fn index_hint(&self, index: Sql) -> Sql {
        let [before, after] = if matches!(self, Self::Sqlite(_)) {
            ["INDEXED BY", ""]
        } else {
            ["FORCE INDEX (", ")"]
        };
        sql!(before).append([index, sql!(after)])
    }

    /// Each row is read as an object with a field for each column. A column with the code of a cause holds JSON.
    pub(super) async fn rows<T: DeserializeOwned>(&self, sql: Sql) -> Result<Vec<T>> {
        with_pool!(self, pool, Engine, {
            let rows = with_timeout(READ_TIMEOUT, query!(Engine, sql).fetch_all(pool)).await?;
            let read = rows.iter().map(|row| {
                let mut fields = Map::new();
                for column in row.columns() {
                    let (index, raw) = (column.ordinal(), row.try_get_raw(column.ordinal())?);
                    let value = match raw.is_null() {
                        true => Value::Null,
                        false if <i64 as Type<Engine>>::compatible(&raw.type_info()) => {
                            row.try_get::<i64, _>(index)?.into()
                        }
                        false if column.name().ends_with("_coded") => {
                            serde_json::from_str(&row.try_get_unchecked::<String, _>(index)?)
                                .unwrap_or_default()
                        }
                        false => row.try_get_unchecked::<String, _>(index)?.into(),
                    };
                    fields.insert(column.name().to_owned(), value);
                }
                Ok(serde_json::from_value(fields.into())?)
            });
            read.collect()
        })
    }

    /// For a query whose one column is a number. Nulls are left out.
    pub(super) async fn numbers(&self, sql: Sql) -> Result<Vec<i64>> {
        with_pool!(self, pool, Engine, {
            let rows = with_timeout(READ_TIMEOUT, query!(Engine, sql).fetch_all(pool)).await?;
            rows.iter()
                .filter_map(|row| row.try_get(0).transpose())
                .map(|number| Ok(number?))
                .collect()
        })
    }

    pub(super) async fn number(&self, sql: Sql) -> Result<Option<i64>> {
        Ok(self.numbers(sql).await?.pop())
    }

    /// The value of that name in `ledger_facts`.
    pub(super) async fn fact(&self, name: &'static str) -> Result<Option<i64>> {
        self.number(sql!("SELECT value FROM ledger_facts WHERE name = ?", name))
            .await
    }

    /// All or none.
    pub(super) async fn commit(&self, statements: Vec<Sql>) -> Result<()> {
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

async fn with_timeout<T>(
    timeout: Duration,
    call: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    match tokio::time::timeout(timeout, call).await {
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
