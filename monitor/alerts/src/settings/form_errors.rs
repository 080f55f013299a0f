//! Turns the config parser's mistakes into advice for the fields of the console's forms.

use towpath_config::ConfigMistake;
use towpath_http::api::ApiError;
use towpath_wire::Cause;
use towpath_words::Locale;

use super::kind::SettingKind;

/// Makes a refusal about the first mistake, which names the field that it belongs to.
pub(super) fn refusal(kind: SettingKind, mistakes: &[ConfigMistake], locale: Locale) -> ApiError {
    let parser_text = || locale.cause(&join_mistakes(mistakes));
    // A mistake's key starts with the kind of setting, as in `rule.minor`.
    let first = mistakes
        .first()
        .map(|first| (code(first), first.key.split('.').nth(1)));
    let Some((first_code, Some(key))) = first else {
        return ApiError::bad_request(parser_text());
    };
    if first_code == "config-no-threshold" {
        let advice = locale.say("Give at least one threshold, or switch the rule off.");
        return ApiError::bad_request(advice).in_field("minor");
    }
    // A form never sends an unknown key. So such a request is from a program, which gets the
    // parser's own words.
    let is_from_form = mistakes
        .iter()
        .all(|mistake| code(mistake) != "config-unknown-key");
    let advice = advice_for_code(first_code, key, locale)
        .or_else(|| advice_for_field(kind, key, locale))
        .filter(|_| is_from_form);
    ApiError::bad_request(advice.map_or_else(parser_text, str::to_owned)).in_field(key)
}

/// Joins all mistakes into one cause.
pub(super) fn join_mistakes(mistakes: &[ConfigMistake]) -> Cause {
    Cause::joined("; ", mistakes.iter().map(ConfigMistake::cause))
}

fn code(mistake: &ConfigMistake) -> &str {
    mistake.why.coded().map_or("", |coded| &coded.code)
}

/// The advice for a particular mistake, in a field that can be wrong in several ways.
fn advice_for_code(code: &str, key: &str, locale: Locale) -> Option<&'static str> {
    let say = |phrase| Some(locale.say(phrase));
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

/// The general advice for a field: what kind of value it takes.
fn advice_for_field(kind: SettingKind, key: &str, locale: Locale) -> Option<&'static str> {
    let say = |phrase| Some(locale.say(phrase));
    match (kind, key) {
        (SettingKind::Channel, "name" | "fallback")
        | (SettingKind::Contact, "minor" | "major" | "critical") => {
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
    use serde_json::{Value, json};

    use super::SettingKind::*;
    use super::*;
    use crate::settings::values::parse;

    /// Changes some keys of a setting, and checks the field and the advice of the refusal.
    #[track_caller]
    fn assert_advice(kind: SettingKind, base: &Value, change: Value, field: &str, advice: &str) {
        let mut values = base.as_object().unwrap().clone();
        values.extend(change.as_object().unwrap().clone());
        let mistakes = parse(kind, &values, "/towpath.toml".as_ref()).unwrap_err();
        let refused = refusal(
            kind,
            &mistakes,
            Locale {
                language: Default::default(),
                zone: chrono_tz::UTC,
            },
        );
        assert_eq!(refused.field.as_deref(), Some(field), "{mistakes:?}");
        assert!(
            refused.cause.contains(advice),
            "{mistakes:?} became {}",
            refused.cause
        );
    }

    #[test]
    fn each_mistake_in_a_rule_gets_advice_beside_its_field() {
        let rule = json!({ "metric": "cpu_percent", "minor": "80" });
        let check = |change, field, advice| assert_advice(Rule, &rule, change, field, advice);
        check(json!({ "major": "70" }), "major", "must rise");
        check(
            json!({ "major": "90", "below": true }),
            "major",
            "must fall",
        );
        check(json!({ "minor": "150" }), "minor", "percentage");
        check(json!({ "minor": "x" }), "minor", "Write a number, 0");
        check(
            json!({ "metric": "lag_seconds", "minor": "x" }),
            "minor",
            "of seconds",
        );
        check(
            json!({ "metric": "disk_free_bytes", "minor": "x" }),
            "minor",
            "of bytes",
        );
        check(
            json!({ "metric": "files_missing" }),
            "metric",
            "Expected data",
        );
        check(json!({ "subject": "/data" }), "subject", "Leave this empty");
        check(json!({ "for": "10" }), "for", "with its unit");
        check(json!({ "node": "Harbour" }), "node", "lower-case");

        let bare = json!({ "metric": "backlog" });
        assert_advice(Rule, &bare, json!({}), "minor", "at least one threshold");
    }

    #[test]
    fn each_mistake_in_an_expectation_gets_advice_beside_its_field() {
        let daily = json!({ "name": "n", "share": "a.b", "by": "08:30" });
        let check = |change, field, advice| assert_advice(Expect, &daily, change, field, advice);
        check(json!({ "every": "1h" }), "by", "not both");
        check(json!({ "by": "8" }), "by", "time of day");
        check(json!({ "share": "grid" }), "share", "node in front");
        check(json!({ "count": "many" }), "count", "whole number");
        check(json!({ "table": "t" }), "table", "goes with “Or at least");

        let steady = json!({ "name": "n", "share": "a.b", "every": "1h" });
        let check = |change, field, advice| assert_advice(Expect, &steady, change, field, advice);
        check(json!({ "count": 2 }), "count", "goes with “Each day");
        check(
            json!({ "table": "t", "files": "*" }),
            "table",
            "either Files or Table",
        );

        let no_share = json!({ "name": "n", "by": "08:30" });
        assert_advice(Expect, &no_share, json!({}), "share", "Fill this in");
    }

    #[test]
    fn each_mistake_in_a_contact_gets_advice_beside_its_field() {
        let contact = json!({ "name": "n" });
        let check = |change, field, advice| assert_advice(Contact, &contact, change, field, advice);
        check(json!({ "phone": "none" }), "phone", "phone number like");
        check(json!({ "wecom": "a b" }), "wecom", "id has only");
        check(json!({ "major": ["a b"] }), "major", "channel's name");
    }

    #[test]
    fn each_mistake_in_a_channel_gets_advice_beside_its_field() {
        let hook = json!({ "name": "n", "kind": "webhook", "url": "https://example.org" });
        let check = |change, field, advice| assert_advice(Channel, &hook, change, field, advice);
        check(json!({ "name": "Web" }), "name", "called web");
        check(json!({ "fallback": "n" }), "fallback", "own fallback");
        check(json!({ "to": ["1"] }), "to", "no recipients");
        check(json!({ "url": "example.org" }), "url", "whole address");
    }
}
