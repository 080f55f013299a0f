//! Alerts, their history, and the pages that were sent.

use std::cmp::Reverse;

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use towpath_config::{Level, Metric};
use towpath_node::api::{Answer, Query};
use towpath_pager::Attempt;

use super::{show, view::View};
use crate::{
    alerts::Silence,
    console::{
        api::alerts::{self as api, After, Alert, AlertQuery},
        ask,
    },
};

/// Of one node or of all. Those that call for somebody come first.
pub(super) async fn open_alerts(v: &View, node: &str, most: usize) -> Answer<Vec<Alert>> {
    let asked =
        AlertQuery { open: Some(true), node: node.to_owned(), limit: Some(2000), ..AlertQuery::default() };
    let Json(mut open) = api::list(v.caller(), Query(asked)).await?;
    open.sort_by_key(|alert| Reverse((alert.state == "firing", alert.level)));
    open.truncate(most);
    Ok(open)
}

#[derive(Template)]
#[template(path = "alerts.html")]
struct List<'a> {
    v: &'a View,
    q: AlertQuery,
    alerts: Vec<Alert>,
    history: Vec<Alert>,
    older: Option<i64>,
    silences: Vec<Silence>,
}

pub(super) async fn list(v: View, asked: Answer<Query<AlertQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(history) = api::list(v.caller(), Query(q.clone())).await?;
        let older = history.get(ask::limit(q.limit) as usize - 1).map(|alert| alert.id);
        Ok(List {
            v: &v,
            alerts: open_alerts(&v, &q.node, 100).await?,
            q,
            history,
            older,
            silences: api::silences(v.caller()).await.0,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "alert.html")]
struct One<'a> {
    v: &'a View,
    alert: Alert,
    pages: Vec<Attempt>,
}

pub(super) async fn one(v: View, id: Path<i64>) -> Response {
    show(&v, async {
        api::one(v.caller(), id).await.map(|Json(found)| One {
            v: &v,
            alert: found.alert,
            pages: found.pages,
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "pages.html")]
struct Pages<'a> {
    v: &'a View,
    pages: Vec<Attempt>,
}

pub(super) async fn pages(v: View) -> Response {
    let asked = Query(After { after: None, limit: Some(200) });
    show(&v, async { api::pages(v.caller(), asked).await.map(|Json(pages)| Pages { v: &v, pages }) }).await
}
