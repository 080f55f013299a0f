//! When one fault explains another, so that only the first is paged.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use towpath_config::Metric::{self, *};
use towpath_wire::Name;

use super::{Alert, AlertEventKind, AlertState, Time, alert::AlertKey, audience};
use crate::{access_scope::AccessScope, settings::EffectiveSettings};

/// What a fault has held up takes a while to flow again.
const INHIBITION_COOLDOWN: TimeDelta = TimeDelta::seconds(60);

#[derive(Debug, Clone)]
pub(super) struct Inhibition {
    /// Those who hear of the cause, and so need not hear of this. `None` is everybody.
    routes: Option<BTreeSet<String>>,
    /// The nodes that the causes are on. Empty if the broker is the cause.
    nodes: BTreeSet<Name>,
    until: Time,
}

impl Inhibition {
    pub(super) fn spares(&self, route: &str, now: Time) -> bool {
        now < self.until
            && self
                .routes
                .as_ref()
                .is_none_or(|routes| routes.contains(route))
    }
}

impl Alert {
    /// Whether another alert in the scope explains it, to at least some of those who would hear of it.
    pub(super) fn is_inhibited(&self, scope: &AccessScope, now: Time) -> bool {
        let inhibition = self
            .inhibition
            .as_ref()
            .filter(|inhibition| now < inhibition.until);
        inhibition.is_some_and(|inhibition| {
            inhibition.nodes.is_empty() || inhibition.nodes.iter().any(|node| scope.has_node(node))
        })
    }
}

/// Whether it would follow from a dead broker, or from a dead node at either end.
pub(super) fn is_flow_metric(metric: Metric) -> bool {
    matches!(
        metric,
        ShareBacklog
            | SubscriptionStalled
            | FailedTransfers
            | ParkedTransfers
            | Backlog
            | LagSeconds
            | SubscriptionProblems
    ) || metric.is_expected()
}

/// The alerts that would explain this one, if they were open.
fn causes(alert: &Alert) -> Vec<AlertKey> {
    let key = &alert.key;
    let silent = |node: &Name| AlertKey {
        node: node.clone(),
        metric: MissedProbes,
        subject: String::new(),
    };
    let mut causes = Vec::from_iter((key.metric != MissedProbes).then(|| silent(&key.node)));
    if let Some(share) = alert.share.as_ref().filter(|_| is_flow_metric(key.metric)) {
        causes.push(silent(&share.source));
        let of_share = |metric| AlertKey {
            node: share.source.clone(),
            metric,
            subject: share.to_string(),
        };
        causes.push(of_share(ShareHalted));
        causes.extend((key.metric == LagSeconds).then(|| of_share(ShareProblems)));
    }
    let nearer: &[Metric] = match key.metric {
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
    causes.extend(nearer.iter().map(|&metric| AlertKey {
        metric,
        ..key.clone()
    }));
    causes
}

/// One file that was parked last week must not hide that everything fails today.
fn is_enough(cause: &Alert, effect: &Alert) -> bool {
    match cause.key.metric {
        // Its causes count together, in `explained_problems`.
        _ if effect.key.metric == SubscriptionProblems => true,
        ParkedTransfers => cause.value >= effect.value,
        SubscriptionStalled | FailedTransfers | ShareProblems | MailboxProblems => {
            cause.level >= effect.level
        }
        _ => true,
    }
}

/// How many of the problems in a subscription's `status` these open alerts stand for.
fn explained_problems(causes: &[&Alert]) -> f64 {
    let parked = causes
        .iter()
        .find(|cause| cause.key.metric == ParkedTransfers);
    let explained = |cause: &&Alert| match cause.key.metric {
        // Failed transfers include the parked ones. Only those that are still retried are a further problem.
        FailedTransfers if parked.is_some_and(|parked| parked.value >= cause.value) => 0.0,
        FailedTransfers | ParkedTransfers | VerifyDifferences | LagSeconds => 1.0,
        // Nothing flows at all.
        _ => f64::INFINITY,
    };
    causes.iter().map(explained).sum()
}

impl AlertState {
    pub(super) fn update_inhibitions(&mut self, setup: &EffectiveSettings, now: Time) {
        let found = Vec::from_iter(self.open.values().map(|alert| {
            let metric = alert.key.metric;
            if self.is_broker_down && (is_flow_metric(metric) || metric == MissedProbes) {
                return Some((
                    Inhibition {
                        routes: None,
                        nodes: BTreeSet::new(),
                        until: now + INHIBITION_COOLDOWN,
                    },
                    "broker".to_owned(),
                ));
            }
            let causes = Vec::from_iter(
                causes(alert)
                    .iter()
                    .filter_map(|key| self.open.get(key))
                    .filter(|cause| is_enough(cause, alert)),
            );
            if metric == SubscriptionProblems && explained_problems(&causes) < alert.value {
                return None;
            }
            let routes = causes.iter().flat_map(|cause| {
                audience::of(cause, setup, now)
                    .into_values()
                    .map(|(route, _)| route.key())
            });
            let nodes = causes.iter().map(|cause| cause.key.node.clone()).collect();
            let inhibition = Inhibition {
                routes: Some(routes.collect()),
                nodes,
                until: now + INHIBITION_COOLDOWN,
            };
            Some((inhibition, format!("#{}", causes.first()?.id)))
        }));
        for (alert, found) in self.open.values_mut().zip(found) {
            let Some((inhibition, cause)) = found else {
                continue;
            };
            if alert
                .last(AlertEventKind::Suppressed)
                .is_none_or(|step| step.note != cause)
            {
                alert.note(AlertEventKind::Suppressed, None, &cause, now);
            }
            alert.inhibition = Some(inhibition);
        }
    }

    /// A subscriber notices a dead producer before the monitor does. A living one is heard every five seconds.
    pub(super) fn awaits_source(&self, alert: &Alert, now: Time) -> bool {
        let source = alert
            .source()
            .filter(|_| is_flow_metric(alert.key.metric))
            .and_then(|source| self.nodes.get(source));
        source.is_some_and(|source| {
            source.probe_ms.is_some()
                && source.heard_at < alert.opened_at
                && source.probes_between(source.heard_at, now) < 7.0
        })
    }
}
