use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Address;

/// The way from one mailbox into one queue. Its messages stay in order.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub from: Address,
    /// The recipient, as the routing key spells it.
    pub address: Address,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
}
