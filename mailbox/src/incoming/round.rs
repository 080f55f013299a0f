//! One round: plan, assemble, convert, put into IN, send receipts, acknowledge.

use std::{
    collections::{HashMap, VecDeque},
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::{SubsecRound, Utc};
use towpath_bus::Ack;
use towpath_node::{Outbox, crash};
use towpath_store::Batch;
use towpath_wire::{
    Address, Body, Cause, cause,
    mail::{Heading, LetterId, LetterReceipt, LetterReceipts, Piece, Verdict},
    outbox::in_messages,
};

use super::{
    InboxArrival, LetterOrigin, MailEntry, RECEIPT_ENDING, ROUND,
    convert::{ConvertedLetter, convert},
    parts::{Reassembler, ReassemblyOutcome},
    plan::{PieceAction, plan},
    records::{ArrivalContent, delivered, forget_at},
};
use crate::mailbox::Mailbox;

/// A slow converter must not keep an urgent letter waiting for a whole round.
const LONGEST: Duration = Duration::from_millis(200);

struct ReceiveRound<'a> {
    mailbox: &'a Mailbox,
    /// By sender and id, those of this round included.
    delivered: HashMap<(Address, LetterId), LetterReceipt>,
    parts: Reassembler,
    arrivals: Vec<InboxArrival>,
    answers: HashMap<LetterOrigin, Vec<LetterReceipt>>,
    /// The receipts of the letters that this round delivers, and not of those that came again.
    taken: HashMap<LetterOrigin, Vec<LetterReceipt>>,
}

/// Deals with the entries at the front. A roll call ends a round, since it is answered for all before it.
pub(super) async fn take(mailbox: &Mailbox, entries: &mut VecDeque<MailEntry>) -> Result<()> {
    let headings = entries.iter().filter_map(|entry| match entry {
        MailEntry::Piece(_, piece) => Some(&piece.heading),
        _ => None,
    });
    let ids = Vec::from_iter(
        headings
            .take(ROUND.0)
            .flat_map(|heading| [&heading.id].into_iter().chain(&heading.after)),
    );
    let (parts, arrivals, answers, taken) = Default::default();
    let mut round = ReceiveRound {
        mailbox,
        delivered: delivered(mailbox, &ids).await?,
        parts,
        arrivals,
        answers,
        taken,
    };

    let (began, mut pieces, mut acks, mut roll) = (Instant::now(), 0, Vec::new(), None);
    while let Some(entry) = entries.pop_front_if(|entry| {
        matches!(entry, MailEntry::End(_))
            || (roll.is_none() && pieces < ROUND.0 && (pieces == 0 || began.elapsed() < LONGEST))
    }) {
        match entry {
            MailEntry::Piece(sender, piece) => {
                round.add(sender, piece).await?;
                pieces += 1;
            }
            MailEntry::Roll(sender, mark) => roll = Some((sender, mark)),
            MailEntry::End(ack) => acks.push(ack),
        }
    }
    round.finish(roll).await?;
    acks.into_iter().for_each(Ack::done);
    Ok(())
}

impl ReceiveRound<'_> {
    async fn add(&mut self, sender: LetterOrigin, piece: Piece) -> Result<()> {
        let (from, heading) = (&sender.1.from, piece.heading.clone());
        let key = |id: &LetterId| (from.clone(), id.clone());
        let receipt = match plan(
            &heading,
            |id| self.delivered.contains_key(&key(id)),
            &self.mailbox.config,
            Utc::now(),
        ) {
            PieceAction::Drop => return Ok(()),
            PieceAction::Repeat => self.delivered[&key(&heading.id)].clone(),
            PieceAction::Refuse(why) => refusal(&heading, why),
            PieceAction::Take if piece.is_whole() => {
                self.deliver(&sender, &heading, ArrivalContent::Bytes(piece.bytes))
                    .await
            }
            PieceAction::Take => match self.parts.add(self.mailbox, from, piece).await? {
                ReassemblyOutcome::Wanting => return Ok(()),
                ReassemblyOutcome::NoRoom(why) => refusal(&heading, why),
                ReassemblyOutcome::Whole(source) => self.deliver(&sender, &heading, source).await,
            },
        };
        let answers = self.answers.entry(sender).or_default();
        answers.pop_if(|last| {
            last.id == receipt.id
                && last.outcome == receipt.outcome
                && last.deadline == receipt.deadline
        });
        answers.push(receipt);
        Ok(())
    }

    async fn deliver(
        &mut self,
        sender: &LetterOrigin,
        heading: &Heading,
        source: ArrivalContent,
    ) -> LetterReceipt {
        let from = &sender.1.from;
        let mut receipt = receipt(heading, Verdict::Delivered);
        let documents = match source {
            ArrivalContent::Bytes(bytes) => {
                let ConvertedLetter {
                    files,
                    format,
                    lost,
                    failure,
                } = convert(self.mailbox, from, heading, bytes).await;
                (receipt.converted, receipt.lost, receipt.reason) = (format, lost, failure);
                files
                    .into_iter()
                    .map(|(name, bytes)| (name, ArrivalContent::Bytes(bytes)))
                    .collect()
            }
            part => {
                let too_large = cause!(
                    "too-large-to-convert",
                    "it is over 8 MiB, so the original was delivered without being converted"
                );
                receipt.reason = self.mailbox.config.converter.as_ref().map(|_| too_large);
                vec![(heading.name.clone(), part)]
            }
        };
        for (name, source) in documents {
            let is_like_a_receipt = name
                .extension()
                .eq_ignore_ascii_case(RECEIPT_ENDING.as_bytes());
            let name = if is_like_a_receipt {
                name.followed_by(".letter")
            } else {
                name
            };
            let (sender, id, receipt) = (from.clone(), heading.id.clone(), Some(receipt.clone()));
            self.arrivals.push(InboxArrival {
                sender,
                id,
                name,
                source,
                receipt,
                forget_at: forget_at(heading),
            });
        }
        self.taken
            .entry(sender.clone())
            .or_default()
            .push(receipt.clone());
        self.delivered
            .insert((from.clone(), heading.id.clone()), receipt.clone());
        receipt
    }

    async fn finish(self, roll: Option<(LetterOrigin, i64)>) -> Result<()> {
        let (mailbox, mut batch) = (self.mailbox, Batch::default());
        let unflushed = self.parts.record(mailbox, &mut batch);
        if !unflushed.is_empty() {
            crash::point("packets-written");
        }
        let message = |sender: &LetterOrigin, items, mark, lacking| {
            let (line, address) = (sender.1.clone(), mailbox.address().clone());
            Body::LetterReceipts(LetterReceipts {
                line,
                mailbox: address,
                items,
                mark,
                lacking,
            })
        };
        let taken: usize = self.taken.values().map(Vec::len).sum();
        for (sender, receipts) in self.taken {
            for items in in_messages(receipts) {
                Outbox::add(
                    &mut batch,
                    Some(&sender.0),
                    &message(&sender, items, None, Vec::new()),
                );
            }
        }
        mailbox.put_in(self.arrivals, batch, unflushed).await?;
        mailbox.received.fetch_add(taken as u64, Relaxed);

        // A sender that hears nothing calls the roll, so its receipts may be lost, and the next round need not wait for them.
        let answer = |sender: &LetterOrigin, items, mark, lacking| {
            mailbox
                .node()
                .post
                .tell(&sender.0, message(sender, items, mark, lacking));
        };
        for (sender, receipts) in self.answers {
            in_messages(receipts)
                .into_iter()
                .for_each(|items| answer(&sender, items, None, Vec::new()));
        }
        if let Some((sender, mark)) = roll {
            answer(
                &sender,
                Vec::new(),
                Some(mark),
                Reassembler::lacking(mailbox, &sender.1.from).await?,
            );
        }
        crash::point("letters-receipted");
        Ok(())
    }
}

fn receipt(heading: &Heading, outcome: Verdict) -> LetterReceipt {
    let (id, name, at) = (
        heading.id.clone(),
        heading.name.clone(),
        Utc::now().trunc_subsecs(3),
    );
    let (reason, converted, lost, deadline) = Default::default();
    LetterReceipt {
        id,
        name,
        size: heading.size,
        outcome,
        at,
        reason,
        converted,
        lost,
        deadline,
    }
}

fn refusal(heading: &Heading, why: Cause) -> LetterReceipt {
    LetterReceipt {
        reason: Some(why),
        deadline: heading.deadline,
        ..receipt(heading, Verdict::Refused)
    }
}
