//! AMQP's rules for matching topics, and how a file's folders become the words of a routing key.

use crate::value::path::percent_escape;
use crate::{Cause, InvalidValue, RelPath, cause};

/// The longest routing key, binding or queue name that AMQP carries.
const MAX_KEY_BYTES: usize = 255;

/// Whether `key` matches `pattern`, where `*` stands for one word and `#` for any number.
pub fn matches(pattern: &str, key: &str) -> bool {
    matches_words(pattern, &key.split('.').collect::<Vec<_>>())
}

/// As [`matches()`], for a key that is already split into words.
pub(crate) fn matches_words(pattern: &str, words: &[impl AsRef<str>]) -> bool {
    // `reached[n]` says whether the pattern so far can match the first n words.
    let mut reached = vec![false; words.len() + 1];
    reached[0] = true;
    for part in pattern.split('.') {
        if part == "#" {
            for n in 1..reached.len() {
                reached[n] |= reached[n - 1];
            }
        } else {
            for n in (1..reached.len()).rev() {
                reached[n] = reached[n - 1] && (part == "*" || part == words[n - 1].as_ref());
            }
            reached[0] = false;
        }
    }
    reached[words.len()]
}

/// Returns one word for each folder above `file`. Characters that mean something in a topic are
/// percent-escaped.
pub(crate) fn words(file: &RelPath) -> Vec<String> {
    let special = |c: char| matches!(c, '.' | '*' | '#' | '%') || c.is_control();
    file.parent()
        .names()
        .map(|name| percent_escape(name, special))
        .collect()
}

/// Returns a routing key: `start`, and then as many of the file's folders as fit.
pub fn key(start: &str, file: &RelPath) -> String {
    joined(start, words(file))
}

/// Appends `words` to `start` with dots, and stops before the first word that does not fit into a
/// routing key.
pub(crate) fn joined(start: &str, words: impl IntoIterator<Item = String>) -> String {
    let mut key = start.to_owned();
    for word in words {
        if key.len() + 1 + word.len() > MAX_KEY_BYTES {
            break;
        }
        key.push('.');
        key.push_str(&word);
    }
    key
}

/// Rejects a subscription's topic that could never match, or that no broker would accept.
pub fn check(topic: &str) -> Result<(), InvalidValue> {
    // A binding puts two names of up to 60 bytes and their dots in front.
    const MAX_TOPIC_BYTES: usize = MAX_KEY_BYTES - 122;
    let reject = |why: Cause| {
        Err(InvalidValue(cause!(
            "topic-invalid",
            "topic {topic} {why}",
            topic = format!("{topic:?}"),
            why
        )))
    };
    if topic.len() > MAX_TOPIC_BYTES {
        return Err(InvalidValue(cause!(
            "topic-too-long",
            "a topic has at most {limit} bytes; end it earlier with \".#\"",
            limit = MAX_TOPIC_BYTES
        )));
    }
    if topic.contains('/') {
        return reject(cause!(
            "topic-has-slash",
            "has a slash: join folder names with dots, as in \"temp.daily.#\""
        ));
    }
    if topic.split('.').any(str::is_empty) {
        return reject(cause!(
            "topic-empty-word",
            "has an empty word: write a dot inside a folder's name as %2E"
        ));
    }
    if topic
        .split('.')
        .any(|word| word.len() > 1 && word.contains(['*', '#']))
    {
        return reject(cause!(
            "topic-wildcard-in-word",
            "has * or # inside a word: each stands for whole folder names; `include` takes globs"
        ));
    }
    if topic.matches('#').count() > 2 {
        return reject(cause!(
            "topic-too-many-hashes",
            "has more than two #, which RabbitMQ refuses"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn star_is_one_word_and_hash_is_any_number() {
        let cases = [
            ("a.#", "a", true),
            ("a.#", "a.b.c", true),
            ("a.*", "a", false),
            ("a.*", "a.b", true),
            ("a.*", "a.b.c", false),
            ("#.c", "a.b.c", true),
            ("a.#.c", "a.c", true),
            ("a.#.c", "a.c.d", false),
            ("a", "ab", false),
        ];
        for (pattern, key, expected) in cases {
            assert_eq!(matches(pattern, key), expected, "{pattern} against {key}");
        }
    }

    #[test]
    fn a_folder_is_one_word_whatever_its_name() {
        let file = RelPath::new(b"v1.2/#/*/50%/\xe6\xb8\xa9 x/\n\xff/f.bin").unwrap();
        assert_eq!(
            key("jx.grid", &file),
            "jx.grid.v1%2E2.%23.%2A.50%25.温 x.%0A%FF"
        );
    }

    #[test]
    fn a_long_key_stops_at_a_word() {
        let folder = "温".repeat(30);
        let file = RelPath::new(format!("{folder}/{folder}/{folder}/a/f")).unwrap();
        assert_eq!(key("jx.grid", &file), format!("jx.grid.{folder}.{folder}"));
    }
}
