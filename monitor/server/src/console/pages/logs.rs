//! The page of log lines.

use askama::Template;
use axum::{Json, response::Response};
use towpath_node::api::{Answer, Query};
use towpath_wire::log::Severity;

use super::{show, view::View};
use crate::{
    console::{
        api::logs::{self as api, LogQuery},
        ask,
    },
    orders::FoundLines,
};

const COMPONENTS: [&str; 10] =
    ["agent", "bus", "consumer", "disk", "mailbox", "monitor", "node", "pager", "producer", "sql"];

#[derive(Template)]
#[template(path = "logs.html")]
struct Logs<'a> {
    v: &'a View,
    q: LogQuery,
    found: FoundLines,
    older: Option<String>,
}

pub(super) async fn logs(v: View, asked: Answer<Query<LogQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let limit = ask::limit(q.limit.or(Some(200)));
        let Json(found) = api::logs(v.caller(), Query(LogQuery { limit: Some(limit), ..q.clone() })).await?;
        Ok(Logs {
            v: &v,
            older: found.lines.get(limit as usize - 1).map(|last| last.at.to_rfc3339()),
            q,
            found,
        })
    })
    .await
}
