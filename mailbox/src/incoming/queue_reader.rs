//! Reads one of a mailbox's two queues, and decodes its messages into a list of entries.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use towpath_bus::Ack;
use towpath_messaging::{Incoming, QueueEvent, QueueReader};
use towpath_wire::mail::{FileName, LetterPart, MailRoute};
use towpath_wire::{Address, Binding, Body, Frame, InvalidValue, Message, Name};

use crate::context::MailboxContext;
use crate::folders::error_note;

/// A round handles no more parts than this, so no more are read ahead.
pub(super) const MAX_PARTS_PER_ROUND: usize = 100;
/// Reading ahead also stops at this many bytes.
const MAX_BUFFERED_BYTES: usize = 16 << 20;

/// Where a message came from, and so where its receipts go.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct LetterOrigin {
    pub(super) node: Name,
    pub(super) route: MailRoute,
}

/// One item of work from a queue. A message makes any number of these, and then an `EndOfMessage`.
pub(super) enum MailEntry {
    /// A whole letter, or a part of a large one.
    Part(Arc<LetterOrigin>, LetterPart),
    Probe(ReceivedProbe),
    /// The message may be acknowledged once all the entries before this one are handled.
    EndOfMessage(Ack),
}

impl MailEntry {
    pub(super) fn part(&self) -> Option<&LetterPart> {
        match self {
            Self::Part(_, part) => Some(part),
            Self::Probe(_) | Self::EndOfMessage(_) => None,
        }
    }
}

/// A delivery probe: the sender asks to be told when all that it published before has been handled.
pub(super) struct ReceivedProbe {
    pub(super) origin: Arc<LetterOrigin>,
    /// The sender's own number for that point, which the reply repeats.
    pub(super) publish_offset: i64,
}

/// The urgent or the normal queue, with the entries that were read from it and not yet handled.
pub(super) struct MailQueueReader {
    reader: QueueReader,
    pub(super) entries: VecDeque<MailEntry>,
    urgent: bool,
}

impl MailQueueReader {
    pub(super) async fn open(mailbox: &MailboxContext, urgent: bool) -> Result<Self> {
        // Messages are taken one at a time, so that the limits on reading ahead hold for each.
        let mut reader = QueueReader::new(&mailbox.node().messenger, mailbox.queue(urgent), 1);
        // The first event is that the queue is open.
        reader.next().await?;
        Ok(Self {
            reader,
            entries: VecDeque::new(),
            urgent,
        })
    }

    /// Reads the messages that have already arrived, up to a round's worth. Returns whether the
    /// queue can still be read.
    pub(super) async fn fill(&mut self, mailbox: &MailboxContext) -> Result<bool> {
        while self.has_room() {
            let Some(event) = self.next_event().now_or_never() else {
                break;
            };
            if !self.handle(mailbox, event?).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits for an event, which must be passed to [`Self::handle`]. Cancelling this loses nothing.
    pub(super) async fn next_event(&mut self) -> Result<QueueEvent> {
        self.reader.next().await
    }

    /// Adds the entries that an event brings. Returns whether the queue can still be read.
    pub(super) async fn handle(
        &mut self,
        mailbox: &MailboxContext,
        event: QueueEvent,
    ) -> Result<bool> {
        match event {
            QueueEvent::Opened => {}
            QueueEvent::Batch(messages) => {
                for message in messages.0 {
                    self.add(mailbox, message).await?;
                }
            }
            QueueEvent::Closed => return Ok(false),
        }
        Ok(true)
    }

    fn has_room(&self) -> bool {
        let mut parts = 0;
        let mut bytes = 0;
        for part in self.entries.iter().filter_map(MailEntry::part) {
            parts += 1;
            bytes += part.bytes.len();
        }
        parts < MAX_PARTS_PER_ROUND && bytes < MAX_BUFFERED_BYTES
    }

    /// Appends a message's entries. A message that is unusable is still acknowledged in its turn.
    async fn add(&mut self, mailbox: &MailboxContext, incoming: Incoming) -> Result<()> {
        let Incoming {
            frame,
            message,
            ack,
        } = incoming;
        if let Some(alias) = removed_alias(mailbox, &frame) {
            self.unbind_alias(mailbox, &alias).await?;
        } else {
            match message.and_then(decode_entries) {
                Ok(Some(entries)) => self.entries.extend(entries),
                Ok(None) => tracing::warn!(
                    "mailbox {}: a damaged packet will be asked for again",
                    mailbox.address()
                ),
                Err(why) => save_in_err(mailbox, frame, why).await?,
            }
        }
        self.entries.push_back(MailEntry::EndOfMessage(ack));
        Ok(())
    }

    /// Stops messages for a removed alias. Their sender finds that out with its next probe.
    async fn unbind_alias(&mut self, mailbox: &MailboxContext, alias: &Address) -> Result<()> {
        tracing::warn!(
            "mailbox {}: dropping a message for its former alias {alias}",
            mailbox.address()
        );
        let queue = mailbox.queue(self.urgent).name;
        let binding = Binding::mail(alias, self.urgent);
        mailbox
            .node()
            .messenger
            .bus()
            .unbind(&queue, &binding)
            .await?;
        Ok(())
    }
}

/// The address in the routing key, if the mailbox no longer has it. A queue keeps its binding for
/// an alias after that alias has left the config.
fn removed_alias(mailbox: &MailboxContext, frame: &Frame) -> Option<Address> {
    let address: Address = frame.routing_key.split('.').nth(1)?.parse().ok()?;
    let is_current = mailbox.config.addresses().contains(&address);
    (!is_current).then_some(address)
}

/// Returns `None` if the message was damaged on the way, and an error if its sender made it wrong.
fn decode_entries(message: Message) -> Result<Option<Vec<MailEntry>>, InvalidValue> {
    let node = message.source;
    match message.body {
        Body::Letters(letters) => {
            let origin = Arc::new(LetterOrigin {
                node,
                route: letters.route.clone(),
            });
            let Some(parts) = letters.into_parts().transpose()? else {
                return Ok(None);
            };
            let entries = parts
                .into_iter()
                .map(|part| MailEntry::Part(origin.clone(), part));
            Ok(Some(entries.collect()))
        }
        Body::DeliveryProbe(probe) => {
            let probe = ReceivedProbe {
                origin: Arc::new(LetterOrigin {
                    node,
                    route: probe.route,
                }),
                publish_offset: probe.probe_id,
            };
            Ok(Some(vec![MailEntry::Probe(probe)]))
        }
        _ => Ok(Some(Vec::new())),
    }
}

/// Keeps a message that breaks the format in ERR, since its sender may have no other copy.
async fn save_in_err(mailbox: &MailboxContext, frame: Frame, why: InvalidValue) -> Result<()> {
    let source = format!(
        "{:.60}",
        frame.routing_key.split('.').next().unwrap_or_default()
    );
    tracing::warn!(
        "mailbox {}: a message from {source:?} is in ERR: {why}",
        mailbox.address()
    );
    let saving = mailbox.err.add_files(move |staged| {
        let wanted = FileName::new(format!("from-{source}.message").as_bytes());
        let name = error_note::free_file_name(staged, &wanted);
        let note = error_note::text(&format!(
            "It came from the node {source:?}, and cannot be read: {why}.\n\
             Have its sender fix it and send it again."
        ));
        staged.add_bytes(error_note::name_for(&name), note.as_bytes())?;
        staged.add_bytes(name, &frame.body)?;
        Ok(())
    });
    saving.await
}
