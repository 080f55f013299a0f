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
const SIZES: [usize; 2] = [64, 8];
/// For each statement that writes, and for a query, which may be a search of the whole ledger.
const WRITE_DEADLINE: Duration = Duration::from_secs(120);
const READ_DEADLINE: Duration = Duration::from_secs(600);

pub(super) enum Db {
    Sqlite(SqlitePool),
    MySql(MySqlPool),
}

#[derive(Debug, Clone)]
pub(super) enum Param {
    Number(Option<i64>),
    Text(Option<String>),
}

/// A statement with its values. Nothing from outside is ever part of its text.
#[derive(Debug, Clone, Default)]
pub(super) struct Sql {
    text: String,
    params: Vec<Param>,
    /// It has a list. Those come in every length, and would push the other statements out of the cache.
    is_rare: bool,
}

/// `sql!("… ? …", value, …)`
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::ledger::db::Sql::new($text, $crate::ledger::db::row![$($value),*])
    };
}

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::ledger::db::Param::from($value)),*] };
}

pub(super) use {row, sql};

impl Sql {
    pub(super) fn new(text: &'static str, params: Vec<Param>) -> Self {
        Self {
            text: text.into(),
            params,
            is_rare: false,
        }
    }

    pub(super) fn then(mut self, more: impl IntoIterator<Item = Self>) -> Self {
        for Self {
            text,
            params,
            is_rare,
        } in more
        {
            self.is_rare |= is_rare;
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
    pub(super) fn expand(self, meaning: impl Fn(&str) -> Result<Self>) -> Result<Self> {
        let mut expanded = Self {
            is_rare: self.is_rare,
            ..Self::default()
        };
        let mut params = self.params.into_iter();
        for (place, piece) in self.text.split(['{', '}']).enumerate() {
            if place % 2 == 1 {
                expanded = expanded.then([meaning(piece)?]);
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
    pub(super) fn list(values: impl IntoIterator<Item = impl Into<Param>>) -> Self {
        let mut params = Vec::from_iter(values.into_iter().map(Into::into));
        params.extend(params.is_empty().then_some(Param::Number(None)));
        Self {
            text: format!("({})", vec!["?"; params.len()].join(",")),
            is_rare: params.len() > 1,
            params,
        }
    }

    /// As many statements as it takes to write these rows.
    pub(super) fn values(&self, rows: impl IntoIterator<Item = Vec<Param>>) -> Vec<Self> {
        let (mut rows, mut statements) = (Vec::from_iter(rows).into_iter(), Vec::new());
        while let Some(width) = rows.as_slice().first().map(Vec::len) {
            // With few sizes, each is prepared only once.
            let count = SIZES
                .into_iter()
                .find(|count| *count <= rows.len())
                .unwrap_or(1);
            let marks = vec![format!("({})", vec!["?"; width].join(",")); count].join(",");
            let params = rows.by_ref().take(count).flatten().collect();
            statements.push(Self {
                text: format!("{} VALUES {marks}", self.text),
                params,
                is_rare: false,
            });
        }
        statements
    }
}

/// Runs the same code on either engine's pool.
macro_rules! on_either {
    ($db:expr, $pool:ident, $engine:ident, $body:expr) => {
        match $db {
            Db::Sqlite($pool) => {
                type $engine = Sqlite;
                $body
            }
            Db::MySql($pool) => {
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
            is_rare,
        } = $sql;
        let query = sqlx::query::<$engine>(AssertSqlSafe(text)).persistent(!is_rare);
        params.into_iter().fold(query, |query, param| match param {
            Param::Number(number) => query.bind(number),
            Param::Text(text) => query.bind(text),
        })
    }};
}

impl Db {
    /// It connects when it is first used.
    pub(super) fn new(url: &DatabaseUrl) -> Result<Self> {
        let patience = Duration::from_secs(10);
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
                    .busy_timeout(3 * patience);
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
                        .acquire_timeout(patience)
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
    pub(super) fn insert_new(&self, table: &'static str) -> Sql {
        let verb = if matches!(self, Self::Sqlite(_)) {
            "INSERT OR IGNORE INTO"
        } else {
            "INSERT IGNORE INTO"
        };
        sql!(verb).then([sql!(table)])
    }

    /// Holds a query to an index. It follows the table's name.
    pub(super) fn index_hint(&self, index: Sql) -> Sql {
        let [before, after] = if matches!(self, Self::Sqlite(_)) {
            ["INDEXED BY", ""]
        } else {
            ["FORCE INDEX (", ")"]
        };
        sql!(before).then([index, sql!(after)])
    }

    /// Each row is read as an object with a field for each column. A column with the code of a cause holds JSON.
    pub(super) async fn rows<T: DeserializeOwned>(&self, sql: Sql) -> Result<Vec<T>> {
        on_either!(self, pool, Engine, {
            let rows = within(READ_DEADLINE, query!(Engine, sql).fetch_all(pool)).await?;
            let read = rows.iter().map(|row| {
                let mut fields = Map::new();
                for column in row.columns() {
                    let (place, raw) = (column.ordinal(), row.try_get_raw(column.ordinal())?);
                    let value = match raw.is_null() {
                        true => Value::Null,
                        false if <i64 as Type<Engine>>::compatible(&raw.type_info()) => {
                            row.try_get::<i64, _>(place)?.into()
                        }
                        false if column.name().ends_with("_coded") => {
                            serde_json::from_str(&row.try_get_unchecked::<String, _>(place)?)
                                .unwrap_or_default()
                        }
                        false => row.try_get_unchecked::<String, _>(place)?.into(),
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
        on_either!(self, pool, Engine, {
            let rows = within(READ_DEADLINE, query!(Engine, sql).fetch_all(pool)).await?;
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
        on_either!(self, pool, Engine, {
            let mut transaction = within(WRITE_DEADLINE, pool.begin()).await?;
            for sql in statements {
                within(
                    WRITE_DEADLINE,
                    query!(Engine, sql).execute(&mut *transaction),
                )
                .await?;
            }
            within(WRITE_DEADLINE, transaction.commit()).await
        })
    }
}

async fn within<T>(deadline: Duration, call: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    match tokio::time::timeout(deadline, call).await {
        Ok(Err(sqlx::Error::PoolTimedOut)) => bail!(cause!(
            "ledger-database-away",
            "there is no connection to the ledger's database; see that it is running, and check the link to it"
        )),
        Ok(outcome) => Ok(outcome?),
        Err(_) => bail!(cause!(
            "ledger-database-silent",
            "the ledger's database has not answered for {seconds} s; look for a lock on its tables, and check the link to it",
            seconds = deadline.as_secs()
        )),
    }
}

macro_rules! params {
    ($($type:ty => $variant:ident $convert:expr,)*) => {$(
        impl From<$type> for Param {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl From<Option<$type>> for Param {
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
