//! Alerts, silences and pages.

use axum::{Json, extract::Path, http::StatusCode};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_config::{Level, Metric};
use towpath_node::api::{Answer, Query, Refusal, optional};
use towpath_pager::Attempt;
use towpath_words::Voice;
use utoipa::{IntoParams, ToSchema};

use super::Reply;
use crate::{
    alerts::{self, AlertSearch, Board, Happened, Silence, Step, wording},
    console::{
        access::{Operator, Viewer},
        ask::{self, Body},
    },
};

#[derive(Serialize, ToSchema)]
pub(crate) struct Alert {
    pub(crate) id: i64,
    pub(crate) node: String,
    #[schema(value_type = String)]
    pub(crate) metric: Metric,
    pub(crate) subject: String,
    /// Its level now. Once it is closed, the highest that it reached.
    #[schema(value_type = String)]
    pub(crate) level: Level,
    pub(crate) value: f64,
    pub(crate) text: String,
    pub(crate) detail: String,
    /// While it is open: firing, acknowledged, silenced or suppressed. Then: recovered or ended.
    pub(crate) state: &'static str,
    pub(crate) opened_at: DateTime<Utc>,
    pub(crate) closed_at: Option<DateTime<Utc>>,
    /// The last acknowledgement.
    pub(crate) acknowledged: Option<Step>,
    pub(crate) steps: Vec<Step>,
}

/// The board has an open alert's latest value.
fn describe(saved: &alerts::Alert, board: &Board, voice: Voice) -> Alert {
    let (alert, now) =
        (board.open.get(&saved.key).filter(|open| open.id == saved.id).unwrap_or(saved), Utc::now());
    let state = match alert.closed_at {
        Some(_) if alert.last(Happened::Ended).is_some() => "ended",
        Some(_) => "recovered",
        None if alert.acknowledged_by.is_some() => "acknowledged",
        None if board.silences.iter().any(|silence| silence.covers(&alert.key, now)) => "silenced",
        None if alert.is_excused(now) => "suppressed",
        None => "firing",
    };
    Alert {
        id: alert.id,
        node: alert.key.node.to_string(),
        metric: alert.key.metric,
        subject: alert.key.subject.clone(),
        level: if alert.closed_at.is_some() { alert.peak } else { alert.level },
        value: alert.value,
        text: wording::headline(alert, voice),
        detail: alert.detail.clone(),
        state,
        opened_at: alert.opened_at,
        closed_at: alert.closed_at,
        acknowledged: alert.last(Happened::Acknowledged).cloned(),
        steps: alert.steps.clone(),
    }
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct AlertQuery {
    /// Only those that are open, or only those that are not.
    pub(crate) open: Option<bool>,
    pub(crate) node: String,
    pub(crate) metric: String,
    /// The highest level that it reached.
    #[param(value_type = Option<String>)]
    pub(crate) level: Option<Level>,
    /// It was open at some time between `since` and `until`.
    pub(crate) since: String,
    pub(crate) until: String,
    /// Those with a lower id.
    pub(crate) before: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Alerts, newest first.
#[utoipa::path(get, path = "/alerts", operation_id = "alerts", params(AlertQuery), responses((status = OK, body = Vec<Alert>)))]
pub(crate) async fn list(
    Viewer { monitor, voice, .. }: Viewer,
    Query(asked): Query<AlertQuery>,
) -> Reply<Vec<Alert>> {
    let search = AlertSearch {
        node: optional(&asked.node)?,
        metric: optional(&asked.metric)?,
        peak: asked.level,
        is_open: asked.open,
        since: ask::moment(&asked.since, voice)?,
        until: ask::moment(&asked.until, voice)?,
        before: asked.before,
    };
    let found = alerts::history(&monitor.node.store, &search, ask::limit(asked.limit)).await?;
    let board = monitor.board.lock().await;
    Ok(Json(found.iter().map(|alert| describe(alert, &board, voice)).collect()))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AlertWithPages {
    #[serde(flatten)]
    pub(crate) alert: Alert,
    /// Each try at sending a page about it.
    #[schema(value_type = Vec<Object>)]
    pub(crate) pages: Vec<Attempt>,
}

/// One alert, and who was told of it.
#[utoipa::path(get, path = "/alerts/{id}", operation_id = "alert", responses((status = OK, body = AlertWithPages)))]
pub(crate) async fn one(Viewer { monitor, voice, .. }: Viewer, Path(id): Path<i64>) -> Reply<AlertWithPages> {
    let alert = alerts::find(&monitor.node.store, id)
        .await?
        .ok_or_else(|| Refusal::unknown(format!("alert {id}")))?;
    let pages = monitor.pager.attempts().of_alert(id, alert.opened_at).await?;
    Ok(Json(AlertWithPages { alert: describe(&alert, &*monitor.board.lock().await, voice), pages }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Note {
    #[serde(default)]
    note: String,
}

fn brief(note: &str) -> Answer<&str> {
    Some(note.trim())
        .filter(|note| note.chars().count() <= 1000)
        .ok_or_else(|| Refusal::mistaken("a note has up to 1,000 characters"))
}

/// Stops an alert's reminders and escalation, until its level rises. For operators.
#[utoipa::path(post, path = "/alerts/{id}/acknowledge", request_body = Note, responses((status = NO_CONTENT)))]
pub(crate) async fn acknowledge(
    Operator { monitor, account, .. }: Operator,
    Path(id): Path<i64>,
    Body(body): Body<Note>,
) -> Answer<StatusCode> {
    let mut board = monitor.board.lock().await;
    let alert = board
        .open
        .values_mut()
        .find(|alert| alert.id == id)
        .ok_or_else(|| Refusal::unknown(format!("open alert {id}")))?;
    alert.acknowledge(&account.name, brief(&body.note)?, Utc::now());
    Ok(board.save(&monitor.node.store, &monitor.pager).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// The silences that have not run out.
#[utoipa::path(get, path = "/silences", responses((status = OK, body = Vec<Silence>)))]
pub(crate) async fn silences(caller: Viewer) -> Json<Vec<Silence>> {
    Json(
        caller
            .monitor
            .board
            .lock()
            .await
            .silences
            .iter()
            .filter(|silence| silence.until > Utc::now())
            .cloned()
            .collect(),
    )
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NewSilence {
    node: String,
    metric: String,
    subject: String,
    /// How long it lasts, such as `2h`.
    #[serde(rename = "for")]
    duration: String,
    note: String,
}

/// Keeps the alerts that match all that is given from paging, for a time. For operators.
#[utoipa::path(post, path = "/silences", request_body = NewSilence, responses((status = OK, body = Silence)))]
pub(crate) async fn silence(
    Operator { monitor, account, .. }: Operator,
    Body(new): Body<NewSilence>,
) -> Reply<Silence> {
    let duration = humantime::parse_duration(&new.duration.to_lowercase()).ok();
    let duration = duration.filter(|duration| (1..=366 * 86_400).contains(&duration.as_secs()));
    let duration =
        duration.ok_or_else(|| Refusal::mistaken("say how long it lasts, such as 2h or 3d, up to a year"))?;
    let (mut board, now) = (monitor.board.lock().await, Utc::now());
    if let Some(node) = optional(&new.node)?.filter(|node| !board.nodes.contains_key(node)) {
        return Err(Refusal::mistaken(format!("the node {node} has not been heard of; check its name")));
    }
    let silence = Silence {
        id: now.timestamp_millis().max(board.silences.last().map_or(0, |last| last.id + 1)),
        node: optional(&new.node)?,
        metric: optional(&new.metric)?,
        subject: optional(brief(&new.subject)?)?,
        until: now + duration,
        by: account.name,
        note: brief(&new.note)?.to_owned(),
    };
    let all = board.silences.iter().cloned().chain([silence.clone()]).collect();
    board.set_silences(&monitor.node.store, all, now).await?;
    Ok(Json(silence))
}

/// Ends a silence early. For operators.
#[utoipa::path(delete, path = "/silences/{id}", responses((status = NO_CONTENT)))]
pub(crate) async fn unsilence(Operator { monitor, .. }: Operator, Path(id): Path<i64>) -> Answer<StatusCode> {
    let mut board = monitor.board.lock().await;
    let others = Vec::from_iter(board.silences.iter().filter(|silence| silence.id != id).cloned());
    if others.len() == board.silences.len() {
        return Err(Refusal::unknown(format!("silence {id}")));
    }
    Ok(board.set_silences(&monitor.node.store, others, Utc::now()).await.map(|()| StatusCode::NO_CONTENT)?)
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct After {
    /// The id of the last page that is known.
    pub(crate) after: Option<i64>,
    pub(crate) limit: Option<u32>,
}

/// Each try at sending a page by any channel but `web`, newest first.
#[utoipa::path(get, path = "/pages", params(After), responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn pages(caller: Viewer, Query(asked): Query<After>) -> Reply<Vec<Attempt>> {
    Ok(Json(
        caller
            .monitor
            .pager
            .attempts()
            .latest(false, asked.after.unwrap_or(0), ask::limit(asked.limit))
            .await?,
    ))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct News {
    /// To be given as `after` next time.
    pub(crate) last: i64,
    /// What the pages since `after` were about.
    alerts: Vec<Alert>,
}

/// The channel `web`.
#[utoipa::path(get, path = "/news", params(After), responses((status = OK, body = News)))]
pub(crate) async fn news(Viewer { monitor, voice, .. }: Viewer, Query(asked): Query<After>) -> Reply<News> {
    let limit = ask::limit(asked.limit.or(Some(5)));
    let pages = monitor.pager.attempts().latest(true, asked.after.unwrap_or(0), limit).await?;
    let mut news =
        News { last: pages.first().map(|page| page.id).or(asked.after).unwrap_or(0), alerts: Vec::new() };
    for &id in
        pages.iter().filter(|_| asked.after.is_some()).flat_map(|page| &page.alerts).take(limit as usize)
    {
        let (found, board) = (alerts::find(&monitor.node.store, id).await?, monitor.board.lock().await);
        news.alerts.extend(found.map(|alert| describe(&alert, &board, voice)));
    }
    Ok(Json(news))
}
