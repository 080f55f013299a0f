//! Exports the history of alerts.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_words::Locale;

use super::common::{EXPORT_PAGE_SIZE, pin_period, time_cell};
use crate::access::ViewerCaller;
use crate::api::alerts::{self, AlertDetail, AlertQuery};
use crate::download::{ExportDownload, ExportPage};
use crate::export::{ExportLayout, ExportRow};

/// Alerts as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/alerts/{format}", operation_id = "export_alerts", params(AlertQuery), responses((status = OK)))]
pub(crate) async fn export(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    QueryParameters(mut query): QueryParameters<AlertQuery>,
) -> ApiResult<Response> {
    let locale = caller.locale;
    let say = |phrase| locale.say(phrase);
    let headings = [
        say("Opened"),
        say("Closed"),
        say("Level"),
        say("Node"),
        say("Alert"),
        say("Cause"),
        say("Outcome"),
        say("Acknowledged by"),
        say("Note"),
    ];
    pin_period(&mut query.since, &mut query.until, locale)?;
    query.limit = Some(EXPORT_PAGE_SIZE);
    let download = ExportDownload {
        name: "alerts",
        extension,
        layout: ExportLayout::new(say("Alerts"), &headings, locale),
        locale,
    };
    download
        .stream_pages(query, move |query| read_page(caller.clone(), query))
        .await
}

async fn read_page(caller: ViewerCaller, query: AlertQuery) -> ApiResult<ExportPage<AlertQuery>> {
    let locale = caller.locale;
    let Json(found) = alerts::list(caller, QueryParameters(query.clone())).await?;
    let last_of_full_page = found.get(EXPORT_PAGE_SIZE as usize - 1);
    let next = last_of_full_page.map(|last| AlertQuery {
        before: Some(last.id),
        ..query
    });
    let rows = found.into_iter().map(|alert| alert_row(alert, locale));
    Ok((rows.collect(), next))
}

fn alert_row(alert: AlertDetail, locale: Locale) -> ExportRow {
    let (acknowledged_by, note) = alert
        .acknowledged
        .map(|step| (step.by.unwrap_or_default(), step.note))
        .unwrap_or_default();
    vec![
        time_cell(Some(alert.opened_at), locale),
        time_cell(alert.closed_at, locale),
        locale.level(alert.level).into(),
        alert.node.into(),
        alert.text.into(),
        locale.cause(&alert.detail).into(),
        locale.say(&alert.state.replace('_', " ")).into(),
        acknowledged_by.into(),
        note.into(),
    ]
}
