//! Inhibition: when one fault explains another, only the cause is paged.
//!
//! For example, a silent producer inhibits the lag of its subscribers. An alert is inhibited only
//! for the recipients who are paged about its cause. The console shows it as "suppressed".

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use towpath_config::Metric::{self, *};
use towpath_wire::Name;

use crate::alert::{Alert, AlertEventKind, Inhibition};
use crate::key::AlertKey;
use crate::nodes::KnownNode;
use crate::readings::is_flow_metric;
use crate::recipients::recipients_of;
use crate::settings::EffectiveSettings;

/// An inhibition outlasts its cause by this time, because the data that a fault has held up takes a
/// while to flow again.
const INHIBITION_COOLDOWN: TimeDelta = TimeDelta::seconds(60);
/// For how many of a producer's probes [`is_waiting_for_producer`] holds back a page. That is
/// longer than the built-in rule takes to report a silent node.
const PRODUCER_WAIT_PROBES: f64 = 7.0;

/// Renews the inhibition of every open alert that has a cause now. Other inhibitions run out.
pub(crate) fn update_inhibitions(
    open: &mut BTreeMap<AlertKey, Alert>,
    is_broker_down: bool,
    settings: &EffectiveSettings,
    now: DateTime<Utc>,
) {
    let inhibitions = Vec::from_iter(
        open.values()
            .map(|alert| find_inhibition(alert, open, is_broker_down, settings, now)),
    );
    for (alert, inhibition) in open.values_mut().zip(inhibitions) {
        let Some((inhibition, cause)) = inhibition else {
            continue;
        };
        let last_event = alert.last_event(AlertEventKind::Suppressed);
        if last_event.is_none_or(|event| event.note != cause) {
            alert.record(AlertEventKind::Suppressed, None, &cause, now);
        }
        alert.inhibition = Some(inhibition);
    }
}

/// Returns the alert's inhibition, with the name of its first cause for the alert's history.
fn find_inhibition(
    alert: &Alert,
    open: &BTreeMap<AlertKey, Alert>,
    is_broker_down: bool,
    settings: &EffectiveSettings,
    now: DateTime<Utc>,
) -> Option<(Inhibition, String)> {
    let metric = alert.key.metric;
    let until = now + INHIBITION_COOLDOWN;
    if is_broker_down && (is_flow_metric(metric) || metric == MissedProbes) {
        let for_everybody = Inhibition {
            routes: None,
            cause_nodes: BTreeSet::new(),
            until,
        };
        return Some((for_everybody, "broker".to_owned()));
    }
    let candidates = possible_causes(alert);
    let open_candidates = candidates.iter().filter_map(|key| open.get(key));
    let causes = Vec::from_iter(open_candidates.filter(|cause| is_severe_enough(cause, alert)));
    let first_cause = causes.first()?;
    if metric == SubscriptionProblems && explained_problems(&causes) < alert.value {
        return None;
    }
    let recipients = causes
        .iter()
        .flat_map(|cause| recipients_of(cause, settings, now).into_values());
    let inhibition = Inhibition {
        routes: Some(recipients.map(|recipient| recipient.route.key()).collect()),
        cause_nodes: causes.iter().map(|cause| cause.key.node.clone()).collect(),
        until,
    };
    Some((inhibition, format!("#{}", first_cause.id)))
}

/// The keys of the alerts that would explain this one, if they were open.
fn possible_causes(alert: &Alert) -> Vec<AlertKey> {
    let key = &alert.key;
    let mut causes = Vec::new();
    if key.metric != MissedProbes {
        causes.push(AlertKey::for_silent_node(&key.node));
    }
    if let Some(share) = &alert.share
        && is_flow_metric(key.metric)
    {
        causes.push(AlertKey::for_silent_node(&share.source));
        let at_producer = |metric| AlertKey {
            node: share.source.clone(),
            metric,
            subject: share.to_string(),
        };
        causes.push(at_producer(ShareHalted));
        if key.metric == LagSeconds {
            causes.push(at_producer(ShareProblems));
        }
    }
    let on_same_subject: &[Metric] = match key.metric {
        Backlog | LagSeconds => &[SubscriptionStalled, FailedTransfers, MailboxProblems],
        SubscriptionProblems => &[
            SubscriptionStalled,
            SubscriptionEnded,
            FailedTransfers,
            ParkedTransfers,
            VerifyDifferences,
            LagSeconds,
        ],
        FailedTransfers => &[SubscriptionStalled, ParkedTransfers],
        VerifyDifferences => &[ParkedTransfers],
        ProcessZombies | ProcessCount => &[ProcessMissing],
        _ => &[],
    };
    causes.extend(on_same_subject.iter().map(|&metric| AlertKey {
        metric,
        ..key.clone()
    }));
    causes
}

/// Whether the cause is severe enough to explain the effect. For example, one file that was parked
/// last week must not hide that everything fails today.
fn is_severe_enough(cause: &Alert, effect: &Alert) -> bool {
    match cause.key.metric {
        // The causes of this metric are weighed together, in `explained_problems`.
        _ if effect.key.metric == SubscriptionProblems => true,
        ParkedTransfers => cause.value >= effect.value,
        SubscriptionStalled | FailedTransfers | ShareProblems | MailboxProblems => {
            cause.level >= effect.level
        }
        _ => true,
    }
}

/// How many of a subscription's problems these open alerts explain.
fn explained_problems(causes: &[&Alert]) -> f64 {
    let parked = causes
        .iter()
        .find(|cause| cause.key.metric == ParkedTransfers);
    let explained = |cause: &&Alert| match cause.key.metric {
        // Failed transfers include the parked ones. Only those that are still retried are a further
        // problem.
        FailedTransfers if parked.is_some_and(|parked| parked.value >= cause.value) => 0.0,
        FailedTransfers | ParkedTransfers | VerifyDifferences | LagSeconds => 1.0,
        // The other causes stop the whole flow, which explains any number of problems.
        _ => f64::INFINITY,
    };
    causes.iter().map(explained).sum()
}

/// Whether a page about a stalled flow should wait until it is clear if the producer is alive.
///
/// A subscriber notices a dead producer before the monitor does. So the page waits for the
/// producer's next message, or until its silence would have opened an alert of its own.
pub(crate) fn is_waiting_for_producer(
    alert: &Alert,
    nodes: &BTreeMap<Name, KnownNode>,
    now: DateTime<Utc>,
) -> bool {
    if !is_flow_metric(alert.key.metric) {
        return false;
    }
    let Some(producer) = alert.remote_producer().and_then(|name| nodes.get(name)) else {
        return false;
    };
    producer.probe_interval_ms.is_some()
        && producer.last_seen_at < alert.opened_at
        && producer.probes_between(producer.last_seen_at, now) < PRODUCER_WAIT_PROBES
}
