//! Stores each letter with its trail and its search terms. A *trail* is the list of a letter's
//! steps, such as posted and delivered, for each recipient.
//!
//! Both the sender's reports and the recipients' receipts describe steps, in any order and perhaps
//! twice.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, SubsecRound, Utc};
use serde::Deserialize;
use towpath_messaging::DirectoryView;
use towpath_wire::mail::{LetterId, LetterOutcome, LetterReceipts, LetterStage, TrailBatch};
use towpath_wire::{Address, Body, Cause, Message, Name};

use super::terms::LetterTerm;
use crate::columns::{row_id, truncated};
use crate::db::{BoundValue, LedgerDb, MAX_LIST_LENGTH, Sql, row, sql};

/// Returns the statements that store the letters, steps and search terms in these messages.
pub(super) async fn trail_statements(
    db: &LedgerDb,
    messages: &[Message],
    directory: &DirectoryView,
) -> Result<Vec<Sql>> {
    let mut updates = TrailUpdates::default();
    for message in messages {
        match (&message.body, &message.to) {
            (Body::Trails(trails), _) => updates.add_trails(&message.source, trails),
            (Body::LetterReceipts(receipts), Some(sender)) => {
                updates.add_receipts(&message.source, sender, receipts);
            }
            _ => {}
        }
    }
    let mut stored = BTreeMap::new();
    for ids in Vec::from_iter(updates.letters.keys()).chunks(MAX_LIST_LENGTH) {
        let text = "SELECT id, at, (SELECT count(*) FROM letter_steps
            WHERE letter = id AND letter_steps.node = letters.node)
            AS steps_of_sender FROM letters WHERE id IN";
        let query = sql!(text).append([Sql::list(ids.iter().copied())]);
        let found: Vec<StoredLetter> = db.rows(query).await?;
        stored.extend(found.into_iter().map(|letter| (letter.id.clone(), letter)));
    }
    Ok(updates.statements(db, &stored, directory))
}

/// What identifies a step. The order of the fields is that of the table's key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StepKey<'a> {
    /// The letter's id in the ledger.
    letter: String,
    /// The recipient's address. It is empty for a step of the whole letter.
    recipient: &'a str,
    at: DateTime<Utc>,
    stage: &'static str,
}

/// Steps, each with the node that reported it and its reason.
type StepMap<'a> = BTreeMap<StepKey<'a>, (&'a Name, Option<Cause>)>;

/// What a group of messages says of one letter. Several messages report each letter, with much the
/// same facts.
#[derive(Default)]
struct LetterUpdate<'a> {
    /// The sender's node, and the time at which it took the letter from OUT for each try.
    tries: Option<(&'a Name, BTreeSet<DateTime<Utc>>)>,
    /// When a recipient answered. This dates the letter if another program published it, because
    /// such a program reports no trails.
    receipted_at: Option<DateTime<Utc>>,
    /// The values for the table `letters`, after `id` and `at`.
    facts: Vec<BoundValue>,
    terms: BTreeSet<LetterTerm>,
}

/// What a group of messages says of all letters.
#[derive(Default)]
struct TrailUpdates<'a> {
    /// The letters, by their ids in the ledger.
    letters: BTreeMap<String, LetterUpdate<'a>>,
    /// The steps that senders have reported.
    steps: StepMap<'a>,
    /// The steps that recipients have reported. Each replaces the sender's report of the same step,
    /// whichever comes first.
    receipted: StepMap<'a>,
}

/// A letter that the ledger has already.
#[derive(Deserialize)]
struct StoredLetter {
    id: String,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    /// How many steps its sender has reported. If there are none, `at` is only the time of a
    /// receipt.
    steps_of_sender: i64,
}

/// Returns a letter's id in the ledger. It starts like the sender's id, which often starts with a
/// time, so new rows stay together in the index.
fn letter_row_id(from: &Address, letter: &LetterId) -> String {
    format!(
        "{:.11}{:.21}",
        letter.original(),
        row_id(&[from, &letter.original()])
    )
}

impl<'a> TrailUpdates<'a> {
    /// Adds what the sending `node` reports.
    fn add_trails(&mut self, node: &'a Name, TrailBatch { from, letters }: &'a TrailBatch) {
        for trail in letters {
            let key = letter_row_id(from, &trail.id);
            for step in &trail.steps {
                let to = step.to.as_ref().map_or("", Address::as_str);
                let step_key = StepKey {
                    letter: key.clone(),
                    recipient: to,
                    at: step.at,
                    stage: step.stage.as_str(),
                };
                self.steps
                    .entry(step_key)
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
            letter.terms.extend(addresses.chain(facts));
            if trail.stage() == LetterStage::Failed {
                letter.terms.insert(LetterTerm::failed());
            }
            let (_, tries) = letter.tries.get_or_insert((node, BTreeSet::new()));
            // These times are compared with stored ones, which have only milliseconds.
            tries.insert(trail.taken_at.trunc_subsecs(3));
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

    /// Adds the receipts that the receiving `node` has sent to the node `sender`.
    fn add_receipts(&mut self, node: &'a Name, sender: &Name, receipts: &'a LetterReceipts) {
        let LetterReceipts {
            route: line,
            mailbox,
            items,
            ..
        } = receipts;
        for receipt in items
            .iter()
            .filter(|receipt| receipt.outcome != LetterOutcome::Unknown)
        {
            let key = letter_row_id(&line.from, &receipt.id);
            let is_delivered = receipt.outcome == LetterOutcome::Delivered;
            let stage = if is_delivered {
                LetterStage::Delivered
            } else {
                LetterStage::Failed
            };
            let conversion = receipt
                .converted
                .as_ref()
                .map(|format| format!("→ {format}").into());
            let reason = receipt.reason.clone().or(conversion);
            let step_key = StepKey {
                letter: key.clone(),
                recipient: line.address.as_str(),
                at: receipt.at,
                stage: stage.as_str(),
            };
            self.receipted.entry(step_key).or_insert((node, reason));
            let addresses = [&line.from, &line.address, mailbox].map(LetterTerm::address);
            let letter = self.letters.entry(key).or_default();
            letter.terms.extend(addresses);
            if !is_delivered {
                letter.terms.insert(LetterTerm::failed());
            }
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

    /// Merges the updates with the `stored` letters, and returns the statements that write them.
    fn statements(
        mut self,
        db: &LedgerDb,
        stored: &BTreeMap<String, StoredLetter>,
        directory: &DirectoryView,
    ) -> Vec<Sql> {
        let mut letters = Vec::new();
        let mut terms = Vec::new();
        let mut term_copies = Vec::new();
        for (id, update) in self.letters {
            let stored = stored.get(&id);
            let at = match (update.tries, stored) {
                (Some((node, mut tries)), _) => {
                    // A letter keeps the time of its first try. Each later try is a step.
                    if let Some(stored) = stored
                        && stored.steps_of_sender > 0
                    {
                        tries.insert(stored.at);
                    }
                    let first_try = tries.pop_first().unwrap_or_default();
                    for at in tries {
                        let resent = StepKey {
                            letter: id.clone(),
                            recipient: "",
                            at,
                            stage: "resent",
                        };
                        self.steps.insert(resent, (node, None));
                    }
                    letters.push([row![&id, first_try], update.facts].concat());
                    first_try
                }
                (None, Some(stored)) => stored.at,
                (None, None) => {
                    let at = update.receipted_at.unwrap_or_default();
                    letters.push([row![&id, at], update.facts].concat());
                    at
                }
            };
            if let Some(stored) = stored
                && stored.at != at
            {
                // A search uses a term only if it has its letter's time. So the stored terms are
                // copied to the letter's new time.
                let select = "SELECT term, ?, letter FROM letter_terms AS earlier
                    WHERE letter = ? AND at = ?";
                let select = sql!(select, at, &id, stored.at);
                term_copies.push(db.insert_or_ignore("letter_terms").append([select]));
            }
            terms.extend(
                update
                    .terms
                    .into_iter()
                    .map(|LetterTerm(term)| row![term, at, &id]),
            );
        }

        let sender_steps = step_rows(self.steps, directory);
        let recipient_steps = step_rows(self.receipted, directory);
        let mut statements = sql!("REPLACE INTO letters").values(letters);
        statements.extend(db.insert_or_ignore("letter_steps").values(sender_steps));
        statements.extend(sql!("REPLACE INTO letter_steps").values(recipient_steps));
        statements.extend(term_copies);
        statements.extend(db.insert_or_ignore("letter_terms").values(terms));
        statements
    }
}

/// Returns the rows for the table `letter_steps`. Each names the node that has the recipient's
/// address now, because that decides which organisation may see the step.
fn step_rows(steps: StepMap<'_>, directory: &DirectoryView) -> Vec<Vec<BoundValue>> {
    let mut rows = Vec::with_capacity(steps.len());
    for (step, (node, reason)) in steps {
        let reason = reason.map(|reason| reason.truncated(1000));
        let address = step.recipient.parse().ok();
        let recipient_node = address.and_then(|address| directory.owner(&address));
        rows.push(row![
            step.letter,
            step.recipient,
            step.at,
            step.stage,
            node,
            reason.as_ref(),
            reason.as_ref().and_then(Cause::stored_code),
            recipient_node
        ]);
    }
    rows
}
