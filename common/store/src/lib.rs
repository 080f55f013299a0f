//! A node's state: one SQLite file, one writer, and the job table.
//!
//! This crate knows no role. Each role brings its own tables through [`Store::migrate`].

mod compact;
mod failure;
mod format;
mod jobs;
mod parked;
mod scheduler;
mod writer;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use sqlx::{
    ConnectOptions, SqlSafeStr, Sqlite, SqlitePool,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    sqlite::{SqliteArguments, SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::{mpsc, oneshot, watch};
use towpath_wire::cause;

pub use compact::compact;

pub use failure::{Fault, Verdict};
pub use format::check_format;
pub use jobs::{Backlog, Job, Jobs, NewJob};
pub use parked::ParkedJob;
pub use scheduler::{Lane, Scheduler};

const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_jobs.sql"),
    include_str!("../migrations/2_cause_codes.sql"),
];

pub type Query = sqlx::query::Query<'static, Sqlite, SqliteArguments>;

#[derive(Clone)]
pub struct Store {
    readers: SqlitePool,
    writer: mpsc::UnboundedSender<writer::WriteRequest>,
    wakers: jobs::CommitWakers,
}

/// Changes that take effect together or not at all.
#[derive(Default)]
#[must_use]
pub struct Batch {
    queries: Vec<Query>,
    /// Whose [`Store::listen`] is woken afterwards. A scheduler listens under its jobs' owner.
    wakes: Vec<String>,
}

impl Batch {
    pub fn push(&mut self, query: Query) {
        self.queries.push(query);
    }

    /// Has its commit wake those who [listen](Store::listen) under this name.
    pub fn wake(&mut self, name: &str) {
        self.wakes.push(name.to_owned());
    }
}

impl<const N: usize> From<[Query; N]> for Batch {
    fn from(queries: [Query; N]) -> Self {
        Self::from_iter(queries)
    }
}

impl FromIterator<Query> for Batch {
    fn from_iter<I: IntoIterator<Item = Query>>(queries: I) -> Self {
        Self {
            queries: queries.into_iter().collect(),
            wakes: Vec::new(),
        }
    }
}

impl Store {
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
            format::upgrade(&mut connection).await.map(|()| connection)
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
            wakers: jobs::CommitWakers::default(),
        };
        store.migrate("store", MIGRATIONS).await?;
        Ok(store)
    }

    /// Runs those of a crate's `steps` that have not run yet. A released step never changes, and a release
    /// that adds one raises the state's format.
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

    /// For reading only. It sees all that [`Store::commit`] has returned from.
    pub fn reader(&self) -> &SqlitePool {
        &self.readers
    }

    /// Returns when the batch is on disk, with the number of rows that it changed. Batches apply
    /// in the order of these calls, even if a caller stops waiting.
    pub async fn commit(&self, batch: impl Into<Batch>) -> Result<u64> {
        let Batch {
            queries,
            wakes: owners,
        } = batch.into();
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
        owners.iter().for_each(|owner| self.wakers.wake(owner));
        Ok(changed)
    }

    /// Changes after each commit that [wakes](Batch::wake) this name.
    pub fn listen(&self, name: &str) -> watch::Receiver<()> {
        self.wakers.listen(name)
    }

    /// Repeats a statement that changes up to a given number of rows, until it finds fewer. Others commit in between.
    pub async fn commit_in_steps(&self, statement: impl Fn(u32) -> Query) -> Result<()> {
        const STEP: u32 = 5000;
        while self.commit([statement(STEP)]).await? >= STEP.into() {}
        Ok(())
    }

    pub async fn compact(&self) -> Result<()> {
        compact(self.readers.connect_options().get_filename()).await
    }

    /// Waits for the commits of a predecessor that stopped waiting for them.
    pub async fn settled(&self) -> Result<()> {
        self.commit([sqlx::query("SELECT 1")]).await.map(drop)
    }
}

/// Many rows as one parameter, for `jsonb_each`. One statement for all is far quicker than one each.
pub fn json_rows<T: serde::Serialize>(rows: impl IntoIterator<Item = T>) -> String {
    serde_json::to_string(&rows.into_iter().collect::<Vec<_>>())
        .expect("rows are made of text and numbers")
}

/// The time as the state keeps it: milliseconds since 1970.
pub fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// The reverse of [`now`].
pub fn time(milliseconds: i64) -> chrono::DateTime<chrono::Utc> {
    chrono::DateTime::from_timestamp_millis(milliseconds).unwrap_or_default()
}
