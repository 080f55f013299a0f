//! Nodes that divide a share's files among themselves.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// What a member says in each of its requests. It renews the member's lease on its files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attendance {
    pub group: Name,
    pub lease_ms: u32,
    /// A new group does not want the files that the share has from before this.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "crate::time::optional"
    )]
    pub since: Option<DateTime<Utc>>,
    /// The `seq` of each file that it has taken, and has neither finished nor failed with.
    #[serde(rename = "working", default)]
    pub working: Vec<u64>,
}

/// Marks a notice that is meant for any one member of a group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    pub group: Name,
    /// It expires after this. Soon after, those of its files that no member has named are offered again.
    pub lease_ms: u32,
}
