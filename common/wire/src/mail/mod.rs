//! Letters, their receipts, and what a monitor is told of both.

mod letter;
mod names;
mod receipt;
mod trail;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use letter::{Heading, Letters, MOST_PREDECESSORS, Piece, Roll};
pub use names::{FileName, LetterId};
pub use receipt::{Lacking, LetterReceipt, LetterReceipts, Verdict};
pub use trail::{Recipient, Stage, Step, Trail, Trails};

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
