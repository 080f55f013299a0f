//! The interface that every driver implements.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::dialect::Statement;
use crate::value::Row;

/// One connection. Its session uses UTC, and is set to refuse values that the database would
/// otherwise alter.
#[async_trait]
pub(crate) trait DriverSession: Send + Sync {
    /// Streams the rows of a query. Values are untyped, as the database stores or prints them.
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>>;

    /// Runs a statement. Returns how many rows it has matched.
    async fn execute(&mut self, statement: Statement) -> Result<u64>;

    /// Runs statements without parameters, in one round trip where the driver can.
    async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        self.execute(statements.join("; ").into()).await.map(drop)
    }

    /// The limit on the size of the values in one statement.
    fn max_statement_bytes(&self) -> usize {
        usize::MAX
    }

    /// Whether another file has replaced the one that is open.
    fn is_stale(&self) -> bool {
        false
    }
}

/// How an SQLite file is opened. It has no effect on a database server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenMode {
    /// The file must exist, and is only read.
    Read,
    /// The file must exist. It is read, and its trigger logs are emptied.
    Capture,
    /// The file is created if it is missing.
    Write,
    /// For a dry run: nothing is written, and a missing file counts as an empty database.
    DryRun,
}
