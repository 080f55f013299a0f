//! A connection to PostgreSQL through the native driver.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, PgConnection, Row as _, TypeInfo,
    postgres::{PgArguments, PgConnectOptions, PgRow},
};

use super::{pooler, session::DriverSession};
use crate::{
    dialect::{Engine, Parameter, Statement, postgres::Postgres},
    error::from_sqlx,
    value::{Row, Value, try_collect_row},
};

pub(super) async fn connect(url: &str) -> Result<(&'static dyn Engine, Box<dyn DriverSession>)> {
    let options = options(url)?;
    let mut connection = options.connect().await?;
    pooler::require_own_session(&mut connection, &options).await?;
    connection.execute_all(Postgres.setup()).await?;
    Ok((&Postgres, Box::new(connection)))
}

/// PgBouncer refuses a connection that starts with `extra_float_digits`.
pub(crate) fn options(url: &str) -> sqlx::Result<PgConnectOptions> {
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
        Ok(if statement.parameters.is_empty() {
            sqlx::raw_sql(AssertSqlSafe(statement.sql))
                .execute(self)
                .await
                .map_err(from_sqlx)?
                .rows_affected()
        } else {
            bind(statement)
                .execute(self)
                .await
                .map_err(from_sqlx)?
                .rows_affected()
        })
    }
}

fn bind(
    Statement { sql, parameters }: Statement,
) -> sqlx::query::Query<'static, sqlx::Postgres, PgArguments> {
    parameters.into_iter().fold(
        sqlx::query(AssertSqlSafe(sql)),
        |query, parameter| match parameter {
            Parameter::One(value) => query.bind((value != Value::Null).then(|| value.to_string())),
            Parameter::TextArray(all, indexes) => query.bind(Vec::from_iter(
                indexes.into_iter().map(|index| Some(&all[index?])),
            )),
        },
    )
}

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
