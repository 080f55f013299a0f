//! The API for silences. A silence keeps the alerts that match it from paging anybody, for a time.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use chrono::Utc;
use serde::Deserialize;
use towpath_alerts::audit_detail::AuditDetail;
use towpath_alerts::{AlertsView, Silence, wording};
use towpath_http::api::{ApiError, ApiResult, parse_optional_parameter};
use towpath_wire::Name;
use towpath_words::Locale;
use utoipa::ToSchema;

use super::alerts::limited_text;
use crate::access::{OperatorCaller, ViewerCaller};
use crate::request::{JsonBody, JsonReply};

const MAX_SILENCE_SECONDS: u64 = 366 * 86_400;

/// Lists the silences that have not run out.
#[utoipa::path(get, path = "/silences", operation_id = "silences", responses((status = OK, body = Vec<Silence>)))]
pub(crate) async fn list(caller: ViewerCaller) -> Json<Vec<Silence>> {
    Json(caller.alerts_view().await.silences(caller.locale))
}

/// A silence to add. A field that is left empty matches every alert.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NewSilence {
    node: String,
    metric: String,
    /// A disk, process, share, subscription, mailbox or expectation.
    subject: String,
    /// How long the silence lasts, such as `2h`.
    #[serde(rename = "for")]
    duration: String,
    note: String,
    /// Accepts a silence of everything, or of a subject that is not known. Only the console's pages
    /// are asked to confirm that.
    confirm: bool,
}

/// Says in a few words what a silence covers.
pub(crate) fn title(silence: &Silence, locale: Locale) -> String {
    let metric = silence
        .metric
        .map(|metric| wording::metric_name(metric, locale));
    let parts = [
        silence.node.as_ref().map(Name::as_str),
        metric,
        silence.subject.as_deref(),
    ];
    match Vec::from_iter(parts.into_iter().flatten()).join(" · ") {
        none if none.is_empty() => locale.say("all alerts").to_owned(),
        title => title,
    }
}

fn audit_detail(silence: &Silence, locale: Locale) -> String {
    let detail = AuditDetail::default()
        .with("Node", silence.node.as_ref())
        .with_metric(silence.metric)
        .with("Subject", silence.subject.as_ref())
        .with("Until", Some(locale.time(silence.until)));
    detail.with_note(&silence.note).text()
}

/// Keeps the alerts that match all that is given from paging, for a time. An organisation's silence
/// covers only its own nodes. For operators.
#[utoipa::path(post, path = "/silences", operation_id = "silence", request_body = NewSilence, responses((status = OK, body = Silence)))]
pub(crate) async fn add(
    caller: OperatorCaller,
    JsonBody(new): JsonBody<NewSilence>,
) -> JsonReply<Silence> {
    let locale = caller.locale;
    let duration = locale.parse_duration(&new.duration.to_lowercase()).ok();
    let Some(duration) =
        duration.filter(|duration| (1..=MAX_SILENCE_SECONDS).contains(&duration.as_secs()))
    else {
        return Err(ApiError::bad_request(
            locale.say("Say how long it lasts, such as 2h or 3d, up to a year."),
        )
        .in_field("for"));
    };
    let mut alerts_view = caller.alerts_view().await;
    let node = new
        .node
        .trim()
        .parse()
        .ok()
        .filter(|node| alerts_view.node(node).is_some());
    if node.is_none() && !new.node.trim().is_empty() {
        let why = locale.count(
            "The node {n} has not been heard of; check its name.",
            format!("{:.60}", new.node),
        );
        return Err(ApiError::bad_request(why).in_field("node"));
    }
    let silence = Silence {
        id: 0,
        organisation: None,
        node,
        metric: parse_optional_parameter(&new.metric)
            .map_err(|refusal| refusal.in_field("metric"))?,
        subject: parse_optional_parameter(limited_text(&new.subject, "subject", locale)?)?,
        until: Utc::now() + duration,
        by: caller.account.name.clone(),
        note: limited_text(&new.note, "note", locale)?.to_owned(),
    };
    let must_confirm = caller.session.is_some() && !new.confirm;
    if must_confirm && let Some(question) = confirmation_question(&silence, &alerts_view, locale) {
        return Err(ApiError::new(StatusCode::PRECONDITION_REQUIRED, question));
    }
    let silence = alerts_view.add_silence(silence).await?;
    drop(alerts_view);
    caller
        .record_audit("silence added", audit_detail(&silence, locale))
        .await?;
    Ok(Json(silence))
}

/// Returns a question if the silence is probably a mistake: it covers everything, or nothing.
fn confirmation_question(
    silence: &Silence,
    alerts_view: &AlertsView,
    locale: Locale,
) -> Option<String> {
    let Some(subject) = &silence.subject else {
        let covers_all = silence.node.is_none() && silence.metric.is_none();
        let until = locale.time(silence.until);
        return covers_all
            .then(|| locale.count("Silence every alert of every node until {n}?", until));
    };
    let known = alerts_view.known_names(silence.node.as_ref());
    if known.subjects.contains(subject) {
        return None;
    }
    Some(locale.count(
        "Nothing there is called “{n}”, so this would silence nothing now. Save it all the same?",
        subject,
    ))
}

/// Ends a silence early. An organisation can end only its own. For operators.
#[utoipa::path(delete, path = "/silences/{id}", operation_id = "unsilence", responses((status = NO_CONTENT)))]
pub(crate) async fn end(caller: OperatorCaller, Path(id): Path<i64>) -> ApiResult<StatusCode> {
    let ended = caller.alerts_view().await.end_silence(id).await?;
    let Some(ended) = ended else {
        let why = caller
            .locale
            .say("There is no such silence that you could end.");
        return Err(ApiError::new(StatusCode::NOT_FOUND, why));
    };
    let detail = audit_detail(&ended, caller.locale);
    caller.record_audit("silence ended", detail).await?;
    Ok(StatusCode::NO_CONTENT)
}
