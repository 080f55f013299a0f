//! Counts letters in the totals.
//!
//! A letter counts once as sent, and once for each mailbox that has it, however often that is
//! reported. The table `counted_letters` remembers what has been counted. The sender passes on each
//! receipt, so a delivery counts even if the recipient's own report of it is lost.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::mail::{
    LetterId, LetterOutcome, LetterReceipts, LetterStage, TrailBatch, TrailStep,
};
use towpath_wire::{Address, Body, Message, Name};

use crate::columns::row_id;
use crate::db::{LedgerDb, MAX_LIST_LENGTH, Sql, row, sql};
use crate::totals::TransferAmount;
use crate::writes::LedgerWrites;

/// One sending or one delivery of a letter.
struct CountedLetter {
    /// The sending mailbox, as `<node>.<address>`.
    share: String,
    /// The node that got the letter. It is empty for the sending.
    node: String,
    at: DateTime<Utc>,
}

/// Sendings and deliveries, by their ids in `counted_letters`.
type LetterCounts = BTreeMap<String, CountedLetter>;

#[derive(Deserialize)]
struct CountedLetterId {
    id: String,
}

/// Adds to the totals the sendings and deliveries in these messages that were not counted before.
///
/// The ledger has forgotten what it counted before `horizon`. For that time, only the first report
/// of a sending or a delivery counts: the trail with which the letter was taken, and the
/// recipient's own receipt.
pub(super) async fn count_letters(
    db: &LedgerDb,
    messages: &[Message],
    horizon: DateTime<Utc>,
    writes: &mut LedgerWrites,
) -> Result<()> {
    let mut counts = LetterCounts::new();
    for message in messages {
        match (&message.body, &message.to) {
            (Body::Trails(trails), _) => add_trails(&mut counts, message, trails, horizon),
            (Body::LetterReceipts(receipts), Some(sender)) => {
                add_receipts(&mut counts, message, sender, receipts);
            }
            _ => {}
        }
    }
    for ids in Vec::from_iter(counts.keys().cloned()).chunks(MAX_LIST_LENGTH) {
        let query = sql!("SELECT id FROM counted_letters WHERE id IN").append([Sql::list(ids)]);
        for counted in db.rows::<CountedLetterId>(query).await? {
            counts.remove(&counted.id);
        }
    }
    for CountedLetter { share, node, at } in counts.values() {
        writes
            .totals
            .add(share, node, *at, TransferAmount::one_letter());
    }
    let rows = counts.iter().map(|(id, letter)| row![id, letter.at]);
    let remember = db.insert_or_ignore("counted_letters").values(rows);
    writes.statements.extend(remember);
    Ok(())
}

/// Adds the sendings that a sender reports, and the deliveries for which it has receipts.
fn add_trails(
    counts: &mut LetterCounts,
    message: &Message,
    trails: &TrailBatch,
    horizon: DateTime<Utc>,
) {
    let counted = |node: &str, at| CountedLetter {
        share: format!("{}.{}", message.source, trails.from),
        node: node.to_owned(),
        at,
    };
    for trail in &trails.letters {
        let is_first_report = trail.steps.iter().all(|step| step.at == trail.taken_at);
        if is_first_report || trail.taken_at >= horizon {
            let id = count_id(&trails.from, &trail.id, "");
            counts
                .entry(id)
                .or_insert_with(|| counted("", message.sent_at));
        }
        for step in &trail.steps {
            let at = delivered_at(step, trail.taken_at, message.sent_at);
            if step.stage == LetterStage::Delivered
                && at >= horizon
                && let Some(recipient) = &step.receipt_from
            {
                let id = count_id(&trails.from, &trail.id, recipient.mailbox.as_str());
                counts
                    .entry(id)
                    .or_insert_with(|| counted(recipient.node.as_str(), at));
            }
        }
    }
}

/// Adds the deliveries that a recipient reports to the node `sender`.
fn add_receipts(
    counts: &mut LetterCounts,
    message: &Message,
    sender: &Name,
    receipts: &LetterReceipts,
) {
    let from = &receipts.route.from;
    for receipt in &receipts.items {
        if receipt.outcome == LetterOutcome::Delivered {
            let id = count_id(from, &receipt.id, receipts.mailbox.as_str());
            counts.entry(id).or_insert_with(|| CountedLetter {
                share: format!("{sender}.{from}"),
                node: message.source.to_string(),
                at: message.sent_at,
            });
        }
    }
}

/// Returns the id of a letter's delivery to `mailbox`, or of its sending if that is empty. It
/// starts like the letter's id, which often starts with a time, so new rows stay together in the
/// index.
fn count_id(from: &Address, letter: &LetterId, mailbox: &str) -> String {
    let hash = row_id(&[from, &letter.original(), &mailbox]);
    format!("{:.11}{hash}", letter.original())
}

/// Returns when a letter counts as delivered, going by its sender's report. The step has the time
/// of the receipt by the recipient's clock, so it is kept between the sender's own two times.
pub(crate) fn delivered_at(
    step: &TrailStep,
    taken_at: DateTime<Utc>,
    reported_at: DateTime<Utc>,
) -> DateTime<Utc> {
    step.at.max(taken_at).min(reported_at)
}
