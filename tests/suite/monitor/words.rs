//! The Chinese catalogue against the phrases in the code and the templates.

use std::collections::BTreeSet;

use super::*;

/// What a phrase stands after.
const CALLS: [&str; 5] = [".t(", ".n(", "say(", "fill(", "count("];

fn phrases(text: &str) -> Vec<String> {
    let starts = CALLS.iter().flat_map(|call| {
        text.match_indices(call)
            .map(|(at, call)| (at + call.len(), call == "say("))
    });
    let mut found = Vec::new();
    for (at, may_have_two) in starts {
        let mut rest = &text[at..];
        while let Some((phrase, after)) = rest
            .trim_start()
            .strip_prefix('"')
            .and_then(|inside| inside.split_once('"'))
        {
            found.push(phrase.to_owned());
            rest = after
                .strip_prefix(',')
                .filter(|_| may_have_two)
                .unwrap_or_default();
        }
    }
    found
}

#[test]
fn every_phrase_has_its_chinese_with_the_same_values() {
    let monitor = Folder {
        path: repository().join("monitor"),
    };
    let files = monitor
        .names()
        .into_iter()
        .filter(|name| name.starts_with("words/zh/") && !name.ends_with("/causes.toml"));
    let chinese = String::from_utf8(files.flat_map(|name| monitor.read(&name)).collect()).unwrap();
    let catalogue: toml::Table = chinese.parse().unwrap();
    let sources = monitor
        .names()
        .into_iter()
        .filter(|name| name.ends_with(".rs") || name.ends_with(".html"));
    let texts = sources.map(|name| String::from_utf8(monitor.read(&name)).unwrap());
    let used = BTreeSet::from_iter(
        texts.flat_map(|text| phrases(text.split("#[cfg(test)]\nmod tests {").next().unwrap())),
    );
    let lacking = Vec::from_iter(
        used.iter()
            .filter(|phrase| !phrase.is_empty() && !catalogue.contains_key(*phrase)),
    );
    assert!(used.len() > 250 && lacking.is_empty(), "{lacking:#?}");

    let values = |text: &str| {
        BTreeSet::from_iter(text.split(['{', '}']).skip(1).step_by(2).map(str::to_owned))
    };
    for (english, chinese) in &catalogue {
        assert_eq!(
            values(english),
            values(chinese.as_str().unwrap()),
            "{english}"
        );
    }
}
