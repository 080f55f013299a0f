//! A shared set of database tables.
//!
//! | Module | Job |
//! | --- | --- |
//! | `capture` | finds the changed rows; it has all the SQL that runs in the user's database |
//! | `capture_loop` | reads the database's changes into the journal, and runs row queries |
//! | `journal` | stores the batches of changed rows |
//! | `serve` | responds to subscribers' row queries |
//! | `retention` | trims the journal |
//! | `key_check` | searches for rows that lack a usable key |
//! | `health` | what `status` and heads say about the share |
//!
//! `crate::announce` publishes the journal's batches.

pub mod capture;
mod capture_loop;
pub(crate) mod health;
pub(crate) mod journal;
mod key_check;
mod retention;
pub(crate) mod serve;

use std::sync::Arc;

use anyhow::Result;
use capture::listen_for_changes;
use capture_loop::CaptureLoop;
use health::TableHealthCell;
use journal::RowJournal;
use key_check::KeyChecker;
use retention::JournalTrimmer;
use serve::RowServer;
use serve::blobs::ResultBlobs;
use tokio::sync::{Notify, mpsc};
use towpath_config::{ApiTokens, TableShareConfig};
use towpath_node::Node;
use towpath_runtime::Scope;
use towpath_wire::status::{ShareDetails, ShareStatus, TableShareDetails};
use towpath_wire::{ShareId, cause};

use crate::announce::Announcers;
use crate::announce::native::rows::RowNotices;
use crate::subscribers;

/// How many row queries may be queued for the capture loop before senders wait.
const MAX_QUEUED_QUERIES: usize = 8;

/// One running share of tables.
pub(crate) struct TableShare {
    node: Arc<Node>,
    id: ShareId,
    config: Arc<TableShareConfig>,
    journal: Arc<RowJournal>,
    health: Arc<TableHealthCell>,
    announcers: Announcers,
    pub(crate) server: RowServer,
}

impl TableShare {
    /// Opens the share's journal and starts its tasks, which run until `scope` stops.
    pub(crate) async fn start(
        node: &Arc<Node>,
        config: TableShareConfig,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        let id = ShareId {
            source: node.name.clone(),
            share: config.name.clone(),
        };
        let config = Arc::new(config);
        let journal = Arc::new(RowJournal::open(&node.store, &id).await?);
        let health = Arc::new(TableHealthCell::default());
        let blobs = Arc::new(ResultBlobs::default());
        let (query_sender, query_receiver) = mpsc::channel(MAX_QUEUED_QUERIES);

        let key_checker = Arc::new(KeyChecker::new(config.clone(), health.clone()));
        let capture = Arc::new(CaptureLoop {
            node: node.clone(),
            id: id.clone(),
            config: config.clone(),
            journal: journal.clone(),
            health: health.clone(),
            key_checker: key_checker.clone(),
            queries: query_receiver.into(),
            change_signal: Notify::new(),
        });
        let announcers = Announcers::for_tables(RowNotices {
            node: node.clone(),
            id: id.clone(),
            journal: journal.clone(),
            health: health.clone(),
        });
        let trimmer = Arc::new(JournalTrimmer {
            store: node.store.clone(),
            config: config.clone(),
            journal: journal.clone(),
            blobs: blobs.clone(),
        });
        let server = RowServer {
            node: node.clone(),
            config: config.clone(),
            journal: journal.clone(),
            blobs,
            queries: query_sender,
        };

        let woken = capture.clone();
        scope.spawn(async move { listen_for_changes(&woken.config, &woken.change_signal).await });
        scope.supervise(
            cause!("task-capturing", "capturing {share}", share = id),
            &capture,
            CaptureLoop::run,
        );
        announcers.start(&scope);
        scope.supervise(
            cause!(
                "task-inspecting-keys",
                "inspecting the keys of {share}",
                share = id
            ),
            &key_checker,
            KeyChecker::run,
        );
        scope.supervise(
            cause!(
                "task-trimming-journal",
                "trimming the journal of {share}",
                share = id
            ),
            &trimmer,
            JournalTrimmer::run,
        );
        Ok(Arc::new(Self {
            node: node.clone(),
            id,
            config,
            journal,
            health,
            announcers,
            server,
        }))
    }

    pub(crate) fn tokens(&self) -> &ApiTokens {
        &self.config.tokens
    }

    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.config.tables.iter().any(|table| table.name == name)
    }

    pub(crate) async fn status(&self) -> Result<ShareStatus> {
        let health = self.health.get();
        let published = self.journal.published();
        let end = self.journal.end();
        let state = health.state();

        let mut problems = Vec::from_iter(health.halted);
        problems.extend(health.skipped_rows);
        problems.extend(health.key_problems);
        problems.extend(self.announcers.problems());
        problems.dedup();

        let subscribers =
            subscribers::statuses(&self.node.store, &self.id.share, &end.epoch, end.seq).await?;
        let tables = self
            .config
            .tables
            .iter()
            .map(|table| (table.name.clone(), table.capture.name().into()))
            .collect();
        Ok(ShareStatus {
            share: self.id.clone(),
            path: self.config.database.to_string(),
            state,
            problems,
            seq: end.seq,
            backlog: end.seq.saturating_sub(published),
            subscribers,
            details: ShareDetails::Rows(TableShareDetails {
                tables,
                captured: self.journal.captured_rows(),
                journal_bytes: self.journal.total_bytes().await?,
                notes: health.notes,
            }),
        })
    }
}
