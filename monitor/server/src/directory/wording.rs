//! Translates sentences that were made in English: those that the audit log and the register keep, and what the
//! reader of route tables says. A sentence is recognised by its phrase. What matches no phrase stays as it is.

use std::fmt::Display;

use towpath_cargo::Problem;
use towpath_wire::trust::Event;
use towpath_words::Voice;

/// Why the monitor itself has ended or returned a request.
const REASONS: &[&str] = &[
    "the node no longer has the right to this share",
    "its node no longer subscribes",
    "it ended after the monitor's backup was made",
    "{n} was removed",
    "{n} has passed to another organisation",
];

/// The parts of an audit line's detail, which have `; ` between them.
const DETAILS: &[&str] = &[
    "open to all",
    "needs approval",
    "role: viewer",
    "role: operator",
    "role: admin",
    "no organisation",
    "organisation: {n}",
    "contact: {n}",
    "groups: {n}",
    "title: {n}",
    "description: {n}",
    "category: {n}",
    "metadata: {n}",
    "shares: {n}",
    "nodes: {n}",
    "rules: {n}",
    "valid until: {n}",
    "version {n}",
    "the token {n}",
    "the password of {n}",
    "remove that user, or run {n}",
];

const OF_ROUTES: &[&str] = &[
    "a route table has at most 8 MiB; remove notes or rules",
    "it has zero bytes, as a workbook has, or UTF-16 without a byte order mark; save it as CSV in UTF-8",
    "there is no header with the columns `type` and `to`; write {n}, and save it as CSV",
    "there is no column {name}; the columns are {known}, to, fixed and note",
    "the column {n} is there twice; remove one",
    "a table has at most {n} rules; leave cells empty to match more with fewer",
    "the table has more than {n} columns; remove the empty ones",
    "a quotation mark is not closed, so later rows are part of a cell; close it",
    "{n} stands under no heading; put spaces between the addresses in `to`",
    "type is {n}; write a type's letters alone, such as FWB",
    "carrier is {n}; write a carrier's two characters, such as FM",
    "{name} is {text}; write an airport's three letters, such as PEK",
    "flight is {n}; write it with the row's carrier, such as FM9374",
    "fixed is {n}; write yes, or leave it empty",
    "`to` is empty; name who gets these messages",
    "a fixed rule matches only on type and sender; empty its other cells",
    "only FFM, FWB, FHL and FSU are routed by content; mark a rule for {n} as fixed",
    "{n} is not an address: write 20 letters, digits and hyphens, a Type B address of 7, or an AFTN address of 8 letters",
    "the sender names {n}",
    "line {line} (fixed) matches anything, and names {to}",
    "line {line} (weight {weight}) matches anything, and names {to}",
    "line {line} (fixed) matches {cells}, and names {to}",
    "line {line} (weight {weight}) matches {cells}, and names {to}",
];

pub(crate) fn of_reason(voice: Voice, reason: &str) -> String {
    translate(voice, reason, REASONS)
}

pub(crate) fn of_routes(voice: Voice, sentence: &str) -> String {
    translate(voice, sentence, OF_ROUTES)
}

pub(crate) fn of_problem(voice: Voice, problem: &Problem) -> String {
    let cause = of_routes(voice, &problem.cause);
    match problem.line {
        0 => cause,
        line => voice.fill("line {line}: {cause}", &[("line", &line), ("cause", &cause)]),
    }
}

pub(super) fn of_detail(voice: Voice, event: &Event) -> String {
    if let Some(detail) = crate::alerts::audit::translate(voice, &event.action, &event.detail) {
        return detail;
    }
    match event.action.as_str() {
        // These hold what a person wrote.
        "requested" | "returned" => event.detail.clone(),
        "revoked" | "withdrawn" => of_reason(voice, &event.detail),
        _ => Vec::from_iter(event.detail.split("; ").map(|part| translate(voice, part, DETAILS))).join("; "),
    }
}

fn translate(voice: Voice, sentence: &str, phrases: &[&str]) -> String {
    let translated = phrases.iter().find_map(|phrase| {
        let values = values_in(sentence, phrase)?;
        let values = Vec::from_iter(values.iter().map(|(name, value)| (*name, value as &dyn Display)));
        Some(voice.fill(phrase, &values))
    });
    translated.unwrap_or_else(|| sentence.to_owned())
}

/// What stands in the sentence for each `{name}` of the phrase. `None` if the sentence is not of that phrase.
fn values_in<'a>(sentence: &'a str, phrase: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let mut pieces = phrase.split(['{', '}']);
    let mut rest = sentence.strip_prefix(pieces.next()?)?;
    let mut values = Vec::new();
    while let (Some(name), Some(following)) = (pieces.next(), pieces.next()) {
        let (value, after) = if following.is_empty() { (rest, "") } else { rest.split_once(following)? };
        values.push((name, value));
        rest = after;
    }
    rest.is_empty().then_some(values)
}

#[cfg(test)]
mod tests {
    use towpath_cargo::{Message, Routes};
    use towpath_config::Language;

    use super::*;

    const CHINESE: Voice = Voice { language: Language::Chinese, zone: chrono_tz::UTC };
    const ENGLISH: Voice = Voice { language: Language::English, ..CHINESE };

    #[test]
    fn every_phrase_has_its_chinese_and_english_stays_as_it_is() {
        for phrase in [REASONS, DETAILS, OF_ROUTES].concat() {
            assert_ne!(CHINESE.say(phrase), phrase);
        }
        assert_eq!(of_reason(CHINESE, "harbour was removed"), "harbour 已被移除");
        for text in ["{n} was removed", "harbour was removed by mistake", ""] {
            assert_eq!(of_reason(ENGLISH, text), text);
        }
        assert_eq!(of_reason(CHINESE, "harbour was removed by mistake"), "harbour was removed by mistake");
    }

    #[test]
    fn what_the_reader_of_route_tables_says_is_recognised() {
        let header = "type,sender,origin,carrier,flight,to,fixed";
        let rows = [
            "F,,,,,PEKFMCA,",
            ",,P,,,PEKFMCA,",
            ",,,F,,PEKFMCA,",
            ",,,,?,PEKFMCA,",
            ",,,,,X,",
            "FSU,,,,,,",
            ",,,,,PEKFMCA,?",
            ",,PEK,,,PEKFMCA,yes",
            "FNA,,,,,PEKFMCA,",
            ",,,,,PEKFMCA,,stray",
            "\"FWB,,,,,PEKFMCA,\nFWB,,,,,PEKFMCA,",
        ];
        let tables = rows.map(|row| format!("{header}\n{row}"));
        let tables = tables.iter().map(String::as_str).chain(["", "\0", "type,to,to", "type,to,colour"]);
        let mut sentences =
            Vec::from_iter(tables.map(|csv| Routes::parse(csv).unwrap_err().0.remove(0).cause.to_string()));

        let good =
            Routes::parse("type,to,fixed\nFSU,PEKFMCA,\nFSU,PEKFMCB,yes\n,PEKFMCC,yes\n,PEKFMCD,").unwrap();
        let message = Message::read(b"FSU/15\n999-10000045PEKTNA/T1K3\n").unwrap();
        for named in [vec![], vec!["PEKFMCE".parse().unwrap()]] {
            sentences.extend(good.choose(&message, &[], &named).unwrap().reasons);
        }
        for sentence in sentences {
            assert_ne!(of_routes(CHINESE, &sentence), sentence);
        }
    }
}
