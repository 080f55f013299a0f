//! The page of requests for shares, on which operators approve, return, revoke and withdraw them.

use askama::Template;
use axum::response::Response;
use towpath_http::api::QueryParameters;

use super::request_row;
use super::suggestions::directory_suggestions;
use crate::console::api::directory as api;
use crate::console::api::directory::ShareFilter;
use crate::console::pages::context::PageContext;
use crate::console::pages::render::render_or_error;
use crate::directory::{NameSuggestions, RequestView};

pub(in crate::console::pages) async fn requests(ctx: PageContext) -> Response {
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
