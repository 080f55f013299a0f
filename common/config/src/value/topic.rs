//! Reads `topics`, and recognises those that were written in another syntax.

use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use super::path::is_invisible;
use super::pattern_mistakes::{LIST_SEPARATORS, is_extension};
use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};

/// One of a subscription's `topics`.
pub(crate) struct TopicPattern(pub(crate) String);

impl FromToml for TopicPattern {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |topic| {
            let unescaped = ["%2E", "%2A", "%23", "%25"]
                .iter()
                .fold(topic.to_owned(), |rest, code| rest.replace(code, ""));
            let why = match topic_mistake(topic) {
                Some(why) => why,
                None if unescaped.contains('%') => {
                    cause!(
                        "config-topic-percent",
                        "has a stray %; the only codes are %2E, %2A, %23 and %25"
                    )
                }
                None if topic.strip_prefix("*.").is_some_and(is_extension) => {
                    cause!(
                        "config-topic-names-files",
                        "names folders, not files; use `include`, or add .# if a folder has that name"
                    )
                }
                None => return Ok(Self(topic.to_owned())),
            };
            Err(cause!(
                "config-topic",
                "topic {topic} {why}",
                topic = format!("{topic:?}"),
                why
            ))
        })
    }
}

/// Finds a mistake that neither a topic of Towpath's nor one of Sarracenia's may have.
pub(crate) fn topic_mistake(topic: &str) -> Option<Cause> {
    if topic.contains('\\') {
        Some(cause!(
            "config-topic-backslash",
            "has a backslash; join folder names with dots, as in 'temp.daily.#'"
        ))
    } else if topic.contains(LIST_SEPARATORS) {
        Some(cause!(
            "config-topic-several",
            "looks like several topics in one; list them apart, as in ['temp.#', 'wind.#']"
        ))
    } else if topic.contains(is_invisible) || topic != topic.trim() {
        Some(cause!(
            "config-topic-space",
            "has a space at its start or end, or an invisible character; remove it"
        ))
    } else if topic.contains(['?', '{']) || topic.starts_with(['^', '!']) || topic.ends_with('$') {
        Some(cause!(
            "config-topic-glob",
            "has a sign of a glob or a regular expression; only * and # stand for folders, and `include` takes globs"
        ))
    } else {
        None
    }
}
