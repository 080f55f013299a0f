//! A connection to MySQL or MariaDB through the native driver.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::mysql::{MySqlArguments, MySqlConnectOptions, MySqlRow};
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, MySqlConnection, Row as _, TypeInfo};

use super::session::DriverSession;
use crate::dialect::mysql::MySql;
use crate::dialect::{Dialect, Parameter, Statement};
use crate::error::from_sqlx;
use crate::value::{Row, Value, try_collect_row};

struct MySqlSession {
    connection: MySqlConnection,
    /// The server's limit on the size of one statement.
    max_allowed_packet: u64,
}

/// Connects, finds out whether the server is MySQL or MariaDB, and sets the session up.
pub(super) async fn connect(url: &str) -> Result<(&'static dyn Dialect, Box<dyn DriverSession>)> {
    // A server keeps a limited number of prepared statements for all its clients, and each size of
    // batch is another statement.
    let options = url
        .parse::<MySqlConnectOptions>()?
        .statement_cache_capacity(16);
    let mut connection = options.disable_statement_logging().connect().await?;
    let server_facts = sqlx::query_as("SELECT version(), CAST(@@max_allowed_packet AS UNSIGNED)");
    let (version, max_allowed_packet): (String, u64) =
        server_facts.fetch_one(&mut connection).await?;
    let dialect = if version.contains("MariaDB") {
        &MySql::Maria
    } else {
        &MySql::Oracle
    };
    let mut session = MySqlSession {
        connection,
        max_allowed_packet,
    };
    session.execute_all(dialect.setup()).await?;
    Ok((dialect, Box::new(session)))
}

fn bind(statement: Statement) -> sqlx::query::Query<'static, sqlx::MySql, MySqlArguments> {
    let mut query = sqlx::query(AssertSqlSafe(statement.sql));
    for parameter in statement.parameters {
        query = match parameter {
            Parameter::One(Value::Null) | Parameter::TextArray(..) => query.bind(None::<String>),
            Parameter::One(Value::Bool(boolean)) => query.bind(boolean),
            Parameter::One(Value::Int(number)) if let Ok(number) = i64::try_from(number) => {
                query.bind(number)
            }
            Parameter::One(Value::Int(number)) => query.bind(number as u64),
            Parameter::One(Value::Float(number)) => query.bind(number),
            Parameter::One(Value::Bytes(bytes)) => query.bind(bytes),
            Parameter::One(other) => query.bind(other.to_string()),
        };
    }
    query
}

fn read_row(row: &MySqlRow) -> sqlx::Result<Row> {
    let value = |index| {
        let value = match row.column(index).type_info().name() {
            // A 32-bit float is read as its shortest decimal, so that 0.1 stays 0.1.
            "FLOAT" => row
                .try_get::<Option<f32>, _>(index)?
                .map(|number| Value::Text(format!("{number:e}"))),
            "DOUBLE" => row.try_get::<Option<_>, _>(index)?.map(Value::Float),
            name if name.ends_with("BLOB") || name.ends_with("BINARY") => row
                .try_get_unchecked::<Option<_>, _>(index)?
                .map(Value::Bytes),
            _ => row
                .try_get_unchecked::<Option<_>, _>(index)?
                .map(Value::Text),
        };
        Ok(value.unwrap_or(Value::Null))
    };
    try_collect_row((0..row.len()).map(value))
}

#[async_trait]
impl DriverSession for MySqlSession {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        bind(statement)
            .fetch(&mut self.connection)
            .map(|row| read_row(&row?))
            .map_err(from_sqlx)
            .boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        let connection = &mut self.connection;
        // Not every statement can be prepared, so one without parameters is sent as it is.
        let result = if statement.parameters.is_empty() {
            sqlx::raw_sql(AssertSqlSafe(statement.sql))
                .execute(connection)
                .await
        } else {
            bind(statement).execute(connection).await
        };
        Ok(result.map_err(from_sqlx)?.rows_affected())
    }

    fn max_statement_bytes(&self) -> usize {
        self.max_allowed_packet as usize
    }
}
