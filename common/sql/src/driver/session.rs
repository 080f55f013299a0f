//! The interface that every driver implements.

use anyhow::Result;
use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::{dialect::Statement, value::Row};

/// One connection, with its session set to UTC and to refuse what it would otherwise bend.
#[async_trait]
pub(crate) trait DriverSession: Send + Sync {
    /// Values come as the engine stores or prints them.
    fn query(&mut self, statement: Statement) -> BoxStream<'_, Result<Row>>;

    /// Returns how many rows it matched.
    async fn execute(&mut self, statement: Statement) -> Result<u64>;

    /// In one trip to the server, where that can be done.
    async fn execute_all(&mut self, statements: Vec<String>) -> Result<()> {
        self.execute(statements.join("; ").into()).await.map(drop)
    }

    /// The most bytes of values that one statement may have.
    fn max_statement_bytes(&self) -> usize {
        usize::MAX
    }

    /// Whether another file has taken the place of the one that it has open.
    fn is_stale(&self) -> bool {
        false
    }
}

/// What is done with an SQLite file. A server needs no such word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// It is read, and its change tables are emptied.
    Capture,
    /// It is made if it is missing.
    Write,
    /// Nothing is written, and one that is missing counts as empty.
    Rehearse,
}
