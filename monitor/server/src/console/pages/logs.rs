//! The page of log lines.

use askama::Template;
use axum::{Json, response::Response};
use chrono::{DateTime, Utc};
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

const COMPONENTS: [&str; 10] = [
    "agent", "bus", "consumer", "disk", "mailbox", "monitor", "node", "pager", "producer", "sql",
];

/// A search of the logs always fills its page or reaches the end.
const FINISHED: Option<DateTime<Utc>> = None;

#[derive(Template)]
#[template(path = "logs.html")]
struct Logs<'a> {
    v: &'a View,
    q: LogQuery,
    found: FoundLines,
}

pub(super) async fn logs(v: View, asked: Answer<Query<LogQuery>>) -> Response {
    show(&v, async {
        let Query(q) = asked?;
        let limit = ask::limit(q.limit.or(Some(200)));
        let Json(found) = api::logs(
            v.caller(),
            Query(LogQuery {
                limit: Some(limit),
                ..q.clone()
            }),
        )
        .await?;
        Ok(Logs { v: &v, q, found })
    })
    .await
}
