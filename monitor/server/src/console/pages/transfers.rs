//! The ledger's pages.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use chrono::{DateTime, Utc};
use towpath_node::api::{Answer, Query};
use towpath_wire::Cause;

use super::{context::PageContext, render::render_or_error};
use crate::{
    console::{
        api::{
            exceptions::{LedgerGaps, gaps_between, gaps_of_page},
            transfers as api,
            transfers::{OUTCOMES, TotalQuery, TransferDetail, TransferQuery},
        },
        filters,
    },
    ledger::{FoundItems, ItemDelivery, LedgerItem, PeriodTotal, TransferAmount},
};

/// A list names so many of an item's holders, and all whose outcome needs attention.
const MAX_LISTED: usize = 6;

/// The word for a delivery. A node that has followed a removal does not have the file, so that is never "saved".
fn outcome_word<'a>(item: &LedgerItem, delivery: &'a ItemDelivery) -> &'a str {
    match (item.op.as_str(), delivery.outcome.as_str()) {
        ("remove", "saved") => "deleted",
        ("remove", "unchanged") => "did not have it",
        ("remove", "skipped") => "kept its copy",
        (_, outcome) => outcome,
    }
}

/// A node's name in a list, with that of its subscription if it has several to the item's share.
fn subscriber_label(item: &LedgerItem, node: &str, subscription: &str) -> String {
    let holders = item
        .deliveries
        .iter()
        .map(|entry| &entry.node)
        .chain(item.lacking.iter().map(|entry| &entry.node));
    let has_several = holders.filter(|other| *other == node).count() > 1;
    if has_several && !subscription.is_empty() && subscription != item.share {
        format!("{node} ({subscription})")
    } else {
        node.to_owned()
    }
}

fn size_text(ctx: &PageContext, item: &LedgerItem) -> String {
    match item.op.as_str() {
        "put" => ctx.bytes(item.size),
        "rows" if item.size == 1 => ctx.t("1 row").to_owned(),
        "rows" => ctx.n("{n} rows", ctx.number(item.size)),
        "load" => ctx.n("first load, {n} rows", ctx.number(item.size)),
        "compare" => ctx.n("by comparison, {n} rows", ctx.number(item.size)),
        _ => ctx.t("deleted at the source").to_owned(),
    }
}

/// For a batch or a load that is not saved whole.
fn row_counts_text(ctx: &PageContext, delivery: &ItemDelivery) -> Option<String> {
    let (saved, refused) = delivery.rows_saved.zip(delivery.rows_refused)?;
    let counts = [
        ("saved", &saved as &dyn std::fmt::Display),
        ("refused", &refused),
    ];
    (refused > 0 || delivery.outcome == "dropped").then(|| {
        ctx.voice
            .fill("{saved} saved, {refused} still refused", &counts)
    })
}

#[derive(Template)]
#[template(path = "transfers.html")]
struct TransfersPage<'a> {
    ctx: &'a PageContext,
    query: TransferQuery,
    found: FoundItems,
    gaps: LedgerGaps,
}

pub(super) async fn search(ctx: PageContext, query: Answer<Query<TransferQuery>>) -> Response {
    render_or_error(&ctx, async {
        let Query(query) = query?;
        let Json(found) = api::search(ctx.caller(), Query(query.clone())).await?;
        let oldest = found
            .items
            .last()
            .filter(|_| found.before.is_some())
            .map(|item| item.at);
        let gaps = gaps_of_page(&ctx.caller(), [&query.since, &query.until], oldest).await?;
        Ok(TransfersPage {
            ctx: &ctx,
            query,
            found,
            gaps,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "transfer.html")]
struct TransferPage<'a> {
    ctx: &'a PageContext,
    transfer: TransferDetail,
    timeline: Vec<TimelineEvent>,
}

struct TimelineEvent {
    at: DateTime<Utc>,
    node: String,
    what: String,
    cause: Cause,
}

/// The item's own moments, and those of the relays that have passed it on.
fn timeline(transfer: &TransferDetail) -> Vec<TimelineEvent> {
    let event = |at, node: &str, what: &str, cause: Option<&Cause>| TimelineEvent {
        at,
        node: node.to_owned(),
        what: what.to_owned(),
        cause: cause.cloned().unwrap_or_default(),
    };
    let mut all = Vec::new();
    for item in [&transfer.item].into_iter().chain(&transfer.relayed) {
        let producer = item.share.split('.').next().unwrap_or_default();
        let is_announced = item.is_announced && item.is_for_all_subscribers();
        all.extend(is_announced.then(|| event(item.announce_time(), producer, "announced", None)));
        // Two clocks may differ, but nothing is received before it is announced.
        let earliest = if is_announced {
            item.announce_time()
        } else {
            DateTime::UNIX_EPOCH
        };
        for delivery in &item.deliveries {
            let first_failure = delivery.failed_at.filter(|at| *at < delivery.at);
            all.extend(first_failure.map(|at| {
                event(
                    at.max(earliest),
                    &delivery.node,
                    "failed",
                    delivery.reason.as_ref(),
                )
            }));
            let cause = delivery.reason.as_ref().filter(|_| delivery.has_failed());
            all.push(event(
                delivery.at.max(earliest),
                &delivery.node,
                outcome_word(item, delivery),
                cause,
            ));
        }
    }
    all.sort_by_key(|event| event.at);
    all
}

pub(super) async fn one(ctx: PageContext, id: Path<i64>) -> Response {
    render_or_error(&ctx, async {
        api::one(ctx.caller(), id)
            .await
            .map(|Json(transfer)| TransferPage {
                ctx: &ctx,
                timeline: timeline(&transfer),
                transfer,
            })
    })
    .await
}

#[derive(Template)]
#[template(path = "totals.html")]
struct TotalsPage<'a> {
    ctx: &'a PageContext,
    query: TotalQuery,
    /// Each with what its subscribers saved in all.
    days: Vec<(TransferAmount, Vec<PeriodTotal>)>,
    /// The oldest day may lack rows, and older days are left out.
    is_truncated: bool,
    gaps: LedgerGaps,
}

/// What was saved, and all failures. A letter's failure stands with its sender, in the row of what was announced.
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

pub(super) async fn totals(ctx: PageContext, query: Answer<Query<TotalQuery>>) -> Response {
    render_or_error(&ctx, async {
        let Query(query) = query?;
        let Json(totals) = api::totals(ctx.caller(), Query(query.clone())).await?;
        let period = ctx
            .voice
            .bounds(filters::days(&query.since, &query.until, ctx.voice)?)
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
