//! The API for what a node has parked, which means set aside after failures, and for retrying it.

use axum::Json;
use axum::extract::Path;
use serde::{Deserialize, Serialize};
use towpath_alerts::audit_detail::AuditDetail;
use towpath_wire::command::ParkedItem;
use utoipa::ToSchema;

use crate::access::{OperatorCaller, ViewerCaller};
use crate::request::{JsonBody, JsonReply};

/// Requests from a node the list of what it has parked.
#[utoipa::path(get, path = "/nodes/{node}/parked", responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn parked(
    caller: ViewerCaller,
    Path(node): Path<String>,
) -> JsonReply<Vec<ParkedItem>> {
    let node = caller.commandable_node(&node)?;
    caller
        .services
        .orders
        .list_parked(&caller.scope, &node, caller.locale)
        .await
        .map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RetryRequest {
    /// The ids of the items to retry. Without them, all that is parked is retried.
    ids: Option<Vec<i64>>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RetryResult {
    /// How many items are being retried.
    changed: u64,
}

/// Orders a node to try parked items again. For operators.
#[utoipa::path(post, path = "/nodes/{node}/retry", request_body = RetryRequest, responses((status = OK, body = RetryResult)))]
pub(crate) async fn retry(
    caller: OperatorCaller,
    Path(node): Path<String>,
    JsonBody(retry): JsonBody<RetryRequest>,
) -> JsonReply<RetryResult> {
    let node = caller.commandable_node(&node)?;
    let count = retry
        .ids
        .as_ref()
        .map_or("*".to_owned(), |ids| ids.len().to_string());
    let detail = AuditDetail::default()
        .with("Node", Some(&node))
        .with("Parked", Some(count));
    // The order goes into the audit log first, because a node whose answer is lost has begun all
    // the same.
    caller.record_audit("retry ordered", detail.text()).await?;
    let changed = caller
        .services
        .orders
        .retry_parked(
            &caller.scope,
            &node,
            retry.ids,
            &caller.account.name,
            caller.locale,
        )
        .await?;
    Ok(Json(RetryResult { changed }))
}
