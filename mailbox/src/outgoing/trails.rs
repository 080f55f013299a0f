//! Reports how far letters have come: to the monitor's ledger, to `towpath send` and to the API.
//!
//! A *trail* describes a letter, with a step for each of its deliveries. It never has the content.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use towpath_messaging::Outbox;
use towpath_store::{Batch, datetime_from_millis};
use towpath_wire::mail::{
    LetterId, LetterStage, LetterTrail, ReceiptOrigin, TrailBatch, TrailStep,
};
use towpath_wire::outbox::split_into_messages;
use towpath_wire::{Address, Body};

use super::sender::MailSender;
use super::state::delivery::MailDelivery;
use super::state::letter::{OutgoingLetter, OutgoingLetterRow, letters_by_seq};

/// Adds messages for the ledger to the batch: the present stage of these deliveries, and the faults
/// of these letters. `letters` must include the letter of every delivery.
pub(super) fn report<'a>(
    batch: &mut Batch,
    from: &Address,
    letters: impl IntoIterator<Item = &'a OutgoingLetterRow>,
    deliveries: impl IntoIterator<Item = &'a MailDelivery>,
) {
    let without_receipts = deliveries.into_iter().map(|delivery| (delivery, None));
    report_with_receipts(batch, from, letters, without_receipts);
}

/// Like [`report`], but each delivery comes with the recipient whose receipt has ended it.
pub(super) fn report_with_receipts<'a>(
    batch: &mut Batch,
    from: &Address,
    letters: impl IntoIterator<Item = &'a OutgoingLetterRow>,
    deliveries: impl IntoIterator<Item = (&'a MailDelivery, Option<ReceiptOrigin>)>,
) {
    let mut steps_by_letter = HashMap::<_, Vec<_>>::new();
    for (delivery, receipt_from) in deliveries {
        let steps = steps_by_letter.entry(delivery.letter_seq).or_default();
        steps.extend(ledger_steps(delivery, receipt_from));
    }
    let trails = letters.into_iter().map(|stored| {
        let steps = steps_by_letter.remove(&stored.seq).unwrap_or_default();
        trail(&stored.letter, steps)
    });
    for letters in split_into_messages(trails.filter(|trail| !trail.steps.is_empty())) {
        let trails = TrailBatch {
            from: from.clone(),
            letters,
        };
        Outbox::add(batch, None, &Body::Trails(trails));
    }
}

/// Reads a letter's trail from the state, with the latest step for each recipient. A file that was
/// split has the steps of all its messages. Returns `None` for an unknown id.
pub(crate) async fn current_trail(
    sender: &MailSender,
    id: &LetterId,
) -> Result<Option<LetterTrail>> {
    let mut attempts = sender.letters.attempts(id).await?;
    let Some(letter) = attempts.last().map(|stored| stored.letter.clone()) else {
        return Ok(None);
    };
    let is_split = letter.message_count > 0;
    if is_split {
        attempts = sender.letters.message_attempts(id).await?;
    }
    let seqs = attempts.iter().map(|stored| stored.seq);
    let deliveries = sender.deliveries.of_letters(seqs).await?;
    let mut steps = latest_delivery_steps(&attempts, &deliveries);
    if is_split {
        steps.extend(latest_fault_steps(&attempts));
        for (message, step) in &mut steps {
            step.reason = step
                .reason
                .take()
                .map(|reason| reason.with_subject(&message.name));
        }
    }
    let steps = steps.into_iter().map(|(_, step)| step).collect();
    Ok(Some(trail(&letter, steps)))
}

/// The step of the latest delivery of each letter to each recipient, oldest first.
fn latest_delivery_steps<'a>(
    attempts: &'a [OutgoingLetterRow],
    deliveries: &[MailDelivery],
) -> Vec<(&'a OutgoingLetter, TrailStep)> {
    let letters = letters_by_seq(attempts);
    let mut seen = HashSet::new();
    let mut steps = Vec::new();
    for delivery in deliveries.iter().rev() {
        let letter = letters[&delivery.letter_seq];
        if seen.insert((&letter.id, &delivery.recipient)) {
            steps.push((letter, delivery_step(delivery)));
        }
    }
    steps.reverse();
    steps
}

/// A step for each letter whose latest attempt has a fault, newest first.
fn latest_fault_steps(attempts: &[OutgoingLetterRow]) -> Vec<(&OutgoingLetter, TrailStep)> {
    let mut seen = HashSet::new();
    let newest_first = attempts.iter().rev().map(|stored| &stored.letter);
    newest_first
        .filter(|letter| seen.insert(&letter.id))
        .filter_map(|letter| Some((letter, fault_step(letter)?)))
        .collect()
}

fn trail(letter: &OutgoingLetter, steps: Vec<TrailStep>) -> LetterTrail {
    LetterTrail {
        id: letter.id.clone(),
        name: letter.name.to_string(),
        size: letter.size,
        taken_at: datetime_from_millis(letter.taken_at),
        priority: letter.priority,
        kind: letter.kind.clone(),
        flight: letter.flight.clone(),
        awbs: letter.awbs.clone(),
        steps: fault_step(letter).into_iter().chain(steps).collect(),
    }
}

fn fault_step(letter: &OutgoingLetter) -> Option<TrailStep> {
    let fault = letter.fault.clone()?;
    Some(TrailStep {
        to: None,
        stage: LetterStage::Failed,
        at: datetime_from_millis(letter.taken_at),
        reason: Some(fault),
        receipt_from: None,
    })
}

fn delivery_step(delivery: &MailDelivery) -> TrailStep {
    TrailStep {
        to: Some(delivery.recipient.clone()),
        stage: delivery.stage,
        at: datetime_from_millis(delivery.stage_since),
        reason: delivery.reason.clone(),
        receipt_from: None,
    }
}

/// A delivery through a gateway has two steps. The recipient's ends as forwarded, and the trail
/// goes on under the gateway's address, because the gateway's receipt has that address.
fn ledger_steps(delivery: &MailDelivery, receipt_from: Option<ReceiptOrigin>) -> Vec<TrailStep> {
    let step = delivery_step(delivery);
    if delivery.address == delivery.recipient {
        return vec![TrailStep {
            receipt_from,
            ..step
        }];
    }
    let forwarded = TrailStep {
        stage: LetterStage::Forwarded,
        at: datetime_from_millis(delivery.taken_at + 1),
        reason: Some(delivery.address.to_string().into()),
        ..step.clone()
    };
    let at_gateway = TrailStep {
        to: Some(delivery.address.clone()),
        receipt_from,
        ..step
    };
    vec![forwarded, at_gateway]
}
