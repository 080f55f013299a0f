//! The heartbeats and health reports that every node sends to the monitor.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cause::beside;
use crate::command::Verification;
use crate::status::{ForgerySummary, MailboxStatus};
use crate::{Cause, Filter, Name, ShareKind};

/// A heartbeat. It tests the node's way to the broker, and shows the monitor that the node is
/// alive.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heartbeat {
    /// The time until the next heartbeat. A monitor leaves it out of those that it sends to itself.
    #[serde(rename = "every_ms", default, skip_serializing_if = "Option::is_none")]
    pub interval_ms: Option<u64>,
    /// The node's latest health report was sent at this time or later. A monitor that has an older
    /// report has missed one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<DateTime<Utc>>,
}

/// The whole state of a node. Each report replaces the one before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HealthReport {
    /// The release of Towpath.
    pub version: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: DateTime<Utc>,
    /// The problems of the node as a whole.
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// The latest sample of the machine, which may be older than this report.
    pub host: Option<HostSample>,
    pub shares: Vec<ShareHealth>,
    pub subscriptions: Vec<SubscriptionHealth>,
    pub mailboxes: Vec<MailboxStatus>,
    pub forgeries: Option<ForgerySummary>,
    /// The latest broker outages that have ended.
    pub outages: Vec<ReportedOutage>,
    /// The node keeps its summaries and receipts, and can send them again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_outbox: bool,
}

/// A sample of a node's machine. Sizes are in bytes, and rates in bytes a second since the previous
/// sample.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostSample {
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    pub name: String,
    pub cores: u32,
    /// The use of all cores together.
    pub cpu_percent: f64,
    /// The load average over 1, 5 and 15 minutes.
    pub load: [f64; 3],
    pub memory_used: u64,
    pub memory_total: u64,
    pub disks: Vec<DiskSample>,
    pub network_in: u64,
    pub network_out: u64,
    /// How far this machine's clock is ahead of the monitor's. Absent if no monitor answered.
    pub clock_offset_ms: Option<i64>,
    pub processes: Vec<ProcessSample>,
}

/// A sample of one mounted disk. `total` and `free` are bytes, and `read` and `written` bytes a
/// second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DiskSample {
    pub mount: String,
    pub total: u64,
    pub free: u64,
    pub read: u64,
    pub written: u64,
}

/// A sample of all the processes that one name in the node's config stands for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProcessSample {
    pub name: String,
    pub running: u32,
    pub zombies: u32,
    /// The use as a percentage of one core.
    pub cpu_percent: f64,
    pub memory: u64,
}

/// The state of one share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareHealth {
    pub share: Name,
    #[serde(rename = "of")]
    pub kind: ShareKind,
    pub path: String,
    /// The state as `towpath status` shows it.
    pub state: String,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    pub backlog: u64,
    /// The number of files, for a share of a folder.
    pub files: u64,
    pub bytes: u64,
}

/// The state of one subscription's work on one share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SubscriptionHealth {
    pub name: String,
    pub from: String,
    #[serde(rename = "of")]
    pub kind: ShareKind,
    /// The state as `towpath status` shows it.
    pub state: String,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// The `seq` up to which the subscription knows of every change.
    #[serde(rename = "position")]
    pub checkpoint: u64,
    pub backlog: u64,
    pub lag_seconds: u64,
    pub retrying: u64,
    pub parked: u64,
    /// How many differences the last verification has left.
    #[serde(rename = "different")]
    pub differences: u64,
    pub filter: Filter,
    pub group: Option<Name>,
    /// The last verification, with at most a few of its differences.
    pub last_verify: Option<Verification>,
}

/// A period in which the node could not use the broker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportedOutage {
    #[serde(deserialize_with = "crate::time::required")]
    pub from: DateTime<Utc>,
    #[serde(deserialize_with = "crate::time::required")]
    pub until: DateTime<Utc>,
    #[serde(flatten, with = "beside::CauseField")]
    pub cause: Cause,
}
