//! Translates texts that are stored in English without a cause code: lines of the audit log, the
//! differences that a verification found, and the owners of parked jobs.
//!
//! A text is recognised by matching it against the phrases below. A text that matches no phrase
//! stays as it is.

use std::fmt::Display;

use towpath_wire::trust::{AuditEvent, EndReason};

use crate::locale::Locale;

/// The phrases in the details of audit lines about accounts and the registry. A detail consists of
/// several, with `; ` between them.
const AUDIT_PHRASES: &[&str] = &[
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

/// The phrases for those differences of a table that no single key identifies.
const DIFFERENCE_PHRASES: &[&str] = &[
    "{table}: rows that no key finds: the source counts {theirs}, and this table {ours}",
    "{n}, one of several rows of the source that have the same key here",
];

const JOB_OWNER_PHRASES: &[&str] = &["{n} (queue)"];

/// The beginnings of the audit actions whose details consist of `Label: value` parts.
const LABELLED_ACTIONS: [&str; 6] = [
    "setting ",
    "silence ",
    "alert ",
    "verification ",
    "repair ",
    "retry ",
];

/// The label of a text that a person wrote. That part comes last, because it may contain anything.
pub const NOTE_LABEL: &str = "Note";

/// The labels whose values are translated too. The values of other labels are names.
const LABELS_WITH_PHRASES: [&str; 6] = [
    "Settings",
    "Metric",
    "Level",
    "From level",
    "State",
    "Bad values are",
];

/// Translates the reason why a request for a share has ended.
pub fn request_reason(locale: Locale, reason: &str) -> String {
    locale.cause(&EndReason::restore(reason))
}

/// Translates one difference that a verification found.
pub fn difference(locale: Locale, subject: &str) -> String {
    translate(locale, subject, DIFFERENCE_PHRASES)
}

/// Translates the name of a parked job's owner.
pub fn job_owner(locale: Locale, owner: &str) -> String {
    translate(locale, owner, JOB_OWNER_PHRASES)
}

/// Translates the detail of an audit line.
pub fn audit_detail(locale: Locale, event: &AuditEvent) -> String {
    if let Some(detail) = labelled_detail(locale, &event.action, &event.detail) {
        return detail;
    }
    match event.action.as_str() {
        // These details are a person's own words.
        "requested" | "returned" => event.detail.clone(),
        "revoked" | "withdrawn" => request_reason(locale, &event.detail),
        _ => {
            let parts = event.detail.split("; ");
            let translated = parts.map(|part| translate(locale, part, AUDIT_PHRASES));
            Vec::from_iter(translated).join("; ")
        }
    }
}

/// Translates a detail that consists of `Label: value` parts. Returns `None` if this action has
/// another kind of detail.
pub fn labelled_detail(locale: Locale, action: &str, detail: &str) -> Option<String> {
    if !LABELLED_ACTIONS
        .iter()
        .any(|prefix| action.starts_with(prefix))
    {
        return None;
    }
    let (parts, note) = match detail.split_once(&format!("; {NOTE_LABEL}: ")) {
        Some((parts, note)) => (parts, Some(format!("{}: {note}", locale.say(NOTE_LABEL)))),
        None => (detail, None),
    };
    let parts = parts.split("; ").map(|part| match part.split_once(": ") {
        Some((label, value)) if LABELS_WITH_PHRASES.contains(&label) => {
            let words = Vec::from_iter(value.split(" → ").map(|word| locale.say(word)));
            format!("{}: {}", locale.say(label), words.join(" → "))
        }
        Some((label, value)) => format!("{}: {value}", locale.say(label)),
        None => part.to_owned(),
    });
    Some(Vec::from_iter(parts.chain(note)).join("; "))
}

/// Translates a sentence by the first phrase that it matches.
fn translate(locale: Locale, sentence: &str, phrases: &[&str]) -> String {
    for phrase in phrases {
        if let Some(values) = match_phrase(sentence, phrase) {
            let values = values
                .iter()
                .map(|(name, value)| (*name, value as &dyn Display));
            return locale.fill(phrase, &Vec::from_iter(values));
        }
    }
    sentence.to_owned()
}

/// Returns the name of each `{placeholder}` in the phrase, with the text that the sentence has in
/// its place. Returns `None` if the sentence does not match the phrase.
fn match_phrase<'a>(sentence: &'a str, phrase: &'a str) -> Option<Vec<(&'a str, &'a str)>> {
    let mut pieces = phrase.split(['{', '}']);
    let mut rest = sentence.strip_prefix(pieces.next()?)?;
    let mut values = Vec::new();
    while let (Some(name), Some(following)) = (pieces.next(), pieces.next()) {
        let (value, after) = if following.is_empty() {
            (rest, "")
        } else {
            rest.split_once(following)?
        };
        values.push((name, value));
        rest = after;
    }
    rest.is_empty().then_some(values)
}

#[cfg(test)]
mod tests {
    use towpath_config::Language;

    use super::*;

    const CHINESE: Locale = Locale {
        language: Language::Chinese,
        zone: chrono_tz::UTC,
    };
    const ENGLISH: Locale = Locale {
        language: Language::English,
        ..CHINESE
    };

    #[test]
    fn every_phrase_has_its_chinese_and_english_stays_as_it_is() {
        for phrase in [AUDIT_PHRASES, DIFFERENCE_PHRASES, JOB_OWNER_PHRASES].concat() {
            assert_ne!(CHINESE.say(phrase), phrase);
        }
        assert_eq!(
            request_reason(CHINESE, "harbour was removed"),
            "harbour 已被移除"
        );
        let miscount = "rain: rows that no key finds: the source counts 3, and this table 2";
        assert_eq!(difference(ENGLISH, miscount), miscount);
        assert_eq!(
            difference(CHINESE, miscount),
            "rain：无法按键找到的行：源端有 3 行，本表有 2 行"
        );
        assert_eq!(difference(CHINESE, "rain: id = 7"), "rain: id = 7");
    }
}
