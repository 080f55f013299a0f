//! The pages on which things are set.

use askama::Template;
use axum::{Json, response::Response};
use serde_json::Value;
use towpath_config::{Level, Metric, Unit, WEB};

use super::{
    alerts::MAX_OFFERED,
    forms::{self, Field},
    show,
    view::View,
};
use crate::{
    console::api,
    settings::{Entry, Kind, Origin, SettingsView},
};

#[derive(Template)]
#[template(path = "settings.html")]
struct Page<'a> {
    v: &'a View,
    sections: Vec<Section>,
    /// By level, on the page of the channels.
    notify: Vec<Vec<String>>,
    /// The names that fields offer, by the id of their list.
    offers: Vec<(&'static str, Vec<String>)>,
    settings: SettingsView<'a>,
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
        let voice = self.v.voice;
        let usual = if field.key == "level" {
            Level::Major.name()
        } else {
            ""
        };
        let text = entry.written(field.key).unwrap_or(usual.to_owned());
        let metric = entry
            .written("metric")
            .and_then(|name| name.parse::<Metric>().ok());
        let unit = metric
            .filter(|_| Level::ALL.iter().any(|level| level.name() == field.key))
            .map(Metric::unit);
        let is_time = unit == Some(Unit::Seconds) || ["for", "after", "every"].contains(&field.key);
        match (text.parse(), unit, voice.duration(&text)) {
            (Ok(number), Some(unit), _) => voice.amount(number, unit),
            // A time is shown in its largest unit, unless that would round it.
            (_, _, Ok(time))
                if is_time && voice.duration(&voice.span(time.as_secs_f64())) == Ok(time) =>
            {
                voice.span(time.as_secs_f64())
            }
            _ if field.form == "list" => text.replace(", ", self.v.t(", ")),
            _ => field.shown(text),
        }
    }

    /// What the edit form starts with.
    fn filling(&self, entry: &Entry) -> String {
        let mut values = entry.values.clone();
        values.insert("replaces".into(), entry.id.as_str().into());
        values.insert("organisation".into(), entry.organisation.clone().into());
        values.insert("revision".into(), entry.revision.into());
        Value::from(values).to_string()
    }

    /// An organisation sees some of the network's entries, and changes only its own.
    fn is_own(&self, entry: &Entry) -> bool {
        self.v
            .organisation()
            .is_none_or(|own| entry.organisation.as_deref() == Some(own))
    }

    fn title(&self, entry: &Entry) -> String {
        entry.title(self.v.voice)
    }

    fn removal_question(&self, entry: &Entry) -> String {
        let loss = match entry.kind {
            Kind::Rule if entry.organisation.is_some() => {
                self.v.t("Only the network's rules hold then.")
            }
            Kind::Rule => self
                .v
                .t("A more general or built-in rule holds then, if there is one."),
            Kind::Expect => self
                .v
                .t("Nobody is told any more when this data does not come."),
            Kind::Contact => self.v.t("This contact is paged no more."),
            Kind::Escalation => self.v.t("Alerts no longer escalate at this step."),
            Kind::Channel => self.v.t("Its address and secret are lost."),
        };
        format!("{}\n{loss}", self.v.n("Remove {n}?", self.title(entry)))
    }

    /// What is said after a test that has worked. `None` if the viewer cannot test this entry.
    fn test_result(&self, entry: &Entry) -> Option<String> {
        let routes = match entry.kind {
            _ if !self.v.is_operator() => None,
            Kind::Contact => self
                .settings
                .routes_to_contact(entry.organisation.as_deref(), &entry.id),
            Kind::Channel => self.settings.routes_by_channel(&entry.id),
            _ => None,
        };
        let destinations = Vec::from_iter(routes?.iter().map(api::settings::destination));
        Some(self.v.n(
            "The provider took the test page: {n}.",
            destinations.join(self.v.t(", ")),
        ))
    }
}

async fn offers(v: &View, entries: &[Entry]) -> Vec<(&'static str, Vec<String>)> {
    let known = v
        .caller
        .monitor
        .board_view(&v.caller.scope)
        .await
        .known_names(None);
    let ids = |kind| {
        let own = entries.iter().filter(move |entry| entry.kind == kind);
        own.filter(move |entry| {
            kind == Kind::Channel || entry.organisation.as_deref() == v.organisation()
        })
        .map(|entry| entry.id.clone())
    };
    let channels = Vec::from_iter(ids(Kind::Channel).chain([WEB.to_owned()]));
    let recipients = ids(Kind::Contact).chain(
        channels
            .iter()
            .filter(|_| v.organisation().is_none())
            .cloned(),
    );
    let mut offers = vec![
        ("nodes", v.nodes.clone()),
        ("shares", known.shares.into_iter().collect()),
        ("subjects", known.subjects.into_iter().collect()),
        ("recipients", recipients.collect()),
        ("channels", channels),
    ];
    offers
        .iter_mut()
        .for_each(|(_, names)| names.truncate(MAX_OFFERED));
    offers
}

async fn page(v: &View, sections: &[(Kind, &'static str, &'static str)]) -> Response {
    let Json(all) = api::settings::list(v.caller()).await;
    let notify = if sections[0].0 == Kind::Channel {
        all.notify
    } else {
        Vec::new()
    };
    let sections = sections.iter().map(|&(kind, title, help)| Section {
        kind,
        title,
        help,
        fields: forms::fields(kind, v.voice, v.organisation().is_some()),
        entries: all
            .entries
            .iter()
            .filter(|entry| entry.kind == kind)
            .cloned()
            .collect(),
        may_edit: v.caller.account.role >= api::settings::editor(kind)
            && (kind != Kind::Channel || v.organisation().is_none()),
    });
    let sections = sections.collect();
    let offers = offers(v, &all.entries).await;
    let settings = v.caller.monitor.settings_view(&v.caller.scope);
    show(
        v,
        std::future::ready(Ok(Page {
            v,
            sections,
            notify,
            offers,
            settings,
        })),
    )
    .await
}

pub(super) async fn rules(v: View) -> Response {
    let rules = (
        Kind::Rule,
        v.t("Thresholds"),
        match v.organisation() {
            None => v.t("A rule that names a node or a subject goes before one that does not."),
            Some(_) => v.t(
                "Your rules hold for your nodes, beside the network's. The higher level counts.",
            ),
        },
    );
    page(
        &v,
        &[
            rules,
            (
                Kind::Expect,
                v.t("Expected data"),
                v.t("An alert opens when it does not come."),
            ),
        ],
    )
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
            (
                Kind::Escalation,
                v.t("Escalation"),
                v.t("A contact that a step names is not told any sooner."),
            ),
        ],
    )
    .await
}

pub(super) async fn channels(v: View) -> Response {
    let help = match v.organisation() {
        None => v.t("A secret is never shown. Leave it empty to keep it."),
        Some(_) => v.t("The network provides these. Your contacts can be paged by them."),
    };
    page(&v, &[(Kind::Channel, v.t("Channels"), help)]).await
}
