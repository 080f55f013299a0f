//! Records the nodes' messages in the ledger, and deletes expired records.
//!
//! This work takes no access scope, so it has a type of its own. The monitor's tasks hold the
//! [`LedgerWriter`], and the console holds only the [`Ledger`], from which none can be made.

use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};
use towpath_access::RegistryFacts;
use towpath_config::DatabaseUrl;
use towpath_messaging::DirectoryView;
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::outbox::ResendRequest;
use towpath_wire::{Body, Message, Name};
use towpath_words::Locale;

use crate::db::{LedgerDb, Sql, sql};
use crate::health::{self, RecordedHostSamples};
use crate::intake::awaited::{self, LedgerProgress};
use crate::intake::resend::ResendTracker;
use crate::intake::{Intake, IntakeContext, claims};
use crate::ledger::Ledger;
use crate::retention::{self, RetentionPeriods};
use crate::totals::TotalsAccumulator;
use crate::writes::LedgerWrites;
use crate::{letters, log, transfers, verifications};

/// Fills and trims the ledger. Only one task may call [`Self::record`].
pub struct LedgerWriter {
    ledger: Arc<Ledger>,
    host_samples: RecordedHostSamples,
}

impl LedgerWriter {
    /// Makes the ledger and its writer. It does not connect to the database yet.
    pub fn new(url: &DatabaseUrl) -> Result<Self> {
        Ok(Self {
            ledger: Arc::new(Ledger::new(url)?),
            host_samples: RecordedHostSamples::default(),
        })
    }

    /// Returns the handle for those who read the ledger.
    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Prepares for reading the ledger's queue. Call it before the queue is read, and after each
    /// interruption. It fails while the database is down, so the messages stay in their queue.
    pub async fn resume(&self) -> Result<()> {
        let db = self.ledger.store.db().await?;
        let newest_offset_at = db
            .number(sql!("SELECT max(at) FROM outbox_offsets"))
            .await
            .with_context(|| self.ledger.store.unusable_cause())?
            .and_then(DateTime::from_timestamp_millis)
            .unwrap_or_default();
        *lock(&self.ledger.resend) = ResendTracker::new(newest_offset_at, Instant::now());
        Ok(())
    }

    /// Records a group of messages from the ledger's queue, in one transaction. Returns the resend
    /// requests that the caller must send, each with its node.
    ///
    /// `monitor` is this monitor's node, and `locale` has the time zone of the daily totals. Records
    /// from before `horizon` are past `keep_for`, and may have been deleted.
    pub async fn record(
        &self,
        messages: Vec<Message>,
        monitor: &Name,
        directory: &DirectoryView,
        registry: &Arc<impl RegistryFacts + 'static>,
        locale: Locale,
        horizon: DateTime<Utc>,
    ) -> Result<Vec<(Name, ResendRequest)>> {
        let db = self.ledger.store.db().await?;
        let own_sent_at = lock(&self.ledger.resend).own_sent_at;
        let context = IntakeContext {
            monitor,
            ledger_created_at: self.ledger.store.created_at().await?,
            own_sent_at,
        };
        let mut intake = Intake::of(db, messages, context).await?;
        let mut writes = LedgerWrites {
            statements: std::mem::take(&mut intake.statements),
            totals: TotalsAccumulator::new(locale, registry.clone()),
        };
        let registry: &dyn RegistryFacts = registry.as_ref();
        let accepted = std::mem::take(&mut intake.messages);
        let messages = claims::without_false_claims(db, accepted, directory, registry).await?;

        transfers::record(db, &messages, registry, &mut writes).await?;
        letters::record(db, &messages, directory, registry, horizon, &mut writes).await?;
        for message in &messages {
            let statements = self.node_state_statements(db, message, registry).await?;
            writes.statements.extend(statements);
        }
        if let Err(error) = writes.commit(db).await {
            self.host_samples.forget_all();
            return Err(error);
        }

        let requests = lock(&self.ledger.resend).observe(&intake, Instant::now());
        let is_own_heartbeat = |message: &&Message| {
            message.source == *monitor && matches!(message.body, Body::Heartbeat(_))
        };
        if let Some(heartbeat) = messages.iter().rfind(is_own_heartbeat) {
            *lock(&self.ledger.last_heartbeat_at) = Some(heartbeat.sent_at);
        }
        Ok(requests)
    }

    /// Returns the statements for a message about a node itself: its health, its log lines, or the
    /// result of a verification. Other messages have none.
    async fn node_state_statements(
        &self,
        db: &LedgerDb,
        message: &Message,
        registry: &dyn RegistryFacts,
    ) -> Result<Vec<Sql>> {
        let node = &message.source;
        let at = message.sent_at;
        Ok(match &message.body {
            Body::Health(health) => {
                health::health_statements(db, &self.host_samples, node, health, registry, at)
            }
            Body::Log(log) => log::line_statements(db, node, &log.lines),
            Body::CommandReport(report) => {
                verifications::report_statements(db, node, report, registry, at).await?
            }
            _ => Vec::new(),
        })
    }

    /// Returns the ledger's own copy of its progress.
    pub async fn progress(&self) -> Result<LedgerProgress> {
        awaited::progress(self.ledger.store.db().await?).await
    }

    /// Marks the ledger as behind with all these nodes, after it or the monitor's state was
    /// restored. It also adopts the state's `progress`, so that this is done only once.
    pub async fn wait_again_for(&self, nodes: &[Name], progress: LedgerProgress) -> Result<()> {
        awaited::wait_again_for(self.ledger.store.db().await?, nodes, progress).await
    }

    /// Marks the ledger as behind with those of these nodes for which it has no offset yet.
    pub async fn wait_for_unknown(&self, nodes: &[Name]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let db = self.ledger.store.db().await?;
        db.commit(awaited::insert_awaited(db, nodes)).await
    }

    /// Deletes the records that are older than their retention periods.
    pub async fn delete_expired(
        &self,
        periods: RetentionPeriods,
        registry: &dyn RegistryFacts,
        now: DateTime<Utc>,
    ) -> Result<()> {
        retention::delete_expired(self.ledger.store.db().await?, periods, registry, now).await?;
        // At worst, the latest sample of a node that was silent for a day is recorded once more.
        self.host_samples.forget_until(now - TimeDelta::days(1));
        Ok(())
    }
}
