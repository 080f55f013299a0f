//! The API for alerts, their acknowledgement, and the pages that were sent about them. A *page*
//! here is a message to a person, and not a web page.

use std::cmp::Reverse;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_alerts::audit_detail::AuditDetail;
use towpath_alerts::{
    Alert, AlertHistoryEvent, AlertSearch, AlertsView, find_alert, search_alerts, wording,
};
use towpath_config::{AlertLevel, Metric};
use towpath_http::api::{ApiError, ApiResult, QueryParameters, parse_optional_parameter};
use towpath_pager::PageAttempt;
use towpath_wire::Cause;
use towpath_wire::cause::beside;
use towpath_words::Locale;
use utoipa::{IntoParams, ToSchema};

use crate::access::{OperatorCaller, ViewerCaller};
use crate::filters;
use crate::request::{self, JsonBody, JsonReply};

/// An alert, with its texts in the caller's language.
#[derive(Serialize, ToSchema)]
pub(crate) struct AlertDetail {
    pub(crate) id: i64,
    pub(crate) node: String,
    #[schema(value_type = String)]
    pub(crate) metric: Metric,
    pub(crate) subject: String,
    /// The alert's level now. Once it is closed, the highest level that it reached.
    #[schema(value_type = String)]
    pub(crate) level: AlertLevel,
    pub(crate) value: f64,
    pub(crate) text: String,
    #[serde(flatten, with = "beside::Detail")]
    #[schema(value_type = towpath_ledger::cause_fields::DetailFields)]
    pub(crate) detail: Cause,
    /// While the alert is open: firing, acknowledged, silenced or suppressed. Once it is closed:
    /// recovered, or ended if it is no longer watched.
    pub(crate) state: &'static str,
    pub(crate) opened_at: DateTime<Utc>,
    pub(crate) closed_at: Option<DateTime<Utc>>,
    /// The last acknowledgement, with the names and notes of the earlier ones.
    pub(crate) acknowledged: Option<AlertHistoryEvent>,
    pub(crate) steps: Vec<AlertHistoryEvent>,
}

/// Describes a stored alert. The alert state may have a newer version of it, which is then used.
fn describe(saved: &Alert, alerts_view: &AlertsView, locale: Locale) -> AlertDetail {
    let alert = alerts_view.latest(saved);
    let steps = alerts_view.events(alert, locale);
    AlertDetail {
        id: alert.id,
        node: alert.key.node.to_string(),
        metric: alert.key.metric,
        subject: alert.key.subject.clone(),
        level: if alert.closed_at.is_some() {
            alert.peak
        } else {
            alert.level
        },
        value: alert.value,
        text: wording::headline(alert, locale),
        detail: alert.detail.clone(),
        state: alerts_view.state(alert),
        opened_at: alert.opened_at,
        closed_at: alert.closed_at,
        acknowledged: AlertHistoryEvent::acknowledgements(&steps),
        steps,
    }
}

/// Returns the open alerts of one node or of all. Those that are firing come first, then the worst,
/// and then the newest.
pub(crate) async fn open(caller: &ViewerCaller, node: Option<&str>) -> Vec<AlertDetail> {
    let alerts_view = caller.alerts_view().await;
    let open = alerts_view
        .open_alerts()
        .filter(|alert| node.is_none_or(|node| alert.key.node.as_str() == node));
    let mut open = Vec::from_iter(open.map(|alert| describe(alert, &alerts_view, caller.locale)));
    open.sort_by_key(|alert| Reverse((alert.state == "firing", alert.level, alert.id)));
    open
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct AlertQuery {
    /// If true, only open alerts. If false, only closed ones.
    pub(crate) open: Option<bool>,
    pub(crate) node: String,
    pub(crate) metric: String,
    /// The highest level that the alert reached.
    #[param(value_type = Option<String>)]
    pub(crate) level: Option<AlertLevel>,
    /// The alert was open at some time between `since` and `until`.
    pub(crate) since: String,
    pub(crate) until: String,
    /// Only alerts with a lower id.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Lists alerts, newest first.
#[utoipa::path(get, path = "/alerts", operation_id = "alerts", params(AlertQuery), responses((status = OK, body = Vec<AlertDetail>)))]
pub(crate) async fn list(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<AlertQuery>,
) -> JsonReply<Vec<AlertDetail>> {
    let locale = caller.locale;
    let search = AlertSearch {
        node: filters::node(&query.node, locale)?,
        metric: parse_optional_parameter(&query.metric).map_err(|_| {
            ApiError::bad_request(locale.count("There is no metric {n}.", &query.metric))
                .in_field("metric")
        })?,
        peak: query.level,
        is_open: query.open,
        since: filters::since(&query.since, locale)?,
        until: filters::until(&query.until, locale)?,
        before: query.before,
    };
    let store = &caller.services.node.store;
    let found = search_alerts(store, &caller.scope, &search, request::limit(query.limit)).await?;
    let alerts_view = caller.alerts_view().await;
    let described = found
        .iter()
        .map(|alert| describe(alert, &alerts_view, locale));
    Ok(Json(described.collect()))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AlertWithPages {
    #[serde(flatten)]
    pub(crate) alert: AlertDetail,
    /// Each attempt to send a page about the alert.
    #[schema(value_type = Vec<Object>)]
    pub(crate) pages: Vec<PageAttempt>,
}

/// Returns one alert, and who was paged about it.
#[utoipa::path(get, path = "/alerts/{id}", operation_id = "alert", responses((status = OK, body = AlertWithPages)))]
pub(crate) async fn one(caller: ViewerCaller, Path(id): Path<i64>) -> JsonReply<AlertWithPages> {
    let locale = caller.locale;
    let services = &caller.services;
    let alert = find_alert(&services.node.store, &caller.scope, id).await?;
    let alert = alert.ok_or_else(|| {
        ApiError::new(
            StatusCode::NOT_FOUND,
            locale.count("There is no alert {n}.", id),
        )
    })?;
    let pages = services
        .pager
        .attempts()
        .of_alert(organisation(&caller), id, alert.opened_at)
        .await?;
    let alert = describe(&alert, &caller.alerts_view().await, locale);
    Ok(Json(AlertWithPages { alert, pages }))
}

fn organisation(caller: &ViewerCaller) -> Option<&str> {
    caller
        .scope
        .organisation()
        .map(|organisation| organisation.name.as_str())
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Acknowledgement {
    #[serde(default)]
    note: String,
    /// The level at which the caller saw the alert. If the alert has risen since, it is not
    /// acknowledged.
    #[schema(value_type = Option<String>)]
    level: Option<AlertLevel>,
}

/// Trims a text that a person wrote, and refuses it if it is too long.
pub(super) fn limited_text<'a>(text: &'a str, field: &str, locale: Locale) -> ApiResult<&'a str> {
    let text = text.trim();
    if text.chars().count() > 1000 {
        let why = locale.say("Write up to 1,000 characters.");
        return Err(ApiError::bad_request(why).in_field(field));
    }
    Ok(text)
}

/// Stops an alert's reminders and escalation, until its level rises. For operators.
#[utoipa::path(post, path = "/alerts/{id}/acknowledge", request_body = Acknowledgement, responses((status = NO_CONTENT)))]
pub(crate) async fn acknowledge(
    caller: OperatorCaller,
    Path(id): Path<i64>,
    JsonBody(body): JsonBody<Acknowledgement>,
) -> ApiResult<StatusCode> {
    let locale = caller.locale;
    let note = limited_text(&body.note, "note", locale)?;
    let mut alerts_view = caller.alerts_view().await;
    let Some(alert) = alerts_view.open_alerts().find(|alert| alert.id == id) else {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            locale.count("No alert {n} is open.", id),
        ));
    };
    if body.level.is_some_and(|seen| seen < alert.level) {
        let why = locale.count(
            "The alert has risen to {n} meanwhile. Look at it again.",
            locale.level(alert.level),
        );
        return Err(ApiError::new(StatusCode::CONFLICT, why));
    }
    let detail = AuditDetail::default()
        .with("Alert", Some(id))
        .with("Node", Some(&alert.key.node))
        .with_metric(Some(alert.key.metric))
        .with("Subject", Some(&alert.key.subject));
    alerts_view
        .acknowledge(id, &caller.account.name, note)
        .await?;
    drop(alerts_view);
    caller
        .record_audit("alert acknowledged", detail.with_note(note).text())
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct PageQuery {
    /// Only pages with a higher id.
    pub(crate) after: Option<i64>,
    /// Only pages with a lower id.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Lists each attempt to send a page by any channel but `web`, newest first. An organisation gets
/// the pages to its own contacts.
#[utoipa::path(get, path = "/pages", params(PageQuery), responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn pages(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<PageQuery>,
) -> JsonReply<Vec<PageAttempt>> {
    let ids = query.after.unwrap_or(0).saturating_add(1)..query.before.unwrap_or(i64::MAX);
    let pages = caller
        .services
        .pager
        .attempts()
        .latest(organisation(&caller), ids, request::limit(query.limit))
        .await?;
    Ok(Json(pages))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct WebPageQuery {
    /// The `last` of the previous answer. Without it, the answer has no alerts, and only says where
    /// to start.
    after: Option<i64>,
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct WebPages {
    /// The id to send as `after` next time.
    pub(crate) last: i64,
    /// The alerts that the pages since `after` were about.
    alerts: Vec<AlertDetail>,
}

/// No more alerts of the latest pages than this are checked for those in the caller's scope, unless
/// `limit` is higher.
const MAX_WEB_ALERTS_SEARCHED: usize = 1000;

/// Returns the new pages of the channel `web`, which an open console shows as notifications.
#[utoipa::path(get, path = "/news", params(WebPageQuery), responses((status = OK, body = WebPages)))]
pub(crate) async fn news(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<WebPageQuery>,
) -> JsonReply<WebPages> {
    let services = &caller.services;
    let limit = request::limit(query.limit.or(Some(5)));
    let after = query.after.unwrap_or(0);
    let pages = services
        .pager
        .attempts()
        .console_pages(after, limit)
        .await?;
    let mut news = WebPages {
        last: pages.first().map_or(after, |(id, _)| *id),
        alerts: Vec::new(),
    };
    if query.after.is_none() {
        return Ok(Json(news));
    }
    let ids = pages.iter().flat_map(|(_, alerts)| alerts);
    for &id in ids.take(MAX_WEB_ALERTS_SEARCHED.max(limit as usize)) {
        let Some(alert) = find_alert(&services.node.store, &caller.scope, id).await? else {
            continue;
        };
        let mut described = describe(&alert, &caller.alerts_view().await, caller.locale);
        if described.state == "ended" {
            described.text = wording::recovery(&alert, caller.locale);
        }
        news.alerts.push(described);
        if news.alerts.len() == limit as usize {
            break;
        }
    }
    Ok(Json(news))
}
