//! The page of rights. A right lets a node see and request a share that needs approval.

use askama::Template;
use axum::response::Response;
use towpath_registry::{NameSuggestions, RightView};

use super::suggestions::directory_suggestions;
use crate::api::directory as api;
use crate::pages::context::PageContext;
use crate::pages::render::render_or_error;

pub(in crate::pages) async fn rights(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        Ok(RightsPage {
            ctx: &ctx,
            rights: api::rights(ctx.caller()).await.0,
            names: directory_suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "rights.html")]
struct RightsPage<'a> {
    ctx: &'a PageContext,
    rights: Vec<RightView>,
    names: NameSuggestions,
}

/// Translates a phrase, and fills in the right's `{shares}` and `{nodes}`.
fn say(phrase: &str, right: &RightView, ctx: &PageContext) -> String {
    ctx.locale.fill(
        phrase,
        &[("shares", &right.shares), ("nodes", &right.nodes)],
    )
}
