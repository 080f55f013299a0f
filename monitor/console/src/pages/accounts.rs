//! The page on which users change their password, and admins manage users and tokens.

use askama::Template;
use axum::response::Response;
use serde_json::json;
use towpath_registry::{Account, AccountRole, is_only_dots};

use super::context::PageContext;
use super::render::render_or_error;

#[derive(Template)]
#[template(path = "access.html")]
struct AccessPage<'a> {
    ctx: &'a PageContext,
    users: Vec<Account>,
    tokens: Vec<Account>,
    organisations: Vec<String>,
}

impl AccessPage<'_> {
    /// Returns the JSON with which a user's edit dialog is filled.
    fn form_values(&self, user: &Account) -> String {
        json!({ "role": user.role, "organisation": user.organisation, "seen": user.version() })
            .to_string()
    }

    /// Returns the account's name for use in a path. A browser resolves `..` in a path however it
    /// is escaped, but not if a space follows. The API trims that space.
    fn path_segment(&self, account: &Account) -> String {
        if is_only_dots(&account.name) {
            format!("{} ", account.name)
        } else {
            account.name.clone()
        }
    }
}

pub(super) async fn access(ctx: PageContext) -> Response {
    let services = &ctx.caller.services;
    let actor = ctx.caller.actor();
    render_or_error(&ctx, async {
        let users = services.accounts.users(&actor).await?;
        let tokens = services.accounts.tokens(&actor).await?;
        let organisations = ctx.caller.registry().organisations(&actor);
        Ok(AccessPage {
            ctx: &ctx,
            users,
            tokens,
            organisations: organisations.into_iter().collect(),
        })
    })
    .await
}
