//! The page of daily totals: what each share announced, and what each node saved.

use askama::Template;
use axum::Json;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{PeriodTotal, TransferAmount};

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::exceptions::{LedgerGaps, gaps_between};
use crate::api::transfers as api;
use crate::api::transfers::TotalQuery;
use crate::filters;

pub(super) async fn totals(
    ctx: PageContext,
    query: ApiResult<QueryParameters<TotalQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(totals) = api::totals(ctx.caller(), QueryParameters(query.clone())).await?;
        let period = ctx
            .locale
            .day_bounds(filters::days(&query.since, &query.until, ctx.locale)?)
            .map(Some);
        Ok(TotalsPage {
            ctx: &ctx,
            days: totals
                .chunk_by(|a, b| a.at == b.at)
                .map(|day| (sum_of_day(day), day.to_vec()))
                .collect(),
            is_truncated: totals.len() == api::totals_limit(&query) as usize,
            gaps: gaps_between(&ctx.caller(), period).await?,
            query,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "totals.html")]
struct TotalsPage<'a> {
    ctx: &'a PageContext,
    query: TotalQuery,
    /// For each day, its sum and its totals.
    days: Vec<(TransferAmount, Vec<PeriodTotal>)>,
    /// Whether the list has reached its limit. Then the oldest day may lack rows, and older days
    /// are left out.
    is_truncated: bool,
    gaps: LedgerGaps,
}

/// Sums what was saved, and all failures. A letter's failure counts for its sender, so it is in a
/// row of what was announced.
fn sum_of_day(totals: &[PeriodTotal]) -> TransferAmount {
    let saved: TransferAmount = totals
        .iter()
        .filter(|total| !total.node.is_empty())
        .map(|total| total.amount)
        .sum();
    TransferAmount {
        failures: totals.iter().map(|total| total.amount.failures).sum(),
        ..saved
    }
}
