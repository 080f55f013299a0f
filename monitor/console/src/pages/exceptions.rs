//! The page that lists the ledger's exceptions: failed transfers and letters, differences, outages
//! and gaps.

use askama::Template;
use axum::Json;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_ledger::LedgerException;

use super::context::PageContext;
use super::render::render_or_error;
use crate::api::exceptions as api;
use crate::api::exceptions::{ExceptionQuery, KINDS};
use crate::request;

#[derive(Template)]
#[template(path = "exceptions.html")]
struct ExceptionsPage<'a> {
    ctx: &'a PageContext,
    query: ExceptionQuery,
    exceptions: Vec<LedgerException>,
    /// The cursor for the next page, if there may be one.
    older: Option<String>,
}

pub(super) async fn list(
    ctx: PageContext,
    query: ApiResult<QueryParameters<ExceptionQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        let Json(exceptions) = api::list(ctx.caller(), QueryParameters(query.clone())).await?;
        let older = exceptions
            .get(request::limit(query.limit) as usize - 1)
            .map(|last| last.id.clone());
        Ok(ExceptionsPage {
            ctx: &ctx,
            query,
            exceptions,
            older,
        })
    })
    .await
}
