//! The page of one's own password, and of the users and tokens that an admin manages.

use askama::Template;
use axum::response::Response;
use serde_json::json;

use super::{show, view::View};
use crate::{
    accounts::{Account, Role},
    directory::is_only_dots,
};

#[derive(Template)]
#[template(path = "access.html")]
struct Access<'a> {
    v: &'a View,
    users: Vec<Account>,
    tokens: Vec<Account>,
    organisations: Vec<String>,
}

impl Access<'_> {
    /// What the edit form starts with.
    fn filling(&self, user: &Account) -> String {
        json!({ "role": user.role, "organisation": user.organisation, "seen": user.version() })
            .to_string()
    }

    /// A browser resolves `..` in a path, however it is escaped, but not with a space after it. The API trims that.
    fn in_path(&self, account: &Account) -> String {
        if is_only_dots(&account.name) {
            format!("{} ", account.name)
        } else {
            account.name.clone()
        }
    }
}

pub(super) async fn access(v: View) -> Response {
    let monitor = &v.caller.monitor;
    let reader = v.caller.actor();
    show(&v, async {
        Ok(Access {
            v: &v,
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
