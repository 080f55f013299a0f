//! The pages on which things are set.

use askama::Template;
use axum::{Json, response::Response};
use serde_json::Value;
use towpath_config::{Level, Metric};

use super::{
    forms::{self, Field},
    show,
    view::View,
};
use crate::{
    accounts::{Account, Role},
    console::api,
    settings::{Entry, Kind, Origin},
};

#[derive(Template)]
#[template(path = "settings.html")]
struct Page<'a> {
    v: &'a View,
    sections: Vec<Section>,
    /// By level, on the page of the channels.
    notify: Vec<Vec<String>>,
}

struct Section {
    kind: Kind,
    title: &'static str,
    help: &'static str,
    fields: Vec<Field>,
    entries: Vec<Entry>,
    may_edit: bool,
}

impl Page<'_> {
    fn cell(&self, entry: &Entry, field: &Field) -> String {
        let metric = entry.values.get("metric").and_then(|name| name.as_str()?.parse::<Metric>().ok());
        let plain = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        let text = match (entry.values.get(field.key), metric) {
            (None, _) => String::new(),
            (Some(Value::Array(values)), _) => Vec::from_iter(values.iter().map(plain)).join(", "),
            (Some(value), Some(metric)) if Level::ALL.iter().any(|level| level.name() == field.key) => {
                plain(value).parse().map_or(plain(value), |number| self.v.voice.amount(number, metric.unit()))
            }
            (Some(value), _) => plain(value),
        };
        field.choices.iter().find(|(value, _)| *value == text).map_or(text, |(_, name)| (*name).to_owned())
    }

    /// What the edit form starts with.
    fn filling(&self, entry: &Entry) -> String {
        let mut values = entry.values.clone();
        values.insert("replaces".into(), entry.id.as_str().into());
        Value::from(values).to_string()
    }
}

async fn page(v: &View, sections: &[(Kind, &'static str, &'static str)]) -> Response {
    let Json(all) = api::settings::list(v.caller()).await;
    let notify = if sections[0].0 == Kind::Channel { all.notify } else { Vec::new() };
    let sections = sections.iter().map(|&(kind, title, help)| Section {
        kind,
        title,
        help,
        fields: forms::fields(kind, v),
        entries: all.entries.iter().filter(|entry| entry.kind == kind).cloned().collect(),
        may_edit: v.caller.account.role >= api::settings::editor(kind),
    });
    show(v, std::future::ready(Ok(Page { v, sections: sections.collect(), notify }))).await
}

pub(super) async fn rules(v: View) -> Response {
    let rules = (
        Kind::Rule,
        v.t("Thresholds"),
        v.t("A rule that names a node or a subject goes before one that does not."),
    );
    page(&v, &[rules, (Kind::Expect, v.t("Expected data"), v.t("An alert opens when it does not come."))])
        .await
}

pub(super) async fn contacts(v: View) -> Response {
    let contacts = (
        Kind::Contact,
        v.t("Contacts"),
        v.t("Each hears of its own nodes and shares, by the channels that it chose for the level."),
    );
    page(
        &v,
        &[
            contacts,
            (Kind::Escalation, v.t("Escalation"), v.t("A contact that a step names is not told any sooner.")),
        ],
    )
    .await
}

pub(super) async fn channels(v: View) -> Response {
    page(&v, &[(Kind::Channel, v.t("Channels"), v.t("A secret is never shown. Leave it empty to keep it."))])
        .await
}

#[derive(Template)]
#[template(path = "access.html")]
struct Access<'a> {
    v: &'a View,
    users: Vec<Account>,
    tokens: Vec<Account>,
}

impl Account {
    fn filling(&self) -> String {
        serde_json::json!({ "role": self.role, "organisation": self.organisation }).to_string()
    }
}

pub(super) async fn access(v: View) -> Response {
    let accounts = &v.caller.monitor.accounts;
    show(&v, async {
        let (users, tokens) = if v.is_admin() {
            (accounts.users().await?, accounts.tokens().await?)
        } else {
            Default::default()
        };
        Ok(Access { v: &v, users, tokens })
    })
    .await
}
