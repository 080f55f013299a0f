//! The messages that other tasks send to the run loop of a feed of files.

use std::io;

use tokio::sync::{mpsc, oneshot};
use towpath_bus::Ack;
use towpath_wire::{Epoch, Item, JournalOffset, Notice, RelPath, ShareHead};

use crate::feed::condition::FeedProgress;

const CAPACITY: usize = 64;

pub(crate) enum FileFeedInput {
    ForSource(SourceMessage),
    /// Accepts these items even if the records say that they are done.
    Repair {
        epoch: Epoch,
        items: Vec<Item>,
        accepted: oneshot::Sender<()>,
    },
    /// Removes those of these files that were saved before `horizon`, in milliseconds since 1970.
    Expire {
        paths: Vec<RelPath>,
        horizon: i64,
        done: oneshot::Sender<io::Result<()>>,
    },
}

/// An input that the run loop passes on to the feed's source of notices.
pub(crate) enum SourceMessage {
    Notice(Notice, Ack),
    Head(ShareHead),
    /// Requests all that the producer has. The sender gets the offset once that is accepted.
    CatchUp(Option<oneshot::Sender<JournalOffset>>),
    /// Commits whether the share is no longer expected. No requests are sent while it is not.
    SetRetired {
        is_retired: bool,
        saved: oneshot::Sender<()>,
    },
}

/// The sending ends of the run loop's channels.
#[derive(Clone)]
pub(crate) struct FileInbox {
    inputs: mpsc::Sender<FileFeedInput>,
    progress_requests: mpsc::Sender<oneshot::Sender<FeedProgress>>,
}

/// The receiving ends.
pub(crate) struct FileLoopReceivers {
    pub(crate) inputs: mpsc::Receiver<FileFeedInput>,
    /// These have their own channel, so that they do not wait behind notices.
    pub(crate) progress_requests: mpsc::Receiver<oneshot::Sender<FeedProgress>>,
}

impl FileInbox {
    pub(crate) fn channel() -> (Self, FileLoopReceivers) {
        let (input_sender, inputs) = mpsc::channel(CAPACITY);
        let (request_sender, progress_requests) = mpsc::channel(1);
        let inbox = Self {
            inputs: input_sender,
            progress_requests: request_sender,
        };
        let receivers = FileLoopReceivers {
            inputs,
            progress_requests,
        };
        (inbox, receivers)
    }

    /// Waits while the inbox is full.
    pub(crate) async fn send(&self, input: FileFeedInput) {
        // Sending fails only while the subscription is being stopped.
        let _ = self.inputs.send(input).await;
    }

    pub(crate) async fn tell_source(&self, message: SourceMessage) {
        self.send(FileFeedInput::ForSource(message)).await;
    }

    /// Has the loop measure its progress between two rounds. `None` if the loop fails at that.
    pub(crate) async fn request_progress(&self) -> Option<FeedProgress> {
        let (reply, progress) = oneshot::channel();
        self.progress_requests.send(reply).await.ok()?;
        progress.await.ok()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.inputs.capacity() == self.inputs.max_capacity()
    }
}
