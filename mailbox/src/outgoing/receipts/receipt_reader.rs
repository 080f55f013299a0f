//! The task that reads a mailbox's queue of receipts, which also brings the replies to its probes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use serde::Serialize;
use towpath_messaging::Incoming;
use towpath_runtime::time::{Instant, timeout};
use towpath_runtime::{crash, lock};
use towpath_store::{Batch, now};
use towpath_wire::mail::{LetterReceipt, LetterStage};
use towpath_wire::{Address, Body, Message, Queue};

use super::expiry::expire_overdue;
use super::matching::{ClosedDelivery, ReceiptMessage, match_receipts};
use crate::inbox::{
    ArrivalContent, InboxArrival, RECEIPT_SUFFIX, {self},
};
use crate::outgoing::resend::requeue::requeue_lost;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::delivery_table::DeliveryTable;
use crate::outgoing::state::letter::{OutgoingLetter, letters_by_seq};
use crate::outgoing::trails;

/// How often deadlines are checked, with a connection to the broker and without one.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
const OFFLINE_EXPIRY_INTERVAL: Duration = Duration::from_secs(3);
const MAX_MESSAGES_PER_ROUND: usize = 16;

pub(crate) async fn run(sender: Arc<MailSender>) -> Result<()> {
    let mailbox = &sender.mailbox;
    let node = mailbox.node();
    let queue = Queue::letter_receipts(&node.name, mailbox.address());
    loop {
        sender.reading_receipts.send_replace(false);
        while timeout(OFFLINE_EXPIRY_INTERVAL, node.messenger.bus().connected())
            .await
            .is_err()
        {
            expire_overdue(&sender).await?;
        }
        mailbox.wait_until_registered().await?;
        let mut rounds = node
            .messenger
            .listen(&queue)
            .await?
            .ready_chunks(MAX_MESSAGES_PER_ROUND);
        lock(&sender.probes).reset_all();
        sender.reading_receipts.send_replace(true);

        let mut last_expiry = Instant::now();
        loop {
            let round = match timeout(EXPIRY_INTERVAL, rounds.next()).await {
                Ok(Some(round)) => round,
                Ok(None) => break,
                Err(_) => Vec::new(),
            };
            // After a full round more receipts may be waiting, and show that a letter was in time.
            let is_queue_drained = round.len() < MAX_MESSAGES_PER_ROUND;
            handle_round(&sender, round).await?;
            if is_queue_drained && last_expiry.elapsed() >= EXPIRY_INTERVAL {
                expire_overdue(&sender).await?;
                last_expiry = Instant::now();
            }
        }
    }
}

/// Commits the receipts, then acts on the replies to probes, and then acknowledges. The receipts
/// come first, or else their letters would be taken for lost.
async fn handle_round(sender: &MailSender, round: Vec<Incoming>) -> Result<()> {
    let address = sender.mailbox.address();
    let messages = Vec::from_iter(
        round
            .iter()
            .filter_map(|incoming| decode(address, incoming)),
    );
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
    for incoming in round {
        incoming.ack.done();
    }
    Ok(())
}

/// Returns `None` for anything but receipts for the letters of the mailbox at `address`.
fn decode(address: &Address, incoming: &Incoming) -> Option<ReceiptMessage> {
    match incoming.message.clone() {
        Ok(Message {
            source,
            body: Body::LetterReceipts(body),
            ..
        }) if body.route.from == *address => Some(ReceiptMessage { node: source, body }),
        Ok(_) => None,
        Err(why) => {
            tracing::warn!("mailbox {address}: a receipt was ignored: {why}");
            None
        }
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
