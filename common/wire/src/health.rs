//! What every node tells the monitor about itself.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Cause, Filter, Kind, Name,
    cause::beside,
    command::Verification,
    status::{Forgeries, MailboxStatus},
};

/// The message with which a node probes the broker. It also shows that the node is alive.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pulse {
    /// How soon the next one is due. A monitor leaves it out of those that it sends to itself.
    #[serde(rename = "every_ms", default, skip_serializing_if = "Option::is_none")]
    pub every_ms: Option<u64>,
    /// The node's latest [`Health`] was sent at this time or later. A monitor that has an older one has missed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported_at: Option<DateTime<Utc>>,
}

/// The whole state of a node. Each one replaces the one before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Health {
    pub version: String,
    #[serde(deserialize_with = "crate::time::required")]
    pub started_at: DateTime<Utc>,
    /// Those of the node as a whole.
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    /// The latest sample, which may be older than the message.
    pub host: Option<Host>,
    pub shares: Vec<ShareHealth>,
    pub subscriptions: Vec<SubscriptionHealth>,
    pub mailboxes: Vec<MailboxStatus>,
    pub forgeries: Option<Forgeries>,
    /// The latest that have ended.
    pub outages: Vec<Outage>,
    /// The node keeps its summaries and receipts, and can send them again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_outbox: bool,
}

/// Sizes are in bytes, and rates in bytes a second since the sample before.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Host {
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    pub name: String,
    pub cores: u32,
    /// Of all cores together.
    pub cpu_percent: f64,
    /// Over 1, 5 and 15 minutes.
    pub load: [f64; 3],
    pub memory_used: u64,
    pub memory_total: u64,
    pub disks: Vec<Disk>,
    pub network_in: u64,
    pub network_out: u64,
    /// How far this clock is ahead of the monitor's. Absent if no monitor answered.
    pub clock_offset_ms: Option<i64>,
    pub processes: Vec<Process>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Disk {
    pub mount: String,
    pub total: u64,
    pub free: u64,
    pub read: u64,
    pub written: u64,
}

/// All the processes that go by one name in the node's config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Process {
    pub name: String,
    pub running: u32,
    pub zombies: u32,
    /// Of one core.
    pub cpu_percent: f64,
    pub memory: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareHealth {
    pub share: Name,
    #[serde(rename = "of")]
    pub of: Kind,
    pub path: String,
    /// As in `status`.
    pub state: String,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    pub backlog: u64,
    /// Of a folder.
    pub files: u64,
    pub bytes: u64,
}

/// One subscription's work on one share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SubscriptionHealth {
    pub name: String,
    pub from: String,
    #[serde(rename = "of")]
    pub of: Kind,
    /// As in `status`.
    pub state: String,
    #[serde(flatten, with = "beside::Problems")]
    pub problems: Vec<Cause>,
    #[serde(rename = "position")]
    pub position: u64,
    pub backlog: u64,
    pub lag_seconds: u64,
    pub retrying: u64,
    pub parked: u64,
    /// What the last comparison has left.
    #[serde(rename = "different")]
    pub different: u64,
    pub filter: Filter,
    pub group: Option<Name>,
    /// With a few of its differences at most.
    pub last_verify: Option<Verification>,
}

/// A time in which the node could not use the broker.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outage {
    #[serde(deserialize_with = "crate::time::required")]
    pub from: DateTime<Utc>,
    #[serde(deserialize_with = "crate::time::required")]
    pub until: DateTime<Utc>,
    #[serde(flatten, with = "beside::CauseField")]
    pub cause: Cause,
}
