//! Translates what is stored as English text without a code: audit lines, the differences that a verification named,
//! and the owners of parked jobs. A text is recognised by its phrase. What matches no phrase stays as it is.

use std::fmt::Display;

use towpath_wire::trust::{EndReason, Event};
use towpath_words::Voice;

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

/// The differences of a table that have no key of their own.
const DIFFERENCES: &[&str] = &[
    "{table}: rows that no key finds: the source counts {theirs}, and this table {ours}",
    "{n}, one of several rows of the source that have the same key here",
];

const JOB_OWNERS: &[&str] = &["{n} (queue)"];

pub(crate) fn request_reason(voice: Voice, reason: &str) -> String {
    voice.cause(&EndReason::restore(reason))
}

pub(crate) fn difference(voice: Voice, subject: &str) -> String {
    translate(voice, subject, DIFFERENCES)
}

pub(crate) fn job_owner(voice: Voice, owner: &str) -> String {
    match owner {
        towpath_pager::JOB_OWNER => voice.say("Pages").to_owned(),
        _ => translate(voice, owner, JOB_OWNERS),
    }
}

pub(crate) fn audit_detail(voice: Voice, event: &Event) -> String {
    if let Some(detail) = crate::alerts::audit::translate(voice, &event.action, &event.detail) {
        return detail;
    }
    match event.action.as_str() {
        // These hold what a person wrote.
        "requested" | "returned" => event.detail.clone(),
        "revoked" | "withdrawn" => request_reason(voice, &event.detail),
        _ => Vec::from_iter(
            event
                .detail
                .split("; ")
                .map(|part| translate(voice, part, DETAILS)),
        )
        .join("; "),
    }
}

fn translate(voice: Voice, sentence: &str, phrases: &[&str]) -> String {
    let translated = phrases.iter().find_map(|phrase| {
        let values = values_in(sentence, phrase)?;
        let values = Vec::from_iter(
            values
                .iter()
                .map(|(name, value)| (*name, value as &dyn Display)),
        );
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

    const CHINESE: Voice = Voice {
        language: Language::Chinese,
        zone: chrono_tz::UTC,
    };
    const ENGLISH: Voice = Voice {
        language: Language::English,
        ..CHINESE
    };

    #[test]
    fn every_phrase_has_its_chinese_and_english_stays_as_it_is() {
        for phrase in [DETAILS, DIFFERENCES, JOB_OWNERS].concat() {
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
