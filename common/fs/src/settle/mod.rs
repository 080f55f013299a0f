//! Decides when a writer has finished a file.
//!
//! [`SettleQueue`] holds the paths that have changed, each with the time when it is to be examined.
//! [`PendingFile`] judges one path from its events and from what each examination has shown, by the
//! folder's [`SettleRules`].

mod observation;
mod pending;
mod queue;
mod rules;
#[cfg(test)]
mod tests;

pub use observation::Observation;
pub use pending::{PendingFile, SettleVerdict};
pub use queue::SettleQueue;
pub use rules::SettleRules;
