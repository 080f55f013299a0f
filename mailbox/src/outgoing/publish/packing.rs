//! Loads the deliveries of one round, and packs their letters into messages.
//!
//! Many small letters share one message, and a large letter is cut into many parts.

use std::collections::HashMap;
use std::io;

use anyhow::Result;
use bytes::Bytes;
use towpath_cargo::MAX_CARGO_BYTES;
use towpath_node::Node;
use towpath_platform::PositionedIo;
use towpath_store::{datetime_from_millis, now};
use towpath_wire::mail::{LetterBatch, LetterHeader, LetterId, LetterPart, LetterStage, MailRoute};
use towpath_wire::{Body, Cause, Frame, MAX_PACKET_BYTES, Message, cause, split_by_weight};

use crate::byte_ranges::ByteRanges;
use crate::context::MailboxContext;
use crate::outgoing::ordering::groups;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::letter::{OutgoingLetter, OutgoingLetterRow};
use crate::spool::MAX_INLINE_SIZE;

const MAX_DELIVERIES_PER_ROUND: u32 = 500;
/// A round takes no further letter once it has this many bytes.
const MAX_BYTES_PER_ROUND: u64 = 2 << 20;
/// A huge letter is one that is too large to be a cargo message. Each sends only about
/// [`MAX_BYTES_PER_ROUND`] in a round, so other letters can pass it.
const MAX_HUGE_LETTERS_PER_ROUND: usize = 4;

/// The first waiting deliveries of a route, with all that is needed to publish them.
pub(super) struct PublishRound {
    /// In the order of publishing.
    deliveries: Vec<MailDelivery>,
    /// How many of `deliveries` fit into the round. The others can still be failed or redirected.
    fitting: usize,
    /// By the letter's `seq`.
    letters: HashMap<i64, OutgoingLetterRow>,
    /// The bytes of the small letters, by the letter's `seq`.
    inline_contents: HashMap<i64, Bytes>,
    /// By the delivery's `seq`.
    predecessors: HashMap<i64, Vec<LetterId>>,
    /// The new versions of the deliveries that have changed, by their index in `deliveries`.
    changed: HashMap<usize, MailDelivery>,
}

/// A message that is ready for the broker, and which bytes of which deliveries it has.
pub(super) struct PackedFrame {
    pub(super) frame: Frame,
    spans: Vec<PartSpan>,
}

struct PartSpan {
    delivery_index: usize,
    start: u64,
    end: u64,
}

impl PublishRound {
    pub(super) async fn load(sender: &MailSender, route: &MailRoute) -> Result<Self> {
        let deliveries = sender
            .deliveries
            .waiting(route, MAX_DELIVERIES_PER_ROUND)
            .await?;
        let letter_seqs = deliveries.iter().map(|delivery| delivery.letter_seq);
        let letters = sender.letters.with_seqs(letter_seqs).await?;
        let letters = HashMap::from_iter(letters.into_iter().map(|stored| (stored.seq, stored)));
        let fitting = count_fitting(&deliveries, &letters);
        let fitting_seqs = deliveries[..fitting]
            .iter()
            .map(|delivery| delivery.letter_seq);
        let (inline_contents, predecessors) = tokio::try_join!(
            sender.letters.inline_contents(fitting_seqs),
            groups::predecessors(sender.mailbox.store(), &deliveries[..fitting])
        )?;
        Ok(Self {
            deliveries,
            fitting,
            letters,
            inline_contents,
            predecessors,
            changed: HashMap::new(),
        })
    }

    /// Builds up to `max_frames` messages. A delivery whose bytes cannot be read fails. This call
    /// blocks.
    pub(super) fn pack(
        &mut self,
        mailbox: &MailboxContext,
        route: &MailRoute,
        max_frames: usize,
    ) -> Result<Vec<PackedFrame>> {
        let mut parts = Vec::new();
        for (index, delivery) in self.deliveries[..self.fitting].iter().enumerate() {
            match self.read_parts(mailbox, delivery) {
                Ok(read) => parts.extend(read.into_iter().map(|part| (index, part))),
                Err(error) => {
                    let why = cause!(
                        "own-copy-unreadable",
                        "the node's own copy of it cannot be read: {why}; check its state folder",
                        why = error
                    );
                    let failed = delivery
                        .clone()
                        .with_stage(LetterStage::Failed, Some(why), now());
                    self.changed.insert(index, failed);
                }
            }
        }
        let node = mailbox.node();
        let packets = split_by_weight(parts, node.packet_size as usize, |(_, part)| {
            part.max_encoded_size()
        });
        packets
            .into_iter()
            .take(max_frames)
            .map(|parts| pack_frame(node, route, parts))
            .collect()
    }

    /// Reads the parts of a delivery that go in this round.
    fn read_parts(
        &self,
        mailbox: &MailboxContext,
        delivery: &MailDelivery,
    ) -> io::Result<Vec<LetterPart>> {
        let letter = &self.letters[&delivery.letter_seq].letter;
        let empty_part = LetterPart {
            header: self.header(delivery, letter),
            offset: 0,
            bytes: Bytes::new(),
        };
        let room_after_header = MAX_PACKET_BYTES as usize - empty_part.max_encoded_size();
        let max_length = room_after_header.min(mailbox.node().packet_size as usize);
        let max_parts = if is_huge(letter) {
            (MAX_BYTES_PER_ROUND as usize).div_ceil(max_length)
        } else {
            usize::MAX
        };
        let spool_file = if letter.size > MAX_INLINE_SIZE {
            Some(mailbox.service.spool.open_copy(delivery.letter_seq)?)
        } else {
            None
        };
        let unsent = delivery
            .unsent
            .clone()
            .unwrap_or(ByteRanges::all(letter.size));
        let mut parts = Vec::new();
        for (offset, length) in unsent.parts(max_length).take(max_parts) {
            let bytes = if let Some(file) = &spool_file {
                let mut bytes = vec![0; length];
                file.read_exact_at(&mut bytes, offset)?;
                bytes.into()
            } else if let Some(whole) = self.inline_contents.get(&delivery.letter_seq) {
                whole.slice(offset as usize..offset as usize + length)
            } else {
                return Err(io::ErrorKind::NotFound.into());
            };
            parts.push(LetterPart {
                offset,
                bytes,
                ..empty_part.clone()
            });
        }
        Ok(parts)
    }

    fn header(&self, delivery: &MailDelivery, letter: &OutgoingLetter) -> LetterHeader {
        // A delivery has its own id when it goes to a gateway on behalf of one recipient. The
        // gateway learns who that is from the file's name.
        let name = if delivery.id == letter.id {
            letter.name.clone()
        } else {
            letter.name.with_tag(&format!("for-{}", delivery.recipient))
        };
        let predecessors = self.predecessors.get(&delivery.seq);
        LetterHeader {
            id: delivery.id.clone(),
            name,
            size: letter.size,
            hash: letter.hash.unwrap_or_default(),
            deadline: Some(datetime_from_millis(delivery.deadline)),
            predecessors: predecessors.cloned().unwrap_or_default(),
        }
    }

    /// Records that the broker has accepted a message. A delivery counts as published when none of
    /// its bytes are left.
    pub(super) fn mark_published(&mut self, frame: &PackedFrame, publish_offset: i64) {
        for span in &frame.spans {
            let index = span.delivery_index;
            let delivery = self
                .changed
                .entry(index)
                .or_insert_with(|| self.deliveries[index].clone());
            let size = self.letters[&delivery.letter_seq].letter.size;
            let unsent = delivery.unsent.get_or_insert_with(|| ByteRanges::all(size));
            unsent.remove(span.start, span.end);
            if unsent.is_empty() {
                *delivery = delivery.clone().published(publish_offset, now());
            }
        }
    }

    /// Fails every delivery, so that nothing is packed.
    pub(super) fn fail_all(&mut self, why: &Cause) {
        self.change_each(|delivery, _| {
            Some(
                delivery
                    .clone()
                    .with_stage(LetterStage::Failed, Some(why.into()), now()),
            )
        });
        self.fitting = 0;
    }

    /// Replaces each delivery for which `change` returns a new version.
    pub(super) fn change_each(
        &mut self,
        change: impl Fn(&MailDelivery, &OutgoingLetter) -> Option<MailDelivery>,
    ) {
        for (index, delivery) in self.deliveries.iter().enumerate() {
            if let Some(changed) = change(delivery, &self.letters[&delivery.letter_seq].letter) {
                self.changed.insert(index, changed);
            }
        }
    }

    /// The deliveries that must be saved, in no particular order.
    pub(super) fn take_changed(&mut self) -> Vec<MailDelivery> {
        std::mem::take(&mut self.changed).into_values().collect()
    }

    pub(super) fn letters(&self) -> impl Iterator<Item = &OutgoingLetterRow> {
        self.letters.values()
    }
}

fn is_huge(letter: &OutgoingLetter) -> bool {
    letter.size > MAX_CARGO_BYTES as u64
}

/// How many of the first deliveries fit into one round.
fn count_fitting(deliveries: &[MailDelivery], letters: &HashMap<i64, OutgoingLetterRow>) -> usize {
    let mut bytes = 0;
    let mut huge_letters = 0;
    for (index, delivery) in deliveries.iter().enumerate() {
        let letter = &letters[&delivery.letter_seq].letter;
        let has_room = bytes < MAX_BYTES_PER_ROUND;
        if is_huge(letter) {
            huge_letters += 1;
        } else {
            bytes += letter.size;
        }
        if !has_room || huge_letters > MAX_HUGE_LETTERS_PER_ROUND {
            return index;
        }
    }
    deliveries.len()
}

/// Encodes one message. Each part comes with the index of its delivery.
fn pack_frame(
    node: &Node,
    route: &MailRoute,
    parts: Vec<(usize, LetterPart)>,
) -> Result<PackedFrame> {
    let spans = Vec::from_iter(parts.iter().map(|(index, part)| PartSpan {
        delivery_index: *index,
        start: part.offset,
        end: part.offset + part.bytes.len() as u64,
    }));
    let parts = parts.into_iter().map(|(_, part)| part).collect();
    let body = Body::Letters(LetterBatch::new(route.clone(), parts));
    let frame = node
        .messenger
        .frame(&Message::new(node.name.clone(), None, body))?;
    Ok(PackedFrame { frame, spans })
}
