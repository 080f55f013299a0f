//! Each letter's trail, from its sender's summaries and its recipients' receipts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{DateTime, SubsecRound, Utc, serde::ts_milliseconds};
use serde::Deserialize;
use towpath_node::View;
use towpath_wire::{
    Address, Body, Cause, Message, Name,
    mail::{LetterId, LetterReceipts, Stage, Trails, Verdict},
};

use super::terms::LetterTerm;
use crate::ledger::{
    columns::{row_id, truncated},
    db::{BoundValue, LedgerDb, MAX_LIST_LENGTH, Sql, row, sql},
};

/// A letter, its recipient, and when what happened.
type StepKey<'a> = (String, &'a str, DateTime<Utc>, &'static str);

type StepMap<'a> = BTreeMap<StepKey<'a>, (&'a Name, Option<Cause>)>;

/// What a group of messages tells of one letter. Several messages tell of each, and much the same.
#[derive(Default)]
struct LetterUpdate<'a> {
    /// The sender's node, and when it took the letter for each try.
    tries: Option<(&'a Name, BTreeSet<DateTime<Utc>>)>,
    /// When a recipient answered. A program that publishes letters by itself sends no summaries.
    receipted_at: Option<DateTime<Utc>>,
    /// The columns after `id` and `at`.
    facts: Vec<BoundValue>,
    terms: BTreeSet<LetterTerm>,
}

#[derive(Default)]
struct TrailUpdates<'a> {
    letters: BTreeMap<String, LetterUpdate<'a>>,
    /// As senders tell them, each with its node and its reason.
    steps: StepMap<'a>,
    /// As recipients tell them. These take the place of a sender's word for the same step, whichever comes first.
    receipted: StepMap<'a>,
}

/// A letter that the ledger has.
#[derive(Deserialize)]
struct StoredLetter {
    id: String,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    /// Without any, `at` is only the time of a receipt.
    steps_of_sender: i64,
}

pub(super) async fn trail_statements(
    db: &LedgerDb,
    messages: &[Message],
    directory: &View,
) -> Result<Vec<Sql>> {
    let mut update = TrailUpdates::default();
    for Message {
        source, to, body, ..
    } in messages
    {
        match (body, to) {
            (Body::Trails(trails), _) => update.add_trails(source, trails),
            (Body::LetterReceipts(receipts), Some(sender)) => {
                update.add_receipts(source, sender, receipts)
            }
            _ => {}
        }
    }
    let mut stored = BTreeMap::new();
    for keys in Vec::from_iter(update.letters.keys()).chunks(MAX_LIST_LENGTH) {
        let text = "SELECT id, at, (SELECT count(*) FROM letter_steps WHERE letter = id AND letter_steps.node = letters.node)
            AS steps_of_sender FROM letters WHERE id IN";
        let found: Vec<StoredLetter> = db
            .rows(sql!(text).append([Sql::list(keys.iter().copied())]))
            .await?;
        stored.extend(found.into_iter().map(|letter| (letter.id.clone(), letter)));
    }
    Ok(update.statements(db, &stored, directory))
}

/// It starts as the letter's id does, which is often with a time.
fn letter_row_id(from: &Address, letter: &LetterId) -> String {
    format!(
        "{:.11}{:.21}",
        letter.original(),
        row_id(&[from, &letter.original()])
    )
}

impl<'a> TrailUpdates<'a> {
    fn add_trails(&mut self, node: &'a Name, Trails { from, letters }: &'a Trails) {
        for trail in letters {
            let key = letter_row_id(from, &trail.id);
            for step in &trail.steps {
                let to = step.to.as_ref().map_or("", Address::as_str);
                self.steps
                    .entry((key.clone(), to, step.at, step.stage.as_str()))
                    .or_insert((node, step.reason.clone()));
            }
            let addresses = trail
                .steps
                .iter()
                .flat_map(|step| &step.to)
                .chain([from])
                .map(LetterTerm::address);
            let facts = trail
                .awbs
                .iter()
                .map(|awb| LetterTerm::awb(awb))
                .chain(trail.flight.as_deref().map(LetterTerm::flight));
            let letter = self.letters.entry(key).or_default();
            letter.terms.extend(
                addresses
                    .chain(facts)
                    .chain((trail.stage() == Stage::Failed).then(LetterTerm::failed)),
            );
            // The ledger keeps milliseconds, and compares these with what it has kept.
            letter
                .tries
                .get_or_insert((node, BTreeSet::new()))
                .1
                .insert(trail.taken_at.trunc_subsecs(3));
            letter.facts = row![
                node,
                from.as_str(),
                trail.id.original(),
                truncated(&trail.name, 255),
                trail.size,
                trail.priority.to_string(),
                trail.kind.as_deref().map(|kind| truncated(kind, 20)),
                trail.flight.as_deref().map(|flight| truncated(flight, 20)),
                trail.awbs.join(" ")
            ];
        }
    }

    fn add_receipts(&mut self, node: &'a Name, sender: &Name, receipts: &'a LetterReceipts) {
        let LetterReceipts {
            line,
            mailbox,
            items,
            ..
        } = receipts;
        for receipt in items
            .iter()
            .filter(|receipt| receipt.outcome != Verdict::Unknown)
        {
            let (key, is_delivered) = (
                letter_row_id(&line.from, &receipt.id),
                receipt.outcome == Verdict::Delivered,
            );
            let stage = if is_delivered {
                Stage::Delivered
            } else {
                Stage::Failed
            };
            let reason = receipt.reason.clone().or(receipt
                .converted
                .as_ref()
                .map(|format| format!("→ {format}").into()));
            self.receipted
                .entry((
                    key.clone(),
                    line.address.as_str(),
                    receipt.at,
                    stage.as_str(),
                ))
                .or_insert((node, reason));
            let addresses = [&line.from, &line.address, mailbox].map(LetterTerm::address);
            let letter = self.letters.entry(key).or_default();
            letter.terms.extend(
                addresses
                    .into_iter()
                    .chain((!is_delivered).then(LetterTerm::failed)),
            );
            letter.receipted_at.get_or_insert(receipt.at);
            if letter.facts.is_empty() {
                letter.facts = row![
                    sender,
                    line.from.as_str(),
                    receipt.id.original(),
                    receipt.name.to_string(),
                    receipt.size,
                    if line.urgent { "urgent" } else { "normal" },
                    None::<&str>,
                    None::<&str>,
                    ""
                ];
            }
        }
    }

    fn statements(
        mut self,
        db: &LedgerDb,
        stored: &BTreeMap<String, StoredLetter>,
        directory: &View,
    ) -> Vec<Sql> {
        let mut letters = Vec::new();
        let mut terms = Vec::new();
        let mut moves = Vec::new();
        for (key, update) in self.letters {
            let stored = stored.get(&key);
            let at = match update.tries {
                Some((node, mut tries)) => {
                    // A letter keeps the time of its first try. Each later one is a step.
                    tries.extend(
                        stored
                            .filter(|stored| stored.steps_of_sender > 0)
                            .map(|stored| stored.at),
                    );
                    let first = tries.pop_first().unwrap_or_default();
                    self.steps.extend(
                        tries
                            .into_iter()
                            .map(|at| ((key.clone(), "", at, "resent"), (node, None))),
                    );
                    letters.push([row![&key, first], update.facts].concat());
                    first
                }
                None => match stored {
                    Some(stored) => stored.at,
                    None => {
                        let at = update.receipted_at.unwrap_or_default();
                        letters.push([row![&key, at], update.facts].concat());
                        at
                    }
                },
            };
            if let Some(stored) = stored.filter(|stored| stored.at != at) {
                // A term counts while its time is its letter's.
                let select = "SELECT term, ?, letter FROM letter_terms AS earlier WHERE letter = ? AND at = ?";
                moves.push(
                    db.insert_or_ignore("letter_terms")
                        .append([sql!(select, at, &key, stored.at)]),
                );
            }
            terms.extend(
                update
                    .terms
                    .into_iter()
                    .map(|LetterTerm(term)| row![term, at, &key]),
            );
        }
        let rows = |steps: StepMap<'a>| {
            steps
                .into_iter()
                .map(|((key, to, at, stage), (node, reason))| {
                    let reason = reason.map(|reason| reason.shortened(1000));
                    let owner = to
                        .parse()
                        .ok()
                        .and_then(|address| directory.owner(&address));
                    row![
                        key,
                        to,
                        at,
                        stage,
                        node,
                        reason.as_ref(),
                        reason.as_ref().and_then(Cause::stored_code),
                        owner
                    ]
                })
        };
        let mut statements = sql!("REPLACE INTO letters").values(letters);
        statements.extend(db.insert_or_ignore("letter_steps").values(rows(self.steps)));
        statements.extend(sql!("REPLACE INTO letter_steps").values(rows(self.receipted)));
        statements.extend(moves);
        statements.extend(db.insert_or_ignore("letter_terms").values(terms));
        statements
    }
}
