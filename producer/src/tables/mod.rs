//! A shared set of tables. `capture` puts their changes into the `journal`, from which they are
//! announced; `select` and `parcels` answer those who ask.

mod capture;
mod journal;
mod parcels;
mod select;

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep},
};
use towpath_config::Tokens;
use towpath_node::{Node, Scope, crash, lock};
use towpath_sql::Watchdog;
use towpath_store::now;
use towpath_wire::{
    Body, Cause, Head, Kind, ShareId, cause,
    status::{ShareState, ShareStatus, Shared, SharedRows},
};

use crate::{
    RETENTION,
    announce::{self, NoticeJournal},
    subscribers,
};
use journal::RowJournal;
pub(crate) use journal::delete_batches_except;
use parcels::ResultBlobs;

/// The bytes that are published, and confirmed, together.
const ROUND: usize = 2 << 20;
/// A larger batch is announced without its rows.
const NOTICE: usize = 512 << 10;

pub(crate) struct TableShare {
    node: Arc<Node>,
    id: ShareId,
    settings: towpath_config::TableShare,
    journal: RowJournal,
    parcels: ResultBlobs,
    questions: mpsc::Sender<capture::QueuedQuery>,
    /// The database has said that something has changed.
    bell: Notify,
    keys_doubted: Notify,
    condition: Mutex<TableHealth>,
    /// Of the connection that captures.
    watchdog: Watchdog,
}

#[derive(Clone, Default)]
struct TableHealth {
    has_begun: bool,
    halted: Option<Cause>,
    skipped_rows: Vec<Cause>,
    key_problems: Vec<Cause>,
    notes: Vec<Cause>,
}

impl TableShare {
    pub(crate) async fn start(
        node: &Arc<Node>,
        settings: towpath_config::TableShare,
        scope: Scope,
    ) -> Result<Arc<Self>> {
        let (id, (questions, asked)) = (
            ShareId {
                source: node.name.clone(),
                share: settings.name.clone(),
            },
            mpsc::channel(8),
        );
        let share = Arc::new(Self {
            node: node.clone(),
            journal: RowJournal::open(&node.store, &id).await?,
            id,
            settings,
            parcels: ResultBlobs::default(),
            questions,
            bell: Notify::new(),
            keys_doubted: Notify::new(),
            condition: Mutex::default(),
            watchdog: Watchdog::default(),
        });
        let (asked, listener) = (Arc::new(tokio::sync::Mutex::new(asked)), share.clone());
        scope.spawn(async move {
            towpath_sql::source::listen_for_changes(&listener.settings, &listener.bell).await
        });
        scope.supervise(
            cause!("task-capturing", "capturing {share}", share = share.id),
            &share,
            move |share| capture::run(share, asked.clone()),
        );
        scope.supervise(
            cause!("task-announcing", "announcing {share}", share = share.id),
            &share,
            announce::run,
        );
        scope.supervise(
            cause!(
                "task-inspecting-keys",
                "inspecting the keys of {share}",
                share = share.id
            ),
            &share,
            Self::inspect_keys,
        );
        scope.supervise(
            cause!(
                "task-trimming-journal",
                "trimming the journal of {share}",
                share = share.id
            ),
            &share,
            Self::trim,
        );
        Ok(share)
    }

    async fn trim(self: Arc<Self>) -> Result<()> {
        let mut forget_at = Instant::now();
        loop {
            let began = Instant::now();
            if forget_at <= began {
                self.node
                    .store
                    .commit([subscribers::forget_silent(
                        &self.id.share,
                        now() - RETENTION.as_millis() as i64,
                    )])
                    .await?;
                forget_at = began + Duration::from_secs(86_400);
            }
            self.parcels.drop_idle();
            let oldest = now() - self.settings.keep_journal.as_millis() as i64;
            // Those who read over HTTP do not say how far they are.
            self.journal
                .trim(
                    oldest,
                    self.settings.journal_quota,
                    self.tokens().read.is_none(),
                )
                .await?;
            sleep(Duration::from_secs(2).max(began.elapsed() * 20)).await;
        }
    }

    pub(crate) fn tokens(&self) -> &Tokens {
        &self.settings.tokens
    }

    pub(crate) fn has_table(&self, name: &str) -> bool {
        self.settings.tables.iter().any(|table| table.name == name)
    }

    /// A round that is stalled has not failed yet, but the share is not being watched either.
    fn condition(&self) -> TableHealth {
        let condition = lock(&self.condition).clone();
        TableHealth {
            halted: condition.halted.or_else(|| self.watchdog.stall()),
            ..condition
        }
    }

    pub(crate) async fn status(&self) -> Result<ShareStatus> {
        let (condition, published, end) = (self.condition(), self.published(), self.journal.end());
        let state = match &condition {
            TableHealth {
                halted: Some(_), ..
            } => ShareState::Halted,
            TableHealth {
                has_begun: false, ..
            } => ShareState::Scanning,
            _ => ShareState::Watching,
        };
        let mut problems = [
            Vec::from_iter(condition.halted),
            condition.skipped_rows,
            condition.key_problems,
        ]
        .concat();
        problems.dedup();
        Ok(ShareStatus {
            share: self.id.clone(),
            path: self.settings.database.to_string(),
            state,
            problems,
            seq: end.seq,
            backlog: end.seq.saturating_sub(published),
            subscribers: subscribers::statuses(
                &self.node.store,
                &self.id.share,
                &end.epoch,
                end.seq,
            )
            .await?,
            of: Shared::Rows(SharedRows {
                tables: self
                    .settings
                    .tables
                    .iter()
                    .map(|table| (table.name.clone(), table.capture.word().into()))
                    .collect(),
                captured: self.journal.captured_rows.load(Relaxed),
                journal_bytes: self.journal.total_bytes().await?,
                notes: condition.notes,
            }),
        })
    }
}

#[async_trait]
impl NoticeJournal for TableShare {
    fn node(&self) -> &Node {
        &self.node
    }

    fn watch_end(&self) -> watch::Receiver<u64> {
        self.journal.end_seq.subscribe()
    }

    fn published(&self) -> u64 {
        self.journal.published.load(Relaxed)
    }

    fn head(&self, seq: u64) -> Head {
        let (share, epoch) = (self.id.share.clone(), self.journal.end().epoch);
        Head {
            share,
            of: Kind::Rows,
            epoch,
            seq,
            halted: self.condition().halted,
            delayed: false,
        }
    }

    async fn announce_next(self: Arc<Self>) -> Result<()> {
        let end = self.journal.end().seq;
        let batches = self
            .journal
            .batches_after(self.published(), end, ROUND, NOTICE)
            .await?;
        let last = batches.last().map_or(end, |batch| batch.mark.seq);
        self.node
            .post
            .announce(batches.into_iter().map(Body::Rows))
            .await?;
        crash::point("rows-published");
        self.journal.published.store(last, Relaxed);
        Ok(())
    }

    async fn save_published(&self) -> Result<()> {
        self.journal.save_published().await
    }
}
