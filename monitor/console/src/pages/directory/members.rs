//! The page of the nodes that are invited or have joined, on which admins invite, edit, disable and
//! remove them.

use askama::Template;
use axum::response::Response;
use serde_json::json;
use towpath_registry::{MemberView, NameSuggestions};

use super::suggestions::directory_suggestions;
use crate::api::directory as api;
use crate::pages::context::PageContext;
use crate::pages::render::render_or_error;

pub(in crate::pages) async fn members(ctx: PageContext) -> Response {
    render_or_error(&ctx, async {
        Ok(MembersPage {
            ctx: &ctx,
            members: api::members(ctx.caller()).await.0,
            names: directory_suggestions(&ctx),
        })
    })
    .await
}

#[derive(Template)]
#[template(path = "members.html")]
struct MembersPage<'a> {
    ctx: &'a PageContext,
    members: Vec<MemberView>,
    names: NameSuggestions,
}

/// Returns the JSON with which the member's edit dialog is filled.
fn form_values(member: &MemberView) -> String {
    let values = json!({
        "node": member.node,
        "organisation": member.organisation,
        "contact": member.contact,
        "groups": member.groups,
        "seen": member.version,
    });
    values.to_string()
}

/// Returns the API's body for an action that needs no further input, such as `disable`.
fn action_body(action: &str, member: &MemberView) -> String {
    json!({ "do": action, "node": member.node }).to_string()
}

fn has_joined(member: &MemberView) -> bool {
    matches!(member.state, "active" | "disabled")
}
