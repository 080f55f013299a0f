//! The [`NoticeSource`] trait, through which the run loop of files learns what to save.

use anyhow::Result;
use async_trait::async_trait;

use crate::files::input::SourceMessage;
use crate::files::pipeline::FilePipeline;
use crate::state::checkpoint::FileCheckpoint;

/// Brings the announced changes of one share, and commits them through the feed's pipeline.
///
/// The run loop calls [`Self::resume`] once, and then one method at a time. After any error it
/// drops the source and makes a new one.
///
/// - **Order.** Notices may come late or twice. A change never replaces a later change of its
///   path, also after a restart, and a repeated notice saves nothing again.
/// - **Acknowledgement.** A notice is acknowledged only after its file, or the job that fetches the
///   file, is committed. A notice that is dropped before then comes again.
/// - **Checkpoint.** The checkpoint is committed in the same round as the changes that it covers.
/// - **Batching.** Notices that have arrived together are committed in one round where their order
///   allows, so that they share one flush.
/// - **Bad notices.** A notice that cannot be understood is parked, and holds up no other.
/// - **Connection.** A source reconnects by itself, and meanwhile shows why in the feed's session.
///   An error means that the node's state or the destination has failed.
#[async_trait]
pub(crate) trait NoticeSource: Send {
    /// Reads where the last run has stopped. The pipeline has recovered by now.
    async fn resume(&mut self) -> Result<()>;

    /// What has been committed so far.
    fn checkpoint(&self) -> FileCheckpoint;

    /// Whether the source is reading a listing, so that more changes are about to come.
    fn is_catching_up(&self) -> bool {
        false
    }

    /// Waits until [`Self::step`] has something to do. Cancelling the wait loses nothing.
    async fn ready(&mut self);

    /// Acts on what [`Self::ready`] has waited for, such as notices, a listing or a timer.
    async fn step(&mut self, pipeline: &mut FilePipeline) -> Result<()>;

    /// Acts on messages from the node's own queue and tasks, in their order. A source that is not a
    /// Towpath producer gets no notice or head this way, and may ignore the rest.
    async fn handle_messages(
        &mut self,
        _pipeline: &mut FilePipeline,
        _messages: Vec<SourceMessage>,
    ) -> Result<()> {
        Ok(())
    }
}
