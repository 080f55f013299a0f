//! The page that searches the logs of nodes.

use askama::Template;
use axum::Json;
use axum::response::Response;
use chrono::{DateTime, Utc};
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_wire::log::Severity;

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::logs as api;
use crate::api::logs::LogQuery;
use crate::orders::LogLinesPage;
use crate::request;

/// The components by which the form can filter.
const COMPONENTS: [&str; 10] = [
    "agent", "bus", "consumer", "disk", "mailbox", "monitor", "node", "pager", "producer", "sql",
];

/// What the template gives the paging macros as `searched_back_to`. A search of the logs always
/// fills its page or reaches the end.
const FINISHED: Option<DateTime<Utc>> = None;

#[derive(Template)]
#[template(path = "logs.html")]
struct LogsPage<'a> {
    ctx: &'a PageContext,
    query: LogQuery,
    found: LogLinesPage,
}

pub(super) async fn logs(
    ctx: PageContext,
    query: ApiResult<QueryParameters<LogQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let limit = request::limit(query.limit.or(Some(200)));
        let limited = LogQuery {
            limit: Some(limit),
            ..query.clone()
        };
        let Json(found) = api::logs(ctx.caller(), QueryParameters(limited)).await?;
        Ok(LogsPage {
            ctx: &ctx,
            query,
            found,
        })
    })
    .await
}
