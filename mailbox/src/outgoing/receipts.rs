//! Closes copies: by their receipts, or when their deadline has passed.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::SecondsFormat;
use futures_util::StreamExt;
use serde::Serialize;
use tokio::time::timeout;
use towpath_node::{Incoming, crash, lock};
use towpath_store::{Batch, now};
use towpath_wire::{
    Address, Body, Message, Name, Queue, cause,
    mail::{LetterReceipt, LetterReceipts, Recipient, Stage, Verdict},
};

use super::copies::{DeliveryTable, MailDelivery};
use crate::{
    incoming::{InboxArrival, RECEIPT_ENDING},
    mailbox::Mailbox,
    time,
};

const TICK: Duration = Duration::from_secs(1);
/// Messages of receipts that are taken in one round.
const ROUND: usize = 16;

/// What a receipt's file holds.
#[derive(Serialize)]
struct ReceiptFile<'a> {
    from: &'a Address,
    to: &'a Address,
    /// The one that took it. It differs from `to` for an alias and for a gateway.
    mailbox: &'a Address,
    #[serde(flatten)]
    receipt: LetterReceipt,
}

/// A copy as a receipt leaves it.
struct ClosedDelivery {
    copy: MailDelivery,
    by: Recipient,
    receipt: LetterReceipt,
}

pub(crate) async fn run(mailbox: Arc<Mailbox>) -> Result<()> {
    let (out, node) = (&mailbox.out, mailbox.node());
    let queue = Queue::letter_receipts(&node.name, mailbox.address());
    loop {
        out.listening.send_replace(false);
        while timeout(3 * TICK, node.post.bus().connected())
            .await
            .is_err()
        {
            mailbox.expire().await?;
        }
        mailbox.until_registered().await?;
        let mut groups = node.post.listen(&queue).await?.ready_chunks(ROUND);
        lock(&out.calls).clear();
        out.listening.send_replace(true);
        let mut expired_at = Instant::now();
        while let Some(group) = timeout(TICK, groups.next())
            .await
            .unwrap_or(Some(Vec::new()))
        {
            // A receipt that is waiting may show that a letter was in time.
            let is_drained = group.len() < ROUND;
            mailbox.take_receipts(group).await?;
            if is_drained && expired_at.elapsed() >= TICK {
                mailbox.expire().await?;
                expired_at = Instant::now();
            }
        }
    }
}

impl Mailbox {
    async fn take_receipts(&self, group: Vec<Incoming>) -> Result<()> {
        let messages =
            Vec::from_iter(
                group
                    .iter()
                    .filter_map(|delivery| match delivery.message.clone() {
                        Ok(Message {
                            source,
                            body: Body::LetterReceipts(receipts),
                            ..
                        }) => (receipts.line.from == *self.address()).then_some((source, receipts)),
                        other => {
                            other.err().inspect(|why| {
                                tracing::warn!(
                                    "mailbox {}: a receipt was ignored: {why}",
                                    self.address()
                                )
                            });
                            None
                        }
                    }),
            );
        let closed = self.closed_by(&messages).await?;
        if !closed.is_empty() {
            self.close_with_receipts(closed).await?;
        }
        for (
            _,
            LetterReceipts {
                line,
                mark,
                lacking,
                ..
            },
        ) in &messages
        {
            if let Some(mark) = mark {
                self.post_again(line, *mark, lacking).await?;
            }
        }
        group.into_iter().for_each(|delivery| delivery.ack.done());
        Ok(())
    }

    /// The copies that these receipts close. Each message comes with the node that has sent it.
    async fn closed_by(&self, messages: &[(Name, LetterReceipts)]) -> Result<Vec<ClosedDelivery>> {
        let receipts = messages.iter().flat_map(|(_, message)| &message.items);
        let ids = Vec::from_iter(receipts.map(|receipt| &receipt.id));
        // Only the latest try for each recipient counts. A gateway may take one letter for several.
        let mut latest = HashMap::<_, HashMap<_, _>>::new();
        if !ids.is_empty() {
            for copy in self.out.deliveries.with_ids(&ids).await? {
                latest
                    .entry((copy.id.clone(), copy.address.clone()))
                    .or_default()
                    .insert(copy.recipient.clone(), copy);
            }
        }
        let mut closed = Vec::new();
        for (node, message) in messages {
            for receipt in &message.items {
                let copies = latest.get_mut(&(receipt.id.clone(), message.line.address.clone()));
                for copy in copies.into_iter().flat_map(HashMap::values_mut) {
                    let stage = match receipt.outcome {
                        Verdict::Delivered if copy.stage != Stage::Delivered => Stage::Delivered,
                        Verdict::Refused
                            if copy.is_open() && receipt.deadline == Some(time(copy.deadline)) =>
                        {
                            Stage::Failed
                        }
                        _ => continue,
                    };
                    *copy = copy.clone().moved_on(
                        stage,
                        receipt.reason.as_ref().map(|why| why.shortened(1000)),
                    );
                    let by = Recipient {
                        node: node.clone(),
                        mailbox: message.mailbox.clone(),
                    };
                    closed.push(ClosedDelivery {
                        copy: copy.clone(),
                        by,
                        receipt: receipt.clone(),
                    });
                }
            }
        }
        Ok(closed)
    }

    async fn close_with_receipts(&self, closed: Vec<ClosedDelivery>) -> Result<()> {
        let records = self
            .out
            .letters
            .numbered(closed.iter().map(|closed| closed.copy.letter))
            .await?;
        let letters: HashMap<_, _> = records
            .iter()
            .map(|record| (record.seq, &record.letter))
            .collect();
        let (mut files, mut copies, mut for_monitor) = (Vec::new(), Vec::new(), Vec::new());
        for ClosedDelivery { copy, by, receipt } in closed {
            // A recipient tells the ledger too, unless it is a program. The receipt's time makes the two reports one step.
            for_monitor.push((
                MailDelivery {
                    at: receipt.at.timestamp_millis(),
                    ..copy.clone()
                },
                by.clone(),
            ));
            if let Some(letter) = letters
                .get(&copy.letter)
                .filter(|letter| letter.wants_receipts)
            {
                let receipt = LetterReceipt {
                    id: letter.id.clone(),
                    name: letter.name.clone(),
                    deadline: None,
                    ..receipt
                };
                let file = ReceiptFile {
                    from: self.address(),
                    to: &copy.recipient,
                    mailbox: &by.mailbox,
                    receipt,
                };
                let name = letter
                    .name
                    .followed_by(&format!(".{}{RECEIPT_ENDING}", copy.recipient));
                let bytes = (serde_json::to_string(&file)? + "\n").into();
                files.push(InboxArrival::receipt(
                    by.mailbox,
                    letter.id.clone(),
                    name,
                    bytes,
                    now(),
                ));
            }
            copies.push(copy);
        }
        let mut batch = Batch::from([DeliveryTable::close(&copies)]);
        let for_monitor = for_monitor
            .iter()
            .map(|(copy, by)| (copy, Some(by.clone())));
        self.add_trails_with_receipts(&mut batch, &records, for_monitor);
        self.put_in(files, batch, Vec::new()).await?;
        crash::point("receipts-taken");
        self.out.delivered.fetch_add(
            copies
                .iter()
                .filter(|copy| copy.stage == Stage::Delivered)
                .count() as u64,
            Relaxed,
        );
        self.out.to_file.notify_one();
        Ok(())
    }

    /// Fails the copies whose deadline has passed. It asks the state only when one may have.
    async fn expire(&self) -> Result<()> {
        let first_deadline = &self.out.first_deadline;
        if now() < first_deadline.load(SeqCst) {
            return Ok(());
        }
        self.fail_overdue().await?;
        // A letter that is entered from here on lowers it again by itself.
        first_deadline.store(i64::MAX, SeqCst);
        let found = self.out.deliveries.first_deadline().await;
        first_deadline.fetch_min(
            found.as_ref().map_or(0, |found| found.unwrap_or(i64::MAX)),
            SeqCst,
        );
        found.map(drop)
    }

    async fn fail_overdue(&self) -> Result<()> {
        while let overdue @ [_, ..] = &self.out.deliveries.overdue(2000).await?[..] {
            let failed = Vec::from_iter(overdue.iter().cloned().map(|copy| {
                let (deadline, address) = (time(copy.deadline).to_rfc3339_opts(SecondsFormat::Secs, true), &copy.address);
                let what = match copy.mark {
                    Some(_) => cause!("no-receipt-came", "no receipt has come"),
                    None => cause!("broker-has-not-taken", "the broker has not taken it"),
                };
                let why = cause!("letter-expired", "its deadline passed at {deadline}, and {what}; check that the broker and {address} are running, or raise `deadline`", deadline, what, address);
                copy.moved_on(Stage::Failed, Some(why))
            }));
            let records = self
                .out
                .letters
                .numbered(failed.iter().map(|copy| copy.letter))
                .await?;
            let mut batch = Batch::from([DeliveryTable::close(&failed)]);
            self.add_trails(&mut batch, &records, &failed);
            self.store().commit(batch).await?;
            self.out.to_file.notify_one();
            self.out.to_post.notify_one();
        }
        Ok(())
    }
}
