//! Detects a pooler, such as PgBouncer, that shares one PostgreSQL session among several clients.
//!
//! Towpath's session settings must last as long as its connection, and must not reach another
//! program.

use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection, Row};
use towpath_runtime::time::timeout;
use towpath_wire::cause;

/// How long to wait for the second connection. A pool with no free session lets it wait.
const SECOND_CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

/// Fails if the server session behind this connection changes, or is also given to another.
pub(super) async fn require_own_session(
    first: &mut PgConnection,
    options: &PgConnectOptions,
) -> Result<()> {
    let port_query = "SELECT coalesce(inet_server_port(), current_setting('port')::int)";
    let server_port = query_number(first, port_query).await?;
    // If the server listens on the port of the URL, the connection is taken to be direct.
    if server_port == i32::from(options.get_port()) {
        return Ok(());
    }
    let first_pid = backend_pid(first).await?;
    let connect_second = async {
        let mut second = options.connect().await?;
        // The transaction holds on to the session that it gets, which is likely the one that was
        // used last.
        let pid = query_number(&mut second, "BEGIN; SELECT pg_backend_pid()").await?;
        Ok::<_, sqlx::Error>((second, pid))
    };
    let mut is_own = true;
    if let Ok(Ok((mut second, second_pid))) =
        timeout(SECOND_CONNECTION_TIMEOUT, connect_second).await
    {
        is_own = second_pid != first_pid && backend_pid(first).await? == first_pid;
        sqlx::raw_sql("ROLLBACK").execute(&mut second).await?;
        second.close().await?;
    }
    ensure!(
        is_own && backend_pid(first).await? == first_pid,
        cause!(
            "pooler-shares-sessions",
            "a pooler such as PgBouncer shares its sessions among clients; connect to PostgreSQL itself, or set pool_mode = session for this account"
        )
    );
    Ok(())
}

async fn backend_pid(connection: &mut PgConnection) -> sqlx::Result<i32> {
    query_number(connection, "SELECT pg_backend_pid()").await
}

/// Runs a query for one number. It is not prepared, since a prepared statement would stay in a
/// shared session.
async fn query_number(connection: &mut PgConnection, sql: &'static str) -> sqlx::Result<i32> {
    sqlx::raw_sql(sql)
        .fetch_all(connection)
        .await?
        .first()
        .ok_or(sqlx::Error::RowNotFound)?
        .try_get(0)
}
