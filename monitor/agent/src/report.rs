//! Samples the machine on a schedule, and sends the node's health to the monitor: after each
//! sample, and between samples whenever it has changed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, SubsecRound, Utc};
use tokio::sync::watch;
use towpath_config::SubscriptionConfig;
use towpath_node::Node;
use towpath_runtime::time::{Instant, timeout};
use towpath_runtime::{Periodic, blocking, lock};
use towpath_wire::health::HostSample;
use towpath_wire::{Body, ClockReading};

use crate::health;
use crate::host::HostSampler;

/// How long the first report waits for the first sample, which a hanging disk can hold up.
const FIRST_SAMPLE_TIMEOUT: Duration = Duration::from_secs(10);
const CLOCK_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Counting a huge journal is slow, so reports are this many times as far apart as one takes.
const REPORT_COOLDOWN_FACTOR: u32 = 200;

/// The state of the latest report that the broker has confirmed. The report may still get lost, for
/// example when the monitor is restored.
#[derive(Default)]
pub(crate) struct LastReport {
    /// Heartbeats carry this time, so that the monitor notices a report that it lacks.
    pub(crate) sent_at: Mutex<Option<DateTime<Utc>>>,
    /// Whether a monitor has asked for the report again.
    pub(crate) resend_requested: AtomicBool,
}

/// The state that the sampling task and the reporting task share.
#[derive(Clone)]
pub(crate) struct HealthReporter {
    node: Arc<Node>,
    last: Arc<LastReport>,
    settings: towpath_config::HealthConfig,
    subscriptions: Arc<[SubscriptionConfig]>,
    /// The latest sample of the machine.
    host: watch::Sender<Option<HostSample>>,
}

impl HealthReporter {
    pub(crate) fn new(
        node: &Arc<Node>,
        last: &Arc<LastReport>,
        settings: towpath_config::HealthConfig,
        subscriptions: Vec<SubscriptionConfig>,
    ) -> Self {
        Self {
            node: node.clone(),
            last: last.clone(),
            settings,
            subscriptions: subscriptions.into(),
            host: watch::channel(None).0,
        }
    }

    /// The task that samples the machine.
    pub(crate) async fn sample(self) -> Result<()> {
        let watched = self.settings.processes.clone();
        let sampler = blocking(move || HostSampler::new(watched)).await?;
        let sampler = Arc::new(Mutex::new(sampler));
        let schedule = Periodic::every(self.settings.every);
        schedule
            .run(move || self.clone().take_sample(sampler.clone()))
            .await
    }

    async fn take_sample(self, sampler: Arc<Mutex<HostSampler>>) -> Result<()> {
        let clock_offset_ms = self.clock_offset().await;
        let host = blocking(move || lock(&sampler).sample()).await;
        self.host.send_replace(Some(HostSample {
            clock_offset_ms,
            ..host
        }));
        Ok(())
    }

    /// How many milliseconds this node's clock is ahead of the monitor's. The monitor is assumed to
    /// have read its clock halfway through the exchange.
    async fn clock_offset(&self) -> Option<i64> {
        let sent_at = Utc::now();
        let request = Body::Clock(ClockReading { now: sent_at });
        let response = self
            .node
            .messenger
            .request_from_any_monitor(request, CLOCK_REQUEST_TIMEOUT)
            .await?;
        let Body::Clock(ClockReading { now: monitor_time }) = response else {
            return None;
        };
        let halfway = sent_at + (Utc::now() - sent_at) / 2;
        Some((halfway - monitor_time).num_milliseconds())
    }

    /// The task that sends reports.
    pub(crate) async fn report(self) -> Result<()> {
        let schedule = Periodic::every(self.settings.probe_every)
            .with_cooldown(REPORT_COOLDOWN_FACTOR)
            .at_most(self.settings.every);
        let mut samples = self.host.subscribe();
        let mut last_sent = None;
        let mut interval = FIRST_SAMPLE_TIMEOUT;
        loop {
            let _ = timeout(interval, samples.changed()).await;
            self.node.until_answering().await;
            let began = Instant::now();
            let host = samples.borrow_and_update().clone();
            let health = health::collect(&self.node, &self.subscriptions, host).await?;
            interval = schedule.pause_after(began.elapsed());

            let is_requested = self.last.resend_requested.swap(false, Relaxed);
            if !is_requested && last_sent.as_ref() == Some(&health) {
                continue;
            }
            let now = Utc::now().trunc_subsecs(3);
            let report = Body::Health(health.clone().into());
            if self.node.messenger.announce([report]).await.is_ok() {
                *lock(&self.last.sent_at) = Some(now);
                last_sent = Some(health);
            } else {
                last_sent = None;
            }
        }
    }
}
