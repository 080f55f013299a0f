//! A connection to an SQLite file.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Row as _, SqliteConnection, TypeInfo, ValueRef,
    sqlite::{SqliteArguments, SqliteConnectOptions, SqliteRow},
};
use towpath_wire::cause;

use super::session::{Access, DriverSession};
use crate::{
    dialect::{Engine, Parameter, Statement, sqlite::Sqlite},
    error::from_sqlx,
    value::{Row, Value},
};

struct SqliteSession {
    connection: SqliteConnection,
    file: PathBuf,
    inode: Option<u64>,
}

pub(super) async fn connect(
    url: &str,
    access: Access,
) -> Result<(&'static dyn Engine, Box<dyn DriverSession>)> {
    let options = match (url.parse::<SqliteConnectOptions>()?, access) {
        (options, Access::Write) => options.create_if_missing(true),
        (options, _) if options.get_filename().exists() => {
            options.read_only(access != Access::Capture)
        }
        (_, Access::Rehearse) => SqliteConnectOptions::new().in_memory(true),
        (options, _) => anyhow::bail!(cause!(
            "no-such-file",
            "there is no file {path}",
            path = options.get_filename().display()
        )),
    };
    let options = options
        .busy_timeout(Duration::from_secs(60))
        .statement_cache_capacity(16)
        .row_buffer_size(16);
    let file = options.get_filename().to_owned();
    let open = options.disable_statement_logging().connect().await?;
    Ok((
        &Sqlite,
        Box::new(SqliteSession {
            connection: open,
            inode: inode(&file),
            file,
        }),
    ))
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
    file.metadata().ok().map(|about| about.ino())
}

fn bind(
    Statement { sql, parameters }: Statement,
) -> sqlx::query::Query<'static, sqlx::Sqlite, SqliteArguments> {
    parameters.into_iter().fold(
        sqlx::query(AssertSqlSafe(sql)),
        |query, parameter| match parameter {
            Parameter::One(Value::Null) | Parameter::TextArray(..) => query.bind(None::<String>),
            Parameter::One(Value::Bool(boolean)) => query.bind(boolean),
            Parameter::One(Value::Int(number)) if i64::try_from(number).is_ok() => {
                query.bind(number as i64)
            }
            Parameter::One(Value::Float(number)) => query.bind(number),
            Parameter::One(Value::Bytes(bytes)) => query.bind(bytes),
            Parameter::One(other) => query.bind(other.to_string()),
        },
    )
}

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
