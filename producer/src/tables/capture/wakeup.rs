//! Listens for the NOTIFY that Towpath's triggers send in PostgreSQL, so that a round need not wait
//! for the next poll.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::Notify;
use towpath_config::{CaptureConfig, TableShareConfig};
use towpath_runtime::jitter;
use towpath_runtime::time::sleep;
use towpath_sql::driver::postgres;
use towpath_sql::{Database, OpenMode};

const RECONNECT_DELAY: Duration = Duration::from_secs(5);

/// Notifies `signal` whenever a trigger has logged a change. Returns at once for a share that has
/// no triggers in PostgreSQL. Errors are ignored, because polling finds whatever this misses.
pub(crate) async fn listen_for_changes(config: &TableShareConfig, signal: &Notify) {
    let url = config.database.with_password();
    let has_triggers = config
        .tables
        .iter()
        .any(|table| table.capture == CaptureConfig::Triggers);
    if !url.starts_with("postgres") || !has_triggers {
        return;
    }
    loop {
        let _ = listen_until_error(url, signal).await;
        sleep(jitter(RECONNECT_DELAY)).await;
    }
}

async fn listen_until_error(url: &str, signal: &Notify) -> Result<Infallible> {
    // Opening fails on a pooler's shared session, where LISTEN would stay active for another
    // program.
    Database::open(url, OpenMode::Read).await?;
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .max_lifetime(None)
        .idle_timeout(None)
        .connect_with(postgres::options(url)?)
        .await?;
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.listen("towpath").await?;
    loop {
        listener.recv().await?;
        signal.notify_one();
    }
}
