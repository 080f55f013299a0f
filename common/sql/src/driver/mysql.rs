//! A connection to MySQL or MariaDB through the native driver.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, Column as _, ConnectOptions, MySqlConnection, Row as _, TypeInfo,
    mysql::{MySqlArguments, MySqlConnectOptions, MySqlRow},
};

use super::session::DriverSession;
use crate::{
    dialect::{Engine, Parameter, Statement, mysql::MySql},
    error::from_sqlx,
    value::{Row, Value, try_collect_row},
};

struct MySqlSession {
    connection: MySqlConnection,
    max_allowed_packet: u64,
}

pub(super) async fn connect(url: &str) -> Result<(&'static dyn Engine, Box<dyn DriverSession>)> {
    // A server keeps few prepared statements for all its clients, and each size of batch is one.
    let options = url
        .parse::<MySqlConnectOptions>()?
        .statement_cache_capacity(16);
    let mut open = options.disable_statement_logging().connect().await?;
    let about = sqlx::query_as("SELECT version(), CAST(@@max_allowed_packet AS UNSIGNED)");
    let (version, max_allowed_packet): (String, u64) = about.fetch_one(&mut open).await?;
    let dialect = if version.contains("MariaDB") {
        &MySql::Maria
    } else {
        &MySql::Oracle
    };
    let mut connection = MySqlSession {
        connection: open,
        max_allowed_packet,
    };
    connection.execute_all(dialect.setup()).await?;
    Ok((dialect, Box::new(connection)))
}

fn bind(
    Statement { sql, parameters }: Statement,
) -> sqlx::query::Query<'static, sqlx::MySql, MySqlArguments> {
    parameters.into_iter().fold(
        sqlx::query(AssertSqlSafe(sql)),
        |query, parameter| match parameter {
            Parameter::One(Value::Null) | Parameter::TextArray(..) => query.bind(None::<String>),
            Parameter::One(Value::Bool(boolean)) => query.bind(boolean),
            Parameter::One(Value::Int(number)) if let Ok(number) = i64::try_from(number) => {
                query.bind(number)
            }
            Parameter::One(Value::Int(number)) => query.bind(number as u64),
            Parameter::One(Value::Float(number)) => query.bind(number),
            Parameter::One(Value::Bytes(bytes)) => query.bind(bytes),
            Parameter::One(other) => query.bind(other.to_string()),
        },
    )
}

fn read_row(row: &MySqlRow) -> sqlx::Result<Row> {
    let value = |index| {
        Ok(match row.column(index).type_info().name() {
            // By way of its shortest decimal, so that 0.1 stays 0.1.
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
        }
        .unwrap_or(Value::Null))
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
        Ok(match statement.parameters.is_empty() {
            // Not every statement can be prepared.
            true => sqlx::raw_sql(AssertSqlSafe(statement.sql))
                .execute(&mut self.connection)
                .await
                .map_err(from_sqlx)?
                .rows_affected(),
            false => bind(statement)
                .execute(&mut self.connection)
                .await
                .map_err(from_sqlx)?
                .rows_affected(),
        })
    }

    fn max_statement_bytes(&self) -> usize {
        self.max_allowed_packet as usize
    }
}
