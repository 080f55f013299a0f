//! The page of exceptions, and the notice of the ledger's gaps.

use askama::Template;
use axum::{Json, response::Response};
use towpath_node::api::{Answer, Query};

use super::{show, view::View};
use crate::{
    console::{
        api::exceptions::{self as api, ExceptionQuery, KINDS},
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
        let older = exceptions
            .get(ask::limit(q.limit) as usize - 1)
            .map(|last| last.id.clone());
        Ok(Exceptions {
            v: &v,
            q,
            exceptions,
            older,
        })
    })
    .await
}
