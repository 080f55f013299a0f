//! How far letters have come, for the monitor and for whoever asks.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use towpath_node::Outbox;
use towpath_store::Batch;
use towpath_wire::{
    Body,
    mail::{LetterId, Recipient, Stage, Step, Trail, Trails},
    outbox::in_messages,
};

use super::{
    copies::MailDelivery,
    letters::{OutgoingLetter, StoredLetter},
};
use crate::{mailbox::Mailbox, time};

impl OutgoingLetter {
    fn fault_step(&self) -> Option<Step> {
        let reason = Some(self.fault.clone()?);
        Some(Step {
            to: None,
            stage: Stage::Failed,
            at: time(self.taken_at),
            reason,
            receipt_from: None,
        })
    }

    fn trail(&self, steps: Vec<Step>) -> Trail {
        Trail {
            id: self.id.clone(),
            name: self.name.to_string(),
            size: self.size,
            taken_at: time(self.taken_at),
            priority: self.priority,
            kind: self.kind.clone(),
            flight: self.flight.clone(),
            awbs: self.awbs.clone(),
            steps: self.fault_step().into_iter().chain(steps).collect(),
        }
    }
}

impl MailDelivery {
    fn step(&self) -> Step {
        Step {
            to: Some(self.recipient.clone()),
            stage: self.stage,
            at: time(self.at),
            reason: self.reason.clone(),
            receipt_from: None,
        }
    }

    /// A gateway's receipt has the gateway's address, so the trail goes on under that.
    fn steps(&self, receipt_from: Option<Recipient>) -> Vec<Step> {
        let (own, gateway) = (self.step(), Some(self.address.clone()));
        match own.to == gateway {
            true => vec![Step {
                receipt_from,
                ..own
            }],
            false => vec![
                Step {
                    stage: Stage::Forwarded,
                    at: time(self.taken_at + 1),
                    reason: Some(self.address.to_string().into()),
                    ..own.clone()
                },
                Step {
                    to: gateway,
                    receipt_from,
                    ..own
                },
            ],
        }
    }
}

impl Mailbox {
    /// Has the batch tell the ledger of these copies as they are now, and of the faults of these letters.
    pub(super) fn add_trails<'a>(
        &self,
        batch: &mut Batch,
        records: impl IntoIterator<Item = &'a StoredLetter>,
        copies: impl IntoIterator<Item = &'a MailDelivery>,
    ) {
        self.add_trails_with_receipts(batch, records, copies.into_iter().map(|copy| (copy, None)));
    }

    /// As [`Self::add_trails`], with the recipient whose receipt has closed each copy.
    pub(super) fn add_trails_with_receipts<'a>(
        &self,
        batch: &mut Batch,
        records: impl IntoIterator<Item = &'a StoredLetter>,
        copies: impl IntoIterator<Item = (&'a MailDelivery, Option<Recipient>)>,
    ) {
        let mut steps = HashMap::<_, Vec<_>>::new();
        for (copy, receipt_from) in copies {
            steps
                .entry(copy.letter)
                .or_default()
                .extend(copy.steps(receipt_from));
        }
        let trails = records.into_iter().map(|record| {
            record
                .letter
                .trail(steps.remove(&record.seq).unwrap_or_default())
        });
        for letters in in_messages(trails.filter(|trail| !trail.steps.is_empty())) {
            Outbox::add(
                batch,
                None,
                &Body::Trails(Trails {
                    from: self.address().clone(),
                    letters,
                }),
            );
        }
    }

    /// With the latest step for each recipient. A file that was split has the steps of all its messages.
    pub(crate) async fn trail(&self, id: &LetterId) -> Result<Option<Trail>> {
        let mut tries = self.out.letters.with_id(id).await?;
        let Some(letter) = tries.last().map(|record| record.letter.clone()) else {
            return Ok(None);
        };
        if letter.messages > 0 {
            tries = self.out.letters.messages_of(id).await?;
        }
        let letters: HashMap<_, _> = tries
            .iter()
            .map(|record| (record.seq, &record.letter))
            .collect();
        let mut copies = self
            .out
            .deliveries
            .of_letters(tries.iter().map(|record| record.seq))
            .await?;
        let mut seen = HashSet::new();
        copies.reverse();
        copies.retain(|copy| seen.insert((&letters[&copy.letter].id, copy.recipient.clone())));
        let mut steps = Vec::from_iter(
            copies
                .iter()
                .rev()
                .map(|copy| (letters[&copy.letter], copy.step())),
        );
        if letter.messages > 0 {
            let mut seen = HashSet::new();
            let latest = tries
                .iter()
                .rev()
                .map(|record| &record.letter)
                .filter(|message| seen.insert(&message.id));
            steps.extend(latest.filter_map(|message| Some((message, message.fault_step()?))));
            for (message, step) in &mut steps {
                step.reason = step.reason.take().map(|reason| reason.about(&message.name));
            }
        }
        Ok(Some(
            letter.trail(steps.into_iter().map(|(_, step)| step).collect()),
        ))
    }
}
