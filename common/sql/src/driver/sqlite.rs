//! A connection to an SQLite file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Row as _, SqliteConnection, TypeInfo, ValueRef};
use towpath_wire::cause;

use super::session::{DriverSession, OpenMode};
use crate::dialect::sqlite::Sqlite;
use crate::dialect::{Dialect, Parameter, Statement};
use crate::error::from_sqlx;
use crate::value::{Row, Value};

struct SqliteSession {
    connection: SqliteConnection,
    file: PathBuf,
    /// The inode that the file had when it was opened. Another one means that it was replaced.
    inode: Option<u64>,
}

/// Opens the file that the URL names.
pub(super) async fn connect(
    url: &str,
    access: OpenMode,
) -> Result<(&'static dyn Dialect, Box<dyn DriverSession>)> {
    let options: SqliteConnectOptions = url.parse()?;
    let options = if access == OpenMode::Write {
        options.create_if_missing(true)
    } else if options.get_filename().exists() {
        options.read_only(access != OpenMode::Capture)
    } else if access == OpenMode::DryRun {
        SqliteConnectOptions::new().in_memory(true)
    } else {
        anyhow::bail!(cause!(
            "no-such-file",
            "there is no file {path}",
            path = options.get_filename().display()
        ))
    };
    let options = options
        .busy_timeout(Duration::from_secs(60))
        .statement_cache_capacity(16)
        .row_buffer_size(16);
    let file = options.get_filename().to_owned();
    let connection = options.disable_statement_logging().connect().await?;
    let session = SqliteSession {
        connection,
        inode: inode(&file),
        file,
    };
    Ok((&Sqlite, Box::new(session)))
}

#[async_trait]
impl DriverSession for SqliteSession {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        bind(statement)
            .fetch(&mut self.connection)
            .map(|row| read_row(&row?))
            .map_err(from_sqlx)
            .boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        Ok(bind(statement)
            .execute(&mut self.connection)
            .await
            .map_err(from_sqlx)?
            .rows_affected())
    }

    fn is_stale(&self) -> bool {
        inode(&self.file) != self.inode
    }
}

fn inode(file: &Path) -> Option<u64> {
    file.metadata()
        .ok()
        .as_ref()
        .map(towpath_platform::file::inode)
}

fn bind(statement: Statement) -> sqlx::query::Query<'static, sqlx::Sqlite, SqliteArguments> {
    let mut query = sqlx::query(AssertSqlSafe(statement.sql));
    for parameter in statement.parameters {
        query = match parameter {
            Parameter::One(Value::Null) | Parameter::TextArray(..) => query.bind(None::<String>),
            Parameter::One(Value::Bool(boolean)) => query.bind(boolean),
            Parameter::One(Value::Int(number)) if i64::try_from(number).is_ok() => {
                query.bind(number as i64)
            }
            Parameter::One(Value::Float(number)) => query.bind(number),
            Parameter::One(Value::Bytes(bytes)) => query.bind(bytes),
            Parameter::One(other) => query.bind(other.to_string()),
        };
    }
    query
}

/// Reads each value by its own storage class. Text that is not UTF-8 is returned as bytes.
fn read_row(row: &SqliteRow) -> sqlx::Result<Row> {
    let value = |index| {
        let stored = row.try_get_raw(index)?;
        Ok(match stored.type_info().name() {
            _ if stored.is_null() => Value::Null,
            "INTEGER" => Value::Int(row.try_get_unchecked::<i64, _>(index)?.into()),
            "REAL" => Value::Float(row.try_get_unchecked(index)?),
            "BLOB" => Value::Bytes(row.try_get_unchecked(index)?),
            _ => String::from_utf8(row.try_get_unchecked(index)?)
                .map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text),
        })
    };
    (0..row.len()).map(value).collect()
}
