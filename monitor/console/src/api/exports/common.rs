//! What several exports share: the page size, the period, and the notes about the ledger's gaps.

use chrono::{DateTime, Utc};
use towpath_http::api::ApiResult;
use towpath_words::Locale;

use crate::access::ViewerCaller;
use crate::api::exceptions::gaps_between;
use crate::export::ExportCell;
use crate::filters;

/// How many entries an export reads at once.
pub(super) const EXPORT_PAGE_SIZE: u32 = 1000;

/// Returns a cell with a time in the caller's format, or an empty cell.
pub(super) fn time_cell(at: Option<DateTime<Utc>>, locale: Locale) -> ExportCell {
    at.map(|at| locale.time(at)).unwrap_or_default().into()
}

/// Replaces relative times such as `2h` or `today` by absolute ones, so that they mean the same for
/// every page of an export. Returns the start and the end of the period.
pub(super) fn pin_period(
    since: &mut String,
    until: &mut String,
    locale: Locale,
) -> ApiResult<[Option<DateTime<Utc>>; 2]> {
    let start = filters::since(since, locale)?;
    let end = filters::until(until, locale)?;
    *since = start.map(|time| time.to_rfc3339()).unwrap_or_default();
    *until = end.map(|time| time.to_rfc3339()).unwrap_or_default();
    Ok([start, end])
}

/// Returns the notes on what the ledger lacks of this period. An exported file must warn of that,
/// as the page in the console does.
pub(super) async fn gap_notes(
    caller: &ViewerCaller,
    period: [Option<DateTime<Utc>>; 2],
) -> ApiResult<Vec<String>> {
    let gaps = gaps_between(caller, period).await?;
    let notes = [
        gaps.behind_notice(caller.locale),
        gaps.lost_notice(caller.locale),
    ];
    Ok(notes.into_iter().flatten().collect())
}
