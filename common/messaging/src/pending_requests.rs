//! Matches the replies that a node receives to the requests that wait for them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Mutex;

use tokio::sync::{oneshot, watch};
use towpath_runtime::lock;
use towpath_wire::{Body, Message, Name};

#[derive(Default)]
pub(crate) struct PendingRequests {
    by_id: Mutex<HashMap<String, PendingRequest>>,
    is_reading_replies: watch::Sender<bool>,
}

struct PendingRequest {
    /// Only this node's reply counts. A request to any monitor has no such limit.
    recipient: Option<Name>,
    response: oneshot::Sender<Body>,
}

impl PendingRequests {
    /// Registers a request, and waits until a reply to it could be received. The result fails if the
    /// connection is lost before the reply comes.
    pub(crate) async fn register(&self, request: &Message) -> oneshot::Receiver<Body> {
        let (response, receiver) = oneshot::channel();
        {
            let mut by_id = lock(&self.by_id);
            by_id.retain(|_, pending| !pending.response.is_closed());
            by_id.insert(
                request.id.clone(),
                PendingRequest {
                    recipient: request.to.clone(),
                    response,
                },
            );
        }
        let _ = self
            .is_reading_replies
            .subscribe()
            .wait_for(|is_reading| *is_reading)
            .await;
        receiver
    }

    /// Passes a reply to its request. A reply counts once, and only while its request waits, so a
    /// replay of it does no harm.
    pub(crate) fn complete(&self, reply: Message) {
        let Some(id) = reply.reply_to else { return };
        if let Entry::Occupied(pending) = lock(&self.by_id).entry(id)
            && pending
                .get()
                .recipient
                .as_ref()
                .is_none_or(|asked| *asked == reply.source)
        {
            let _ = pending.remove().response.send(reply.body);
        }
    }

    pub(crate) fn reply_queue_opened(&self) {
        self.is_reading_replies.send_replace(true);
    }

    /// Fails all waiting requests. Their replies may have been lost, so they had better be sent again.
    pub(crate) fn reply_queue_closed(&self) {
        self.is_reading_replies.send_replace(false);
        lock(&self.by_id).clear();
    }
}
