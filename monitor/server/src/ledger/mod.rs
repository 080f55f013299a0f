//! The ledger: what was announced, who saved it, what went wrong, and how the machines did.
//!
//! # Invariants
//!
//! - The ledger records what nodes have committed, and infers nothing. What is missing is shown as
//!   a gap.
//! - Each numbered message from a node's outbox is recorded once and in order. A message from
//!   another program has no number and may come twice, so recording a file or a letter twice
//!   changes nothing.
//! - A group of messages is committed in one transaction, together with the outbox offsets and the
//!   totals that follow from it.
//! - Records are read only through a [`LedgerView`], which takes an [`AccessScope`].
//!
//! # Where to start
//!
//! [`Ledger::record`] shows the steps of writing, and [`LedgerView`] lists every query.
//!
//! | Module | Does |
//! | --- | --- |
//! | `intake` | chooses the messages to record, and requests those that were missed |
//! | `transfers`, `letters`, `health`, `log`, `verifications` | turn messages into statements |
//! | `exceptions`, `failures`, `totals` | keep what several kinds of message add to |
//! | `read` | the queries, and what each organisation may see |
//! | `retention` | deletes old records |
//! | `store`, `db`, `migrations` | the database, which is SQLite or MySQL |
//! | `registry` | what the ledger needs to know of organisations and approvals |
//! | `wiring` | connects the ledger to the rest of the monitor |

mod columns;
mod db;
mod exceptions;
mod failures;
mod findings;
mod health;
mod intake;
mod letters;
mod log;
mod migrations;
mod read;
mod registry;
mod retention;
mod store;
mod totals;
mod transfers;
mod verifications;
mod wiring;
mod writes;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};
use db::{LedgerDb, Sql, sql};
pub(crate) use findings::VerificationFindings;
use health::RecordedHostSamples;
use intake::awaited::{
    LedgerProgress, {self},
};
use intake::resend::ResendTracker;
use intake::{Intake, IntakeContext, claims};
pub(crate) use letters::terms::LetterTerm;
pub(crate) use read::*;
use registry::RegistryFacts;
use retention::RetentionPeriods;
use store::LedgerStore;
use totals::TotalsAccumulator;
pub(crate) use totals::TransferAmount;
use towpath_config::DatabaseUrl;
use towpath_messaging::DirectoryView;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::outbox::ResendRequest;
use towpath_wire::{Body, Cause, Message, Name};
use towpath_words::Locale;
pub(crate) use verifications::VerificationTask;
use writes::LedgerWrites;

use crate::access_scope::AccessScope;

/// The monitor's record of transfers, letters, failures and health. Only one task calls
/// [`Self::record`]; any number may read.
pub(crate) struct Ledger {
    store: LedgerStore,
    /// When the monitor sent the last of its own heartbeats that has been recorded.
    last_heartbeat_at: Mutex<Option<DateTime<Utc>>>,
    resend: Mutex<ResendTracker>,
    host_samples: RecordedHostSamples,
}

impl Ledger {
    /// Makes a ledger without connecting to its database. So the monitor starts, and pages people,
    /// even while that database is down.
    pub(crate) fn new(url: &DatabaseUrl) -> Result<Self> {
        Ok(Self {
            store: LedgerStore::new(url)?,
            last_heartbeat_at: Mutex::default(),
            resend: Mutex::new(ResendTracker::new(DateTime::UNIX_EPOCH, Instant::now())),
            host_samples: RecordedHostSamples::default(),
        })
    }

    /// Returns the part of the ledger that `scope` may see.
    pub(crate) fn view<'a>(&'a self, scope: &'a AccessScope) -> LedgerView<'a> {
        LedgerView::new(&self.store, scope)
    }

    /// Prepares for reading the ledger's queue. Call it before the queue is read, and after each
    /// interruption. It fails while the database is down, so the messages stay in their queue.
    pub(crate) async fn resume(&self) -> Result<()> {
        let db = self.store.db().await?;
        let newest_offset_at = db
            .number(sql!("SELECT max(at) FROM outbox_offsets"))
            .await
            .with_context(|| self.store.unusable_cause())?
            .and_then(DateTime::from_timestamp_millis)
            .unwrap_or_default();
        *lock(&self.resend) = ResendTracker::new(newest_offset_at, Instant::now());
        Ok(())
    }

    /// Records a group of messages from the ledger's queue, in one transaction. Returns the resend
    /// requests that the caller must send, each with its node.
    ///
    /// `monitor` is this monitor's node, and `locale` has the time zone of the daily totals. Records
    /// from before `horizon` are past `keep_for`, and may have been deleted.
    pub(crate) async fn record(
        &self,
        messages: Vec<Message>,
        monitor: &Name,
        directory: &DirectoryView,
        register: &Arc<impl RegistryFacts + 'static>,
        locale: Locale,
        horizon: DateTime<Utc>,
    ) -> Result<Vec<(Name, ResendRequest)>> {
        let db = self.store.db().await?;
        let own_sent_at = lock(&self.resend).own_sent_at;
        let context = IntakeContext {
            monitor,
            ledger_created_at: self.store.created_at().await?,
            own_sent_at,
        };
        let mut intake = Intake::of(db, messages, context).await?;
        let mut writes = LedgerWrites {
            statements: std::mem::take(&mut intake.statements),
            totals: TotalsAccumulator::new(locale, register.clone()),
        };
        let register: &dyn RegistryFacts = register.as_ref();
        let accepted = std::mem::take(&mut intake.messages);
        let messages = claims::without_false_claims(db, accepted, directory, register).await?;

        transfers::record(db, &messages, register, &mut writes).await?;
        letters::record(db, &messages, directory, register, horizon, &mut writes).await?;
        for message in &messages {
            let statements = self.node_state_statements(db, message, register).await?;
            writes.statements.extend(statements);
        }
        if let Err(error) = writes.commit(db).await {
            self.host_samples.forget_all();
            return Err(error);
        }

        let requests = lock(&self.resend).observe(&intake, Instant::now());
        let is_own_heartbeat = |message: &&Message| {
            message.source == *monitor && matches!(message.body, Body::Heartbeat(_))
        };
        if let Some(heartbeat) = messages.iter().rfind(is_own_heartbeat) {
            *lock(&self.last_heartbeat_at) = Some(heartbeat.sent_at);
        }
        Ok(requests)
    }

    /// Returns the statements for a message about a node itself: its health, its log lines, or the
    /// result of a verification. Other messages have none.
    async fn node_state_statements(
        &self,
        db: &LedgerDb,
        message: &Message,
        register: &dyn RegistryFacts,
    ) -> Result<Vec<Sql>> {
        let node = &message.source;
        let at = message.sent_at;
        Ok(match &message.body {
            Body::Health(health) => {
                health::health_statements(db, &self.host_samples, node, health, register, at)
            }
            Body::Log(log) => log::line_statements(db, node, &log.lines),
            Body::CommandReport(report) => {
                verifications::report_statements(db, node, report, register, at).await?
            }
            _ => Vec::new(),
        })
    }

    /// Returns when the ledger's tables were first made.
    pub(crate) async fn created_at(&self) -> Result<DateTime<Utc>> {
        self.store.created_at().await
    }

    /// Returns a time such that everything in the ledger's queue at that time has been recorded. It
    /// is `None` until the monitor's first heartbeat has come back through the queue.
    pub(crate) fn recorded_until(&self) -> Option<DateTime<Utc>> {
        *lock(&self.last_heartbeat_at)
    }

    /// Returns whether more of the past work of any of these nodes is about to be recorded.
    pub(crate) async fn is_catching_up(&self, nodes: &[&Name]) -> Result<bool> {
        let now = Instant::now();
        let may_be_behind = |node: &&Name| lock(&self.resend).is_catching_up(node, now);
        let candidates = Vec::from_iter(nodes.iter().copied().filter(may_be_behind));
        if candidates.is_empty() {
            return Ok(false);
        }
        // Only a node that has an outbox can send anything again.
        let with_outbox =
            sql!("SELECT 1 FROM outbox_offsets WHERE node IN").append([Sql::list(candidates)]);
        let db = self.store.db().await?;
        Ok(db.number(with_outbox).await?.is_some())
    }

    /// Notes on these exceptions which account ordered their retry.
    pub(crate) async fn record_retry(&self, ids: &[String], by: &str) -> Result<()> {
        let db = self.store.db().await?;
        db.commit(exceptions::mark_retried(ids, by)).await
    }

    /// Records a verification that was ordered in the console as running. The node's report will
    /// name the same `ticket`.
    pub(crate) async fn begin_verification(
        &self,
        ticket: &str,
        task: &VerificationTask<'_>,
        at: DateTime<Utc>,
    ) -> Result<()> {
        let db = self.store.db().await?;
        db.commit(verifications::insert_running(ticket, task, at))
            .await
    }

    /// Records that an ordered verification will have no result.
    pub(crate) async fn fail_verification(&self, ticket: &str, cause: &Cause) -> Result<()> {
        let db = self.store.db().await?;
        db.commit(vec![verifications::mark_failed(ticket, cause)])
            .await
    }

    /// Stops waiting for nodes that are gone for good. What the ledger was still to get from them
    /// becomes a gap.
    pub(crate) async fn stop_waiting_for(&self, nodes: &[Name]) -> Result<()> {
        let db = self.store.db().await?;
        awaited::stop_waiting_for(db, nodes, self.store.created_at().await?).await
    }

    /// Returns the ledger's own copy of its progress.
    async fn progress(&self) -> Result<LedgerProgress> {
        awaited::progress(self.store.db().await?).await
    }

    /// Marks the ledger as behind with all these nodes, after it or the monitor's state was
    /// restored. It also adopts the state's `progress`, so that this is done only once.
    async fn wait_again_for(&self, nodes: &[Name], progress: LedgerProgress) -> Result<()> {
        awaited::wait_again_for(self.store.db().await?, nodes, progress).await
    }

    /// Marks the ledger as behind with those of these nodes for which it has no offset yet.
    async fn wait_for_unknown(&self, nodes: &[Name]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let db = self.store.db().await?;
        db.commit(awaited::insert_awaited(db, nodes)).await
    }

    /// Deletes the records that are older than their retention periods.
    async fn delete_expired(
        &self,
        periods: RetentionPeriods,
        register: &dyn RegistryFacts,
        now: DateTime<Utc>,
    ) -> Result<()> {
        retention::delete_expired(self.store.db().await?, periods, register, now).await?;
        // At worst, the latest sample of a node that was silent for a day is recorded once more.
        self.host_samples.forget_until(now - TimeDelta::days(1));
        Ok(())
    }
}

/// Checks that the ledger's database can be reached, for `towpath check`. It does not create a
/// SQLite file that is missing.
pub async fn check_ledger(url: &DatabaseUrl) -> Result<()> {
    if url.file().is_some_and(|file| !file.exists()) {
        return Ok(());
    }
    LedgerDb::new(url)?.number(sql!("SELECT 1")).await?;
    Ok(())
}
