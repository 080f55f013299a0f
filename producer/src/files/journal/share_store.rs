//! The node's store, bound to the rows of one folder share.

use anyhow::Result;
use sqlx::sqlite::SqliteRow;
use towpath_store::{Store, StoreQuery};

#[derive(Clone)]
pub(super) struct ShareStore {
    pub(super) store: Store,
    /// The share's `id` in the table `shares`.
    share_id: i64,
}

impl ShareStore {
    pub(super) fn new(store: Store, share_id: i64) -> Self {
        Self { store, share_id }
    }

    /// Starts a query whose first parameter is the share's id.
    pub(super) fn query(&self, sql: &'static str) -> StoreQuery {
        sqlx::query(sql).bind(self.share_id)
    }

    /// Commits one statement as a transaction of its own.
    pub(super) async fn commit(&self, statement: StoreQuery) -> Result<()> {
        self.store.commit([statement]).await?;
        Ok(())
    }

    pub(super) async fn all_rows(&self, query: StoreQuery) -> Result<Vec<SqliteRow>> {
        Ok(query.fetch_all(self.store.reader()).await?)
    }

    pub(super) async fn one_row(&self, query: StoreQuery) -> Result<SqliteRow> {
        Ok(query.fetch_one(self.store.reader()).await?)
    }

    pub(super) async fn optional_row(&self, query: StoreQuery) -> Result<Option<SqliteRow>> {
        Ok(query.fetch_optional(self.store.reader()).await?)
    }
}
