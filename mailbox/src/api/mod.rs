//! The HTTP API, with which a program uses a mailbox without access to its folders.
//!
//! `letters` sends, `inbox_files` receives, and `auth` finds the caller's mailbox by its token.
//! The doc comments of the handlers, and of the fields of their types, are published in the
//! OpenAPI document. The names there are pinned with `operation_id` and `schema(as)`.

mod auth;
mod inbox_files;
mod letters;

use towpath_node::Node;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::mailbox::Mailboxes;

/// Adds the handlers to the node's listener.
pub(crate) fn mount(node: &Node, mailboxes: &Mailboxes) {
    let router = OpenApiRouter::new()
        .routes(routes!(letters::send_letter))
        .routes(routes!(letters::letter_status))
        .routes(routes!(inbox_files::list_files))
        .routes(routes!(inbox_files::fetch_file, inbox_files::confirm_file))
        .with_state(mailboxes.clone());
    let mailboxes = mailboxes.clone();
    node.listener.mount_api(router, move |headers| {
        auth::mailbox_for_token(&mailboxes, headers).is_some()
    });
}
