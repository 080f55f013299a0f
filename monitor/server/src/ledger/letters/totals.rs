//! x

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::{
    Address, Body, Message,
    mail::{LetterId, Recipient, Stage, Step, Verdict},
};

use crate::ledger::{
    columns::row_id,
    db::{LedgerDb, MAX_LIST_LENGTH, Sql, row, sql},
    totals::TransferAmount,
    writes::LedgerWrites,
};

/// A letter counts once as sent, and once for each mailbox that has it, however often that is told.
/// The sender passes on each receipt, so a delivery counts even if the recipient's own word of it is lost.
///
/// The ledger has forgotten what it counted before `horizon`. Of that time, only the first word of a sending or a
/// delivery counts: the trail with which the letter was taken, and the recipient's own receipt.
pub(super) async fn count_letters(
    db: &LedgerDb,
    messages: &[Message],
    horizon: DateTime<Utc>,
    writes: &mut LedgerWrites,
) -> Result<()> {
    // A letter's id often starts with a time, which keeps new keys together in their index.
    let key = |from: &Address, letter: &LetterId, mailbox: &str| {
        format!(
            "{:.11}{}",
            letter.original(),
            row_id(&[from, &letter.original(), &mailbox])
        )
    };
    let mut uncounted = BTreeMap::new();
    for Message {
        source,
        to,
        sent_at,
        body,
        ..
    } in messages
    {
        match (body, to) {
            (Body::Trails(trails), _) => {
                let counted = |node: &str, at| CountedLetter {
                    share: format!("{source}.{}", trails.from),
                    node: node.to_owned(),
                    at,
                };
                for trail in &trails.letters {
                    let is_first = trail.steps.iter().all(|step| step.at == trail.taken_at);
                    if is_first || trail.taken_at >= horizon {
                        uncounted
                            .entry(key(&trails.from, &trail.id, ""))
                            .or_insert_with(|| counted("", *sent_at));
                    }
                    for step in trail
                        .steps
                        .iter()
                        .filter(|step| step.stage == Stage::Delivered)
                    {
                        let at = delivered_at(step, trail.taken_at, *sent_at);
                        if let Some(Recipient { node, mailbox }) =
                            step.receipt_from.as_ref().filter(|_| at >= horizon)
                        {
                            uncounted
                                .entry(key(&trails.from, &trail.id, mailbox.as_str()))
                                .or_insert_with(|| counted(node.as_str(), at));
                        }
                    }
                }
            }
            (Body::LetterReceipts(receipts), Some(sender)) => {
                let from = &receipts.line.from;
                for receipt in receipts
                    .items
                    .iter()
                    .filter(|receipt| receipt.outcome == Verdict::Delivered)
                {
                    let got = || CountedLetter {
                        share: format!("{sender}.{from}"),
                        node: source.to_string(),
                        at: *sent_at,
                    };
                    uncounted
                        .entry(key(from, &receipt.id, receipts.mailbox.as_str()))
                        .or_insert_with(got);
                }
            }
            _ => {}
        }
    }
    #[derive(Deserialize)]
    struct CountedLetterId {
        id: String,
    }
    for chunk in Vec::from_iter(uncounted.keys().cloned()).chunks(MAX_LIST_LENGTH) {
        let query = sql!("SELECT id FROM counted_letters WHERE id IN").append([Sql::list(chunk)]);
        for known in db.rows::<CountedLetterId>(query).await? {
            uncounted.remove(&known.id);
        }
    }
    for CountedLetter { share, node, at } in uncounted.values() {
        writes.totals.add(
            share,
            node,
            *at,
            TransferAmount {
                letters: 1,
                ..TransferAmount::default()
            },
        );
    }
    writes.statements.extend(
        db.insert_or_ignore("counted_letters")
            .values(uncounted.iter().map(|(key, letter)| row![key, letter.at])),
    );
    Ok(())
}

/// A letter that a mailbox has sent or got.
struct CountedLetter {
    share: String,
    /// Who got it. Empty for its sender.
    node: String,
    at: DateTime<Utc>,
}

/// When a letter counts as delivered by its sender's word. The step has the receipt's time, by the recipient's clock.
pub(in crate::ledger) fn delivered_at(
    step: &Step,
    taken_at: DateTime<Utc>,
    reported_at: DateTime<Utc>,
) -> DateTime<Utc> {
    step.at.max(taken_at).min(reported_at)
}
