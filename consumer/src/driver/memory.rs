//! A [`Feed`] in memory. A test sets how it behaves, and reads what the driver has done with it.

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use tokio::sync::Notify;
use towpath_bus::Ack;
use towpath_node::commands::ReplySender;
use towpath_runtime::lock;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::command::Verification;
use towpath_wire::{Body, Cause, ShareKind};

use crate::feed::condition::{FeedCondition, FeedProgress};
use crate::feed::signals::FeedSignals;
use crate::feed::{Feed, RetirementRules};

pub(super) struct MemoryFeed {
    rules: RetirementRules,
    created_at: Instant,
    signals: FeedSignals,
    state: Mutex<MemoryFeedState>,
    /// Wakes a run, which then fails if the feed has a `fault`.
    pub(super) fault_changed: Notify,
}

/// The times count from the feed's creation.
#[derive(Default)]
pub(super) struct MemoryFeedState {
    /// While this is set, every run fails with it.
    pub(super) fault: Option<&'static str>,
    /// The feed hands its failures back, and does not show them itself.
    pub(super) hands_back_failures: bool,
    /// A measurement of the progress never ends.
    pub(super) is_stalled: bool,
    pub(super) progress: FeedProgress,
    pub(super) condition: FeedCondition,
    pub(super) verified_at: DateTime<Utc>,
    /// So many of the next verifications cannot be made.
    pub(super) failing_verifications: u32,
    pub(super) saved_retired: bool,
    pub(super) runs: Vec<Duration>,
    pub(super) closes: usize,
    pub(super) verifications: Vec<Duration>,
}

impl MemoryFeed {
    pub(super) fn new(rules: RetirementRules) -> Self {
        Self {
            rules,
            created_at: Instant::now(),
            signals: FeedSignals::default(),
            state: Mutex::default(),
            fault_changed: Notify::new(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, MemoryFeedState> {
        lock(&self.state)
    }

    pub(super) fn age(&self) -> Duration {
        self.created_at.elapsed()
    }
}

#[async_trait]
impl Feed for MemoryFeed {
    fn signals(&self) -> &FeedSignals {
        &self.signals
    }

    fn retirement_rules(&self) -> RetirementRules {
        self.rules
    }

    async fn run(&self) -> Result<Infallible> {
        self.state().runs.push(self.age());
        loop {
            let fault = self.state().fault;
            if let Some(fault) = fault {
                bail!(fault);
            }
            self.state().condition.halted = None;
            self.signals.note_success();
            self.fault_changed.notified().await;
        }
    }

    async fn close(&self) {
        self.state().closes += 1;
    }

    fn report_failure(&self, error: anyhow::Error, _earlier_failures: u32) -> Result<()> {
        let mut state = self.state();
        if state.hands_back_failures {
            return Err(error);
        }
        state.condition.halted = Some(Cause::of(&error));
        Ok(())
    }

    async fn deliver(&self, _body: Body, ack: Ack) {
        ack.done();
    }

    async fn catch_up(&self) {}

    async fn save_retired(&self, is_retired: bool) -> Result<()> {
        sleep(Duration::from_millis(10)).await;
        self.state().saved_retired = is_retired;
        Ok(())
    }

    async fn progress(&self) -> Result<Option<FeedProgress>> {
        if self.state().is_stalled {
            return std::future::pending().await;
        }
        Ok(Some(self.state().progress.clone()))
    }

    async fn condition(&self) -> Result<FeedCondition> {
        Ok(self.state().condition.clone())
    }

    async fn verified_at(&self) -> Result<DateTime<Utc>> {
        Ok(self.state().verified_at)
    }

    async fn verify_on_schedule(&self) -> Result<Verification> {
        let mut state = self.state();
        state.verifications.push(self.age());
        let fails = state.failing_verifications > 0;
        state.failing_verifications = state.failing_verifications.saturating_sub(1);
        if !fails {
            state.verified_at = Utc::now();
        }
        Ok(verification(fails.then(|| "no answer".into())))
    }

    async fn verify_on_request(&self, _: bool, _: &ReplySender) -> Result<Verification> {
        self.verify_on_schedule().await
    }
}

pub(super) fn verification(error: Option<Cause>) -> Verification {
    Verification {
        subscription: "n.s".into(),
        share: "n.s".parse().unwrap(),
        at: Utc::now(),
        kind: ShareKind::Files,
        compared: 0,
        found: 0,
        remaining: 0,
        uncaptured: 0,
        extra: None,
        differences: Vec::new(),
        scope: Default::default(),
        notes: Vec::new(),
        error,
    }
}
