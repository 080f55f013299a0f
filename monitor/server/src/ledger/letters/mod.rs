//! Each letter's trail, from its sender's summaries and its recipients' receipts.

use std::collections::BTreeMap;

use towpath_wire::{
    Address, Body, Message, Name,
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
        Self(format!("flight {:.20}", towpath_cargo::plain_flight(&flight).unwrap_or(flight)))
    }

    pub(crate) fn failed() -> Self {
        Self("failed".into())
    }
}

/// A letter, its recipient, and when what happened.
type StepKey<'a> = (String, &'a str, Time, &'static str);

/// The rows that a group of messages makes, by their keys. Several messages tell of each letter, and much the same.
#[derive(Default)]
struct News<'a> {
    told: BTreeMap<String, Vec<Param>>,
    /// A program that publishes letters by itself sends no summaries, so a receipt can be the first news of a letter.
    receipted: BTreeMap<String, Vec<Param>>,
    /// With the node that took each, and its reason.
    steps: BTreeMap<StepKey<'a>, (&'a Name, Option<String>)>,
    terms: BTreeMap<Term, BTreeMap<String, Option<Time>>>,
}

pub(super) fn of_messages(db: &Db, messages: &[Message]) -> Vec<Sql> {
    let mut news = News::default();
    for Message { source, to, body, .. } in messages {
        match (body, to) {
            (Body::Trails(trails), _) => news.hear_trails(source, trails),
            (Body::LetterReceipts(receipts), Some(sender)) => news.hear_receipts(source, sender, receipts),
            _ => {}
        }
    }
    news.statements(db)
}

/// It starts as the letter's id does, which is often with a time.
fn key(from: &Address, letter: &LetterId) -> String {
    format!("{:.11}{:.21}", letter.original(), id(&[from, &letter.original()]))
}

impl<'a> News<'a> {
    fn hear_trails(&mut self, node: &'a Name, Trails { from, letters }: &'a Trails) {
        for trail in letters {
            let (key, at) = (key(from, &trail.id), trail.taken_at);
            for step in &trail.steps {
                let to = step.to.as_ref().map_or("", Address::as_str);
                self.steps
                    .entry((key.clone(), to, step.at, step.stage.as_str()))
                    .or_insert((node, step.reason.clone()));
            }
            // A refusal that came before this summary may be of an earlier try. A delivery starts no new try.
            if trail.stage() != Stage::Delivered {
                self.terms.entry(Term::failed()).or_default().remove(&key);
            }
            let addresses = trail.steps.iter().flat_map(|step| &step.to).chain([from]).map(Term::address);
            let facts =
                trail.awbs.iter().map(|awb| Term::awb(awb)).chain(trail.flight.as_deref().map(Term::flight));
            for term in addresses.chain(facts).chain((trail.stage() == Stage::Failed).then(Term::failed)) {
                self.terms.entry(term).or_default().insert(key.clone(), Some(at));
            }
            let [kind, flight] =
                [&trail.kind, &trail.flight].map(|text| text.as_deref().map(|text| cut(text, 20)));
            let (name, priority, awbs) =
                (cut(&trail.name, 255), trail.priority.to_string(), trail.awbs.join(" "));
            let row = row![
                &key,
                at,
                node,
                from.as_str(),
                trail.id.original(),
                name,
                trail.size,
                priority,
                kind,
                flight,
                awbs
            ];
            self.told.insert(key, row);
        }
    }

    fn hear_receipts(&mut self, node: &'a Name, sender: &Name, receipts: &'a LetterReceipts) {
        let LetterReceipts { line, mailbox, items, .. } = receipts;
        for receipt in items.iter().filter(|receipt| receipt.outcome != Verdict::Unknown) {
            let (key, is_delivered) = (key(&line.from, &receipt.id), receipt.outcome == Verdict::Delivered);
            let stage = if is_delivered { Stage::Delivered } else { Stage::Failed };
            let why =
                receipt.reason.clone().or(receipt.converted.as_ref().map(|format| format!("→ {format}")));
            self.steps
                .entry((key.clone(), line.address.as_str(), receipt.at, stage.as_str()))
                .or_insert((node, why));
            let addresses = [&line.from, &line.address, mailbox].map(Term::address);
            for term in addresses.into_iter().chain((!is_delivered).then(Term::failed)) {
                self.terms.entry(term).or_default().entry(key.clone()).or_default();
            }
            let (name, priority) = (receipt.name.to_string(), if line.urgent { "urgent" } else { "normal" });
            let (from, id, nothing) = (line.from.as_str(), receipt.id.original(), None::<&str>);
            let row =
                row![&key, receipt.at, sender, from, id, name, receipt.size, priority, nothing, nothing, ""];
            self.receipted.entry(key).or_insert(row);
        }
    }

    fn statements(mut self, db: &Db) -> Vec<Sql> {
        self.receipted.retain(|key, _| !self.told.contains_key(key));
        let steps = self.steps.into_iter().map(|((key, to, at, stage), (node, why))| {
            row![key, to, at, stage, node, why.map(|text| cut(&text, 1000))]
        });
        let mut statements = sql!("REPLACE INTO letters").values(self.told.into_values());
        statements.extend(db.insert_new("letters").values(self.receipted.into_values()));
        statements.extend(db.insert_new("letter_steps").values(steps));
        let mut timed = Vec::new();
        for (Term(term), letters) in &self.terms {
            timed.extend(letters.iter().filter_map(|(key, at)| Some(row![term, (*at)?, key])));
            // Only the ledger knows when these were taken.
            let untimed = Vec::from_iter(letters.iter().filter(|(_, at)| at.is_none()).map(|(key, _)| key));
            statements.extend(untimed.chunks(500).map(|some| {
                let select = sql!("SELECT ?, at, id FROM letters WHERE id IN", term);
                db.insert_new("letter_terms").then([select, Sql::list(some.iter().copied())])
            }));
        }
        statements.extend(db.insert_new("letter_terms").values(timed));
        statements
    }
}
