//! Converts between a typed setting and its keys and values, which are those of the config file.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};
use towpath_config::{
    AlertingConfig, ChannelConfig, ConfigMistake, ContactConfig, EscalationConfig,
    ExpectationConfig, ExpectedSchedule, Metric, MetricUnit, RuleConfig,
};
use towpath_wire::Cause;
use towpath_words::Locale;

use super::kind::SettingKind;

/// The keys and values of one setting.
pub type SettingValues = Map<String, Value>;

/// Parses one setting with the config's own parser, as if it were written in the config `file`. The
/// result contains only that setting.
pub(super) fn parse(
    kind: SettingKind,
    values: &SettingValues,
    file: &Path,
) -> Result<AlertingConfig, Vec<ConfigMistake>> {
    let text = toml::to_string(&json!({ kind.name(): [values] }))
        .map_err(|error| vec![ConfigMistake::of_file(Cause::from_display(&error))])?;
    AlertingConfig::parse(&text, file)
}

/// Prepares what a person typed for the parser. Empty values are dropped. Full-width characters,
/// and lengths of time in Chinese, are rewritten in ASCII.
pub(super) fn normalise(kind: SettingKind, values: &mut SettingValues, locale: Locale) {
    values.retain(|_, value| !value.is_null() && value != "");
    let metric = values
        .get("metric")
        .and_then(|metric| metric.as_str()?.parse::<Metric>().ok());
    let has_time_thresholds = kind == SettingKind::Rule
        && metric.is_some_and(|metric| metric.unit() == MetricUnit::Seconds);
    let duration_in_english = |text: &str| {
        Some(humantime::format_duration(locale.parse_duration(text).ok()?).to_string())
    };
    for (key, value) in values {
        let Some(text) = value
            .as_str()
            .filter(|text| !text.is_ascii())
            .map(towpath_words::half_width)
        else {
            continue;
        };
        let rewritten = match key.as_str() {
            "for" | "after" | "every" | "timeout" => duration_in_english(&text),
            "minor" | "major" | "critical" | "margin" if has_time_thresholds => {
                duration_in_english(&text).or(Some(text))
            }
            "minor" | "major" | "critical" | "margin" if kind == SettingKind::Rule => Some(text),
            "phone" | "by" => Some(text),
            "rate" => text.split_once('/').and_then(|(pages, per)| {
                Some(format!(
                    "{pages}/{}",
                    duration_in_english(per).or_else(|| duration_in_english(&format!("1{per}")))?
                ))
            }),
            _ => None,
        };
        if let Some(rewritten) = rewritten {
            *value = Value::String(rewritten);
        }
    }
}

/// A value as the text in a form's field.
pub(super) fn to_form_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(values) => Vec::from_iter(values.iter().map(to_form_text)).join(", "),
        Value::Object(fields) => {
            let pairs = fields
                .iter()
                .map(|(key, value)| format!("{key}={}", to_form_text(value)));
            Vec::from_iter(pairs).join(", ")
        }
        other => other.to_string(),
    }
}

/// A length of time as the config writes it, or `None` for zero.
fn duration_text(time: Duration) -> Option<String> {
    (!time.is_zero()).then(|| humantime::format_duration(time).to_string())
}

pub(super) fn of_rule(rule: &RuleConfig) -> Value {
    let [minor, major, critical] = rule.thresholds;
    json!({
        "metric": rule.metric,
        "node": rule.node,
        "subject": rule.subject,
        "minor": minor,
        "major": major,
        "critical": critical,
        "for": duration_text(rule.duration),
        "margin": rule.margin,
        "below": rule.below.then_some(true),
        "enabled": (rule.thresholds == [None; 3]).then_some(false),
    })
}

pub(super) fn of_expectation(expectation: &ExpectationConfig) -> Value {
    let mut values = json!({
        "name": expectation.name,
        "share": expectation.share,
        "at": expectation.at,
        "files": expectation.files.as_ref().map(ToString::to_string),
        "table": expectation.table,
    });
    match expectation.schedule {
        ExpectedSchedule::Daily {
            count,
            by,
            days_back,
        } => {
            values["count"] = json!(count);
            values["by"] = json!(by.to_string());
            if days_back > 0 {
                values["days_back"] = json!(days_back);
            }
        }
        ExpectedSchedule::Every(interval) => values["every"] = json!(duration_text(interval)),
    }
    values["zone"] = json!(expectation.zone.map(|zone| zone.name()));
    values["level"] = json!(expectation.level);
    values
}

pub(super) fn of_contact(contact: &ContactConfig) -> Value {
    let [minor, major, critical] = &contact.channels;
    let shares = Vec::from_iter(contact.shares.iter().map(ToString::to_string));
    let mut values = json!({
        "name": contact.name,
        "language": contact.language,
        "nodes": contact.nodes,
        "shares": shares,
        "minor": minor,
        "major": major,
        "critical": critical,
    });
    for (kind, address) in &contact.addresses {
        values[kind.key()] = address.as_str().into();
    }
    values
}

pub(super) fn of_escalation(step: &EscalationConfig) -> Value {
    json!({ "after": duration_text(step.after), "level": step.level, "to": step.to })
}

pub(super) fn of_channel(channel: &ChannelConfig) -> Value {
    json!({
        "name": channel.name,
        "kind": channel.provider.kind(),
        "to": channel.to,
        "language": channel.language,
        "fallback": channel.fallback,
    })
}
