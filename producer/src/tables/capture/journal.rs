//! The interface through which capture stores its batches. `RowJournal` implements it.

use anyhow::Result;
use async_trait::async_trait;
use towpath_wire::StreamOffset;

use super::packer::PackedSections;

/// The journal of one share. Whatever a successful call has stored survives a crash.
///
/// A round is any number of calls to [`Self::stage`] and then one to [`Self::append`], with indexes
/// that count from 0. Index 0 discards the batches of an earlier round that never ended. Calls
/// never overlap.
#[async_trait]
pub(crate) trait BatchJournal: Send + Sync {
    /// The offset at which the last complete round ends.
    fn end(&self) -> StreamOffset;

    /// Stores a batch that is not the last of its round. No reader sees it until the round has
    /// ended.
    async fn stage(&self, index: u64, batch: PackedSections) -> Result<()>;

    /// Stores the last batch of a round, and moves the end behind it. `state` is stored in the same
    /// transaction, and must be passed in when the source is next opened.
    async fn append(&self, index: u64, batch: PackedSections, state: &str) -> Result<()>;

    /// Stores the capture's state without a batch.
    async fn save_state(&self, state: String) -> Result<()>;

    /// Moves the end to an offset that follows no batch. Every subscriber then compares its tables.
    async fn break_chain(&self, why: &str) -> Result<()>;
}
