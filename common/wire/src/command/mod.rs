//! The commands that an operator can give a running node, and the node's replies.
//!
//! A command arrives on the node's local socket, or from a monitor as a [`RemoteCommand`].

mod reply;
mod request;
mod verification;

pub use reply::{Parked, Reply, Report, Step, Tested};
pub use request::{Command, Order, Wishes};
pub use verification::{Checked, Difference, DifferenceKind, Subject, Verification};
