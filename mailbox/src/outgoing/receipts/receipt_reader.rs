//! The task that reads a mailbox's queue of receipts, which also brings the replies to its probes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use towpath_messaging::{IncomingBatch, QueueEvent, QueueReader};
use towpath_runtime::time::{Instant, timeout, timeout_at};
use towpath_runtime::{Periodic, crash, lock};
use towpath_store::{Batch, now};
use towpath_wire::mail::{LetterReceipt, LetterStage};
use towpath_wire::{Address, Body, Message, Queue};

use super::expiry::expire_overdue;
use super::matching::{ClosedDelivery, ReceiptMessage, match_receipts};
use crate::inbox::{self, ArrivalContent, InboxArrival, RECEIPT_SUFFIX};
use crate::outgoing::resend::requeue::requeue_lost;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::delivery_table::DeliveryTable;
use crate::outgoing::state::letter::{OutgoingLetter, letters_by_seq};
use crate::outgoing::trails;

/// How often deadlines are checked, with a connection to the broker and without one.
const EXPIRY_SCHEDULE: Periodic = Periodic::every(Duration::from_secs(1));
const OFFLINE_EXPIRY_SCHEDULE: Periodic = Periodic::every(Duration::from_secs(3));
/// The queue counts as drained when no message has come for this long.
const QUIET_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGES_PER_ROUND: usize = 16;

pub(crate) async fn run(sender: Arc<MailSender>) -> Result<()> {
    let mailbox = &sender.mailbox;
    let node = mailbox.node();
    let queue = Queue::letter_receipts(&node.name, mailbox.address());
    let mut reader = QueueReader::new(&node.messenger, queue, MAX_MESSAGES_PER_ROUND);
    loop {
        sender.reading_receipts.send_replace(false);
        expire_until_connected(&sender).await?;
        mailbox.wait_until_registered().await?;
        // The reader is closed here, so its next event is that the queue is open.
        reader.next().await?;
        lock(&sender.probes).reset_all();
        sender.reading_receipts.send_replace(true);
        read_until_closed(&sender, &mut reader).await?;
    }
}

/// Waits for the broker. Deadlines pass while it is away, too.
async fn expire_until_connected(sender: &MailSender) -> Result<()> {
    let bus = sender.mailbox.node().messenger.bus();
    let mut next_expiry = OFFLINE_EXPIRY_SCHEDULE.next_run(Instant::now());
    while timeout_at(next_expiry, bus.connected()).await.is_err() {
        let began = Instant::now();
        expire_overdue(sender).await?;
        next_expiry = OFFLINE_EXPIRY_SCHEDULE.next_run(began);
    }
    Ok(())
}

/// Handles rounds of receipts, and checks the deadlines between them.
async fn read_until_closed(sender: &MailSender, reader: &mut QueueReader) -> Result<()> {
    let mut next_expiry = EXPIRY_SCHEDULE.next_run(Instant::now());
    loop {
        let round = match timeout(QUIET_TIMEOUT, reader.next()).await {
            Ok(event) => match event? {
                QueueEvent::Batch(round) => round,
                QueueEvent::Opened => continue,
                QueueEvent::Closed => return Ok(()),
            },
            Err(_) => IncomingBatch(Vec::new()),
        };
        // After a full round more receipts may be waiting, and show that a letter was in time.
        let is_queue_drained = round.0.len() < MAX_MESSAGES_PER_ROUND;
        handle_round(sender, round).await?;
        let now = Instant::now();
        if is_queue_drained && now >= next_expiry {
            expire_overdue(sender).await?;
            next_expiry = EXPIRY_SCHEDULE.next_run(now);
        }
    }
}

/// Commits the receipts, then acts on the replies to probes, and then acknowledges. The receipts
/// come first, or else their letters would be taken for lost.
async fn handle_round(sender: &MailSender, round: IncomingBatch) -> Result<()> {
    let address = sender.mailbox.address();
    let what = format!("mailbox {address}: a receipt");
    let valid = round.valid_messages(&what);
    let messages = Vec::from_iter(valid.filter_map(|message| receipts_in(message, address)));
    let ids = Vec::from_iter(
        messages
            .iter()
            .flat_map(|message| &message.body.items)
            .map(|receipt| &receipt.id),
    );
    if !ids.is_empty() {
        let deliveries = sender.deliveries.with_ids(&ids).await?;
        let closed = match_receipts(deliveries, &messages, now());
        if !closed.is_empty() {
            commit_closed(sender, closed).await?;
        }
    }
    for ReceiptMessage { body, .. } in &messages {
        if let Some(publish_offset) = body.probe_id {
            requeue_lost(sender, &body.route, publish_offset, &body.missing).await?;
        }
    }
    round.acknowledge();
    Ok(())
}

/// Returns `None` for anything but receipts for the letters of the mailbox at `address`.
fn receipts_in(message: &Message, address: &Address) -> Option<ReceiptMessage> {
    match &message.body {
        Body::LetterReceipts(body) if body.route.from == *address => Some(ReceiptMessage {
            node: message.source.clone(),
            body: body.clone(),
        }),
        _ => None,
    }
}

/// Saves ended deliveries in one commit with their trails and their receipt files in IN.
async fn commit_closed(sender: &MailSender, closed: Vec<ClosedDelivery>) -> Result<()> {
    let mailbox = &sender.mailbox;
    let letter_seqs = closed.iter().map(|closed| closed.delivery.letter_seq);
    let stored = sender.letters.with_seqs(letter_seqs).await?;
    let letters = letters_by_seq(&stored);
    let mut receipt_files = Vec::new();
    let mut deliveries = Vec::new();
    let mut for_ledger = Vec::new();
    for ClosedDelivery {
        delivery,
        receipt_from,
        receipt,
    } in closed
    {
        // The recipient also reports to the ledger, unless it is a third party's program. With the
        // receipt's own time, the ledger sees the two reports as one step.
        let as_received = MailDelivery {
            stage_since: receipt.at.timestamp_millis(),
            ..delivery.clone()
        };
        for_ledger.push((as_received, receipt_from.clone()));
        if let Some(letter) = letters.get(&delivery.letter_seq)
            && letter.wants_receipts
        {
            let file = ReceiptFile {
                from: mailbox.address(),
                to: &delivery.recipient,
                mailbox: &receipt_from.mailbox,
                // The user knows the letter by its own id and name, and not by a gateway's.
                receipt: LetterReceipt {
                    id: letter.id.clone(),
                    name: letter.name.clone(),
                    deadline: None,
                    ..receipt
                },
            };
            receipt_files.push(file.to_arrival(letter)?);
        }
        deliveries.push(delivery);
    }

    let mut batch = Batch::from([DeliveryTable::close(&deliveries)]);
    let for_ledger = for_ledger
        .iter()
        .map(|(delivery, receipt_from)| (delivery, Some(receipt_from.clone())));
    trails::report_with_receipts(&mut batch, mailbox.address(), &stored, for_ledger);
    inbox::add(mailbox, receipt_files, batch, Vec::new()).await?;
    crash::point("receipts-taken");

    let delivered = deliveries
        .iter()
        .filter(|delivery| delivery.stage == LetterStage::Delivered)
        .count();
    sender.delivered_count.fetch_add(delivered as u64, Relaxed);
    sender.wake_archiver.notify_one();
    Ok(())
}

/// The JSON in a receipt file in IN.
#[derive(Serialize)]
struct ReceiptFile<'a> {
    from: &'a Address,
    to: &'a Address,
    /// The mailbox that received the letter. It differs from `to` for an alias and for a gateway.
    mailbox: &'a Address,
    #[serde(flatten)]
    receipt: LetterReceipt,
}

impl ReceiptFile<'_> {
    fn to_arrival(&self, letter: &OutgoingLetter) -> Result<InboxArrival> {
        let json = serde_json::to_string(self)? + "\n";
        Ok(InboxArrival {
            sender: self.mailbox.clone(),
            id: letter.id.clone(),
            name: letter
                .name
                .with_suffix(&format!(".{}{RECEIPT_SUFFIX}", self.to)),
            content: ArrivalContent::Bytes(json.into()),
            receipt: None,
            // A receipt file needs no record against duplicates, since a delivery ends only once.
            forget_at: now(),
        })
    }
}
