//! The page of exceptions, and the notice of the ledger's gaps.

use askama::Template;
use axum::{Json, response::Response};
use chrono::{DateTime, Utc};
use towpath_node::api::{Answer, Query};

use super::{show, view::View};
use crate::{
    console::{
        api::exceptions::{self as api, ExceptionQuery, Gaps, KINDS},
        ask,
    },
    ledger::Exception,
};

#[derive(Template)]
#[template(path = "exceptions.html")]
struct Exceptions<'a> {
    v: &'a View,
    q: ExceptionQuery,
    exceptions: Vec<Exception>,
    older: Option<String>,
}

pub(super) async fn list(v: View, asked: Answer<Query<ExceptionQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let Json(exceptions) = api::list(v.caller(), Query(q.clone())).await?;
        let older = exceptions.get(ask::limit(q.limit) as usize - 1).map(|last| last.id.clone());
        Ok(Exceptions { v: &v, q, exceptions, older })
    })
    .await
}

/// The gaps that concern a page which shows the time between `since` and `until`.
pub(super) async fn gaps(
    v: &View,
    since: Option<DateTime<Utc>>,
    until: Option<DateTime<Utc>>,
) -> Answer<Gaps> {
    let Json(mut gaps) = api::gaps(v.caller()).await?;
    gaps.lost.retain(|gap| gap.ended_at >= since && until.is_none_or(|until| gap.at <= until));
    Ok(gaps)
}
