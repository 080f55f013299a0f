//! The three pages of the settings of alerts: thresholds with expected data, contacts with
//! escalation, and channels. They share one template, which has a table and a form for each kind of
//! setting.

use askama::Template;
use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::Value;
use towpath_alerts::settings::{SettingEntry, SettingKind, SettingOrigin, SettingsView};
use towpath_config::{AlertLevel, Metric, MetricUnit, WEB_CHANNEL};

use super::alerts::MAX_SUGGESTIONS;
use super::context::PageContext;
use super::render::render;
use crate::api;
use crate::setting_fields::{self, SettingField};

#[derive(Template)]
#[template(path = "settings.html")]
struct SettingsPage<'a> {
    ctx: &'a PageContext,
    sections: Vec<SettingsSection>,
    /// For each level, the channels that get every alert. It is empty except on the page of the
    /// channels.
    notify: Vec<Vec<String>>,
    /// The names that fields suggest, by the id of their list.
    suggestions: Vec<(&'static str, Vec<String>)>,
    settings: SettingsView<'a>,
}

/// The table and the form for one kind of setting.
struct SettingsSection {
    kind: SettingKind,
    title: &'static str,
    help: &'static str,
    fields: Vec<SettingField>,
    entries: Vec<SettingEntry>,
    may_edit: bool,
}

impl SettingsPage<'_> {
    /// Returns the text of one cell, with amounts and times in the viewer's form.
    fn cell(&self, entry: &SettingEntry, field: &SettingField) -> String {
        let locale = self.ctx.locale;
        let default = if field.key == "level" {
            AlertLevel::Major.name()
        } else {
            ""
        };
        let text = entry.form_text(field.key).unwrap_or(default.to_owned());
        let metric = entry
            .form_text("metric")
            .and_then(|name| name.parse::<Metric>().ok());
        let unit = metric
            .filter(|_| {
                AlertLevel::ALL
                    .iter()
                    .any(|level| level.name() == field.key)
            })
            .map(Metric::unit);
        let is_time =
            unit == Some(MetricUnit::Seconds) || ["for", "after", "every"].contains(&field.key);
        if let Some(unit) = unit
            && let Ok(number) = text.parse()
        {
            return locale.amount(number, unit);
        }
        if is_time && let Ok(time) = locale.parse_duration(&text) {
            // A time is shown in its largest unit, unless that would round it.
            let span = locale.format_duration(time.as_secs_f64());
            if locale.parse_duration(&span) == Ok(time) {
                return span;
            }
        }
        if field.form == "list" {
            text.replace(", ", self.ctx.t(", "))
        } else {
            field.display_value(text)
        }
    }

    /// Returns the JSON with which an entry's edit dialog is filled.
    fn form_values(&self, entry: &SettingEntry) -> String {
        let mut values = entry.values.clone();
        values.insert("replaces".into(), entry.id.as_str().into());
        values.insert("organisation".into(), entry.organisation.clone().into());
        values.insert("revision".into(), entry.revision.into());
        Value::from(values).to_string()
    }

    /// Returns whether the viewer's organisation may change the entry. It sees some of the
    /// network's entries too.
    fn is_own(&self, entry: &SettingEntry) -> bool {
        self.ctx
            .organisation()
            .is_none_or(|own| entry.organisation.as_deref() == Some(own))
    }

    fn title(&self, entry: &SettingEntry) -> String {
        entry.title(self.ctx.locale)
    }

    /// Returns the question before an entry is removed, which says what is lost.
    fn removal_question(&self, entry: &SettingEntry) -> String {
        let loss = match entry.kind {
            SettingKind::Rule if entry.organisation.is_some() => {
                self.ctx.t("Only the network's rules hold then.")
            }
            SettingKind::Rule => self
                .ctx
                .t("A more general or built-in rule holds then, if there is one."),
            SettingKind::Expect => self
                .ctx
                .t("Nobody is told any more when this data does not come."),
            SettingKind::Contact => self.ctx.t("This contact is paged no more."),
            SettingKind::Escalation => self.ctx.t("Alerts no longer escalate at this step."),
            SettingKind::Channel => self.ctx.t("Its address and secret are lost."),
        };
        format!("{}\n{loss}", self.ctx.n("Remove {n}?", self.title(entry)))
    }

    /// Returns the message to show after a successful test, or `None` if the viewer cannot test
    /// this entry.
    fn test_result(&self, entry: &SettingEntry) -> Option<String> {
        if !self.ctx.is_operator() {
            return None;
        }
        let routes = match entry.kind {
            SettingKind::Contact => self
                .settings
                .routes_to_contact(entry.organisation.as_deref(), &entry.id),
            SettingKind::Channel => self.settings.routes_by_channel(&entry.id),
            _ => None,
        };
        let destinations = Vec::from_iter(routes?.iter().map(api::test_pages::destination));
        Some(self.ctx.n(
            "The provider took the test page: {n}.",
            destinations.join(self.ctx.t(", ")),
        ))
    }
}

/// Returns the names that the forms' fields suggest, by the id of their list.
async fn suggestions(
    ctx: &PageContext,
    entries: &[SettingEntry],
) -> Vec<(&'static str, Vec<String>)> {
    let known = ctx.caller.alerts_view().await.known_names(None);
    let ids = |kind| {
        let own = entries.iter().filter(move |entry| entry.kind == kind);
        own.filter(move |entry| {
            kind == SettingKind::Channel || entry.organisation.as_deref() == ctx.organisation()
        })
        .map(|entry| entry.id.clone())
    };
    let channels = Vec::from_iter(ids(SettingKind::Channel).chain([WEB_CHANNEL.to_owned()]));
    let recipients = ids(SettingKind::Contact).chain(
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
    for (_, names) in &mut suggestions {
        names.truncate(MAX_SUGGESTIONS);
    }
    suggestions
}

/// The kind of setting that a section has, and the texts above it.
struct SectionHeading {
    kind: SettingKind,
    title: &'static str,
    help: &'static str,
}

/// Renders a page with one section for each heading.
async fn settings_page(ctx: &PageContext, headings: &[SectionHeading]) -> Response {
    let Json(all) = api::settings::list(ctx.caller()).await;
    let is_of_channels = headings[0].kind == SettingKind::Channel;
    let page = SettingsPage {
        ctx,
        sections: headings
            .iter()
            .map(|heading| section(heading, &all.entries, ctx))
            .collect(),
        notify: if is_of_channels {
            all.notify
        } else {
            Vec::new()
        },
        suggestions: suggestions(ctx, &all.entries).await,
        settings: ctx.caller.settings(),
    };
    render(StatusCode::OK, &page)
}

fn section(
    heading: &SectionHeading,
    entries: &[SettingEntry],
    ctx: &PageContext,
) -> SettingsSection {
    let kind = heading.kind;
    let has_organisation = ctx.organisation().is_some();
    let has_role = ctx.caller.account.role >= api::settings::editor_role(kind);
    let entries = entries.iter().filter(|entry| entry.kind == kind);
    SettingsSection {
        kind,
        title: heading.title,
        help: heading.help,
        fields: setting_fields::fields(kind, ctx.locale, has_organisation),
        entries: entries.cloned().collect(),
        // Channels belong to the whole network.
        may_edit: has_role && !(kind == SettingKind::Channel && has_organisation),
    }
}

pub(super) async fn rules(ctx: PageContext) -> Response {
    let help = match ctx.organisation() {
        None => ctx.t("A rule that names a node or a subject goes before one that does not."),
        Some(_) => {
            ctx.t("Your rules hold for your nodes, beside the network's. The higher level counts.")
        }
    };
    let rules = SectionHeading {
        kind: SettingKind::Rule,
        title: ctx.t("Thresholds"),
        help,
    };
    let expectations = SectionHeading {
        kind: SettingKind::Expect,
        title: ctx.t("Expected data"),
        help: ctx.t("An alert opens when it does not come."),
    };
    settings_page(&ctx, &[rules, expectations]).await
}

pub(super) async fn contacts(ctx: PageContext) -> Response {
    let help = ctx
        .t("Each hears of its own nodes and shares, by the channels that it chose for the level.");
    let contacts = SectionHeading {
        kind: SettingKind::Contact,
        title: ctx.t("Contacts"),
        help,
    };
    let escalation = SectionHeading {
        kind: SettingKind::Escalation,
        title: ctx.t("Escalation"),
        help: ctx.t("A contact that a step names is not told any sooner."),
    };
    settings_page(&ctx, &[contacts, escalation]).await
}

pub(super) async fn channels(ctx: PageContext) -> Response {
    let help = match ctx.organisation() {
        None => ctx.t("A secret is never shown. Leave it empty to keep it."),
        Some(_) => ctx.t("The network provides these. Your contacts can be paged by them."),
    };
    let channels = SectionHeading {
        kind: SettingKind::Channel,
        title: ctx.t("Channels"),
        help,
    };
    settings_page(&ctx, &[channels]).await
}
