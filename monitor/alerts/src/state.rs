//! The present state of the alerts, and its evaluation against the rules.
//!
//! Nothing here reads the clock or does IO. Changes are marked as unsaved, and `storage` commits
//! them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use towpath_config::Metric;
use towpath_pager::Page;
use towpath_wire::health::Heartbeat;
use towpath_wire::{Body, Cause, Message, Name, cause};

use crate::alert::{Alert, AlertEventKind};
use crate::alert_set::AlertSet;
use crate::broker_outage::BrokerOutageTracker;
use crate::grouping::PageGrouping;
use crate::key::AlertKey;
use crate::nodes::{KnownNode, NodePresence};
use crate::readings::{self, MetricReading};
use crate::rules::{self, BreachTimes};
use crate::settings::EffectiveSettings;
use crate::silence::Silence;

/// A longer gap between two evaluations means that the clock was set, or the monitor was stalled.
const MAX_EVALUATION_INTERVAL: TimeDelta = TimeDelta::seconds(10);
/// Bounds the memory. Messages from further nodes are ignored.
const MAX_NODES: usize = 10_000;

/// The known nodes, the current alerts and the silences.
pub(crate) struct AlertState {
    /// The node that the monitor runs on.
    monitor_node: Name,
    pub(crate) nodes: BTreeMap<Name, KnownNode>,
    pub(crate) alerts: AlertSet,
    pub(crate) silences: Vec<Silence>,
    /// The thresholds that readings are past: by the network's rule, and by the rule of the node's
    /// organisation.
    breaches: BTreeMap<AlertKey, [BreachTimes; 2]>,
    pub(crate) grouping: PageGrouping,
    pub(crate) broker: BrokerOutageTracker,
    /// Pages that become jobs at the next save.
    pub(crate) unsaved_pages: Vec<Page>,
    pub(crate) unsaved_nodes: Vec<Name>,
    /// Since when the monitor has been reading its queue without a break.
    pub(crate) listening_since: DateTime<Utc>,
    /// When the last barrier that has come back since `listening_since` was sent. All that was
    /// queued before then has been read.
    pub(crate) read_up_to: Option<DateTime<Utc>>,
    evaluated_at: DateTime<Utc>,
    /// When a periodic evaluation was last saved.
    pub(crate) saved_at: DateTime<Utc>,
}

impl AlertState {
    pub(crate) fn new(monitor_node: Name, now: DateTime<Utc>) -> Self {
        Self {
            monitor_node,
            nodes: BTreeMap::new(),
            alerts: AlertSet::new(),
            silences: Vec::new(),
            breaches: BTreeMap::new(),
            grouping: PageGrouping::default(),
            broker: BrokerOutageTracker::default(),
            unsaved_pages: Vec::new(),
            unsaved_nodes: Vec::new(),
            listening_since: now,
            read_up_to: None,
            evaluated_at: now,
            saved_at: now,
        }
    }

    /// Takes a message from the health queue: a barrier, a heartbeat or a health report.
    pub(crate) fn receive(
        &mut self,
        message: Message,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) {
        let Message {
            source,
            sent_at,
            body,
            ..
        } = message;
        // A barrier is an empty heartbeat. Only this monitor's own, since its last break, count.
        if body == Body::Heartbeat(Heartbeat::default()) {
            if source == self.monitor_node && (self.listening_since..=now).contains(&sent_at) {
                self.read_up_to = Some(sent_at);
            }
            return;
        }
        if self.nodes.len() >= MAX_NODES && !self.nodes.contains_key(&source) {
            return;
        }
        self.alerts.close(
            &AlertKey::for_silent_node(&source),
            AlertEventKind::Recovered,
            now,
        );
        let known = self.nodes.entry(source.clone()).or_default();
        known.last_seen_at = now;
        known.last_sent_at = sent_at;
        let has_changed = match body {
            Body::Heartbeat(heartbeat) => known.apply_heartbeat(heartbeat),
            Body::Health(health) => {
                known.apply_report(*health, sent_at);
                true
            }
            _ => return,
        };
        // A node reports whenever its health changes, so a heartbeat proves that its faults have
        // lasted. That may complete a rule's `for`.
        if has_changed || self.has_fault(&source) {
            self.evaluate_node(&source, settings, now);
        }
        if has_changed {
            self.unsaved_nodes.push(source);
        }
    }

    /// Whether a reading of this node is past a threshold, or has an open alert.
    fn has_fault(&self, node: &Name) -> bool {
        let mut keys = self.breaches.keys().chain(self.alerts.open.keys());
        keys.any(|key| key.node == *node)
    }

    /// Evaluates everything again after the settings have changed.
    pub(crate) fn apply_new_settings(
        &mut self,
        old: &EffectiveSettings,
        new: &EffectiveSettings,
        now: DateTime<Utc>,
    ) {
        for alert in self.alerts.open.values_mut() {
            // An alert about a node's health is evaluated below with an unchanged reading. If it
            // closes there, only the settings can be the reason.
            let known = self.nodes.get(&alert.key.node);
            let is_about_health = known
                .is_some_and(|known| readings::reports_metric(&known.health, alert.key.metric));
            alert.has_new_rule |= is_about_health || old.evaluates_differently(new, &alert.key);
        }
        for node in Vec::from_iter(self.nodes.keys().cloned()) {
            self.evaluate_node(&node, new, now);
        }
        self.stop_watching(
            |key| key.metric.is_expected() && new.expectation_for(key).is_none(),
            now,
        );
    }

    /// Evaluates a node's last report, and ends the alerts whose subjects are no longer in it.
    fn evaluate_node(&mut self, node: &Name, settings: &EffectiveSettings, now: DateTime<Utc>) {
        let Some(known) = self
            .nodes
            .get(node)
            .filter(|known| known.has_current_report())
        else {
            return;
        };
        let mut readings = readings::of_health(node, &known.health, known.last_sent_at);
        if known.has_just_started() {
            for reading in &mut readings {
                reading.is_provisional |= readings::is_lost_on_restart(reading.key.metric);
            }
        }
        let is_reported = |metric: &&Metric| readings::reports_metric(&known.health, **metric);
        let reported_metrics = Vec::from_iter(Metric::ALL.iter().filter(is_reported));
        let reported_keys = BTreeSet::from_iter(readings.iter().map(|reading| &reading.key));
        let is_gone = |key: &AlertKey| {
            key.node == *node
                && reported_metrics.contains(&&key.metric)
                && !reported_keys.contains(key)
        };
        self.stop_watching(is_gone, now);
        for reading in readings {
            self.evaluate_reading(reading, settings, now);
        }
    }

    /// An organisation's rule applies in addition to the network's rule, and the higher level wins.
    fn evaluate_reading(
        &mut self,
        reading: MetricReading,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) {
        let rules = settings
            .rules_for(&reading.key.node)
            .map(|rules| rules::applicable_rule(rules, &reading));
        let mut breaches = self.breaches.remove(&reading.key).unwrap_or_default();
        if rules == [None; 2] {
            self.alerts.close(&reading.key, AlertEventKind::Ended, now);
            return;
        }
        let current_level = self.alerts.open.get(&reading.key).map(|alert| alert.level);
        let mut level = None;
        for (rule, breach_times) in rules.into_iter().zip(&mut breaches) {
            match rule {
                Some(rule) => {
                    level = level.max(rules::evaluate(rule, current_level, &reading, breach_times))
                }
                None => *breach_times = BreachTimes::default(),
            }
        }
        if breaches != [BreachTimes::default(); 2] {
            self.breaches.insert(reading.key.clone(), breaches);
        }
        self.alerts.apply(reading, level, now);
    }

    /// Evaluates the broker, and then each node by how long it had been silent when the last
    /// barrier was sent. `broker_problem` is `None` while the broker is up.
    pub(crate) fn evaluate_liveness(
        &mut self,
        broker_problem: Option<Cause>,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) {
        let elapsed = now - self.evaluated_at;
        self.evaluated_at = now;
        let has_clock_jumped = !(TimeDelta::zero()..MAX_EVALUATION_INTERVAL).contains(&elapsed);
        if has_clock_jumped || broker_problem.is_some() {
            self.reset_read_position(now);
        }
        self.evaluate_broker(broker_problem, settings, now);
        for reading in self.missed_probe_readings() {
            self.evaluate_reading(reading, settings, now);
        }
    }

    fn evaluate_broker(
        &mut self,
        problem: Option<Cause>,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) {
        self.broker.observe(problem.is_some(), now);
        let mut reading = MetricReading::new(
            &self.monitor_node,
            Metric::BrokerOutageSeconds,
            "",
            0.0,
            now,
        );
        if let Some(seconds) = self.broker.outage_seconds() {
            // The outage may have begun before the monitor's restart, so its value never drops.
            reading.value = self.open_value(&reading.key).max(seconds as f64);
            reading.detail = problem
                .unwrap_or_else(|| cause!("connection-flapping", "the connection comes and goes"));
        }
        self.evaluate_reading(reading, settings, now);
    }

    /// Counts each node's missed probes, as of the last barrier. Before the first barrier there are
    /// no readings.
    fn missed_probe_readings(&self) -> Vec<MetricReading> {
        let Some(read_up_to) = self.read_up_to else {
            return Vec::new();
        };
        let others = self
            .nodes
            .iter()
            .filter(|(node, _)| **node != self.monitor_node);
        let readings = others.map(|(node, known)| {
            let silent_since = known.last_seen_at.max(self.listening_since);
            let missed = known.probes_between(silent_since, read_up_to);
            let mut reading =
                MetricReading::new(node, Metric::MissedProbes, "", missed, read_up_to);
            // A break in listening restarts the count, but must not look like a recovery.
            reading.value = self.open_value(&reading.key).max(missed);
            reading
        });
        readings.collect()
    }

    /// The value of the open alert with this key, or 0.
    fn open_value(&self, key: &AlertKey) -> f64 {
        self.alerts.open.get(key).map_or(0.0, |alert| alert.value)
    }

    /// Drops the breaches and ends the alerts of the keys that match.
    fn stop_watching(&mut self, is_gone: impl Fn(&AlertKey) -> bool, now: DateTime<Utc>) {
        self.breaches.retain(|key, _| !is_gone(key));
        let gone = Vec::from_iter(self.alerts.open.keys().filter(|key| is_gone(key)).cloned());
        for key in gone {
            self.alerts.close(&key, AlertEventKind::Ended, now);
        }
    }

    /// Forgets a node that is gone for good, and returns whether it was known. The node becomes
    /// known again with its next message.
    pub(crate) fn forget_node(&mut self, node: &Name, now: DateTime<Utc>) -> bool {
        self.stop_watching(|key| key.node == *node && !key.metric.is_expected(), now);
        self.unsaved_nodes.push(node.clone());
        self.nodes.remove(node).is_some()
    }

    /// Records a break in listening. Messages that were sent during the break may be lost, so every
    /// node's silence is counted anew from now.
    pub(crate) fn reset_read_position(&mut self, now: DateTime<Utc>) {
        self.listening_since = now;
        self.read_up_to = None;
        // The clock may have been set back.
        for known in self.nodes.values_mut() {
            known.last_seen_at = known.last_seen_at.min(now);
        }
    }

    /// Whether a barrier is needed: none has come back yet, or a node looks overdue.
    pub(crate) fn needs_barrier(&self, now: DateTime<Utc>) -> bool {
        let is_overdue = |known: &KnownNode| known.probes_between(known.last_seen_at, now) >= 2.0;
        self.read_up_to.is_none() || self.nodes.values().any(is_overdue)
    }

    /// Whether a node's last report describes its present state.
    pub(crate) fn presence(
        &self,
        node: &Name,
        known: &KnownNode,
        now: DateTime<Utc>,
    ) -> NodePresence {
        if self
            .alerts
            .open
            .contains_key(&AlertKey::for_silent_node(node))
        {
            return NodePresence::Silent;
        }
        if self.broker.is_down() {
            return NodePresence::Unknown;
        }
        if !known.is_stale_between(known.last_seen_at, now) {
            return if known.is_outdated {
                NodePresence::Unknown
            } else {
                NodePresence::Reporting
            };
        }
        // The report is stale. The node counts as silent only for the time in which a message from
        // it would have been read.
        let silent_since = known.last_seen_at.max(self.listening_since);
        match self.read_up_to {
            Some(read_up_to) if known.is_stale_between(silent_since, read_up_to) => {
                NodePresence::Silent
            }
            _ => NodePresence::Unknown,
        }
    }

    pub(crate) fn is_silenced(
        &self,
        alert: &Alert,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) -> bool {
        self.silences
            .iter()
            .any(|silence| silence.covers(alert, settings, now))
    }

    /// Replaces the silences, and records each new one in the history of the alerts that it covers.
    pub(crate) fn replace_silences(
        &mut self,
        silences: Vec<Silence>,
        settings: &EffectiveSettings,
        now: DateTime<Utc>,
    ) {
        let is_new = |silence: &&Silence| self.silences.iter().all(|old| old.id != silence.id);
        for silence in silences.iter().filter(is_new) {
            for alert in self.alerts.open.values_mut() {
                if silence.covers(alert, settings, now) {
                    alert.record(
                        AlertEventKind::Silenced,
                        Some(silence.author()),
                        &silence.note,
                        now,
                    );
                }
            }
        }
        self.silences = silences;
    }
}
