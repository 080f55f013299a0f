//! Reads a node's health report: the value of each metric, and the state to show for each share and
//! feed.

use chrono::{DateTime, Utc};
use towpath_config::Metric::{self, *};
use towpath_wire::health::{HealthReport, HostSample, ShareHealth, SubscriptionHealth};
use towpath_wire::status::MailboxStatus;
use towpath_wire::{Cause, Name, ShareId};

use crate::key::AlertKey;

/// The value of one metric for one subject, at one time.
#[derive(Debug, Clone)]
pub struct MetricReading {
    pub key: AlertKey,
    pub share: Option<ShareId>,
    pub value: f64,
    /// The problems that the node reported for the subject.
    pub detail: Cause,
    /// When the value was read, by the clock of the node that read it. So only the differences
    /// between the times of one key have a meaning.
    pub at: DateTime<Utc>,
    /// Whether a good value may only mean that the fault is out of sight. Such a reading closes no
    /// alert.
    pub(crate) is_provisional: bool,
}

impl MetricReading {
    pub(crate) fn new(
        node: &Name,
        metric: Metric,
        subject: &str,
        value: f64,
        at: DateTime<Utc>,
    ) -> Self {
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

    /// Adds the share and the problems that the reading concerns.
    fn with_context(mut self, share: Option<ShareId>, problems: &[Cause]) -> Self {
        self.share = share;
        self.detail = Cause::joined("; ", problems);
        self
    }
}

/// All readings in a health report. `at` is when the node sent it.
pub fn of_health(node: &Name, health: &HealthReport, at: DateTime<Utc>) -> Vec<MetricReading> {
    let mut readings = Vec::from_iter(health.host.iter().flat_map(|host| of_host(node, host)));
    let node_problems =
        MetricReading::new(node, NodeProblems, "", health.problems.len() as f64, at);
    readings.push(node_problems.with_context(None, &health.problems));

    let (forged_count, last_forgery) = health
        .forgeries
        .clone()
        .map(|forgeries| (forgeries.count, forgeries.last))
        .unwrap_or_default();
    let forged = MetricReading::new(node, ForgedMessages, "", forged_count as f64, at);
    readings.push(forged.with_context(None, &[last_forgery]));

    for share in &health.shares {
        readings.extend(of_share(node, share, at));
    }
    for subscription in &health.subscriptions {
        readings.extend(of_feed(node, subscription, at));
    }
    for mailbox in &health.mailboxes {
        readings.extend(of_mailbox(node, mailbox, at));
    }
    readings
}

/// The readings about a node's machine: processor, memory, network, clock, disks and processes.
pub fn of_host(node: &Name, host: &HostSample) -> Vec<MetricReading> {
    let mut readings = Vec::new();
    let mut add = |metric, subject: &str, value| {
        readings.push(MetricReading::new(node, metric, subject, value, host.at));
    };
    add(CpuPercent, "", host.cpu_percent);
    add(
        MemoryUsedPercent,
        "",
        percent(host.memory_used, host.memory_total),
    );
    add(LoadPerCore, "", host.load[1] / f64::from(host.cores.max(1)));
    add(NetworkIn, "", host.network_in as f64);
    add(NetworkOut, "", host.network_out as f64);
    if let Some(offset_ms) = host.clock_offset_ms {
        add(
            ClockOffsetSeconds,
            "",
            offset_ms.unsigned_abs() as f64 / 1000.0,
        );
    }
    for disk in &host.disks {
        let used = disk.total.saturating_sub(disk.free);
        add(DiskUsedPercent, &disk.mount, percent(used, disk.total));
        add(DiskFreeBytes, &disk.mount, disk.free as f64);
        add(DiskRead, &disk.mount, disk.read as f64);
        add(DiskWritten, &disk.mount, disk.written as f64);
    }
    for process in &host.processes {
        let name = &process.name;
        add(ProcessMissing, name, f64::from(process.running == 0));
        add(ProcessZombies, name, process.zombies.into());
        add(ProcessCount, name, process.running.into());
        add(ProcessCpuPercent, name, process.cpu_percent);
        add(ProcessMemoryBytes, name, process.memory as f64);
    }
    readings
}

fn of_share(node: &Name, share: &ShareHealth, at: DateTime<Utc>) -> [MetricReading; 3] {
    let id = ShareId {
        source: node.clone(),
        share: share.share.clone(),
    };
    let is_halted = share.state == "halted";
    // The problems of a halted share belong to its `ShareHalted` reading.
    let problem_count = if is_halted {
        0
    } else {
        share.problems.len() as u64
    };
    let values = [
        (ShareHalted, is_halted.into()),
        (ShareProblems, problem_count),
        (ShareBacklog, share.backlog),
    ];
    values.map(|(metric, value)| {
        MetricReading::new(node, metric, &id.to_string(), value as f64, at)
            .with_context(Some(id.clone()), &share.problems)
    })
}

fn of_feed(
    node: &Name,
    subscription: &SubscriptionHealth,
    at: DateTime<Utc>,
) -> [MetricReading; 8] {
    let has_ended = matches!(subscription.state.as_str(), "unapproved" | "withdrawn");
    let values = [
        (SubscriptionStalled, is_stalled(subscription).into()),
        (
            FailedTransfers,
            subscription.retrying.saturating_add(subscription.parked),
        ),
        (ParkedTransfers, subscription.parked),
        (Backlog, subscription.backlog),
        (LagSeconds, subscription.lag_seconds),
        (VerifyDifferences, subscription.differences),
        (SubscriptionEnded, has_ended.into()),
        (SubscriptionProblems, subscription.problems.len() as u64),
    ];
    values.map(|(metric, value)| {
        let mut reading =
            MetricReading::new(node, metric, &feed_name(subscription), value as f64, at)
                .with_context(subscription.from.parse().ok(), &subscription.problems);
        // A parked item does not count as parked while it is retried, but it has not recovered.
        reading.is_provisional = metric == ParkedTransfers && subscription.retrying > 0;
        reading
    })
}

fn of_mailbox(node: &Name, mailbox: &MailboxStatus, at: DateTime<Utc>) -> [MetricReading; 4] {
    let values = [
        (MailboxProblems, mailbox.problems.len() as u64),
        (LettersInErr, mailbox.parked),
        (Backlog, mailbox.backlog.saturating_add(mailbox.unreceipted)),
        (LagSeconds, mailbox.lag_seconds),
    ];
    values.map(|(metric, value)| {
        MetricReading::new(node, metric, mailbox.address.as_str(), value as f64, at)
            .with_context(None, &mailbox.problems)
    })
}

/// `part` as a percentage of `whole`. A `whole` of 0 counts as 1.
pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Whether this report would contain a reading of the metric for every subject that is still
/// watched. If so, a missing reading means that its subject is gone.
pub(crate) fn reports_metric(health: &HealthReport, metric: Metric) -> bool {
    match metric {
        MissedProbes | BrokerOutageSeconds | FilesMissing | QuietSeconds | ClockOffsetSeconds => {
            false
        }
        // The metrics before `NodeProblems` are those about the machine.
        _ => metric >= NodeProblems || health.host.is_some(),
    }
}

/// Whether a node forgets such a fault when it stops, and notices it again only when it recurs.
pub(crate) fn is_lost_on_restart(metric: Metric) -> bool {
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

/// Whether the metric is about the flow of data, so that a dead broker, or a dead node at either
/// end, would make it bad.
pub(crate) fn is_flow_metric(metric: Metric) -> bool {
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

/// Whether nothing can arrive for this feed at present.
pub fn is_stalled(subscription: &SubscriptionHealth) -> bool {
    matches!(subscription.state.as_str(), "waiting" | "halted")
}

/// Whether the feed may not have its share: the owner has not approved it yet, or has ended it.
pub fn lacks_access(subscription: &SubscriptionHealth) -> bool {
    matches!(
        subscription.state.as_str(),
        "unapproved" | "withdrawn" | "awaiting_approval"
    )
}

/// The state to show for a feed. A feed that has handled all its notices is still not shown as in
/// sync while anything is wrong.
pub fn feed_state(feed: &SubscriptionHealth) -> &str {
    match feed.state.as_str() {
        "in_sync" if feed.parked > 0 => "parked",
        "in_sync" if feed.differences > 0 => "different",
        "in_sync" if feed.retrying > 0 => "retrying",
        state => state_or_problem(state, &feed.problems),
    }
}

/// The state to show for a share.
pub fn share_state(share: &ShareHealth) -> &str {
    state_or_problem(&share.state, &share.problems)
}

fn state_or_problem<'a>(state: &'a str, problems: &[Cause]) -> &'a str {
    let looks_healthy = matches!(state, "in_sync" | "watching" | "polling");
    if looks_healthy && !problems.is_empty() {
        "problem"
    } else {
        state
    }
}

/// Whether the report mentions anything wrong, whether or not a rule makes an alert of it.
pub fn has_problem(health: &HealthReport) -> bool {
    let feed_has_problem = |feed: &SubscriptionHealth| {
        is_stalled(feed)
            || !feed.problems.is_empty()
            || [feed.parked, feed.differences, feed.retrying] != [0; 3]
    };
    let share_has_problem =
        |share: &ShareHealth| share.state == "halted" || !share.problems.is_empty();
    let mailbox_has_problem =
        |mailbox: &MailboxStatus| mailbox.parked > 0 || !mailbox.problems.is_empty();
    let mut processes = health.host.iter().flat_map(|host| &host.processes);
    !health.problems.is_empty()
        || health.subscriptions.iter().any(feed_has_problem)
        || health.shares.iter().any(share_has_problem)
        || health.mailboxes.iter().any(mailbox_has_problem)
        || processes.any(|process| process.running == 0)
}

/// The name of a feed, as the node's log and `towpath parked list` spell it.
pub fn feed_name(subscription: &SubscriptionHealth) -> String {
    let SubscriptionHealth { name, from, .. } = subscription;
    if name == from {
        from.clone()
    } else {
        format!("{name}/{from}")
    }
}
