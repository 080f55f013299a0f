//! The messages that other tasks send to the run loop of a feed of files.

use std::io;

use tokio::sync::{mpsc, oneshot};
use towpath_bus::Ack;
use towpath_wire::{Epoch, Item, JournalOffset, Notice, RelPath, ShareHead};

const CAPACITY: usize = 64;

pub(crate) enum FileFeedInput {
    Notice(Notice, Ack),
    Head(ShareHead),
    /// Requests all that the producer has. The sender gets the offset once that is accepted.
    CatchUp(Option<oneshot::Sender<JournalOffset>>),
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
    /// Stops expecting the share, until a head of it arrives again.
    Retire,
}

/// The sending end of the run loop's inputs.
#[derive(Clone)]
pub(crate) struct FileInbox(mpsc::Sender<FileFeedInput>);

impl FileInbox {
    pub(crate) fn channel() -> (Self, mpsc::Receiver<FileFeedInput>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    /// Waits while the inbox is full.
    pub(crate) async fn send(&self, input: FileFeedInput) {
        // Sending fails only while the subscription is being stopped.
        let _ = self.0.send(input).await;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.capacity() == self.0.max_capacity()
    }
}
