//! The words for metrics and alerts, in the reader's language.

use towpath_config::Metric::{self, *};
use towpath_words::Locale;

use crate::alert::Alert;

/// The name of a metric, such as "Disk used".
pub fn metric_name(metric: Metric, locale: Locale) -> &'static str {
    phrases(metric, locale).name
}

/// What is wrong, such as "disk /data is 93% full".
pub fn headline(alert: &Alert, locale: Locale) -> String {
    let value = locale.amount(alert.value, alert.key.metric.unit());
    locale.fill(
        phrases(alert.key.metric, locale).fault,
        &[("subject", &alert.key.subject), ("value", &value)],
    )
}

/// The text for an alert that has closed: that it is over, or that its subject is no longer
/// watched.
pub fn recovery(alert: &Alert, locale: Locale) -> String {
    let subject = if alert.key.subject.is_empty() {
        String::new()
    } else {
        format!(" ({})", alert.key.subject)
    };
    let what = format!("{}{subject}", metric_name(alert.key.metric, locale));
    let lasted = (alert.closed_at.unwrap_or(alert.opened_at) - alert.opened_at)
        .num_seconds()
        .max(0);
    let values = [
        ("what", &what as _),
        ("span", &locale.format_duration(lasted as f64) as _),
    ];
    if alert.has_ended_unwatched() {
        locale.fill("{what}: no longer watched", &values)
    } else {
        locale.fill("{what} is over; it was open for {span}", &values)
    }
}

struct MetricPhrases {
    name: &'static str,
    /// Describes a bad value. It may contain `{subject}` and `{value}`.
    fault: &'static str,
}

fn phrases(metric: Metric, locale: Locale) -> MetricPhrases {
    // The test of the translations finds both phrases of each call by this closure's name.
    let say = |name, fault| MetricPhrases {
        name: locale.say(name),
        fault: locale.say(fault),
    };
    match metric {
        CpuPercent => say("CPU", "CPU is at {value}"),
        MemoryUsedPercent => say("Memory", "memory is {value} used"),
        LoadPerCore => say("Load per core", "load is {value} per core"),
        DiskUsedPercent => say("Disk used", "disk {subject} is {value} full"),
        DiskFreeBytes => say("Disk free", "disk {subject} has {value} free"),
        DiskRead => say("Disk reads", "disk {subject} is read at {value}"),
        DiskWritten => say("Disk writes", "disk {subject} is written at {value}"),
        NetworkIn => say("Network in", "the network brings {value}"),
        NetworkOut => say("Network out", "the network carries out {value}"),
        ClockOffsetSeconds => say("Clock offset", "the clock is off by {value}"),
        ProcessMissing => say("Missing process", "{subject} is not running"),
        ProcessZombies => say("Zombie processes", "zombies of {subject}: {value}"),
        ProcessCount => say("Process count", "processes of {subject}: {value}"),
        ProcessCpuPercent => say("Process CPU", "{subject} uses {value} of a core"),
        ProcessMemoryBytes => say("Process memory", "{subject} uses {value} of memory"),
        NodeProblems => say("Node problem", "the node has a problem"),
        ShareHalted => say("Halted share", "share {subject} is halted"),
        ShareProblems => say("Share problem", "share {subject} has a problem"),
        ShareBacklog => say("Unannounced changes", "{subject} has {value} unannounced"),
        SubscriptionStalled => say("Stalled subscription", "nothing comes from {subject}"),
        FailedTransfers => say("Failed transfers", "{value} failed from {subject}"),
        ParkedTransfers => say(
            "Parked transfers",
            "{value} failed and parked from {subject}",
        ),
        Backlog => say("Backlog", "{value} waiting from {subject}"),
        LagSeconds => say("Lag", "{subject} is {value} behind"),
        VerifyDifferences => say(
            "Verification differences",
            "{value} different from {subject}",
        ),
        MailboxProblems => say("Mailbox problem", "mailbox {subject} has a problem"),
        LettersInErr => say("Letters in ERR", "{value} undelivered in ERR of {subject}"),
        SubscriptionEnded => say(
            "Ended subscription",
            "{subject} is withdrawn or not approved",
        ),
        SubscriptionProblems => say(
            "Subscription problem",
            "subscription {subject} has a problem",
        ),
        ForgedMessages => say("Forged messages", "forged messages refused: {value}"),
        MissedProbes => say("Silent node", "the node is silent"),
        BrokerOutageSeconds => say("Broker outage", "no broker for {value}"),
        FilesMissing => say("Files that did not come", "{subject}: {value} did not come"),
        QuietSeconds => say("Data that stopped", "{subject}: nothing for {value}"),
    }
}
