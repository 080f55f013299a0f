//! The pages on which things are set.

use askama::Template;
use axum::{Json, response::Response};
use serde_json::Value;
use towpath_config::{Level, Metric, Unit, WEB};

use super::{alerts::MAX_SUGGESTIONS, context::PageContext, render::render_or_error};
use crate::{
    console::{
        api,
        setting_fields::{self, SettingField},
    },
    settings::{Entry, Kind, Origin, SettingsView},
};

#[derive(Template)]
#[template(path = "settings.html")]
struct SettingsPage<'a> {
    ctx: &'a PageContext,
    sections: Vec<SettingsSection>,
    /// By level, on the page of the channels.
    notify: Vec<Vec<String>>,
    /// The names that fields offer, by the id of their list.
    suggestions: Vec<(&'static str, Vec<String>)>,
    settings: SettingsView<'a>,
}

struct SettingsSection {
    kind: Kind,
    title: &'static str,
    help: &'static str,
    fields: Vec<SettingField>,
    entries: Vec<Entry>,
    may_edit: bool,
}

impl SettingsPage<'_> {
    fn cell(&self, entry: &Entry, field: &SettingField) -> String {
        let voice = self.ctx.voice;
        let default = if field.key == "level" {
            Level::Major.name()
        } else {
            ""
        };
        let text = entry.written(field.key).unwrap_or(default.to_owned());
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
            _ if field.form == "list" => text.replace(", ", self.ctx.t(", ")),
            _ => field.display_value(text),
        }
    }

    /// What the edit form starts with.
    fn form_values(&self, entry: &Entry) -> String {
        let mut values = entry.values.clone();
        values.insert("replaces".into(), entry.id.as_str().into());
        values.insert("organisation".into(), entry.organisation.clone().into());
        values.insert("revision".into(), entry.revision.into());
        Value::from(values).to_string()
    }

    /// An organisation sees some of the network's entries, and changes only its own.
    fn is_own(&self, entry: &Entry) -> bool {
        self.ctx
            .organisation()
            .is_none_or(|own| entry.organisation.as_deref() == Some(own))
    }

    fn title(&self, entry: &Entry) -> String {
        entry.title(self.ctx.voice)
    }

    fn removal_question(&self, entry: &Entry) -> String {
        let loss = match entry.kind {
            Kind::Rule if entry.organisation.is_some() => {
                self.ctx.t("Only the network's rules hold then.")
            }
            Kind::Rule => self
                .ctx
                .t("A more general or built-in rule holds then, if there is one."),
            Kind::Expect => self
                .ctx
                .t("Nobody is told any more when this data does not come."),
            Kind::Contact => self.ctx.t("This contact is paged no more."),
            Kind::Escalation => self.ctx.t("Alerts no longer escalate at this step."),
            Kind::Channel => self.ctx.t("Its address and secret are lost."),
        };
        format!("{}\n{loss}", self.ctx.n("Remove {n}?", self.title(entry)))
    }

    /// What is said after a test that has worked. `None` if the viewer cannot test this entry.
    fn test_result(&self, entry: &Entry) -> Option<String> {
        let routes = match entry.kind {
            _ if !self.ctx.is_operator() => None,
            Kind::Contact => self
                .settings
                .routes_to_contact(entry.organisation.as_deref(), &entry.id),
            Kind::Channel => self.settings.routes_by_channel(&entry.id),
            _ => None,
        };
        let destinations = Vec::from_iter(routes?.iter().map(api::settings::destination));
        Some(self.ctx.n(
            "The provider took the test page: {n}.",
            destinations.join(self.ctx.t(", ")),
        ))
    }
}

async fn suggestions(ctx: &PageContext, entries: &[Entry]) -> Vec<(&'static str, Vec<String>)> {
    let known = ctx.caller.board().await.known_names(None);
    let ids = |kind| {
        let own = entries.iter().filter(move |entry| entry.kind == kind);
        own.filter(move |entry| {
            kind == Kind::Channel || entry.organisation.as_deref() == ctx.organisation()
        })
        .map(|entry| entry.id.clone())
    };
    let channels = Vec::from_iter(ids(Kind::Channel).chain([WEB.to_owned()]));
    let recipients = ids(Kind::Contact).chain(
        channels
            .iter()
            .filter(|_| ctx.organisation().is_none())
            .cloned(),
    );
    let mut suggestions = vec![
        ("nodes", ctx.nodes.clone()),
        ("shares", known.shares.into_iter().collect()),
        ("subjects", known.subjects.into_iter().collect()),
        ("recipients", recipients.collect()),
        ("channels", channels),
    ];
    suggestions
        .iter_mut()
        .for_each(|(_, names)| names.truncate(MAX_SUGGESTIONS));
    suggestions
}

async fn settings_page(
    ctx: &PageContext,
    sections: &[(Kind, &'static str, &'static str)],
) -> Response {
    let Json(all) = api::settings::list(ctx.caller()).await;
    let notify = if sections[0].0 == Kind::Channel {
        all.notify
    } else {
        Vec::new()
    };
    let sections = sections.iter().map(|&(kind, title, help)| SettingsSection {
        kind,
        title,
        help,
        fields: setting_fields::fields(kind, ctx.voice, ctx.organisation().is_some()),
        entries: all
            .entries
            .iter()
            .filter(|entry| entry.kind == kind)
            .cloned()
            .collect(),
        may_edit: ctx.caller.account.role >= api::settings::editor_role(kind)
            && (kind != Kind::Channel || ctx.organisation().is_none()),
    });
    let sections = sections.collect();
    let suggestions = suggestions(ctx, &all.entries).await;
    let settings = ctx.caller.settings();
    render_or_error(
        ctx,
        std::future::ready(Ok(SettingsPage {
            ctx,
            sections,
            notify,
            suggestions,
            settings,
        })),
    )
    .await
}

pub(super) async fn rules(ctx: PageContext) -> Response {
    let rules = (
        Kind::Rule,
        ctx.t("Thresholds"),
        match ctx.organisation() {
            None => ctx.t("A rule that names a node or a subject goes before one that does not."),
            Some(_) => ctx.t(
                "Your rules hold for your nodes, beside the network's. The higher level counts.",
            ),
        },
    );
    settings_page(
        &ctx,
        &[
            rules,
            (
                Kind::Expect,
                ctx.t("Expected data"),
                ctx.t("An alert opens when it does not come."),
            ),
        ],
    )
    .await
}

pub(super) async fn contacts(ctx: PageContext) -> Response {
    let contacts = (
        Kind::Contact,
        ctx.t("Contacts"),
        ctx.t(
            "Each hears of its own nodes and shares, by the channels that it chose for the level.",
        ),
    );
    settings_page(
        &ctx,
        &[
            contacts,
            (
                Kind::Escalation,
                ctx.t("Escalation"),
                ctx.t("A contact that a step names is not told any sooner."),
            ),
        ],
    )
    .await
}

pub(super) async fn channels(ctx: PageContext) -> Response {
    let help = match ctx.organisation() {
        None => ctx.t("A secret is never shown. Leave it empty to keep it."),
        Some(_) => ctx.t("The network provides these. Your contacts can be paged by them."),
    };
    settings_page(&ctx, &[(Kind::Channel, ctx.t("Channels"), help)]).await
}
