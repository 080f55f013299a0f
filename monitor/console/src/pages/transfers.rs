//! The page that searches for transfers of files and rows, and the page of one transfer with its
//! timeline.

use askama::Template;
use axum::Json;
use axum::extract::Path;
use axum::response::Response;
use chrono::{DateTime, Utc};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::{FoundItems, ItemDelivery, LedgerItem};
use towpath_wire::Cause;

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::exceptions::{LedgerGaps, gaps_of_page};
use crate::api::transfers as api;
use crate::api::transfers::{OUTCOMES, TransferDetail, TransferQuery};

/// A row of the search's results lists this many deliveries, and beyond that only those that need
/// attention.
const MAX_LISTED: usize = 6;

/// Returns the word for a delivery. A node that has followed a removal does not have the file, so
/// that is never called "saved".
fn outcome_word<'a>(item: &LedgerItem, delivery: &'a ItemDelivery) -> &'a str {
    match (item.op.as_str(), delivery.outcome.as_str()) {
        ("remove", "saved") => "deleted",
        ("remove", "unchanged") => "did not have it",
        ("remove", "skipped") => "kept its copy",
        (_, outcome) => outcome,
    }
}

/// Returns a node's name for a list. If the node has several subscriptions to the item's share, the
/// subscription's name is added.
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

/// Describes how large an item is, or that it is a removal.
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

/// Returns the numbers of saved and refused rows, for a batch or a load that is not saved whole.
fn row_counts_text(ctx: &PageContext, delivery: &ItemDelivery) -> Option<String> {
    let (saved, refused) = delivery.rows_saved.zip(delivery.rows_refused)?;
    let counts = [
        ("saved", &saved as &dyn std::fmt::Display),
        ("refused", &refused),
    ];
    (refused > 0 || delivery.outcome == "dropped").then(|| {
        ctx.locale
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

pub(super) async fn search(
    ctx: PageContext,
    query: ApiResult<QueryParameters<TransferQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(found) = api::search(ctx.caller(), QueryParameters(query.clone())).await?;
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

/// One line of a transfer's timeline.
struct TimelineEvent {
    at: DateTime<Utc>,
    node: String,
    what: String,
    cause: Cause,
}

/// Returns the events of the item, and of the relays' items that have passed it on, oldest first.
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
        if is_announced {
            all.push(event(item.announce_time(), producer, "announced", None));
        }
        // Two clocks may differ, but nothing is received before it is announced.
        let earliest = if is_announced {
            item.announce_time()
        } else {
            DateTime::UNIX_EPOCH
        };
        for delivery in &item.deliveries {
            if let Some(failed_at) = delivery.failed_at
                && failed_at < delivery.at
            {
                let cause = delivery.reason.as_ref();
                all.push(event(
                    failed_at.max(earliest),
                    &delivery.node,
                    "failed",
                    cause,
                ));
            }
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
