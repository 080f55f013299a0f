//! Settings as the console and the API show them: with the keys of the config file, and without secrets.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::{Row, sqlite::SqliteRow};
use towpath_config::{Alerting, Channel, Contact, Due, Escalation, Expectation, Level, Rule};
use towpath_store::Query;
use towpath_words::Voice;
use utoipa::ToSchema;

use super::{Kind, Values};
use crate::alerts::wording;

#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) id: String,
    pub(crate) origin: Origin,
    /// The organisation that it belongs to, and for whose nodes alone it holds. Without one, it is the network's.
    pub(crate) organisation: Option<String>,
    /// It rises with each edit in the console.
    pub(crate) revision: i64,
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
    /// `towpath check` may read a state that the release before has left, which lacks the owner and the revision.
    pub(super) fn of_row(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            kind: serde_json::from_value(row.try_get::<&str, _>("kind")?.into())?,
            id: row.try_get("id")?,
            origin: Origin::Console,
            organisation: row
                .try_get("organisation")
                .ok()
                .filter(|name: &String| !name.is_empty()),
            revision: row.try_get("revision").unwrap_or(1),
            values: serde_json::from_str(row.try_get("body")?)?,
        })
    }

    /// Binds what the entry is known by.
    fn query(&self, sql: &'static str) -> Query {
        sqlx::query(sql)
            .bind(self.organisation.clone().unwrap_or_default())
            .bind(self.kind.name())
            .bind(self.id.clone())
    }

    pub(super) fn insertion(&self) -> Query {
        let body = Value::from(self.values.clone()).to_string();
        self.query("REPLACE INTO console_settings VALUES (?, ?, ?, ?, ?)")
            .bind(self.revision)
            .bind(body)
    }

    pub(super) fn removal(&self) -> Query {
        self.query("DELETE FROM console_settings WHERE organisation = ? AND kind = ? AND id = ?")
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key)?.as_str()
    }

    /// What people call it, such as “the contact harbour office”.
    pub(crate) fn title(&self, voice: Voice) -> String {
        let title = match self.kind {
            Kind::Rule => {
                let metric = self.text("metric").and_then(|metric| metric.parse().ok());
                let metric = metric.map_or(self.id.as_str(), |metric| wording::name(metric, voice));
                let about = ["node", "subject"].map(|key| self.text(key));
                let parts = Vec::from_iter([metric].into_iter().chain(about.into_iter().flatten()));
                voice.count("the rule on “{n}”", parts.join(" · "))
            }
            Kind::Expect => voice.count("the expectation “{n}”", &self.id),
            Kind::Contact => voice.count("the contact “{n}”", &self.id),
            Kind::Channel => voice.count("the channel “{n}”", &self.id),
            Kind::Escalation => {
                let (level, after) = self.id.split_once(' ').unwrap_or_default();
                let level = Level::ALL
                    .into_iter()
                    .find(|known| known.name() == level)
                    .unwrap_or(Level::Major);
                let after = voice
                    .duration(after)
                    .map_or(after.to_owned(), |after| voice.span(after.as_secs_f64()));
                voice.fill(
                    "the escalation of “{level}” alerts after {after}",
                    &[("level", &voice.level(level)), ("after", &after)],
                )
            }
        };
        match &self.organisation {
            Some(organisation) => format!("{title} ({organisation})"),
            None => title,
        }
    }

    /// The keys whose values differ from those before, secrets too.
    pub(super) fn keys_changed_from(&self, old: &Self) -> Vec<String> {
        let keys =
            std::collections::BTreeSet::from_iter(old.values.keys().chain(self.values.keys()));
        let differs =
            |key: &&String| old.values.get(*key).map(plain) != self.values.get(*key).map(plain);
        keys.into_iter().filter(differs).cloned().collect()
    }

    /// A value as a form's field holds it.
    pub(crate) fn written(&self, key: &str) -> Option<String> {
        self.values.get(key).map(plain)
    }

    pub(super) fn all_of(alerting: &Alerting, origin: Origin) -> Vec<Self> {
        let all = (alerting
            .rules
            .iter()
            .map(|one| (Kind::Rule, one.id(), rule(one))))
        .chain(
            alerting
                .expectations
                .iter()
                .map(|one| (Kind::Expect, one.name.clone(), expectation(one))),
        )
        .chain(
            alerting
                .contacts
                .iter()
                .map(|one| (Kind::Contact, one.name.clone(), contact(one))),
        )
        .chain(
            alerting
                .escalations
                .iter()
                .map(|one| (Kind::Escalation, one.id(), escalation(one))),
        )
        .chain(
            alerting
                .channels
                .iter()
                .map(|one| (Kind::Channel, one.name.to_string(), channel(one))),
        );
        let entries = all.map(|(kind, id, values)| {
            let mut values = values.as_object().cloned().unwrap_or_default();
            values.retain(|_, value| !value.is_null() && *value != json!([]));
            Self {
                kind,
                id,
                origin,
                organisation: None,
                revision: 0,
                values,
            }
        });
        entries.collect()
    }

    fn is_secret(&self, key: &str) -> bool {
        let has_key_in_url = self
            .values
            .get("kind")
            .and_then(Value::as_str)
            .is_some_and(|kind| {
                ["wecom-robot", "webhook"]
                    .iter()
                    .any(|known| known.eq_ignore_ascii_case(kind.trim()))
            });
        key == "secret" || (key == "url" && has_key_in_url)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter().filter(|(key, _)| self.is_secret(key))
    }

    pub(super) fn without_secrets(&self) -> Self {
        let values = self.values.iter().filter(|(key, _)| !self.is_secret(key));
        Self {
            values: values
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            ..self.clone()
        }
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(values) => Vec::from_iter(values.iter().map(plain)).join(", "),
        Value::Object(fields) => Vec::from_iter(
            fields
                .iter()
                .map(|(key, value)| format!("{key}={}", plain(value))),
        )
        .join(", "),
        other => other.to_string(),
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
        Due::Daily {
            count,
            by,
            days_back,
        } => (
            Some(count),
            Some(by.to_string()),
            Some(days_back).filter(|&days| days > 0),
            None,
        ),
        Due::Every(every) => (None, None, None, span(every)),
    };
    json!({
        "name": one.name, "share": one.share, "at": one.at, "files": one.files.as_ref().map(ToString::to_string),
        "table": one.table, "count": count, "by": by, "days_back": days_back, "every": every,
        "zone": one.zone.map(|zone| zone.name()), "level": one.level,
    })
}

fn contact(contact: &Contact) -> Value {
    let ([minor, major, critical], shares) = (
        &contact.channels,
        Vec::from_iter(contact.shares.iter().map(ToString::to_string)),
    );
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
