//! The ledger's pages.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use chrono::{DateTime, Utc};
use towpath_node::api::{Answer, Query};
use towpath_wire::Cause;

use super::{show, view::View};
use crate::{
    console::{
        api::{
            exceptions::{Gaps, gaps_between, gaps_of_page},
            transfers::{self as api, OUTCOMES, TotalQuery, Transfer, TransferQuery},
        },
        filters,
    },
    ledger::{Amount, Delivery, Found, Item, Total},
};

/// A list names so many of an item's holders, and all whose outcome needs attention.
const MAX_NAMED: usize = 6;

/// The word for a delivery. A node that has followed a removal does not have the file, so that is never "saved".
fn outcome<'a>(item: &Item, delivery: &'a Delivery) -> &'a str {
    match (item.op.as_str(), delivery.outcome.as_str()) {
        ("remove", "saved") => "deleted",
        ("remove", "unchanged") => "did not have it",
        ("remove", "skipped") => "kept its copy",
        (_, outcome) => outcome,
    }
}

/// A node's name in a list, with that of its subscription if it has several to the item's share.
fn holder(item: &Item, node: &str, subscription: &str) -> String {
    let holders = item
        .deliveries
        .iter()
        .map(|one| &one.node)
        .chain(item.lacking.iter().map(|one| &one.node));
    let has_several = holders.filter(|other| *other == node).count() > 1;
    if has_several && !subscription.is_empty() && subscription != item.share {
        format!("{node} ({subscription})")
    } else {
        node.to_owned()
    }
}

fn size(v: &View, item: &Item) -> String {
    match item.op.as_str() {
        "put" => v.bytes(item.size),
        "rows" if item.size == 1 => v.t("1 row").to_owned(),
        "rows" => v.n("{n} rows", v.number(item.size)),
        "load" => v.n("first load, {n} rows", v.number(item.size)),
        "compare" => v.n("by comparison, {n} rows", v.number(item.size)),
        _ => v.t("deleted at the source").to_owned(),
    }
}

/// For a batch or a load that is not saved whole.
fn rows(v: &View, delivery: &Delivery) -> Option<String> {
    let (saved, refused) = delivery.rows_saved.zip(delivery.rows_refused)?;
    let counts = [
        ("saved", &saved as &dyn std::fmt::Display),
        ("refused", &refused),
    ];
    (refused > 0 || delivery.outcome == "dropped").then(|| {
        v.voice
            .fill("{saved} saved, {refused} still refused", &counts)
    })
}

#[derive(Template)]
#[template(path = "transfers.html")]
struct Search<'a> {
    v: &'a View,
    q: TransferQuery,
    found: Found,
    gaps: Gaps,
}

pub(super) async fn search(v: View, asked: Answer<Query<TransferQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(found) = api::search(v.caller(), Query(q.clone())).await?;
        let oldest = found
            .items
            .last()
            .filter(|_| found.before.is_some())
            .map(|item| item.at);
        let gaps = gaps_of_page(&v.caller(), [&q.since, &q.until], oldest).await?;
        Ok(Search {
            v: &v,
            q,
            found,
            gaps,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "transfer.html")]
struct One<'a> {
    v: &'a View,
    transfer: Transfer,
    timeline: Vec<Moment>,
}

struct Moment {
    at: DateTime<Utc>,
    node: String,
    what: String,
    cause: Cause,
}

/// The item's own moments, and those of the relays that have passed it on.
fn timeline(transfer: &Transfer) -> Vec<Moment> {
    let moment = |at, node: &str, what: &str, cause: Option<&Cause>| Moment {
        at,
        node: node.to_owned(),
        what: what.to_owned(),
        cause: cause.cloned().unwrap_or_default(),
    };
    let mut all = Vec::new();
    for item in [&transfer.item].into_iter().chain(&transfer.relayed) {
        let producer = item.share.split('.').next().unwrap_or_default();
        let is_announced = item.is_announced && item.is_for_all();
        all.extend(is_announced.then(|| moment(item.announced(), producer, "announced", None)));
        // Two clocks may differ, but nothing is received before it is announced.
        let earliest = if is_announced {
            item.announced()
        } else {
            DateTime::UNIX_EPOCH
        };
        for one in &item.deliveries {
            let first_failure = one.failed_at.filter(|at| *at < one.at);
            all.extend(
                first_failure
                    .map(|at| moment(at.max(earliest), &one.node, "failed", one.reason.as_ref())),
            );
            let cause = one.reason.as_ref().filter(|_| one.has_failed());
            all.push(moment(
                one.at.max(earliest),
                &one.node,
                outcome(item, one),
                cause,
            ));
        }
    }
    all.sort_by_key(|moment| moment.at);
    all
}

pub(super) async fn one(v: View, id: Path<i64>) -> Response {
    show(&v, async {
        api::one(v.caller(), id).await.map(|Json(transfer)| One {
            v: &v,
            timeline: timeline(&transfer),
            transfer,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "totals.html")]
struct Totals<'a> {
    v: &'a View,
    q: TotalQuery,
    /// Each with what its subscribers saved in all.
    days: Vec<(Amount, Vec<Total>)>,
    /// The oldest day may lack rows, and older days are left out.
    is_cut: bool,
    gaps: Gaps,
}

/// What was saved, and all failures. A letter's failure stands with its sender, in the row of what was announced.
fn sum_of_day(totals: &[Total]) -> Amount {
    let saved: Amount = totals
        .iter()
        .filter(|total| !total.node.is_empty())
        .map(|total| total.amount)
        .sum();
    Amount {
        failures: totals.iter().map(|total| total.amount.failures).sum(),
        ..saved
    }
}

pub(super) async fn totals(v: View, asked: Answer<Query<TotalQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(totals) = api::totals(v.caller(), Query(q.clone())).await?;
        let period = v
            .voice
            .bounds(filters::days(&q.since, &q.until, v.voice)?)
            .map(Some);
        Ok(Totals {
            v: &v,
            days: totals
                .chunk_by(|a, b| a.at == b.at)
                .map(|day| (sum_of_day(day), day.to_vec()))
                .collect(),
            is_cut: totals.len() == api::totals_limit(&q) as usize,
            gaps: gaps_between(&v.caller(), period).await?,
            q,
        })
    })
    .await
}
