//! The task that reads a share's database, one round after another.
//!
//! A round journals all changes in one snapshot, and then runs at most one row query in the same
//! snapshot. So a query's result shows the tables exactly as they are at an offset of the journal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::{Mutex, Notify, mpsc, oneshot};
use towpath_config::TableShareConfig;
use towpath_node::Node;
use towpath_runtime::time::sleep;
use towpath_runtime::{crash, jitter};
use towpath_sql::DatabaseStalled;
use towpath_wire::{Cause, RowQuery, ShareId, StreamOffset};

use super::capture::{CaptureSession, EncodedRows};
use super::health::TableHealthCell;
use super::journal::RowJournal;
use super::key_check::KeyChecker;

const HALTED_RETRY_DELAY: Duration = Duration::from_secs(2);

/// A row query that waits for a round.
pub(super) struct QueuedQuery {
    pub(super) query: RowQuery,
    pub(super) reply: oneshot::Sender<Result<RowsAtOffset>>,
}

/// The result of a row query, and the journal's end at the time when it was read.
pub(super) struct RowsAtOffset {
    pub(super) offset: StreamOffset,
    pub(super) rows: Option<EncodedRows>,
}

pub(super) struct CaptureLoop {
    pub(super) node: Arc<Node>,
    pub(super) id: ShareId,
    pub(super) config: Arc<TableShareConfig>,
    pub(super) journal: Arc<RowJournal>,
    pub(super) health: Arc<TableHealthCell>,
    pub(super) key_checker: Arc<KeyChecker>,
    /// The mutex lets a restarted task take over the receiver.
    pub(super) queries: Mutex<mpsc::Receiver<QueuedQuery>>,
    /// Notified when the database signals a change, so that a round starts before the next poll.
    pub(super) change_signal: Notify,
}

impl CaptureLoop {
    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        let mut queries = self.queries.lock().await;
        let mut source = None;
        let mut current = None::<QueuedQuery>;
        loop {
            let query = current.as_ref().map(|queued| &queued.query);
            let result = self.round_with_retry(&mut source, query).await;
            let failure = result.as_ref().err().map(Cause::of);
            let has_stalled = result
                .as_ref()
                .is_err_and(|error| error.is::<DatabaseStalled>());
            let may_be_bad_query = failure.is_some() && current.is_some() && !has_stalled;
            if !may_be_bad_query {
                self.update_health(failure.clone(), source.as_ref());
            }
            if let Some(queued) = current.take() {
                let result = result.map(|rows| RowsAtOffset {
                    offset: self.journal.end(),
                    rows,
                });
                let _ = queued.reply.send(result);
            }
            if may_be_bad_query {
                // The next round runs without a query, even if more are queued. Its result shows
                // whether the share itself is healthy.
                continue;
            }
            if has_stalled && let Some(why) = &failure {
                // Each queued query would stall for just as long, one after the other.
                while let Ok(queued) = queries.try_recv() {
                    let _ = queued.reply.send(Err(anyhow!(why.clone())));
                }
            }

            let delay = if failure.is_some() {
                jitter(HALTED_RETRY_DELAY)
            } else {
                self.config.poll_every
            };
            tokio::select! {
                () = sleep(delay) => {}
                () = self.change_signal.notified(), if source.is_some() => {}
                queued = queries.recv() => {
                    current = queued.filter(|queued| !queued.reply.is_closed());
                }
            }
        }
    }

    /// Runs a round. If a source that was already open fails, tries once more with a new one,
    /// because a table may have been altered or the connection may be old.
    async fn round_with_retry(
        &self,
        source: &mut Option<CaptureSession>,
        query: Option<&RowQuery>,
    ) -> Result<Option<EncodedRows>> {
        let was_open = source.is_some();
        match self.round(source, query).await {
            Err(error) if was_open && !error.is::<DatabaseStalled>() => {
                tracing::debug!("{}: {error:#}", self.id);
                self.round(source, query).await
            }
            result => result,
        }
    }

    /// Runs a round if one is due. The source is opened if `slot` is empty. After an error, `slot`
    /// is left empty.
    async fn round(
        &self,
        slot: &mut Option<CaptureSession>,
        query: Option<&RowQuery>,
    ) -> Result<Option<EncodedRows>> {
        let mut source = match slot.take() {
            Some(source) => source,
            None => self.open_source().await?,
        };
        let end_before = self.journal.end();
        let rows = if source.is_due().await? || query.is_some() {
            source.round(&*self.journal, query).await?
        } else {
            None
        };
        if self.journal.end() != end_before {
            crash::point("rows-cleared");
        }
        if source.take_key_check_request() {
            self.key_checker.request_check();
        }
        *slot = Some(source);
        Ok(rows)
    }

    /// Connects to the database, and gives the node the share's current columns.
    async fn open_source(&self) -> Result<CaptureSession> {
        let state = self.journal.capture_state();
        let source = CaptureSession::open_watched(
            &self.config,
            &self.id,
            &self.node.state_dir,
            state.as_deref(),
            &self.health.watchdog,
        )
        .await?;
        let columns = source.columns();
        self.node.columns.send_if_modified(|by_share| {
            let previous = by_share.insert(self.id.share.clone(), columns.clone());
            previous != Some(columns)
        });
        Ok(source)
    }

    fn update_health(&self, halted: Option<Cause>, source: Option<&CaptureSession>) {
        let mut health = self.health.edit();
        match &halted {
            Some(why) if health.halted != halted => tracing::error!("{} is halted: {why}", self.id),
            None if health.halted.is_some() => tracing::info!("{} goes on", self.id),
            _ => {}
        }
        health.halted = halted;
        health.has_started = true;
        health.skipped_rows = source.map(CaptureSession::problems).unwrap_or_default();
        health.notes = source.map(CaptureSession::notes).unwrap_or_default();
    }
}
