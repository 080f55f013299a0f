//! One round of receiving: plan, reassemble, convert, put into IN, send receipts, acknowledge.
//!
//! The last three steps must stay in that order. A receipt lets the sender forget its letter, and
//! an acknowledgement lets the broker forget it.

use std::{
    collections::{HashMap, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::{SubsecRound, Utc};
use towpath_bus::Ack;
use towpath_node::{Outbox, crash};
use towpath_store::Batch;
use towpath_wire::{
    Address, Body, Cause, cause,
    mail::{FileName, Heading, LetterId, LetterReceipt, LetterReceipts, Piece, Verdict},
    outbox::in_messages,
};

use super::{
    convert::convert,
    plan::{PieceAction, plan},
    queue_reader::{LetterOrigin, MAX_PIECES_PER_ROUND, MailEntry, ReceivedProbe},
    reassembly::{self, Reassembler, ReassemblyOutcome},
};
use crate::{
    context::MailboxContext,
    inbox::{self, ArrivalContent, InboxArrival, RECEIPT_SUFFIX},
};

/// A round takes no further piece after this long, so that a slow converter cannot keep an urgent
/// letter waiting for a hundred conversions.
const ROUND_TIMEOUT: Duration = Duration::from_millis(200);

/// Handles the entries at the front of the list, and adds the new letters to `received_count`.
/// A delivery probe ends the round, because its reply speaks for all that came before it.
pub(super) async fn run(
    mailbox: &MailboxContext,
    entries: &mut VecDeque<MailEntry>,
    received_count: &AtomicU64,
) -> Result<()> {
    let mut round = ReceiveRound::begin(mailbox, entries).await?;
    let began = Instant::now();
    let mut pieces = 0;
    let mut acks = Vec::new();
    let mut probe = None;
    loop {
        let has_time = pieces == 0 || began.elapsed() < ROUND_TIMEOUT;
        let has_room = probe.is_none() && pieces < MAX_PIECES_PER_ROUND && has_time;
        let belongs_to_round =
            |entry: &mut MailEntry| has_room || matches!(entry, MailEntry::EndOfMessage(_));
        match entries.pop_front_if(belongs_to_round) {
            Some(MailEntry::Piece(origin, piece)) => {
                round.add_piece(origin, piece).await?;
                pieces += 1;
            }
            Some(MailEntry::Probe(received)) => probe = Some(received),
            Some(MailEntry::EndOfMessage(ack)) => acks.push(ack),
            None => break,
        }
    }
    round.finish(probe, received_count).await?;
    acks.into_iter().for_each(Ack::done);
    Ok(())
}

/// What a round has decided so far. Nothing is committed or sent before [`Self::finish`].
struct ReceiveRound<'a> {
    mailbox: &'a MailboxContext,
    /// The receipts of delivered letters, by sender and id. Includes the letters of this round.
    delivered: HashMap<(Address, LetterId), LetterReceipt>,
    reassembler: Reassembler,
    arrivals: Vec<InboxArrival>,
    /// Every receipt to send, also those for duplicates and refusals.
    receipts_for_senders: HashMap<Arc<LetterOrigin>, Vec<LetterReceipt>>,
    /// The receipts of only those letters that enter IN in this round.
    receipts_for_ledger: HashMap<Arc<LetterOrigin>, Vec<LetterReceipt>>,
}

impl<'a> ReceiveRound<'a> {
    /// Looks up, with one query, every letter and predecessor that the round can meet.
    async fn begin(mailbox: &'a MailboxContext, entries: &VecDeque<MailEntry>) -> Result<Self> {
        let mut ids = Vec::new();
        for piece in entries
            .iter()
            .filter_map(MailEntry::piece)
            .take(MAX_PIECES_PER_ROUND)
        {
            ids.push(&piece.heading.id);
            ids.extend(&piece.heading.after);
        }
        Ok(Self {
            mailbox,
            delivered: inbox::find_delivered(mailbox, &ids).await?,
            reassembler: Reassembler::default(),
            arrivals: Vec::new(),
            receipts_for_senders: HashMap::new(),
            receipts_for_ledger: HashMap::new(),
        })
    }

    async fn add_piece(&mut self, origin: Arc<LetterOrigin>, piece: Piece) -> Result<()> {
        let from = &origin.route.from;
        let heading = piece.heading.clone();
        let key = |id: &LetterId| (from.clone(), id.clone());
        let is_delivered = |id: &LetterId| self.delivered.contains_key(&key(id));
        let receipt = match plan(&heading, is_delivered, &self.mailbox.config, Utc::now()) {
            PieceAction::DropUntilPredecessorsArrive => return Ok(()),
            PieceAction::RepeatReceipt => self.delivered[&key(&heading.id)].clone(),
            PieceAction::Refuse(why) => refusal_receipt(&heading, why),
            PieceAction::Accept if piece.is_whole() => {
                self.deliver(&origin, &heading, ArrivalContent::Bytes(piece.bytes))
                    .await
            }
            PieceAction::Accept => match self.reassembler.add(self.mailbox, from, piece).await? {
                ReassemblyOutcome::Incomplete => return Ok(()),
                ReassemblyOutcome::NoRoom(why) => refusal_receipt(&heading, why),
                ReassemblyOutcome::Complete(content) => {
                    self.deliver(&origin, &heading, content).await
                }
            },
        };
        // Each piece of a refused or duplicate letter yields the same receipt, and one is enough.
        let receipts = self.receipts_for_senders.entry(origin).or_default();
        receipts.pop_if(|last| {
            last.id == receipt.id
                && last.outcome == receipt.outcome
                && last.deadline == receipt.deadline
        });
        receipts.push(receipt);
        Ok(())
    }

    /// Converts a complete letter, adds its files to the round, and returns its receipt.
    async fn deliver(
        &mut self,
        origin: &Arc<LetterOrigin>,
        heading: &Heading,
        content: ArrivalContent,
    ) -> LetterReceipt {
        let from = &origin.route.from;
        let mut receipt = new_receipt(heading, Verdict::Delivered);
        let files = match content {
            ArrivalContent::Bytes(bytes) => {
                let converted = convert(self.mailbox, from, heading, bytes).await;
                receipt.converted = converted.format;
                receipt.lost = converted.losses;
                receipt.reason = converted.failure;
                let files = converted.files.into_iter();
                files
                    .map(|(name, bytes)| (name, ArrivalContent::Bytes(bytes)))
                    .collect()
            }
            work_file @ ArrivalContent::WorkFile { .. } => {
                if self.mailbox.config.converter.is_some() {
                    receipt.reason = Some(cause!(
                        "too-large-to-convert",
                        "it is over 8 MiB, so the original was delivered without being converted"
                    ));
                }
                vec![(heading.name.clone(), work_file)]
            }
        };
        for (name, content) in files {
            self.arrivals.push(InboxArrival {
                sender: from.clone(),
                id: heading.id.clone(),
                name: unlike_a_receipt(name),
                content,
                receipt: Some(receipt.clone()),
                forget_at: inbox::forget_at(heading),
            });
        }
        let for_ledger = self.receipts_for_ledger.entry(origin.clone()).or_default();
        for_ledger.push(receipt.clone());
        self.delivered
            .insert((from.clone(), heading.id.clone()), receipt.clone());
        receipt
    }

    /// Makes the round durable, and then answers the senders.
    async fn finish(self, probe: Option<ReceivedProbe>, received_count: &AtomicU64) -> Result<()> {
        let mailbox = self.mailbox;
        let mut batch = Batch::default();
        let unflushed = self.reassembler.save(mailbox, &mut batch);
        if !unflushed.is_empty() {
            crash::point("packets-written");
        }
        let received: usize = self.receipts_for_ledger.values().map(Vec::len).sum();
        for (origin, receipts) in self.receipts_for_ledger {
            for items in in_messages(receipts) {
                let body = Body::LetterReceipts(receipts_message(mailbox, &origin, items));
                Outbox::add(&mut batch, Some(&origin.node), &body);
            }
        }
        inbox::add(mailbox, self.arrivals, batch, unflushed).await?;
        received_count.fetch_add(received as u64, Relaxed);

        for (origin, receipts) in self.receipts_for_senders {
            for items in in_messages(receipts) {
                send_reply(mailbox, &origin, receipts_message(mailbox, &origin, items));
            }
        }
        if let Some(probe) = probe {
            answer_probe(mailbox, probe).await?;
        }
        crash::point("letters-receipted");
        Ok(())
    }
}

/// Confirms that all before the probe is handled, and lists the missing parts of large letters.
async fn answer_probe(mailbox: &MailboxContext, probe: ReceivedProbe) -> Result<()> {
    let origin = &probe.origin;
    let reply = LetterReceipts {
        mark: Some(probe.publish_offset),
        lacking: reassembly::missing_ranges(mailbox, &origin.route.from).await?,
        ..receipts_message(mailbox, origin, Vec::new())
    };
    send_reply(mailbox, origin, reply);
    Ok(())
}

/// Sends without waiting for the broker. A reply may be lost, since a sender that gets none sends a
/// delivery probe.
fn send_reply(mailbox: &MailboxContext, origin: &LetterOrigin, reply: LetterReceipts) {
    mailbox
        .node()
        .post
        .tell(&origin.node, Body::LetterReceipts(reply));
}

fn receipts_message(
    mailbox: &MailboxContext,
    origin: &LetterOrigin,
    items: Vec<LetterReceipt>,
) -> LetterReceipts {
    LetterReceipts {
        line: origin.route.clone(),
        mailbox: mailbox.address().clone(),
        items,
        mark: None,
        lacking: Vec::new(),
    }
}

fn new_receipt(heading: &Heading, outcome: Verdict) -> LetterReceipt {
    LetterReceipt {
        id: heading.id.clone(),
        name: heading.name.clone(),
        size: heading.size,
        outcome,
        at: Utc::now().trunc_subsecs(3),
        reason: None,
        converted: None,
        lost: Vec::new(),
        deadline: None,
    }
}

/// A refusal repeats the letter's deadline, so that it cannot end a later retry of the letter.
fn refusal_receipt(heading: &Heading, why: Cause) -> LetterReceipt {
    LetterReceipt {
        reason: Some(why),
        deadline: heading.deadline,
        ..new_receipt(heading, Verdict::Refused)
    }
}

/// Renames a letter that the user's program would mistake for a receipt file.
fn unlike_a_receipt(name: FileName) -> FileName {
    if name
        .extension()
        .eq_ignore_ascii_case(RECEIPT_SUFFIX.as_bytes())
    {
        name.followed_by(".letter")
    } else {
        name
    }
}
