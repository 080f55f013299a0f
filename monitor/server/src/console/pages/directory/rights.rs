//! The page of rights. A right lets a node see and request a share that needs approval.

use askama::Template;
use axum::response::Response;

use super::suggestions::directory_suggestions;
use crate::console::api::directory as api;
use crate::console::pages::context::PageContext;
use crate::console::pages::render::render_or_error;
use crate::directory::{NameSuggestions, RightView};

pub(in crate::console::pages) async fn rights(ctx: PageContext) -> Response {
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
