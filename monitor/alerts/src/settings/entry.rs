//! One setting as the console and the API show it, and as it is stored: with the keys of the config
//! file.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_config::{AlertLevel, AlertingConfig};
use towpath_store::StoreQuery;
use towpath_words::Locale;
use utoipa::ToSchema;

use super::kind::SettingKind;
use super::values::{self, SettingValues, to_form_text};
use crate::wording;

/// A rule, an expectation, a contact, an escalation step or a channel.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[schema(as = Entry)]
pub struct SettingEntry {
    pub kind: SettingKind,
    /// Identifies the setting among those of the same kind and organisation.
    pub id: String,
    pub origin: SettingOrigin,
    /// The organisation that owns the setting, and to whose nodes alone it applies. A setting
    /// without one is the network's.
    pub organisation: Option<String>,
    /// A number that rises with each edit in the console.
    pub revision: i64,
    /// The keys and values, as in the config file.
    #[schema(value_type = Object)]
    pub values: SettingValues,
}

/// Where a setting was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Origin)]
pub enum SettingOrigin {
    /// In the config file. The setting can be changed only there.
    File,
    Console,
    /// A built-in rule. Another rule for the same metric replaces it.
    #[serde(rename = "usual")]
    BuiltIn,
}

impl SettingEntry {
    /// Makes an entry of each setting in `alerting`, without an organisation or a revision.
    pub(super) fn all_of(alerting: &AlertingConfig, origin: SettingOrigin) -> Vec<Self> {
        let mut entries = Vec::new();
        let mut add = |kind, id, values: Value| {
            let mut values = values.as_object().cloned().unwrap_or_default();
            values.retain(|_, value| !value.is_null() && *value != json!([]));
            entries.push(Self {
                kind,
                id,
                origin,
                organisation: None,
                revision: 0,
                values,
            });
        };
        for rule in &alerting.rules {
            add(SettingKind::Rule, rule.id(), values::of_rule(rule));
        }
        for expectation in &alerting.expectations {
            add(
                SettingKind::Expect,
                expectation.name.clone(),
                values::of_expectation(expectation),
            );
        }
        for contact in &alerting.contacts {
            add(
                SettingKind::Contact,
                contact.name.clone(),
                values::of_contact(contact),
            );
        }
        for step in &alerting.escalations {
            add(
                SettingKind::Escalation,
                step.id(),
                values::of_escalation(step),
            );
        }
        for channel in &alerting.channels {
            add(
                SettingKind::Channel,
                channel.name.to_string(),
                values::of_channel(channel),
            );
        }
        entries
    }

    /// Reads a row of `console_settings`. The columns `organisation` and `revision` may be missing,
    /// because `towpath check` can read the state of the previous release before it is migrated.
    pub(super) fn from_row(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            kind: serde_json::from_value(row.try_get::<&str, _>("kind")?.into())?,
            id: row.try_get("id")?,
            origin: SettingOrigin::Console,
            organisation: row
                .try_get("organisation")
                .ok()
                .filter(|name: &String| !name.is_empty()),
            revision: row.try_get("revision").unwrap_or(1),
            values: serde_json::from_str(row.try_get("body")?)?,
        })
    }

    /// The statement that stores this entry.
    pub(crate) fn insert_query(&self) -> StoreQuery {
        let body = Value::from(self.values.clone()).to_string();
        self.query_with_key("REPLACE INTO console_settings VALUES (?, ?, ?, ?, ?)")
            .bind(self.revision)
            .bind(body)
    }

    /// The statement that deletes this entry.
    pub(crate) fn delete_query(&self) -> StoreQuery {
        self.query_with_key(
            "DELETE FROM console_settings WHERE organisation = ? AND kind = ? AND id = ?",
        )
    }

    /// Binds the entry's primary key to the first three parameters.
    fn query_with_key(&self, sql: &'static str) -> StoreQuery {
        sqlx::query(sql)
            .bind(self.organisation.clone().unwrap_or_default())
            .bind(self.kind.name())
            .bind(self.id.clone())
    }

    /// The value of a key, if it is a string.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key)?.as_str()
    }

    /// The value of a key, as the text in a form's field.
    pub fn form_text(&self, key: &str) -> Option<String> {
        self.values.get(key).map(to_form_text)
    }

    /// What people call the setting, such as “the contact harbour office”.
    pub fn title(&self, locale: Locale) -> String {
        let title = match self.kind {
            SettingKind::Rule => self.rule_title(locale),
            SettingKind::Expect => locale.count("the expectation “{n}”", &self.id),
            SettingKind::Contact => locale.count("the contact “{n}”", &self.id),
            SettingKind::Channel => locale.count("the channel “{n}”", &self.id),
            SettingKind::Escalation => self.escalation_title(locale),
        };
        match &self.organisation {
            Some(organisation) => format!("{title} ({organisation})"),
            None => title,
        }
    }

    fn rule_title(&self, locale: Locale) -> String {
        let metric = self.text("metric").and_then(|metric| metric.parse().ok());
        let metric = metric.map_or(self.id.as_str(), |metric| {
            wording::metric_name(metric, locale)
        });
        let mut parts = vec![metric];
        parts.extend(self.text("node"));
        parts.extend(self.text("subject"));
        locale.count("the rule on “{n}”", parts.join(" · "))
    }

    /// The id of an escalation step is its level and its delay, with a space between them.
    fn escalation_title(&self, locale: Locale) -> String {
        let (level, after) = self.id.split_once(' ').unwrap_or_default();
        let level = AlertLevel::ALL
            .into_iter()
            .find(|known| known.name() == level)
            .unwrap_or(AlertLevel::Major);
        let after = locale
            .parse_duration(after)
            .map_or(after.to_owned(), |after| {
                locale.format_duration(after.as_secs_f64())
            });
        locale.fill(
            "the escalation of “{level}” alerts after {after}",
            &[("level", &locale.level(level)), ("after", &after)],
        )
    }

    /// The keys whose values differ from those in `old`, including the keys of secrets.
    pub(crate) fn keys_changed_from(&self, old: &Self) -> Vec<String> {
        let keys = BTreeSet::from_iter(old.values.keys().chain(self.values.keys()));
        let differs = |key: &&String| old.form_text(key) != self.form_text(key);
        keys.into_iter().filter(differs).cloned().collect()
    }

    /// Whether a key's value must never be shown. The address of some kinds of channel contains
    /// their access key.
    fn is_secret(&self, key: &str) -> bool {
        let provider = self.text("kind").unwrap_or_default().trim();
        let has_key_in_url = ["wecom-robot", "webhook"]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(provider));
        key == "secret" || (key == "url" && has_key_in_url)
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter().filter(|(key, _)| self.is_secret(key))
    }

    pub(crate) fn without_secrets(&self) -> Self {
        let values = self.values.iter().filter(|(key, _)| !self.is_secret(key));
        Self {
            values: values
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            ..self.clone()
        }
    }
}
