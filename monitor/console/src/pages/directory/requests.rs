//! The page of requests for shares, on which operators approve, return, revoke and withdraw them.

use askama::Template;
use axum::response::Response;
use towpath_http::api::QueryParameters;
use towpath_registry::{NameSuggestions, RequestView};

use super::request_row;
use super::suggestions::directory_suggestions;
use crate::api::directory as api;
use crate::api::directory::ShareFilter;
use crate::pages::context::PageContext;
use crate::pages::render::render_or_error;

pub(in crate::pages) async fn requests(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        let requests = api::requests(ctx.caller(), QueryParameters(ShareFilter::default()))
            .await?
            .0;
        Ok(RequestsPage {
            ctx: &ctx,
            requests,
            names: directory_suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "requests.html")]
struct RequestsPage<'a> {
    ctx: &'a PageContext,
    requests: Vec<RequestView>,
    names: NameSuggestions,
}
