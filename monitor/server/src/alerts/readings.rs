//! The metrics in a node's health.

use towpath_config::Metric::{self, *};
use towpath_wire::{
    Cause, Name, ShareId,
    health::{Health, Host, ShareHealth, SubscriptionHealth},
};

use super::{Time, alert::AlertKey};

#[derive(Debug, Clone)]
pub(crate) struct Reading {
    pub(crate) key: AlertKey,
    pub(crate) share: Option<ShareId>,
    pub(crate) value: f64,
    pub(crate) detail: Cause,
    /// By the clock of whoever took it. Only differences between these count.
    pub(crate) at: Time,
    /// The fault may be out of sight and not over, so this reading closes no alert.
    pub(crate) is_provisional: bool,
}

impl Reading {
    pub(super) fn new(node: &Name, metric: Metric, subject: &str, value: f64, at: Time) -> Self {
        let key = AlertKey {
            node: node.clone(),
            metric,
            subject: subject.to_owned(),
        };
        Self {
            key,
            share: None,
            value,
            detail: Cause::default(),
            at,
            is_provisional: false,
        }
    }
}

pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub(crate) fn of_host(node: &Name, host: &Host) -> Vec<Reading> {
    let mut all = vec![
        (CpuPercent, "", host.cpu_percent),
        (
            MemoryUsedPercent,
            "",
            percent(host.memory_used, host.memory_total),
        ),
        (LoadPerCore, "", host.load[1] / f64::from(host.cores.max(1))),
        (NetworkIn, "", host.network_in as f64),
        (NetworkOut, "", host.network_out as f64),
    ];
    all.extend(host.clock_offset_ms.map(|offset| {
        (
            ClockOffsetSeconds,
            "",
            offset.unsigned_abs() as f64 / 1000.0,
        )
    }));
    for disk in &host.disks {
        let values = [
            (
                DiskUsedPercent,
                percent(disk.total.saturating_sub(disk.free), disk.total),
            ),
            (DiskFreeBytes, disk.free as f64),
            (DiskRead, disk.read as f64),
            (DiskWritten, disk.written as f64),
        ];
        all.extend(values.map(|(metric, value)| (metric, disk.mount.as_str(), value)));
    }
    for process in &host.processes {
        let values = [
            (ProcessMissing, f64::from(process.running == 0)),
            (ProcessZombies, process.zombies.into()),
            (ProcessCount, process.running.into()),
            (ProcessCpuPercent, process.cpu_percent),
            (ProcessMemoryBytes, process.memory as f64),
        ];
        all.extend(values.map(|(metric, value)| (metric, process.name.as_str(), value)));
    }
    all.into_iter()
        .map(|(metric, subject, value)| Reading::new(node, metric, subject, value, host.at))
        .collect()
}

/// `at` is when the node sent it.
pub(crate) fn of_health(node: &Name, health: &Health, at: Time) -> Vec<Reading> {
    let read =
        |metric, subject: &str, value: u64, share: Option<ShareId>, problems: &[Cause]| Reading {
            share,
            detail: Cause::joined("; ", problems),
            ..Reading::new(node, metric, subject, value as f64, at)
        };
    let mut all = Vec::from_iter(health.host.iter().flat_map(|host| of_host(node, host)));
    all.push(read(
        NodeProblems,
        "",
        health.problems.len() as u64,
        None,
        &health.problems,
    ));
    let (forged, last) = health
        .forgeries
        .clone()
        .map(|forgeries| (forgeries.count, forgeries.last))
        .unwrap_or_default();
    all.push(read(ForgedMessages, "", forged, None, &[last]));
    for share in &health.shares {
        let id = ShareId {
            source: node.clone(),
            share: share.share.clone(),
        };
        let is_halted = share.state == "halted";
        let values = [
            (ShareHalted, is_halted.into()),
            (
                ShareProblems,
                if is_halted {
                    0
                } else {
                    share.problems.len() as u64
                },
            ),
            (ShareBacklog, share.backlog),
        ];
        all.extend(values.map(|(metric, value)| {
            read(
                metric,
                &id.to_string(),
                value,
                Some(id.clone()),
                &share.problems,
            )
        }));
    }
    for one in &health.subscriptions {
        let values = [
            (SubscriptionStalled, is_stalled(one).into()),
            (FailedTransfers, one.retrying.saturating_add(one.parked)),
            (ParkedTransfers, one.parked),
            (Backlog, one.backlog),
            (LagSeconds, one.lag_seconds),
            (VerifyDifferences, one.different),
            (
                SubscriptionEnded,
                matches!(one.state.as_str(), "unapproved" | "withdrawn").into(),
            ),
            (SubscriptionProblems, one.problems.len() as u64),
        ];
        all.extend(values.map(|(metric, value)| Reading {
            // What was parked is not counted so while it is tried again.
            is_provisional: metric == ParkedTransfers && one.retrying > 0,
            ..read(
                metric,
                &feed(one),
                value,
                one.from.parse().ok(),
                &one.problems,
            )
        }));
    }
    for one in &health.mailboxes {
        let values = [
            (MailboxProblems, one.problems.len() as u64),
            (LettersInErr, one.parked),
            (Backlog, one.backlog.saturating_add(one.unreceipted)),
            (LagSeconds, one.lag_seconds),
        ];
        all.extend(
            values.map(|(metric, value)| {
                read(metric, one.address.as_str(), value, None, &one.problems)
            }),
        );
    }
    all
}

/// Whether a node forgets such a fault when it stops, and learns of it again only by meeting it.
pub(super) fn is_lost_on_restart(metric: Metric) -> bool {
    matches!(
        metric,
        NodeProblems
            | ShareHalted
            | ShareProblems
            | SubscriptionStalled
            | SubscriptionProblems
            | MailboxProblems
    )
}

pub(crate) fn is_stalled(subscription: &SubscriptionHealth) -> bool {
    matches!(subscription.state.as_str(), "waiting" | "halted")
}

/// Whether the share's owner has yet to approve the subscription, or it has been ended.
pub(crate) fn is_barred(subscription: &SubscriptionHealth) -> bool {
    matches!(
        subscription.state.as_str(),
        "unapproved" | "withdrawn" | "awaiting_approval"
    )
}

/// The state to show for a feed. One that is through with what it was told is not in sync while anything is wrong.
pub(crate) fn feed_state(feed: &SubscriptionHealth) -> &str {
    match feed.state.as_str() {
        "in_sync" if feed.parked > 0 => "parked",
        "in_sync" if feed.different > 0 => "different",
        "in_sync" if feed.retrying > 0 => "retrying",
        state => state_or_problem(state, &feed.problems),
    }
}

pub(crate) fn share_state(share: &ShareHealth) -> &str {
    state_or_problem(&share.state, &share.problems)
}

fn state_or_problem<'a>(state: &'a str, problems: &[Cause]) -> &'a str {
    let reads_as_well = matches!(state, "in_sync" | "watching" | "polling");
    if reads_as_well && !problems.is_empty() {
        "problem"
    } else {
        state
    }
}

/// Whether the node tells of anything wrong, be there an alert for it or not.
pub(crate) fn has_problem(health: &Health) -> bool {
    let is_troubled = |feed: &SubscriptionHealth| {
        is_stalled(feed)
            || !feed.problems.is_empty()
            || [feed.parked, feed.different, feed.retrying] != [0; 3]
    };
    !health.problems.is_empty()
        || health.subscriptions.iter().any(is_troubled)
        || health
            .shares
            .iter()
            .any(|share| share.state == "halted" || !share.problems.is_empty())
        || health
            .mailboxes
            .iter()
            .any(|mailbox| mailbox.parked > 0 || !mailbox.problems.is_empty())
        || health
            .host
            .iter()
            .flat_map(|host| &host.processes)
            .any(|process| process.running == 0)
}

/// As the node's log and `parked list` call it.
pub(crate) fn feed(subscription: &SubscriptionHealth) -> String {
    let SubscriptionHealth { name, from, .. } = subscription;
    if name == from {
        from.clone()
    } else {
        format!("{name}/{from}")
    }
}

/// Whether this health would have a reading of the metric, if its subject were still watched.
pub(super) fn reports_metric(health: &Health, metric: Metric) -> bool {
    match metric {
        MissedProbes | BrokerOutageSeconds | FilesMissing | QuietSeconds | ClockOffsetSeconds => {
            false
        }
        _ => metric >= NodeProblems || health.host.is_some(),
    }
}
