//! What every template has as `ctx`: who is looking, the state of the network for the page's frame,
//! and the methods that translate and format for that viewer.
//!
//! A test finds the phrases to translate by the calls of `t` and `n` that have a literal, so those
//! two keep their short names.

use std::borrow::Borrow;
use std::fmt::Display;

use anyhow::Result;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use chrono::{DateTime, Utc};
use towpath_alerts::{SettingsProblem, readings, wording};
use towpath_config::{AlertLevel, Language, Metric, MetricUnit};
use towpath_registry::AccountRole;
use towpath_wire::Cause;
use towpath_words::Locale;

use crate::access::{self, ViewerCaller};
use crate::services::SharedServices;

/// The query's fields that say where a list goes on. They hold only for the filters with which they
/// were made.
const CURSORS: [&str; 2] = ["before", "after"];

/// The context of a page for a viewer who is logged in. As an argument of a handler, it sends
/// anybody else to the login page.
pub(super) struct PageContext {
    pub(super) caller: ViewerCaller,
    pub(super) appearance: PageAppearance,
    /// The filters that were taken out of the query because they were mistaken.
    pub(super) filter_errors: Vec<super::filter_errors::FilterError>,
    uri: Uri,
    /// How many alerts are open in the viewer's scope.
    pub(super) open_alert_count: usize,
    /// The worst level of those alerts, or `ok`.
    pub(super) worst_level: &'static str,
    /// The names of the nodes in the viewer's scope.
    pub(super) nodes: Vec<String>,
    /// What is missing or wrong in the settings of alerts.
    flaws: Vec<SettingsProblem>,
    /// Why the monitor cannot use the broker. For an organisation, the cause is empty.
    pub(super) broker_problem: Option<Cause>,
}

/// The language and the theme, which even the login page has.
pub(super) struct PageAppearance {
    pub(super) locale: Locale,
    /// Either `light` or `dark`, or empty for the system's theme.
    pub(super) theme: &'static str,
}

impl PageAppearance {
    pub(super) fn of(services: &SharedServices, headers: &HeaderMap) -> Self {
        let chosen = access::cookie(headers, "towpath-theme");
        let theme = ["light", "dark"]
            .into_iter()
            .find(|theme| chosen == Some(theme))
            .unwrap_or_default();
        Self {
            locale: access::locale(services, headers),
            theme,
        }
    }

    /// Translates a phrase.
    pub(super) fn t<'a>(&self, phrase: &'a str) -> &'a str {
        self.locale.say(phrase)
    }

    /// Translates a cause.
    pub(super) fn cause(&self, cause: &Cause) -> String {
        self.locale.cause(cause)
    }

    pub(super) fn is_chinese(&self) -> bool {
        self.locale.language == Language::Chinese
    }
}

impl std::ops::Deref for PageContext {
    type Target = PageAppearance;

    fn deref(&self) -> &PageAppearance {
        &self.appearance
    }
}

impl FromRequestParts<SharedServices> for PageContext {
    type Rejection = Response;

    async fn from_request_parts(
        parts: &mut Parts,
        services: &SharedServices,
    ) -> Result<Self, Response> {
        let caller = ViewerCaller::from_request_parts(parts, services)
            .await
            .map_err(|refusal| match refusal.status {
                StatusCode::UNAUTHORIZED => {
                    let next = serde_urlencoded::to_string([("next", parts.uri.to_string())])
                        .unwrap_or_default();
                    Redirect::to(&format!("/login?{next}")).into_response()
                }
                _ => refusal.into_response(),
            })?;
        let scope = caller.scope.clone();
        let alerts_view = services.alerts.view(&scope).await;
        // An organisation does not get the text, which may name the broker's host and login.
        let broker_problem = services
            .node
            .messenger
            .bus()
            .status()
            .problem
            .map(|problem| {
                if scope.organisation().is_none() {
                    problem
                } else {
                    Cause::default()
                }
            });
        let appearance = PageAppearance::of(services, &parts.headers);
        Ok(Self {
            filter_errors: parts.extensions.remove().unwrap_or_default(),
            caller,
            flaws: alerts_view.settings_problems(appearance.locale),
            appearance,
            uri: parts.uri.clone(),
            open_alert_count: alerts_view.open_alerts().count(),
            worst_level: alerts_view
                .open_alerts()
                .map(|alert| alert.level)
                .max()
                .map_or("ok", AlertLevel::name),
            nodes: alerts_view
                .nodes()
                .map(|(name, _)| name.to_string())
                .collect(),
            broker_problem,
        })
    }
}

impl PageContext {
    /// Returns a copy of the caller, to pass to a handler of the API.
    pub(super) fn caller(&self) -> ViewerCaller {
        self.caller.clone()
    }

    pub(super) fn csrf_token(&self) -> String {
        self.caller
            .session
            .as_deref()
            .map(access::csrf_token)
            .unwrap_or_default()
    }

    pub(super) fn is_operator(&self) -> bool {
        self.caller.account.role >= AccountRole::Operator
    }

    pub(super) fn is_admin(&self) -> bool {
        self.caller.account.role >= AccountRole::Admin
    }

    pub(super) fn organisation(&self) -> Option<&str> {
        self.caller
            .scope
            .organisation()
            .map(|organisation| organisation.name.as_str())
    }

    /// Returns whether the node's page is in the viewer's scope.
    pub(super) fn has_node(&self, name: &str) -> bool {
        name.parse()
            .is_ok_and(|name| self.caller.scope.has_node(&name))
    }

    pub(super) fn flaws(&self) -> &[SettingsProblem] {
        &self.flaws
    }

    pub(super) fn path(&self) -> &str {
        self.uri.path()
    }

    /// Compares texts, however many references a template has wrapped them in.
    pub(super) fn same(&self, one: impl AsRef<str>, other: impl AsRef<str>) -> bool {
        one.as_ref() == other.as_ref()
    }

    /// Returns whether the page continues a list.
    pub(super) fn has_cursor(&self) -> bool {
        let mut pairs = self
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .flat_map(|pair| pair.split_once('='));
        pairs.any(|(name, value)| CURSORS.contains(&name) && !value.is_empty())
    }

    /// Returns this page's query without its cursor, and with one field set. An empty value removes
    /// the field.
    pub(super) fn query_with(&self, field: &str, value: impl Display) -> String {
        let mut pairs: Vec<(String, String)> =
            serde_urlencoded::from_str(self.uri.query().unwrap_or_default()).unwrap_or_default();
        pairs.retain(|(name, _)| name != field && !CURSORS.contains(&name.as_str()));
        pairs.push((field.to_owned(), value.to_string()));
        pairs.retain(|(_, value)| !value.is_empty());
        format!(
            "?{}",
            serde_urlencoded::to_string(pairs).unwrap_or_default()
        )
    }

    /// Translates a phrase, and puts the value in the place of its `{n}`.
    pub(super) fn n(&self, phrase: &str, n: impl Display) -> String {
        self.locale.count(phrase, n)
    }

    /// Translates a state or an outcome that is spelled as in the API.
    pub(super) fn word(&self, word: impl AsRef<str>) -> String {
        self.t(&word.as_ref().replace('_', " ")).to_owned()
    }

    /// Returns the CSS class that gives a state or an outcome its colour.
    pub(super) fn tone(&self, word: impl AsRef<str>) -> &'static str {
        match word.as_ref() {
            "critical" | "silent" | "source_silent" | "halted" | "parked" | "failed"
            | "different" | "error" | "missing" | "firing" | "lost" => "critical",
            "major" | "returned" | "revoked" | "unapproved" | "disabled" | "retrying"
            | "waiting" | "dropped" | "fell_back" | "zombie" => "major",
            "minor" | "no receipt" | "warn" | "problem" | "unknown" | "awaiting approval"
            | "awaiting_approval" | "invited" => "minor",
            "syncing" | "loading" | "first_sync" | "scanning" | "running" | "acknowledged"
            | "posted" | "sending" => "busy",
            "ok" | "in_sync" | "watching" | "polling" | "saved" | "unchanged" | "equal"
            | "repaired" | "sent" | "recovered" | "reconnected" | "alive" | "delivered"
            | "idle" | "approved" | "subscribed" | "active" => "ok",
            _ => "plain",
        }
    }

    pub(super) fn metric(&self, metric: &Metric) -> &'static str {
        wording::metric_name(*metric, self.locale)
    }

    pub(super) fn time(&self, time: &DateTime<Utc>) -> String {
        self.locale.time(*time)
    }

    /// Formats the time between two moments. From 10 seconds on, it is rounded to whole seconds.
    pub(super) fn between(&self, from: &DateTime<Utc>, to: &DateTime<Utc>) -> String {
        let seconds = (*to - *from).num_milliseconds().max(0) as f64 / 1000.0;
        self.locale.format_duration(if seconds < 10.0 {
            seconds
        } else {
            seconds.round()
        })
    }

    pub(super) fn ago(&self, time: &DateTime<Utc>) -> String {
        self.n(
            "{n} ago",
            self.locale
                .format_duration((Utc::now() - *time).num_seconds().max(0) as f64),
        )
    }

    pub(super) fn number(&self, number: impl Borrow<u64>) -> String {
        self.locale
            .amount(*number.borrow() as f64, MetricUnit::Count)
    }

    pub(super) fn bytes(&self, bytes: impl Borrow<u64>) -> String {
        self.locale
            .amount(*bytes.borrow() as f64, MetricUnit::Bytes)
    }

    pub(super) fn seconds(&self, seconds: impl Borrow<u64>) -> String {
        self.locale.format_duration(*seconds.borrow() as f64)
    }

    pub(super) fn percent(&self, part: impl Borrow<u64>, whole: impl Borrow<u64>) -> f64 {
        readings::percent(*part.borrow(), *whole.borrow()).round()
    }
}
