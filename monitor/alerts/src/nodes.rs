//! What the monitor knows of each node: its last health report, and when it was last seen.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::health::{HealthReport, Heartbeat};

/// A node that probes more often than this is still expected only this often.
const MIN_PROBE_INTERVAL_MS: u64 = 2000;
/// The interval that is assumed for a node that has not said how often it probes.
const DEFAULT_PROBE_INTERVAL_MS: u64 = 15_000;
/// After this many missed probes, a node's last report is stale, whatever the rules say.
const STALE_AFTER_PROBES: f64 = 5.0;
/// This many probes after its start, a node has found again the faults that it had before.
const WARM_UP_PROBES: f64 = 3.0;

/// A node that has sent a heartbeat or a health report. It is stored as JSON.
///
/// A node sends a heartbeat at every probe, and a health report whenever its health changes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KnownNode {
    /// When the node's latest message arrived, by the monitor's clock.
    #[serde(rename = "heard_at")]
    pub last_seen_at: DateTime<Utc>,
    /// How often the node probes, if it has said so.
    #[serde(rename = "probe_ms")]
    pub(crate) probe_interval_ms: Option<u64>,
    /// The latest report. Its `version` is empty if no report has arrived yet.
    pub health: HealthReport,
    /// When the node sent its latest message, by its own clock.
    #[serde(default, rename = "spoke_at")]
    pub(crate) last_sent_at: DateTime<Utc>,
    /// When the node sent `health`, by its own clock.
    #[serde(default)]
    reported_at: DateTime<Utc>,
    /// Whether the node has sent a later report than `health`, which was lost.
    #[serde(default)]
    pub(crate) is_outdated: bool,
}

impl KnownNode {
    /// Takes a heartbeat. Returns whether something changed that is worth saving.
    pub(crate) fn apply_heartbeat(&mut self, heartbeat: Heartbeat) -> bool {
        let before = (self.probe_interval_ms, self.is_outdated);
        self.probe_interval_ms = heartbeat.interval_ms;
        self.is_outdated |= heartbeat
            .reported_at
            .is_some_and(|at| at > self.reported_at);
        before != (self.probe_interval_ms, self.is_outdated)
    }

    pub(crate) fn apply_report(&mut self, health: HealthReport, sent_at: DateTime<Utc>) {
        self.health = health;
        self.reported_at = sent_at;
        self.is_outdated = false;
    }

    /// Whether a report has arrived, and no later one is known to be lost.
    pub(crate) fn has_current_report(&self) -> bool {
        !self.health.version.is_empty() && !self.is_outdated
    }

    /// Whether a silence from `from` to `to` is long enough to make the last report stale.
    pub(crate) fn is_stale_between(&self, from: DateTime<Utc>, to: DateTime<Utc>) -> bool {
        let interval = self
            .probe_interval_ms
            .unwrap_or(DEFAULT_PROBE_INTERVAL_MS)
            .max(MIN_PROBE_INTERVAL_MS);
        (to - from).num_milliseconds() as f64 >= STALE_AFTER_PROBES * interval as f64
    }

    /// Whether the node started so recently that it may not have found its faults again yet.
    pub(crate) fn has_just_started(&self) -> bool {
        self.probe_interval_ms.is_some()
            && self.health.started_at <= self.last_sent_at
            && self.probes_between(self.health.started_at, self.last_sent_at) < WARM_UP_PROBES
    }

    /// How many whole probe intervals lie between two times. The result is 0 for a node that has
    /// not said how often it probes.
    pub(crate) fn probes_between(&self, from: DateTime<Utc>, to: DateTime<Utc>) -> f64 {
        let interval = self.probe_interval_ms.map_or(f64::INFINITY, |interval| {
            interval.max(MIN_PROBE_INTERVAL_MS) as f64
        });
        ((to - from).num_milliseconds().max(0) as f64 / interval).floor()
    }
}

/// Whether a node's last report describes its present state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodePresence {
    /// The node is reporting, and its last report is current.
    Reporting,
    /// The node has stopped sending, although the monitor was listening.
    Silent,
    /// The monitor has missed the latest report, or has not been listening for long enough to know.
    Unknown,
}
