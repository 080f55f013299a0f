//! Opens the ledger's database on first use, and sees that its tables are up to date.

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use tokio::sync::OnceCell;
use towpath_config::DatabaseUrl;
use towpath_wire::{Cause, cause};

use crate::db::{LedgerDb, row};
use crate::migrations;

/// The ledger's database, which is migrated before anything else uses it. If that fails, the next
/// use tries again.
pub(crate) struct LedgerStore {
    db: LedgerDb,
    /// The database's address, for error messages.
    location: String,
    /// When the ledger was made. It is set once the migrations have run.
    created_at: OnceCell<DateTime<Utc>>,
}

impl LedgerStore {
    /// Makes a store without connecting to the database.
    pub(crate) fn new(url: &DatabaseUrl) -> Result<Self> {
        Ok(Self {
            db: LedgerDb::new(url)?,
            location: url.to_string(),
            created_at: OnceCell::new(),
        })
    }

    /// Returns the database, once its tables are up to date.
    pub(crate) async fn db(&self) -> Result<&LedgerDb> {
        self.created_at().await?;
        Ok(&self.db)
    }

    /// Returns when the ledger was made. The first successful call runs the migrations.
    pub(crate) async fn created_at(&self) -> Result<DateTime<Utc>> {
        let created_at = self.created_at.get_or_try_init(|| self.prepare()).await;
        created_at.copied().with_context(|| self.unusable_cause())
    }

    async fn prepare(&self) -> Result<DateTime<Utc>> {
        migrations::migrate(&self.db).await?;
        let insert = self.db.insert_or_ignore("ledger_facts");
        self.db
            .commit(insert.values([row!["begun", Utc::now()]]))
            .await?;
        let millis = self.db.fact("begun").await?;
        Ok(millis
            .and_then(DateTime::from_timestamp_millis)
            .unwrap_or_default())
    }

    /// Returns the context for an error of the database, which names its address.
    pub(crate) fn unusable_cause(&self) -> Cause {
        cause!(
            "cannot-use-ledger",
            "cannot use the ledger in {place}",
            place = self.location
        )
    }

    /// Returns the database without migrating it, for tests of the migrations.
    #[cfg(test)]
    pub(crate) fn unmigrated_db(&self) -> &LedgerDb {
        &self.db
    }
}
