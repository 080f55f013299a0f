//! A connection to PostgreSQL through the native driver.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow};
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, PgConnection, Row as _, TypeInfo};

use super::pooler;
use super::session::DriverSession;
use crate::dialect::postgres::Postgres;
use crate::dialect::{Dialect, Parameter, Statement};
use crate::error::from_sqlx;
use crate::value::{Row, Value, try_collect_row};

/// Connects, refuses a pooler that shares sessions, and sets the session up.
pub(super) async fn connect(url: &str) -> Result<(&'static dyn Dialect, Box<dyn DriverSession>)> {
    let options = options(url)?;
    let mut connection = options.connect().await?;
    pooler::require_own_session(&mut connection, &options).await?;
    connection.execute_all(Postgres.setup()).await?;
    Ok((&Postgres, Box::new(connection)))
}

/// The options for a URL. They leave out `extra_float_digits`, because PgBouncer refuses a
/// connection that starts with it.
pub fn options(url: &str) -> sqlx::Result<PgConnectOptions> {
    Ok(url
        .parse::<PgConnectOptions>()?
        .extra_float_digits(None)
        .disable_statement_logging())
}

#[async_trait]
impl DriverSession for PgConnection {
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>> {
        bind(statement)
            .fetch(self)
            .map(|row| read_row(&row?))
            .map_err(from_sqlx)
            .boxed()
    }

    async fn execute(&mut self, statement: Statement) -> Result<u64> {
        // Only a simple query may hold several statements.
        let result = if statement.parameters.is_empty() {
            sqlx::raw_sql(AssertSqlSafe(statement.sql))
                .execute(self)
                .await
        } else {
            bind(statement).execute(self).await
        };
        Ok(result.map_err(from_sqlx)?.rows_affected())
    }
}

/// Binds every parameter as text, or as an array of text. The SQL casts them.
fn bind(statement: Statement) -> sqlx::query::Query<'static, sqlx::Postgres, PgArguments> {
    let mut query = sqlx::query(AssertSqlSafe(statement.sql));
    for parameter in statement.parameters {
        query = match parameter {
            Parameter::One(Value::Null) => query.bind(None::<String>),
            Parameter::One(value) => query.bind(value.to_string()),
            Parameter::TextArray(buffer, ranges) => {
                let texts = ranges.into_iter().map(|range| Some(&buffer[range?]));
                query.bind(Vec::from_iter(texts))
            }
        };
    }
    query
}

/// Reads a row whose columns are all text or `bytea`, as the dialect selects them.
fn read_row(row: &PgRow) -> sqlx::Result<Row> {
    let value = |index| match row.column(index).type_info().name() {
        "TEXT" => Ok(row
            .try_get_unchecked::<Option<_>, _>(index)?
            .map_or(Value::Null, Value::Text)),
        "BYTEA" => Ok(row
            .try_get::<Option<_>, _>(index)?
            .map_or(Value::Null, Value::Bytes)),
        _ => Ok(row
            .try_get::<Option<_>, _>(index)?
            .map_or(Value::Null, Value::Text)),
    };
    try_collect_row((0..row.len()).map(value))
}
