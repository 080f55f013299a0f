//! The page of one's own password, and of the users and tokens that an admin manages.

use askama::Template;
use axum::response::Response;
use serde_json::json;

use super::{context::PageContext, render::render_or_error};
use crate::{
    accounts::{Account, Role},
    directory::is_only_dots,
};

#[derive(Template)]
#[template(path = "access.html")]
struct AccessPage<'a> {
    ctx: &'a PageContext,
    users: Vec<Account>,
    tokens: Vec<Account>,
    organisations: Vec<String>,
}

impl AccessPage<'_> {
    /// What the edit form starts with.
    fn form_values(&self, user: &Account) -> String {
        json!({ "role": user.role, "organisation": user.organisation, "seen": user.version() })
            .to_string()
    }

    /// A browser resolves `..` in a path, however it is escaped, but not with a space after it. The API trims that.
    fn path_segment(&self, account: &Account) -> String {
        if is_only_dots(&account.name) {
            format!("{} ", account.name)
        } else {
            account.name.clone()
        }
    }
}

pub(super) async fn access(ctx: PageContext) -> Response {
    let monitor = &ctx.caller.monitor;
    let reader = ctx.caller.actor();
    render_or_error(&ctx, async {
        Ok(AccessPage {
            ctx: &ctx,
            users: monitor.accounts.users(&reader).await?,
            tokens: monitor.accounts.tokens(&reader).await?,
            organisations: monitor
                .directory
                .register()
                .organisations(&reader)
                .into_iter()
                .collect(),
        })
    })
    .await
}
