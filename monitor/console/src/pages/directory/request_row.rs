//! What `request_table.html` needs for the buttons of one request for a share.

use serde_json::json;
use towpath_registry::RequestView;

use crate::pages::context::PageContext;

/// Returns the JSON with which the request's dialogs are filled.
pub(super) fn form_values(request: &RequestView) -> String {
    let values = json!({
        "share": request.share,
        "node": request.node,
        "purpose": request.purpose,
        "place": request.place,
        "seen": request.version,
    });
    values.to_string()
}

/// Returns the API's body for an action that needs no further input, such as `approve`.
pub(super) fn action_body(action: &str, request: &RequestView) -> String {
    let body = json!({
        "do": action,
        "share": request.share,
        "node": request.node,
        "seen": request.version,
    });
    body.to_string()
}

/// Translates a phrase, and fills in the request's `{share}` and `{node}`.
pub(super) fn say(phrase: &str, request: &RequestView, ctx: &PageContext) -> String {
    ctx.locale.fill(
        phrase,
        &[("share", &request.share), ("node", &request.node)],
    )
}
