//! The ledger's pages.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use chrono::{DateTime, Utc};
use towpath_node::api::{Answer, Query};

use super::{show, view::View};
use crate::{
    console::{
        api::transfers::{self as api, ExceptionQuery, OUTCOMES, TotalQuery, Transfer, TransferQuery},
        ask,
    },
    ledger::{Amount, Exception, Found, Item, Total},
};

#[derive(Template)]
#[template(path = "transfers.html")]
struct Search<'a> {
    v: &'a View,
    q: TransferQuery,
    found: Found,
}

pub(super) async fn search(v: View, asked: Answer<Query<TransferQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        Ok(Search { v: &v, found: api::search(v.caller(), Query(q.clone())).await?.0, q })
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
    cause: String,
}

fn timeline(item: &Item) -> Vec<Moment> {
    let moment = |at, node: &str, what: &str, cause: Option<&String>| Moment {
        at,
        node: node.to_owned(),
        what: what.to_owned(),
        cause: cause.cloned().unwrap_or_default(),
    };
    let mut all = Vec::new();
    for one in &item.deliveries {
        all.extend(
            one.failed_at
                .filter(|at| *at < one.at)
                .map(|at| moment(at, &one.node, "failed", one.reason.as_ref())),
        );
        all.push(moment(one.at, &one.node, &one.outcome, one.reason.as_ref().filter(|_| one.has_failed())));
    }
    all.sort_by_key(|moment| moment.at);
    all.insert(0, moment(item.at, item.share.split('.').next().unwrap_or_default(), "announced", None));
    all
}

pub(super) async fn one(v: View, id: Path<i64>) -> Response {
    show(&v, async {
        api::one(v.caller(), id).await.map(|Json(transfer)| One {
            v: &v,
            timeline: timeline(&transfer.item),
            transfer,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "exceptions.html")]
struct Exceptions<'a> {
    v: &'a View,
    q: ExceptionQuery,
    exceptions: Vec<Exception>,
    older: Option<String>,
}

pub(super) async fn exceptions(v: View, asked: Answer<Query<ExceptionQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(exceptions) = api::exceptions(v.caller(), Query(q.clone())).await?;
        let older = exceptions.get(ask::limit(q.limit) as usize - 1).map(|last| last.at.to_rfc3339());
        Ok(Exceptions { v: &v, q, exceptions, older })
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
}

pub(super) async fn totals(v: View, asked: Answer<Query<TotalQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(totals) = api::totals(v.caller(), Query(q.clone())).await?;
        let saved =
            |day: &[Total]| day.iter().filter(|total| !total.node.is_empty()).map(|total| total.amount).sum();
        Ok(Totals {
            v: &v,
            q,
            days: totals.chunk_by(|a, b| a.at == b.at).map(|day| (saved(day), day.to_vec())).collect(),
        })
    })
    .await
}
