//! Each letter's trail, from its sender's summaries and its recipients' receipts.

mod search;

use towpath_wire::{
    Address, Body, Message, Name,
    mail::{LetterId, LetterReceipts, Stage, Trails, Verdict},
};

use super::{
    cut,
    db::{Db, Param, Sql, row, sql},
    id,
};
pub(crate) use search::{FoundLetters, Letter, LetterSearch};

/// Something that a letter can be found by.
#[derive(Clone)]
pub(crate) struct Term(String);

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

pub(super) fn of_message(db: &Db, message: &Message) -> Vec<Sql> {
    match (&message.body, &message.to) {
        (Body::Trails(trails), _) => of_trails(db, &message.source, trails),
        (Body::LetterReceipts(receipts), Some(sender)) => of_receipts(db, &message.source, sender, receipts),
        _ => Vec::new(),
    }
}

fn key(from: &Address, letter: &LetterId) -> String {
    id(&[from, &letter.original()])
}

fn of_trails(db: &Db, node: &Name, Trails { from, letters }: &Trails) -> Vec<Sql> {
    let (mut rows, mut steps, mut terms) = (Vec::new(), Vec::new(), Vec::new());
    for trail in letters {
        let (key, at, short) = (key(from, &trail.id), trail.taken_at, |text: &Option<String>| {
            text.as_deref().map(|text| cut(text, 20))
        });
        let (name, priority) = (cut(&trail.name, 255), trail.priority.to_string());
        let (kind, flight, awbs) = (short(&trail.kind), short(&trail.flight), trail.awbs.join(" "));
        rows.push(row![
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
        ]);
        for step in &trail.steps {
            let (to, reason) = (step.to.as_ref().map_or("", Address::as_str), reason(&step.reason));
            steps.push(row![&key, to, step.at, step.stage.as_str(), node, reason]);
        }
        let addresses = trail.steps.iter().flat_map(|step| &step.to).chain([from]).map(Term::address);
        let facts =
            trail.awbs.iter().map(|awb| Term::awb(awb)).chain(trail.flight.as_deref().map(Term::flight));
        let failed = (trail.stage() == Stage::Failed).then(Term::failed);
        terms.extend(addresses.chain(facts).chain(failed).map(|Term(term)| row![term, at, &key]));
    }
    let [steps, terms] = [("letter_steps", steps), ("letter_terms", terms)]
        .map(|(table, rows)| db.insert_new(table).values(rows));
    [sql!("REPLACE INTO letters").values(rows), steps, terms].concat()
}

/// A program that publishes letters by itself sends no summaries, so a receipt can be the first news of a letter.
fn of_receipts(db: &Db, node: &Name, sender: &Name, receipts: &LetterReceipts) -> Vec<Sql> {
    let LetterReceipts { line, mailbox, items, .. } = receipts;
    let (mut rows, mut steps, mut keys, mut refused) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for receipt in items.iter().filter(|receipt| receipt.outcome != Verdict::Unknown) {
        let (key, is_delivered) = (key(&line.from, &receipt.id), receipt.outcome == Verdict::Delivered);
        let (name, priority) = (receipt.name.to_string(), if line.urgent { "urgent" } else { "normal" });
        let (from, nothing) = (line.from.as_str(), None::<&str>);
        rows.push(row![
            &key,
            receipt.at,
            sender,
            from,
            receipt.id.original(),
            name,
            receipt.size,
            priority,
            nothing,
            nothing,
            ""
        ]);
        let stage = if is_delivered { Stage::Delivered } else { Stage::Failed };
        let converted = receipt.converted.as_ref().map(|format| format!("→ {format}"));
        steps.push(row![
            &key,
            line.address.as_str(),
            receipt.at,
            stage.as_str(),
            node,
            reason(&receipt.reason.clone().or(converted))
        ]);
        refused.extend((!is_delivered).then(|| key.clone()));
        keys.push(key);
    }
    let mut statements =
        [db.insert_new("letters").values(rows), db.insert_new("letter_steps").values(steps)].concat();
    let addresses = [&line.from, &line.address, mailbox].map(|address| (Term::address(address), &keys));
    for (Term(term), keys) in addresses.into_iter().chain([(Term::failed(), &refused)]) {
        let select =
            |some: &[String]| [sql!("SELECT ?, at, id FROM letters WHERE id IN", &term), Sql::list(some)];
        statements.extend(keys.chunks(500).map(|some| db.insert_new("letter_terms").then(select(some))));
    }
    statements
}

fn reason(text: &Option<String>) -> Param {
    text.as_deref().map(|text| cut(text, 1000)).into()
}
