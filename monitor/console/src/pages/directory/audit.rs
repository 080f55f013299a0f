//! The page of the audit log, which lists who changed what.

use askama::Template;
use axum::response::Response;
use towpath_http::api::{ApiResult, QueryParameters};
use towpath_registry::NameSuggestions;
use towpath_wire::trust::AuditEvent;

use super::suggestions::directory_suggestions;
use crate::api::directory as api;
use crate::api::directory::AuditQuery;
use crate::pages::context::PageContext;
use crate::pages::render::render_or_error;

const AUDIT_PAGE_SIZE: usize = 50;

pub(in crate::pages) async fn audit(
    ctx: PageContext,
    query: ApiResult<QueryParameters<AuditQuery>>,
) -> Response {
    render_or_error(&ctx, async {
        let QueryParameters(query) = query?;
        // One more line than fits shows whether there is a next page.
        let one_more = AuditQuery {
            limit: Some(AUDIT_PAGE_SIZE as u32 + 1),
            ..query.clone()
        };
        let mut events = api::audit(ctx.caller(), QueryParameters(one_more)).await?.0;
        let older = (events.len() > AUDIT_PAGE_SIZE).then(|| events[AUDIT_PAGE_SIZE - 1].id);
        events.truncate(AUDIT_PAGE_SIZE);
        Ok(AuditPage {
            ctx: &ctx,
            query,
            events,
            older,
            names: directory_suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage<'a> {
    ctx: &'a PageContext,
    query: AuditQuery,
    events: Vec<AuditEvent>,
    /// The cursor for the next page, if there is one.
    older: Option<i64>,
    names: NameSuggestions,
}
