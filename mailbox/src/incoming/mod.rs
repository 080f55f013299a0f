//! The recipient's end of a letter.
//!
//! Letters go from the broker straight into IN, a few at a time. No backlog forms here, so an urgent letter
//! need only overtake the other queue, and whatever is dropped the sender still has.

mod convert;
mod parts;
mod plan;
mod records;
mod round;

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use futures_util::{FutureExt, StreamExt};
use towpath_bus::Ack;
use towpath_node::{Incoming, Messages};
use towpath_wire::{
    Address, Binding, Body, Frame, Invalid, Message, Name,
    mail::{FileName, Line, Piece},
};

use crate::{mailbox::Mailbox, outgoing::note};
pub(crate) use records::{InboxArrival, InboxFile, forget_old};

/// Receipts have names that end like this, and letters never do.
pub(crate) const RECEIPT_ENDING: &str = ".receipt";

/// A round ends at this many pieces, or this many bytes.
const ROUND: (usize, usize) = (100, 16 << 20);
/// After so many rounds of urgent letters, the others have one.
const URGENT_STREAK: u32 = 4;

/// The node that posted something, and the line by which it came.
type LetterOrigin = Arc<(Name, Line)>;

enum MailEntry {
    Piece(LetterOrigin, Piece),
    Roll(LetterOrigin, i64),
    /// A message ends here.
    End(Ack),
}

/// One of the two queues, and what has been read from it.
struct MailQueueReader {
    deliveries: Messages,
    urgent: bool,
    entries: VecDeque<MailEntry>,
}

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    loop {
        mailbox.is_receiving.store(false, Relaxed);
        parts::Reassembler::remove_strays(&mailbox, i64::MAX).await?;
        mailbox.until_registered().await?;
        mailbox.require_unread_queue().await?;
        let (mut urgent, mut normal) = (
            MailQueueReader::open(&mailbox, true).await?,
            MailQueueReader::open(&mailbox, false).await?,
        );
        mailbox.is_receiving.store(true, Relaxed);
        let mut streak = 0;
        while normal.fill(&mailbox).await? && urgent.fill(&mailbox).await? {
            if !urgent.entries.is_empty() && (streak < URGENT_STREAK || normal.entries.is_empty()) {
                streak = URGENT_STREAK.min(streak + 1);
                round::take(&mailbox, &mut urgent.entries).await?;
            } else if !normal.entries.is_empty() {
                streak = 0;
                round::take(&mailbox, &mut normal.entries).await?;
            } else {
                streak = 0;
                let (lane, next) = tokio::select! {
                    next = urgent.deliveries.next() => (&mut urgent, next),
                    next = normal.deliveries.next() => (&mut normal, next),
                };
                let Some(delivery) = next else { break };
                lane.add(&mailbox, delivery).await?;
            }
        }
    }
}

impl MailQueueReader {
    async fn open(mailbox: &Mailbox, urgent: bool) -> Result<Self> {
        let deliveries = mailbox.node().post.listen(&mailbox.queue(urgent)).await?;
        Ok(Self {
            deliveries,
            urgent,
            entries: VecDeque::new(),
        })
    }

    /// Reads what has come, up to a round's worth. Returns whether the queue can still be read.
    async fn fill(&mut self, mailbox: &Mailbox) -> Result<bool> {
        loop {
            let sizes = self.entries.iter().filter_map(|entry| match entry {
                MailEntry::Piece(_, piece) => Some(piece.bytes.len()),
                _ => None,
            });
            let (count, bytes) =
                sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size));
            match (count < ROUND.0 && bytes < ROUND.1)
                .then(|| self.deliveries.next().now_or_never())
                .flatten()
            {
                Some(Some(delivery)) => self.add(mailbox, delivery).await?,
                ended => return Ok(ended.is_none()),
            }
        }
    }

    async fn add(
        &mut self,
        mailbox: &Mailbox,
        Incoming {
            frame,
            message,
            ack,
        }: Incoming,
    ) -> Result<()> {
        let address = frame
            .key
            .split('.')
            .nth(1)
            .and_then(|word| word.parse::<Address>().ok());
        match address.filter(|address| !mailbox.config.addresses().contains(address)) {
            // It was an alias once. The sender will find that out when it calls the roll.
            Some(former) => {
                tracing::warn!(
                    "mailbox {}: dropping a message for its former alias {former}",
                    mailbox.address()
                );
                let (queue, binding) = (
                    mailbox.queue(self.urgent).name,
                    Binding::mail(&former, self.urgent),
                );
                mailbox.node().post.bus().unbind(&queue, &binding).await?;
            }
            None => match message.and_then(entries) {
                Ok(Some(entries)) => self.entries.extend(entries),
                Ok(None) => {
                    tracing::warn!(
                        "mailbox {}: a damaged packet will be asked for again",
                        mailbox.address()
                    )
                }
                Err(why) => set_aside(mailbox, frame, why).await?,
            },
        }
        self.entries.push_back(MailEntry::End(ack));
        Ok(())
    }
}

/// `None` if it was damaged on the way.
fn entries(message: Message) -> Result<Option<Vec<MailEntry>>, Invalid> {
    Ok(match message.body {
        Body::Letters(letters) => {
            let sender = Arc::new((message.source, letters.line.clone()));
            let entry = |piece| MailEntry::Piece(sender.clone(), piece);
            letters
                .open()
                .transpose()?
                .map(|pieces| pieces.into_iter().map(entry).collect())
        }
        Body::Roll(roll) => Some(vec![MailEntry::Roll(
            Arc::new((message.source, roll.line)),
            roll.mark,
        )]),
        _ => Some(Vec::new()),
    })
}

/// Keeps a message that breaks the format in ERR, since its sender may have no other copy.
async fn set_aside(mailbox: &Mailbox, frame: Frame, why: Invalid) -> Result<()> {
    let source = format!("{:.60}", frame.key.split('.').next().unwrap_or_default());
    tracing::warn!(
        "mailbox {}: a message from {source:?} is in ERR: {why}",
        mailbox.address()
    );
    let keep = mailbox.err.add_files(move |desk| {
        let name = desk.free_name_with_note(&FileName::new(format!("from-{source}.message").as_bytes()));
        let text = format!("It came from the node {source:?}, and cannot be read: {why}.\nHave its sender mend it and send it again.");
        desk.put(note::name(&name), note::with(&text).as_bytes())?;
        desk.put(name, &frame.body)
    });
    keep.await.map(drop)
}
