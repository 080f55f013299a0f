//! Exports transfers, with a row for each subscriber.

use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use chrono::{DateTime, Utc};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::LedgerItem;
use towpath_words::Locale;

use super::common::{EXPORT_PAGE_SIZE, gap_notes, pin_period, time_cell};
use crate::access::ViewerCaller;
use crate::api::transfers::{self, TransferQuery};
use crate::download::{ExportDownload, ExportPage};
use crate::export::{ExportCell, ExportLayout, ExportRow};
use crate::filters;

/// Transfers as xlsx, docx or csv, with a row for each delivery.
#[utoipa::path(get, path = "/export/transfers/{format}", operation_id = "export_transfers", params(TransferQuery), responses((status = OK)))]
pub(crate) async fn export(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    QueryParameters(mut query): QueryParameters<TransferQuery>,
) -> ApiResult<Response> {
    let locale = caller.locale;
    let say = |phrase| locale.say(phrase);
    let headings = [
        say("Announced"),
        say("Share"),
        say("File or table"),
        say("Change"),
        say("Bytes or rows"),
        say("Node"),
        say("Outcome"),
        say("Time"),
        say("Cause"),
    ];
    let period = pin_period(&mut query.since, &mut query.until, locale)?;
    query.limit = Some(EXPORT_PAGE_SIZE);
    let notes = gap_notes(&caller, period).await?;
    let download = ExportDownload {
        name: "transfers",
        extension,
        layout: ExportLayout::new(say("Transfers"), &headings, locale).with_notes(notes),
        locale,
    };
    download
        .stream_pages(query, move |query| read_page(caller.clone(), query))
        .await
}

async fn read_page(
    caller: ViewerCaller,
    query: TransferQuery,
) -> ApiResult<ExportPage<TransferQuery>> {
    let locale = caller.locale;
    let Json(found) = transfers::search(caller, QueryParameters(query.clone())).await?;
    let rows = found
        .items
        .iter()
        .flat_map(|item| transfer_rows(item, &query, locale))
        .collect();
    let next = found.before.map(|before| TransferQuery {
        before: Some(before),
        ..query
    });
    Ok((rows, next))
}

/// Returns a row for each delivery and each missing receipt that passes the query's filters. An
/// item with neither gets one row that names no node.
fn transfer_rows(item: &LedgerItem, query: &TransferQuery, locale: Locale) -> Vec<ExportRow> {
    let passes = |filter: &str, actual: &str| {
        filters::normalised(filter).is_none_or(|wanted| wanted == actual)
    };
    let row = |node: &str, outcome: &str, at: Option<DateTime<Utc>>, cause: &str| {
        vec![
            time_cell(Some(item.announce_time()), locale),
            (&item.share).into(),
            (&item.path).into(),
            locale.say(&item.op).into(),
            ExportCell::Number(item.size),
            node.into(),
            locale.say(outcome).into(),
            time_cell(at, locale),
            cause.into(),
        ]
    };
    let mut rows = Vec::new();
    for delivery in &item.deliveries {
        if passes(&query.node, &delivery.node) && passes(&query.outcome, &delivery.outcome) {
            let reason = delivery.reason.as_ref();
            let cause = reason.map(|cause| locale.cause(cause)).unwrap_or_default();
            rows.push(row(
                &delivery.node,
                &delivery.outcome,
                Some(delivery.at),
                &cause,
            ));
        }
    }
    for missing in &item.lacking {
        if passes(&query.node, &missing.node) && passes(&query.outcome, &missing.state) {
            rows.push(row(&missing.node, &missing.state, None, &missing.why));
        }
    }
    if rows.is_empty() {
        rows.push(row("", "", None, ""));
    }
    rows
}
