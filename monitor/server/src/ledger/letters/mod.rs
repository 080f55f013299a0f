//! Each letter's trail, from its sender's summaries and its recipients' receipts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{SubsecRound, serde::ts_milliseconds};
use serde::Deserialize;
use towpath_node::View;
use towpath_wire::{
    Address, Body, Cause, Message, Name,
    mail::{LetterId, LetterReceipts, Stage, Trails, Verdict},
};

use super::{
    Time, cut,
    db::{Db, Param, Sql, row, sql},
    id,
};

/// Something that a letter can be found by.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Term(pub(super) String);

impl Term {
    pub(crate) fn address(address: &Address) -> Self {
        Self(format!("address {address}"))
    }

    /// With or without its hyphen.
    pub(crate) fn awb(number: &str) -> Self {
        Self(format!("awb {:.20}", number.replace(['-', ' '], "")))
    }

    pub(crate) fn flight(flight: &str) -> Self {
        let flight = flight.trim().to_uppercase();
        Self(format!(
            "flight {:.20}",
            towpath_cargo::plain_flight(&flight).unwrap_or(flight)
        ))
    }

    pub(crate) fn failed() -> Self {
        Self("failed".into())
    }
}

/// A letter, its recipient, and when what happened.
type StepKey<'a> = (String, &'a str, Time, &'static str);

type Steps<'a> = BTreeMap<StepKey<'a>, (&'a Name, Option<Cause>)>;

/// What a group of messages tells of one letter. Several messages tell of each, and much the same.
#[derive(Default)]
struct LetterNews<'a> {
    /// The sender's node, and when it took the letter for each try.
    tries: Option<(&'a Name, BTreeSet<Time>)>,
    /// When a recipient answered. A program that publishes letters by itself sends no summaries.
    receipted_at: Option<Time>,
    /// The columns after `id` and `at`.
    facts: Vec<Param>,
    terms: BTreeSet<Term>,
}

#[derive(Default)]
struct News<'a> {
    letters: BTreeMap<String, LetterNews<'a>>,
    /// As senders tell them, each with its node and its reason.
    steps: Steps<'a>,
    /// As recipients tell them. These take the place of a sender's word for the same step, whichever comes first.
    receipted: Steps<'a>,
}

/// A letter that the ledger has.
#[derive(Deserialize)]
struct Known {
    id: String,
    #[serde(with = "ts_milliseconds")]
    at: Time,
    /// Without any, `at` is only the time of a receipt.
    steps_of_sender: i64,
}

pub(super) async fn of_messages(
    db: &Db,
    messages: &[Message],
    directory: &View,
) -> Result<Vec<Sql>> {
    let mut news = News::default();
    for Message {
        source, to, body, ..
    } in messages
    {
        match (body, to) {
            (Body::Trails(trails), _) => news.hear_trails(source, trails),
            (Body::LetterReceipts(receipts), Some(sender)) => {
                news.hear_receipts(source, sender, receipts)
            }
            _ => {}
        }
    }
    let mut known = BTreeMap::new();
    for keys in Vec::from_iter(news.letters.keys()).chunks(500) {
        let text = "SELECT id, at, (SELECT count(*) FROM letter_steps WHERE letter = id AND letter_steps.node = letters.node)
            AS steps_of_sender FROM letters WHERE id IN";
        let found: Vec<Known> = db
            .rows(sql!(text).then([Sql::list(keys.iter().copied())]))
            .await?;
        known.extend(found.into_iter().map(|letter| (letter.id.clone(), letter)));
    }
    Ok(news.statements(db, &known, directory))
}

/// It starts as the letter's id does, which is often with a time.
fn key(from: &Address, letter: &LetterId) -> String {
    format!(
        "{:.11}{:.21}",
        letter.original(),
        id(&[from, &letter.original()])
    )
}

impl<'a> News<'a> {
    fn hear_trails(&mut self, node: &'a Name, Trails { from, letters }: &'a Trails) {
        for trail in letters {
            let key = key(from, &trail.id);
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
                .map(Term::address);
            let facts = trail
                .awbs
                .iter()
                .map(|awb| Term::awb(awb))
                .chain(trail.flight.as_deref().map(Term::flight));
            let letter = self.letters.entry(key).or_default();
            letter.terms.extend(
                addresses
                    .chain(facts)
                    .chain((trail.stage() == Stage::Failed).then(Term::failed)),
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
                cut(&trail.name, 255),
                trail.size,
                trail.priority.to_string(),
                trail.kind.as_deref().map(|kind| cut(kind, 20)),
                trail.flight.as_deref().map(|flight| cut(flight, 20)),
                trail.awbs.join(" ")
            ];
        }
    }

    fn hear_receipts(&mut self, node: &'a Name, sender: &Name, receipts: &'a LetterReceipts) {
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
                key(&line.from, &receipt.id),
                receipt.outcome == Verdict::Delivered,
            );
            let stage = if is_delivered {
                Stage::Delivered
            } else {
                Stage::Failed
            };
            let why = receipt.reason.clone().or(receipt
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
                .or_insert((node, why));
            let addresses = [&line.from, &line.address, mailbox].map(Term::address);
            let letter = self.letters.entry(key).or_default();
            letter.terms.extend(
                addresses
                    .into_iter()
                    .chain((!is_delivered).then(Term::failed)),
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
        db: &Db,
        known: &BTreeMap<String, Known>,
        directory: &View,
    ) -> Vec<Sql> {
        let mut letters = Vec::new();
        let mut terms = Vec::new();
        let mut moves = Vec::new();
        for (key, news) in self.letters {
            let known = known.get(&key);
            let at = match news.tries {
                Some((node, mut tries)) => {
                    // A letter keeps the time of its first try. Each later one is a step.
                    tries.extend(
                        known
                            .filter(|known| known.steps_of_sender > 0)
                            .map(|known| known.at),
                    );
                    let first = tries.pop_first().unwrap_or_default();
                    self.steps.extend(
                        tries
                            .into_iter()
                            .map(|at| ((key.clone(), "", at, "resent"), (node, None))),
                    );
                    letters.push([row![&key, first], news.facts].concat());
                    first
                }
                None => match known {
                    Some(known) => known.at,
                    None => {
                        let at = news.receipted_at.unwrap_or_default();
                        letters.push([row![&key, at], news.facts].concat());
                        at
                    }
                },
            };
            if let Some(known) = known.filter(|known| known.at != at) {
                // A term counts while its time is its letter's.
                let select = "SELECT term, ?, letter FROM letter_terms AS earlier WHERE letter = ? AND at = ?";
                moves.push(
                    db.insert_new("letter_terms")
                        .then([sql!(select, at, &key, known.at)]),
                );
            }
            terms.extend(
                news.terms
                    .into_iter()
                    .map(|Term(term)| row![term, at, &key]),
            );
        }
        let rows = |steps: Steps<'a>| {
            steps
                .into_iter()
                .map(|((key, to, at, stage), (node, why))| {
                    let why = why.map(|why| why.shortened(1000));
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
                        why.as_ref(),
                        why.as_ref().and_then(Cause::stored_code),
                        owner
                    ]
                })
        };
        let mut statements = sql!("REPLACE INTO letters").values(letters);
        statements.extend(db.insert_new("letter_steps").values(rows(self.steps)));
        statements.extend(sql!("REPLACE INTO letter_steps").values(rows(self.receipted)));
        statements.extend(moves);
        statements.extend(db.insert_new("letter_terms").values(terms));
        statements
    }
}
