//! Finds out whether a pooler such as PgBouncer hands one PostgreSQL session to several clients.
//!
//! Towpath's settings must hold for as long as its connection does, and must not reach another
//! program.

use std::time::Duration;

use anyhow::{Result, ensure};
use sqlx::{ConnectOptions, Connection, PgConnection, Row, postgres::PgConnectOptions};
use tokio::time::timeout;
use towpath_wire::cause;

/// A pool that has no session to spare lets the second connection wait.
const SECOND_CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) async fn require_own_session(
    first: &mut PgConnection,
    options: &PgConnectOptions,
) -> Result<()> {
    let port = query_number(
        first,
        "SELECT coalesce(inet_server_port(), current_setting('port')::int)",
    )
    .await?;
    if port == i32::from(options.get_port()) {
        return Ok(());
    }
    let ours = query_number(first, "SELECT pg_backend_pid()").await?;
    let is_shared = async {
        let mut second = options.connect().await?;
        // Its transaction keeps the session that it gets, which is likely the one that was used
        // last.
        let theirs = query_number(&mut second, "BEGIN; SELECT pg_backend_pid()").await?;
        Ok::<_, sqlx::Error>((theirs == ours, second))
    };
    let mut is_own = true;
    if let Ok(Ok((is_shared, mut second))) = timeout(SECOND_CONNECTION_TIMEOUT, is_shared).await {
        is_own = !is_shared && query_number(first, "SELECT pg_backend_pid()").await? == ours;
        sqlx::raw_sql("ROLLBACK").execute(&mut second).await?;
        second.close().await?;
    }
    ensure!(
        is_own && query_number(first, "SELECT pg_backend_pid()").await? == ours,
        cause!(
            "pooler-shares-sessions",
            "a pooler such as PgBouncer shares its sessions among clients; connect to PostgreSQL itself, or set pool_mode = session for this account"
        )
    );
    Ok(())
}

/// No statement is prepared, since that would stay in the session.
async fn query_number(connection: &mut PgConnection, sql: &'static str) -> sqlx::Result<i32> {
    sqlx::raw_sql(sql)
        .fetch_all(connection)
        .await?
        .first()
        .ok_or(sqlx::Error::RowNotFound)?
        .try_get(0)
}
