//! One round of receiving: plan, reassemble, convert, put into IN, send receipts, acknowledge.
//!
//! The last three steps must stay in that order. A receipt lets the sender forget its letter, and
//! an acknowledgement lets the broker forget it.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use chrono::{SubsecRound, Utc};
use towpath_bus::Ack;
use towpath_messaging::Outbox;
use towpath_runtime::crash;
use towpath_runtime::time::Instant;
use towpath_store::Batch;
use towpath_wire::mail::{
    FileName, LetterHeader, LetterId, LetterOutcome, LetterPart, LetterReceipt, LetterReceipts,
};
use towpath_wire::outbox::split_into_messages;
use towpath_wire::{Address, Body, Cause, cause};

use super::convert::convert;
use super::plan::{PartAction, plan};
use super::queue_reader::{LetterOrigin, MAX_PARTS_PER_ROUND, MailEntry, ReceivedProbe};
use super::reassembly::{self, Reassembler, ReassemblyOutcome};
use crate::context::MailboxContext;
use crate::inbox::{self, ArrivalContent, InboxArrival, RECEIPT_SUFFIX};

/// A round takes no further part after this long, so that a slow converter cannot keep an urgent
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
    let mut parts = 0;
    let mut acks = Vec::new();
    let mut probe = None;
    loop {
        let has_time = parts == 0 || began.elapsed() < ROUND_TIMEOUT;
        let has_room = probe.is_none() && parts < MAX_PARTS_PER_ROUND && has_time;
        let belongs_to_round =
            |entry: &mut MailEntry| has_room || matches!(entry, MailEntry::EndOfMessage(_));
        match entries.pop_front_if(belongs_to_round) {
            Some(MailEntry::Part(origin, part)) => {
                round.add_part(origin, part).await?;
                parts += 1;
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
        for part in entries
            .iter()
            .filter_map(MailEntry::part)
            .take(MAX_PARTS_PER_ROUND)
        {
            ids.push(&part.header.id);
            ids.extend(&part.header.predecessors);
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

    async fn add_part(&mut self, origin: Arc<LetterOrigin>, part: LetterPart) -> Result<()> {
        let from = &origin.route.from;
        let header = part.header.clone();
        let key = |id: &LetterId| (from.clone(), id.clone());
        let is_delivered = |id: &LetterId| self.delivered.contains_key(&key(id));
        let receipt = match plan(&header, is_delivered, &self.mailbox.config, Utc::now()) {
            PartAction::DropUntilPredecessorsArrive => return Ok(()),
            PartAction::RepeatReceipt => self.delivered[&key(&header.id)].clone(),
            PartAction::Refuse(why) => refusal_receipt(&header, why),
            PartAction::Accept if part.is_whole() => {
                self.deliver(&origin, &header, ArrivalContent::Bytes(part.bytes))
                    .await
            }
            PartAction::Accept => match self.reassembler.add(self.mailbox, from, part).await? {
                ReassemblyOutcome::Incomplete => return Ok(()),
                ReassemblyOutcome::NoRoom(why) => refusal_receipt(&header, why),
                ReassemblyOutcome::Complete(content) => {
                    self.deliver(&origin, &header, content).await
                }
            },
        };
        // Each part of a refused or duplicate letter yields the same receipt, and one is enough.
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
        header: &LetterHeader,
        content: ArrivalContent,
    ) -> LetterReceipt {
        let from = &origin.route.from;
        let mut receipt = new_receipt(header, LetterOutcome::Delivered);
        let files = match content {
            ArrivalContent::Bytes(bytes) => {
                let converted = convert(self.mailbox, from, header, bytes).await;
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
                vec![(header.name.clone(), work_file)]
            }
        };
        for (name, content) in files {
            self.arrivals.push(InboxArrival {
                sender: from.clone(),
                id: header.id.clone(),
                name: unlike_a_receipt(name),
                content,
                receipt: Some(receipt.clone()),
                forget_at: inbox::forget_at(header),
            });
        }
        let for_ledger = self.receipts_for_ledger.entry(origin.clone()).or_default();
        for_ledger.push(receipt.clone());
        self.delivered
            .insert((from.clone(), header.id.clone()), receipt.clone());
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
            for items in split_into_messages(receipts) {
                let body = Body::LetterReceipts(receipts_message(mailbox, &origin, items));
                Outbox::add(&mut batch, Some(&origin.node), &body);
            }
        }
        inbox::add(mailbox, self.arrivals, batch, unflushed).await?;
        received_count.fetch_add(received as u64, Relaxed);

        for (origin, receipts) in self.receipts_for_senders {
            for items in split_into_messages(receipts) {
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
        probe_id: Some(probe.publish_offset),
        missing: reassembly::missing_ranges(mailbox, &origin.route.from).await?,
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
        .messenger
        .send_best_effort(&origin.node, Body::LetterReceipts(reply));
}

fn receipts_message(
    mailbox: &MailboxContext,
    origin: &LetterOrigin,
    items: Vec<LetterReceipt>,
) -> LetterReceipts {
    LetterReceipts {
        route: origin.route.clone(),
        mailbox: mailbox.address().clone(),
        items,
        probe_id: None,
        missing: Vec::new(),
    }
}

fn new_receipt(header: &LetterHeader, outcome: LetterOutcome) -> LetterReceipt {
    LetterReceipt {
        id: header.id.clone(),
        name: header.name.clone(),
        size: header.size,
        outcome,
        at: Utc::now().trunc_subsecs(3),
        reason: None,
        converted: None,
        lost: Vec::new(),
        deadline: None,
    }
}

/// A refusal repeats the letter's deadline, so that it cannot end a later retry of the letter.
fn refusal_receipt(header: &LetterHeader, why: Cause) -> LetterReceipt {
    LetterReceipt {
        reason: Some(why),
        deadline: header.deadline,
        ..new_receipt(header, LetterOutcome::Refused)
    }
}

/// Renames a letter that the user's program would mistake for a receipt file.
fn unlike_a_receipt(name: FileName) -> FileName {
    if name
        .extension()
        .eq_ignore_ascii_case(RECEIPT_SUFFIX.as_bytes())
    {
        name.with_suffix(".letter")
    } else {
        name
    }
}
