//! Puts what the config reader has against a setting into the words of the console's form.

use towpath_config::Mistake;
use towpath_node::api::Refusal;
use towpath_wire::Cause;
use towpath_words::Voice;

use super::Kind;

/// The refusal is about the first mistake, and names its key.
pub(super) fn refusal(kind: Kind, mistakes: &[Mistake], voice: Voice) -> Refusal {
    let as_the_reader_says = || voice.cause(&in_one_cause(mistakes));
    // A mistake's key starts with the kind of setting, as in `rule.minor`.
    let first = mistakes
        .first()
        .map(|first| (code(first), first.key.split('.').nth(1)));
    let Some((first_code, Some(key))) = first else {
        return Refusal::mistaken(as_the_reader_says());
    };
    if first_code == "config-no-threshold" {
        return Refusal::mistaken(
            voice.say("Give at least one threshold, or switch the rule off."),
        )
        .of_field("minor");
    }
    // No form has a key that the reader does not know, so a program has sent it.
    let is_of_form = mistakes
        .iter()
        .all(|mistake| code(mistake) != "config-unknown-key");
    let form_errors = of_cause(first_code, key, voice)
        .or_else(|| of_field(kind, key, voice))
        .filter(|_| is_of_form);
    Refusal::mistaken(form_errors.map_or_else(as_the_reader_says, str::to_owned)).of_field(key)
}

pub(super) fn in_one_cause(mistakes: &[Mistake]) -> Cause {
    Cause::joined("; ", mistakes.iter().map(Mistake::cause))
}

fn code(mistake: &Mistake) -> &str {
    mistake.why.coded().map_or("", |coded| &coded.code)
}

/// For a field that can be wrong in several ways.
fn of_cause(code: &str, key: &str, voice: Voice) -> Option<&'static str> {
    let say = |phrase| Some(voice.say(phrase));
    match code {
        "config-missing" => say("Fill this in."),
        "config-thresholds-must-rise" => {
            say("The thresholds must rise from Minor to Critical, unless bad values are low.")
        }
        "config-thresholds-must-fall" => {
            say("The thresholds must fall from Minor to Critical, since bad values are low.")
        }
        "config-over-100-percent" => say("This is a percentage, and never passes 100."),
        "config-metric-without-subjects" => {
            say("This metric is about a node as a whole. Leave this empty.")
        }
        "config-rule-on-expected-data" => say("Data that must come is set under Expected data."),
        "config-threshold-number" => say("Write a number, 0 or more."),
        "config-threshold-seconds" => {
            say("Write a number of seconds, or a length of time such as 10m.")
        }
        "config-threshold-bytes" => say("Write a number of bytes, or a size such as 10GB."),
        "config-needs-key" if key == "table" => {
            say("This goes with “Or at least every”. Fill that in, or leave this empty.")
        }
        "config-needs-key" => {
            say("This goes with “Each day by”. Fill that in, or leave this empty.")
        }
        "config-by-or-every" => say("Fill in either this or “Or at least every”, but not both."),
        "config-files-or-table" => {
            say("A share has files or tables. Leave either Files or Table empty.")
        }
        "config-channel-named-web" => say("The console itself is called web. Choose another name."),
        "config-own-fallback" => say("A channel cannot be its own fallback. Name another."),
        "config-channel-without-recipients" => {
            say("This kind of channel has no recipients. Leave this empty.")
        }
        "config-phone-number" => say("Write a phone number like +8613800000000."),
        "config-user-id" => say("A user's id has only letters, digits and _ - @ ."),
        _ => None,
    }
}

/// What a field takes.
fn of_field(kind: Kind, key: &str, voice: Voice) -> Option<&'static str> {
    let say = |phrase| Some(voice.say(phrase));
    match (kind, key) {
        (Kind::Channel, "name" | "fallback") | (Kind::Contact, "minor" | "major" | "critical") => {
            say("A channel's name has up to 60 letters, digits, hyphens or underscores.")
        }
        (_, "name") => say("A name has up to 60 characters, and no comma."),
        (_, "node" | "nodes" | "at") => {
            say("A node's name has only lower-case letters, digits and hyphens.")
        }
        (_, "share" | "shares") => say("Write a share with its node in front, like centre.grid."),
        (_, "for" | "after" | "every" | "timeout") => {
            say("Write a length of time with its unit, like 30s, 10m, 2h or 3d.")
        }
        (_, "by") => say("Write a time of day, like 08:30."),
        (_, "files") => say(
            "Write one file pattern, like temp/*_%Y%m%d_*.grb2. It can hold a date, but no time of day.",
        ),
        (_, "count") => say("Write a whole number from 1 to 1,000,000."),
        (_, "days_back") => say("Write a whole number from 0 to 31."),
        (_, "size") => say("Write a whole number from 6 to 1,000,000."),
        (_, "agent_id") => say("Write the application's number."),
        (_, "zone") => say("Name a time zone, like UTC or Asia/Shanghai."),
        (_, "url") => say("Write a whole address that starts with https:// or http://."),
        (_, "rate") => say("Write pages per time, up to a day, like 20/m or 50/d."),
        (_, "fields") => say(
            "Write pairs like host=node, msg=text. A field takes level, node, text, count or time.",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Kind::*, *};

    #[test]
    fn each_mistake_of_a_form_is_told_beside_its_field_in_the_forms_words() {
        let rule = json!({ "metric": "cpu_percent", "minor": "80" });
        let daily = json!({ "name": "n", "share": "a.b", "by": "08:30" });
        let steady = json!({ "name": "n", "share": "a.b", "every": "1h" });
        let contact = json!({ "name": "n" });
        let hook = json!({ "name": "n", "kind": "webhook", "url": "https://example.org" });
        let cases = [
            (Rule, &rule, json!({ "major": "70" }), "major", "must rise"),
            (
                Rule,
                &rule,
                json!({ "major": "90", "below": true }),
                "major",
                "must fall",
            ),
            (
                Rule,
                &rule,
                json!({ "minor": "150" }),
                "minor",
                "percentage",
            ),
            (
                Rule,
                &rule,
                json!({ "minor": "x" }),
                "minor",
                "Write a number, 0",
            ),
            (
                Rule,
                &rule,
                json!({ "metric": "lag_seconds", "minor": "x" }),
                "minor",
                "of seconds",
            ),
            (
                Rule,
                &rule,
                json!({ "metric": "disk_free_bytes", "minor": "x" }),
                "minor",
                "of bytes",
            ),
            (
                Rule,
                &rule,
                json!({ "metric": "files_missing" }),
                "metric",
                "Expected data",
            ),
            (
                Rule,
                &rule,
                json!({ "subject": "/data" }),
                "subject",
                "Leave this empty",
            ),
            (Rule, &rule, json!({ "for": "10" }), "for", "with its unit"),
            (
                Rule,
                &rule,
                json!({ "node": "Harbour" }),
                "node",
                "lower-case",
            ),
            (
                Rule,
                &json!({ "metric": "backlog" }),
                json!({}),
                "minor",
                "at least one threshold",
            ),
            (Expect, &daily, json!({ "every": "1h" }), "by", "not both"),
            (Expect, &daily, json!({ "by": "8" }), "by", "time of day"),
            (
                Expect,
                &daily,
                json!({ "share": "grid" }),
                "share",
                "node in front",
            ),
            (
                Expect,
                &daily,
                json!({ "count": "many" }),
                "count",
                "whole number",
            ),
            (
                Expect,
                &daily,
                json!({ "table": "t" }),
                "table",
                "goes with “Or at least",
            ),
            (
                Expect,
                &steady,
                json!({ "count": 2 }),
                "count",
                "goes with “Each day",
            ),
            (
                Expect,
                &steady,
                json!({ "table": "t", "files": "*" }),
                "table",
                "either Files or Table",
            ),
            (
                Expect,
                &contact,
                json!({ "by": "08:30" }),
                "share",
                "Fill this in",
            ),
            (
                Contact,
                &contact,
                json!({ "phone": "none" }),
                "phone",
                "phone number like",
            ),
            (
                Contact,
                &contact,
                json!({ "wecom": "a b" }),
                "wecom",
                "id has only",
            ),
            (
                Contact,
                &contact,
                json!({ "major": ["a b"] }),
                "major",
                "channel's name",
            ),
            (
                Channel,
                &hook,
                json!({ "name": "Web" }),
                "name",
                "called web",
            ),
            (
                Channel,
                &hook,
                json!({ "fallback": "n" }),
                "fallback",
                "own fallback",
            ),
            (
                Channel,
                &hook,
                json!({ "to": ["1"] }),
                "to",
                "no recipients",
            ),
            (
                Channel,
                &hook,
                json!({ "url": "example.org" }),
                "url",
                "whole address",
            ),
        ];
        for (kind, base, change, field, form_errors) in cases {
            let mut values = base.as_object().unwrap().clone();
            values.extend(change.as_object().unwrap().clone());
            let mistakes =
                super::super::parse(kind, &values, "/towpath.toml".as_ref()).unwrap_err();
            let refused = refusal(
                kind,
                &mistakes,
                Voice {
                    language: Default::default(),
                    zone: chrono_tz::UTC,
                },
            );
            assert_eq!(refused.field.as_deref(), Some(field), "{mistakes:?}");
            assert!(
                refused.why.contains(form_errors),
                "{mistakes:?} became {}",
                refused.why
            );
        }
    }
}
