//! The commands that an operator can give a running node, and the node's replies.
//!
//! A command arrives on the node's local socket, or from a monitor as a [`RemoteCommand`].

mod reply;
mod request;
mod verification;

pub use reply::{ChannelTestResult, CommandProgress, CommandReply, CommandReport, ParkedItem};
pub use request::{Command, RemoteCommand, SendOptions};
pub use verification::{
    Difference, DifferenceKind, DifferenceSubject, Verification, VerificationScope,
};
