//! All that the monitor knows of now: the nodes, and the alerts that are open.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use towpath_config::{ChannelName, Level, Metric};
use towpath_pager::Page;
use towpath_wire::{
    Body, Cause, Message, Name, cause,
    health::{Health, Pulse},
};

use super::{
    Alert, AlertEventKind, Silence, Time,
    alert::AlertKey,
    grouping::PageGrouping,
    readings::{self, Reading},
    rules::{self, BreachTimes},
};
use crate::settings::EffectiveSettings;

/// How long a broker that has relapsed must be well.
const FLAPPING_COOLDOWN: TimeDelta = TimeDelta::seconds(90);
/// Between two judgements. After a longer time the clock has been set, or the monitor was held up.
const MAX_EVALUATION_INTERVAL: TimeDelta = TimeDelta::seconds(10);
const MAX_NODES: usize = 10_000;
/// A node that probes more often than this is not held to it.
const MIN_PROBE_INTERVAL_MS: u64 = 2000;
/// For a node that has not yet said how often it probes.
const DEFAULT_PROBE_INTERVAL_MS: u64 = 15_000;
/// After so many missed probes a node's last report is out of date, whatever the rules say.
const STALE_AFTER_PROBES: f64 = 5.0;
/// So many probes after its start, a node has met again the faults that it had before.
const SETTLED_AFTER_PROBES: f64 = 3.0;

pub(super) struct AlertState {
    /// The monitor's node.
    pub(super) own: Name,
    pub(crate) nodes: BTreeMap<Name, KnownNode>,
    pub(crate) open: BTreeMap<AlertKey, Alert>,
    /// Closed alerts that are unsaved, or of whose end somebody has yet to hear.
    pub(super) closed: Vec<Alert>,
    pub(crate) silences: Vec<Silence>,
    pub(super) next_id: i64,
    /// For the network's rule, and for that of the node's organisation.
    passed: BTreeMap<AlertKey, [BreachTimes; 2]>,
    pub(super) grouping: PageGrouping,
    /// What has yet to be saved, besides alerts.
    pub(super) pages_to_queue: Vec<Page>,
    pub(super) unsaved_nodes: Vec<Name>,
    /// When the monitor last began to read its queue, and when it sent the last mark that came back since.
    pub(super) listening_since: Time,
    pub(super) heard_upto: Option<Time>,
    outage: Option<BrokerOutage>,
    pub(super) is_broker_down: bool,
    judged_at: Time,
    /// When that was last saved.
    pub(super) saved_at: Time,
}

/// The broker's latest outage. If it fails again soon after it came back, that is the same one.
#[derive(Clone, Copy)]
struct BrokerOutage {
    began: Time,
    last_seen: Time,
    has_relapsed: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct KnownNode {
    /// By the monitor's clock.
    pub(crate) heard_at: Time,
    pub(crate) probe_ms: Option<u64>,
    pub(crate) health: Health,
    /// By the node's clock: when it sent its latest message.
    #[serde(default)]
    pub(super) spoke_at: Time,
    /// By the node's clock: when it sent `health`.
    #[serde(default)]
    reported_at: Time,
    /// The node has sent a later report, which was lost.
    #[serde(default)]
    pub(super) is_outdated: bool,
}

/// Whether a node's last report tells how it is now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Heard,
    Silent,
    /// The monitor has missed the latest report, or has not been listening for long enough to tell.
    Unknown,
}

impl KnownNode {
    fn is_stale_between(&self, from: Time, to: Time) -> bool {
        let period = self
            .probe_ms
            .unwrap_or(DEFAULT_PROBE_INTERVAL_MS)
            .max(MIN_PROBE_INTERVAL_MS);
        (to - from).num_milliseconds() as f64 >= STALE_AFTER_PROBES * period as f64
    }

    fn has_just_started(&self) -> bool {
        self.probe_ms.is_some()
            && self.health.started_at <= self.spoke_at
            && self.probes_between(self.health.started_at, self.spoke_at) < SETTLED_AFTER_PROBES
    }

    pub(super) fn probes_between(&self, from: Time, to: Time) -> f64 {
        let period = self.probe_ms.map_or(f64::INFINITY, |period| {
            period.max(MIN_PROBE_INTERVAL_MS) as f64
        });
        ((to - from).num_milliseconds().max(0) as f64 / period).floor()
    }
}

impl AlertState {
    pub(super) fn new(own: Name, now: Time) -> Self {
        Self {
            own,
            nodes: BTreeMap::new(),
            open: BTreeMap::new(),
            closed: Vec::new(),
            silences: Vec::new(),
            next_id: 1,
            passed: BTreeMap::new(),
            grouping: PageGrouping::default(),
            pages_to_queue: Vec::new(),
            unsaved_nodes: Vec::new(),
            listening_since: now,
            heard_upto: None,
            outage: None,
            is_broker_down: false,
            judged_at: now,
            saved_at: now,
        }
    }

    pub(crate) fn receive(&mut self, message: Message, setup: &EffectiveSettings, now: Time) {
        let Message {
            source,
            sent_at,
            body,
            ..
        } = message;
        if body == Body::Pulse(Pulse::default()) {
            if source == self.own && (self.listening_since..=now).contains(&sent_at) {
                self.heard_upto = Some(sent_at);
            }
            return;
        }
        if self.nodes.len() >= MAX_NODES && !self.nodes.contains_key(&source) {
            return;
        }
        self.close(
            &AlertKey {
                node: source.clone(),
                metric: Metric::MissedProbes,
                subject: String::new(),
            },
            AlertEventKind::Recovered,
            now,
        );
        let known = self.nodes.entry(source.clone()).or_default();
        (known.heard_at, known.spoke_at) = (now, sent_at);
        let has_changed = match body {
            Body::Pulse(Pulse {
                every_ms,
                reported_at,
            }) => {
                let before = (known.probe_ms, known.is_outdated);
                known.probe_ms = every_ms;
                known.is_outdated |= reported_at.is_some_and(|at| at > known.reported_at);
                before != (known.probe_ms, known.is_outdated)
            }
            Body::Health(health) => {
                known.health = *health;
                known.reported_at = sent_at;
                known.is_outdated = false;
                true
            }
            _ => return,
        };
        // A node reports whenever its state changes, so each pulse says that it has lasted.
        if has_changed
            || self
                .passed
                .keys()
                .chain(self.open.keys())
                .any(|key| key.node == source)
        {
            self.evaluate_node(&source, setup, now);
        }
        self.unsaved_nodes.extend(has_changed.then_some(source));
    }

    pub(super) fn presence(&self, node: &Name, known: &KnownNode, now: Time) -> Presence {
        let silence = AlertKey {
            node: node.clone(),
            metric: Metric::MissedProbes,
            subject: String::new(),
        };
        let listened_since = known.heard_at.max(self.listening_since);
        if self.open.contains_key(&silence) {
            Presence::Silent
        } else if self.is_broker_down {
            Presence::Unknown
        } else if !known.is_stale_between(known.heard_at, now) {
            if known.is_outdated {
                Presence::Unknown
            } else {
                Presence::Heard
            }
        } else if self
            .heard_upto
            .is_some_and(|upto| known.is_stale_between(listened_since, upto))
        {
            Presence::Silent
        } else {
            Presence::Unknown
        }
    }

    /// After a change of the settings.
    pub(crate) fn evaluate_all(
        &mut self,
        before: &EffectiveSettings,
        setup: &EffectiveSettings,
        now: Time,
    ) {
        for alert in self.open.values_mut() {
            // An alert about a node's health is judged again below, by the same reading as before.
            let is_of_health = self
                .nodes
                .get(&alert.key.node)
                .is_some_and(|known| readings::reports_metric(&known.health, alert.key.metric));
            alert.is_redefined |= is_of_health || before.evaluates_differently(setup, &alert.key);
        }
        for node in Vec::from_iter(self.nodes.keys().cloned()) {
            self.evaluate_node(&node, setup, now);
        }
        let is_expected = |key: &AlertKey| {
            setup
                .all
                .expectations
                .iter()
                .any(|one| super::expect::key(one) == *key)
        };
        self.end(|key| key.metric.is_expected() && !is_expected(key), now);
    }

    fn evaluate_node(&mut self, node: &Name, setup: &EffectiveSettings, now: Time) {
        let has_report =
            |known: &&KnownNode| !known.health.version.is_empty() && !known.is_outdated;
        let Some(known) = self.nodes.get(node).filter(has_report) else {
            return;
        };
        let mut all = readings::of_health(node, &known.health, known.spoke_at);
        if known.has_just_started() {
            for reading in all
                .iter_mut()
                .filter(|reading| readings::is_lost_on_restart(reading.key.metric))
            {
                reading.is_provisional = true;
            }
        }
        let told = Vec::from_iter(
            Metric::ALL
                .iter()
                .filter(|&&metric| readings::reports_metric(&known.health, metric)),
        );
        let keys = std::collections::BTreeSet::from_iter(all.iter().map(|reading| &reading.key));
        self.end(
            |key| key.node == *node && told.contains(&&key.metric) && !keys.contains(key),
            now,
        );
        for reading in all {
            self.judge(reading, setup, now);
        }
    }

    /// An organisation's rule holds beside the network's, and the higher level counts.
    fn judge(&mut self, reading: Reading, setup: &EffectiveSettings, now: Time) {
        let rules = setup.rules_for(&reading.key.node).map(|rules| {
            rules::rule_for(rules, &reading).filter(|rule| rule.thresholds != [None; 3])
        });
        let mut passed = self.passed.remove(&reading.key).unwrap_or_default();
        if rules == [None; 2] {
            return self.close(&reading.key, AlertEventKind::Ended, now);
        }
        let current = self.open.get(&reading.key).map(|alert| alert.level);
        let mut level = None;
        for (rule, passed) in rules.into_iter().zip(&mut passed) {
            match rule {
                Some(rule) => level = level.max(rules::level(rule, current, &reading, passed)),
                None => *passed = BreachTimes::default(),
            }
        }
        if passed != [BreachTimes::default(); 2] {
            self.passed.insert(reading.key.clone(), passed);
        }
        self.set(reading, level, now);
    }

    pub(super) fn set(&mut self, reading: Reading, level: Option<Level>, now: Time) {
        match (self.open.get_mut(&reading.key), level) {
            (Some(alert), Some(level)) => alert.update(reading, level, now),
            (None, Some(level)) => {
                let mut alert = Alert::open(self.next_id, reading, level, now);
                // Whoever has not yet heard that the last one was over must not hear so now.
                for last in self.closed.iter_mut().filter(|last| last.key == alert.key) {
                    last.is_unsaved = true;
                    alert.told.append(&mut last.told);
                }
                self.open.insert(alert.key.clone(), alert);
                self.next_id += 1;
            }
            (Some(alert), None) if reading.is_provisional && !alert.is_redefined => {}
            (Some(alert), None) => {
                let how = if alert.is_redefined {
                    AlertEventKind::Ended
                } else {
                    AlertEventKind::Recovered
                };
                self.close(&reading.key, how, now);
            }
            (None, None) => {}
        }
    }

    fn close(&mut self, key: &AlertKey, how: AlertEventKind, now: Time) {
        if let Some(mut alert) = self.open.remove(key) {
            alert.closed_at = Some(now);
            alert.note(how, None, "", now);
            self.closed.push(alert);
        }
    }

    fn end(&mut self, is_gone: impl Fn(&AlertKey) -> bool, now: Time) {
        self.passed.retain(|key, _| !is_gone(key));
        for key in Vec::from_iter(self.open.keys().filter(|key| is_gone(key)).cloned()) {
            self.close(&key, AlertEventKind::Ended, now);
        }
    }

    /// Those who have heard of an alert by this channel hear of its end by the same, under its new name.
    pub(super) fn rename_channel(&mut self, old: &str, new: &ChannelName) {
        for alert in self.open.values_mut().chain(&mut self.closed) {
            for (_, mut told) in std::mem::take(&mut alert.told) {
                if told.route.channel.as_str() == old {
                    told.route.channel = new.clone();
                    alert.is_unsaved = true;
                }
                alert.told.insert(told.route.id(), told);
            }
        }
    }

    /// For a node that is gone for good. It is known again as soon as it speaks.
    pub(crate) fn forget(&mut self, node: &Name, now: Time) -> bool {
        self.end(|key| key.node == *node && !key.metric.is_expected(), now);
        self.unsaved_nodes.push(node.clone());
        self.nodes.remove(node).is_some()
    }

    /// What was sent while the monitor could not listen may be lost, so silence is counted anew.
    pub(crate) fn reset_read_position(&mut self, now: Time) {
        (self.listening_since, self.heard_upto) = (now, None);
        self.nodes
            .values_mut()
            .for_each(|known| known.heard_at = known.heard_at.min(now));
    }

    pub(super) fn needs_barrier(&self, now: Time) -> bool {
        let is_overdue = |known: &KnownNode| known.probes_between(known.heard_at, now) >= 2.0;
        self.heard_upto.is_none() || self.nodes.values().any(is_overdue)
    }

    fn evaluate_broker(&mut self, problem: Option<Cause>, setup: &EffectiveSettings, now: Time) {
        let was_down = std::mem::replace(&mut self.is_broker_down, problem.is_some());
        self.outage = self.outage.filter(|outage| {
            was_down || (outage.last_seen..outage.last_seen + FLAPPING_COOLDOWN).contains(&now)
        });
        if self.is_broker_down {
            let (began, has_relapsed) = self.outage.map_or((now, false), |outage| {
                (outage.began.min(now), outage.has_relapsed || !was_down)
            });
            self.outage = Some(BrokerOutage {
                began,
                last_seen: now,
                has_relapsed,
            });
        }
        let mut reading = Reading::new(&self.own, Metric::BrokerOutageSeconds, "", 0.0, now);
        if let Some(outage) = self
            .outage
            .filter(|outage| self.is_broker_down || outage.has_relapsed)
        {
            // It may have begun before the monitor's restart.
            let earlier = self.open.get(&reading.key).map_or(0.0, |alert| alert.value);
            reading.value = earlier.max((outage.last_seen - outage.began).num_seconds() as f64);
            reading.detail = problem
                .unwrap_or_else(|| cause!("connection-flapping", "the connection comes and goes"));
        }
        self.judge(reading, setup, now);
    }

    /// Judges the broker, and each node by how long it had been silent when the last mark left.
    pub(super) fn evaluate_liveness(
        &mut self,
        broker_problem: Option<Cause>,
        setup: &EffectiveSettings,
        now: Time,
    ) {
        let has_jumped = !(TimeDelta::zero()..MAX_EVALUATION_INTERVAL)
            .contains(&(now - std::mem::replace(&mut self.judged_at, now)));
        if has_jumped || broker_problem.is_some() {
            self.reset_read_position(now);
        }
        self.evaluate_broker(broker_problem, setup, now);

        let Some(upto) = self.heard_upto else { return };
        let silences = self
            .nodes
            .iter()
            .filter(|(node, _)| **node != self.own)
            .map(|(node, known)| {
                let missed = known.probes_between(known.heard_at.max(self.listening_since), upto);
                let reading = Reading::new(node, Metric::MissedProbes, "", missed, upto);
                let open = self.open.get(&reading.key);
                Reading {
                    value: open.map_or(missed, |alert| alert.value.max(missed)),
                    ..reading
                }
            });
        for reading in Vec::from_iter(silences) {
            self.judge(reading, setup, now);
        }
    }
}
