//! Settings as the console and the API show them: with the keys of the config file, and without secrets.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use towpath_config::{Alerting, Channel, Contact, Due, Escalation, Expectation, Rule};
use utoipa::ToSchema;

use super::{Kind, Values};

#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) id: String,
    pub(crate) origin: Origin,
    #[schema(value_type = Object)]
    pub(crate) values: Values,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    /// It can be changed only there.
    File,
    Console,
    /// A built-in rule. One for the same metric takes its place.
    Usual,
}

impl Entry {
    pub(super) fn all_of(alerting: &Alerting, origin: Origin) -> Vec<Self> {
        let all = (alerting.rules.iter().map(|one| (Kind::Rule, one.id(), rule(one))))
            .chain(alerting.expectations.iter().map(|one| (Kind::Expect, one.name.clone(), expectation(one))))
            .chain(alerting.contacts.iter().map(|one| (Kind::Contact, one.name.clone(), contact(one))))
            .chain(alerting.escalations.iter().map(|one| (Kind::Escalation, one.id(), escalation(one))))
            .chain(alerting.channels.iter().map(|one| (Kind::Channel, one.name.to_string(), channel(one))));
        let entries = all.map(|(kind, id, values)| {
            let mut values = values.as_object().cloned().unwrap_or_default();
            values.retain(|_, value| !value.is_null() && *value != json!([]));
            Self { kind, id, origin, values }
        });
        entries.collect()
    }

    fn is_secret(&self, key: &str) -> bool {
        let has_key_in_url = self.values.get("kind").and_then(Value::as_str).is_some_and(|kind| {
            ["wecom-robot", "webhook"].iter().any(|known| known.eq_ignore_ascii_case(kind.trim()))
        });
        key == "secret" || (key == "url" && has_key_in_url)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter().filter(|(key, _)| self.is_secret(key))
    }

    pub(crate) fn without_secrets(&self) -> Self {
        let values = self.values.iter().filter(|(key, _)| !self.is_secret(key));
        Self { values: values.map(|(key, value)| (key.clone(), value.clone())).collect(), ..self.clone() }
    }
}

fn span(time: Duration) -> Option<String> {
    (!time.is_zero()).then(|| humantime::format_duration(time).to_string())
}

fn rule(rule: &Rule) -> Value {
    let [minor, major, critical] = rule.thresholds;
    json!({
        "metric": rule.metric, "node": rule.node, "subject": rule.subject,
        "minor": minor, "major": major, "critical": critical, "for": span(rule.duration), "margin": rule.margin,
        "below": rule.below.then_some(true), "enabled": (rule.thresholds == [None; 3]).then_some(false),
    })
}

fn expectation(one: &Expectation) -> Value {
    let (count, by, days_back, every) = match one.due {
        Due::Daily { count, by, days_back } => {
            (Some(count), Some(by.to_string()), Some(days_back).filter(|&days| days > 0), None)
        }
        Due::Every(every) => (None, None, None, span(every)),
    };
    json!({
        "name": one.name, "share": one.share, "at": one.at, "files": one.files.as_ref().map(ToString::to_string),
        "table": one.table, "count": count, "by": by, "days_back": days_back, "every": every,
        "zone": one.zone.map(|zone| zone.name()), "level": one.level,
    })
}

fn contact(contact: &Contact) -> Value {
    let ([minor, major, critical], shares) =
        (&contact.channels, Vec::from_iter(contact.shares.iter().map(ToString::to_string)));
    let mut values = json!({
        "name": contact.name, "language": contact.language, "nodes": contact.nodes, "shares": shares,
        "minor": minor, "major": major, "critical": critical,
    });
    for (kind, address) in &contact.addresses {
        values[kind.key()] = address.as_str().into();
    }
    values
}

fn escalation(step: &Escalation) -> Value {
    json!({ "after": span(step.after), "level": step.level, "to": step.to })
}

fn channel(channel: &Channel) -> Value {
    json!({
        "name": channel.name, "kind": channel.provider.kind(), "to": channel.to,
        "language": channel.language, "fallback": channel.fallback,
    })
}
