//! Exports the daily totals, one day at a time.

use axum::extract::Path;
use axum::response::Response;
use chrono::NaiveDate;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::PeriodTotal;
use towpath_words::Locale;

use super::common::gap_notes;
use crate::access::ViewerCaller;
use crate::api::transfers::TotalQuery;
use crate::download::{ExportDownload, ExportPage};
use crate::export::{ExportCell, ExportLayout, ExportRow};
use crate::filters;

/// The totals that are still to be exported.
struct RemainingTotals {
    first_day: NaiveDate,
    last_day: NaiveDate,
    share: Option<String>,
    node: Option<String>,
}

/// Daily totals as xlsx, docx or csv.
#[utoipa::path(get, path = "/export/totals/{format}", operation_id = "export_totals", params(TotalQuery), responses((status = OK)))]
pub(crate) async fn export(
    caller: ViewerCaller,
    Path(extension): Path<String>,
    QueryParameters(query): QueryParameters<TotalQuery>,
) -> ApiResult<Response> {
    let locale = caller.locale;
    let say = |phrase| locale.say(phrase);
    let headings = [
        say("Day"),
        say("Share"),
        say("Saved by"),
        say("Files"),
        say("Bytes"),
        say("Rows"),
        say("Failures"),
        say("Letters"),
    ];
    let [first_day, last_day] = filters::days(&query.since, &query.until, locale)?;
    let share = filters::share(&query.share, &caller).await?;
    let node = filters::node(&query.node, locale)?;
    let remaining = RemainingTotals {
        first_day,
        last_day,
        share: share.map(|share| share.to_string()),
        node: node.map(|node| node.to_string()),
    };
    let notes = gap_notes(&caller, locale.day_bounds([first_day, last_day]).map(Some)).await?;
    let download = ExportDownload {
        name: "totals",
        extension,
        layout: ExportLayout::new(say("Daily totals"), &headings, locale).with_notes(notes),
        locale,
    };
    download
        .stream_pages(remaining, move |remaining| {
            read_page(caller.clone(), remaining)
        })
        .await
}

/// Reads the newest of the remaining days that has any totals.
async fn read_page(
    caller: ViewerCaller,
    remaining: RemainingTotals,
) -> ApiResult<ExportPage<RemainingTotals>> {
    let ledger = caller.ledger();
    let share = remaining.share.as_deref();
    let node = remaining.node.as_deref();
    let days = [remaining.first_day, remaining.last_day];
    let newest = ledger.daily_totals(days, share, node, 1).await?;
    let Some(day) = newest.first().map(|total| total.at.date_naive()) else {
        return Ok((Vec::new(), None));
    };
    let totals = ledger.daily_totals([day; 2], share, node, u32::MAX).await?;
    let rows = totals.iter().map(|total| total_row(total, caller.locale));
    let next = day.pred_opt().map(|last_day| RemainingTotals {
        last_day,
        ..remaining
    });
    Ok((rows.collect(), next))
}

fn total_row(total: &PeriodTotal, locale: Locale) -> ExportRow {
    let saved_by = if total.node.is_empty() {
        locale.say("(announced)")
    } else {
        &total.node
    };
    vec![
        total.at.date_naive().to_string().into(),
        (&total.share).into(),
        saved_by.into(),
        ExportCell::Number(total.amount.files),
        ExportCell::Number(total.amount.bytes),
        ExportCell::Number(total.amount.records),
        ExportCell::Number(total.amount.failures),
        ExportCell::Number(total.amount.letters),
    ]
}
