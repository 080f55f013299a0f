//! The messages of a group: nodes that divide a share's files among themselves.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// What a member of a group sends with each of its requests. It renews the member's lease on its
/// files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeaseRenewal {
    pub group: Name,
    /// How long the member may be silent before its files are offered to another.
    pub lease_ms: u32,
    /// A new group does not want the files that the share has from before this time.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub since: Option<DateTime<Utc>>,
    /// The `seq` of each file that the member has taken, and that has neither succeeded nor failed
    /// yet.
    #[serde(rename = "working", default)]
    pub in_progress: Vec<u64>,
}

/// Marks a notice that is meant for any one member of a group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GroupOffer {
    pub group: Name,
    /// The offer expires after this time. Soon afterwards, its files that no member has reported
    /// are offered again.
    pub lease_ms: u32,
}
