//! The way that letters take through the broker.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Address;

/// The way from one mailbox into one queue. Messages on the same route stay in order.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct MailRoute {
    /// The sending mailbox.
    pub from: Address,
    /// The recipient, as the routing key spells it.
    pub address: Address,
    /// Whether the route leads to the recipient's queue for urgent letters.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
}
