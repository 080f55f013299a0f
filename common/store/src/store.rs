//! Opens a node's state, and gives access to it: a pool of readers, and the queue of the one
//! writer.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqlSafeStr, SqlitePool};
use tokio::sync::{mpsc, oneshot, watch};
use towpath_wire::cause;
use towpath_wire::command::ParkedItem;

use crate::compact::compact;
use crate::parked::{self, ParkedJob};
use crate::wakers::CommitWakers;
use crate::{Batch, StoreQuery, format, writer};

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_jobs.sql"),
    include_str!("../migrations/2_cause_codes.sql"),
];

/// A handle to `state.db`. Its clones share the same connections.
#[derive(Clone)]
pub struct Store {
    readers: SqlitePool,
    writer: mpsc::UnboundedSender<writer::WriteRequest>,
    wakers: CommitWakers,
}

impl Store {
    /// Opens or creates the state in this folder, and starts its writer. Fails for the state of a
    /// later release.
    pub async fn open(state_dir: &Path) -> Result<Self> {
        let file = state_dir.join("state.db");
        let options = SqliteConnectOptions::new()
            .filename(&file)
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .pragma("journal_size_limit", "16777216")
            .busy_timeout(Duration::from_secs(30))
            .disable_statement_logging();
        let connect = async {
            let mut connection = options.connect().await?;
            format::upgrade(&mut connection).await?;
            anyhow::Ok(connection)
        };
        let connection = connect
            .await
            .with_context(|| cause!("cannot-open", "cannot open {path}", path = file.display()))?;
        let (writer, requests) = mpsc::unbounded_channel();
        tokio::spawn(writer::run(connection, requests));
        let readers = SqlitePoolOptions::new()
            .max_connections(4)
            .test_before_acquire(false)
            .connect_lazy_with(options);
        let store = Self {
            readers,
            writer,
            wakers: CommitWakers::default(),
        };
        store.migrate("store", MIGRATIONS).await?;
        Ok(store)
    }

    /// Runs those of a crate's migrations that have not run yet. `owner` names the crate's own
    /// version table. A released migration never changes, and a release that adds one raises the
    /// state's format.
    pub async fn migrate(&self, owner: &'static str, steps: &[&'static str]) -> Result<()> {
        let numbered = (1..).zip(steps).map(|(version, &step)| {
            Migration::new(
                version,
                owner.into(),
                MigrationType::Simple,
                step.into_sql_str(),
                false,
            )
        });
        let mut migrator = Migrator::with_migrations(numbered.collect());
        migrator.dangerous_set_table_name(format!("migrations_{owner}"));
        match migrator.run(&self.readers).await {
            Err(MigrateError::VersionMissing(_)) => bail!(format::LATER_RELEASE_ERROR),
            outcome => outcome.context("cannot bring the state folder up to date"),
        }
    }

    /// The connections for reading. They see every batch whose [`Store::commit`] has returned. Do
    /// not write through them.
    pub fn reader(&self) -> &SqlitePool {
        &self.readers
    }

    /// Commits a batch, and returns the number of rows that it changed, once it is on disk. Batches
    /// apply in the order of these calls, even if a caller stops waiting.
    pub async fn commit(&self, batch: impl Into<Batch>) -> Result<u64> {
        let Batch { queries, wakes } = batch.into();
        if queries.is_empty() {
            return Ok(0);
        }
        let (done, outcome) = oneshot::channel();
        self.writer
            .send(writer::WriteRequest { queries, done })
            .ok()
            .with_context(|| cause!("state-writer-stopped", "the state's writer has stopped"))?;
        let changed = outcome
            .await?
            .with_context(|| cause!("cannot-write-state", "cannot write to the state folder"))?;
        for name in &wakes {
            self.wakers.wake(name);
        }
        Ok(changed)
    }

    /// Returns a channel that changes after each commit that [wakes](Batch::wake) this name.
    pub fn listen(&self, name: &str) -> watch::Receiver<()> {
        self.wakers.listen(name)
    }

    /// Makes a large change in many commits, so that other writers get their turn. `statement` must
    /// change no more rows than it is told. It is repeated until it changes fewer.
    pub async fn commit_in_steps(&self, statement: impl Fn(u32) -> StoreQuery) -> Result<()> {
        const ROWS_PER_STEP: u32 = 5000;
        while self.commit([statement(ROWS_PER_STEP)]).await? >= ROWS_PER_STEP.into() {}
        Ok(())
    }

    /// Gives the space that the state no longer needs back to the disk.
    pub async fn compact(&self) -> Result<()> {
        compact(self.readers.connect_options().get_filename()).await
    }

    /// Waits for all earlier commits. A restarted task calls this before it reads, because its
    /// predecessor may have been cancelled with a commit still on its way.
    pub async fn wait_for_commits(&self) -> Result<()> {
        self.commit([sqlx::query("SELECT 1")]).await.map(drop)
    }

    /// Lists up to a thousand parked jobs whose ids follow `after`.
    pub async fn list_parked(&self, after: i64) -> Result<Vec<ParkedItem>> {
        parked::list(self.reader(), after).await
    }

    /// Returns those of `ids` that are not the id of a parked job.
    pub async fn not_parked(&self, ids: &[i64]) -> Result<Vec<i64>> {
        parked::unknown_ids(self.reader(), ids).await
    }

    /// Gives these parked jobs, or all of them, a new start and a new deadline. Returns their
    /// number. For each page of jobs, `commit_with` supplies changes for the same commit.
    pub async fn retry_parked<F: Future<Output = Result<Batch>>>(
        &self,
        ids: Option<&[i64]>,
        commit_with: impl Fn(Vec<ParkedJob>) -> F,
    ) -> Result<u64> {
        let result = self.change_parked(ids, commit_with, parked::retry).await;
        // Even after an error, some pages may have been committed.
        self.wakers.wake_all();
        result
    }

    /// Deletes these parked jobs, or all of them. Returns their number. For each page of jobs,
    /// `commit_with` supplies changes for the same commit.
    pub async fn drop_parked<F: Future<Output = Result<Batch>>>(
        &self,
        ids: Option<&[i64]>,
        commit_with: impl Fn(Vec<ParkedJob>) -> F,
    ) -> Result<u64> {
        self.change_parked(ids, commit_with, parked::delete).await
    }

    async fn change_parked<F: Future<Output = Result<Batch>>>(
        &self,
        ids: Option<&[i64]>,
        commit_with: impl Fn(Vec<ParkedJob>) -> F,
        change: fn(&[ParkedJob]) -> StoreQuery,
    ) -> Result<u64> {
        let mut after = 0;
        let mut count = 0;
        loop {
            let jobs = parked::page(self.reader(), ids, after).await?;
            let Some(last) = jobs.last() else {
                return Ok(count);
            };
            after = last.id;
            count += jobs.len() as u64;
            let query = change(&jobs);
            let mut batch = commit_with(jobs).await?;
            batch.push(query);
            self.commit(batch).await?;
        }
    }
}
