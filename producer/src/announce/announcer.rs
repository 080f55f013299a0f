//! The interface between a share and a protocol in which its changes are announced.

use anyhow::Result;
use async_trait::async_trait;
use towpath_wire::Cause;

/// Follows one share's journal, and publishes its changes in one protocol.
///
/// # Contract
///
/// - **Source.** An announcer publishes only what is in the journal, and never adds to it. It may
///   skip a version that a later one has replaced.
/// - **Offset.** Each announcer stores its own offset in the journal. The offset passes a change
///   only after the broker has responded to its notice.
/// - **Duplicates.** After a crash, the changes that follow the stored offset are published again.
///   So subscribers must tolerate duplicates.
/// - **Isolation.** An announcer that is slow or failing delays neither the journal nor another
///   announcer.
#[async_trait]
pub(super) trait Announcer: Send + Sync {
    /// The name under which `status` shows the task while it fails.
    fn task_name(&self) -> Cause;

    /// Announces changes until the future is dropped, which is safe at any point. After an error,
    /// the supervisor calls this again. Two calls never run at the same time.
    async fn run(&self) -> Result<()>;

    /// A failure that `run` is retrying by itself, for the share's `status`.
    fn problem(&self) -> Option<Cause> {
        None
    }
}
