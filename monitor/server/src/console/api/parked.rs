//! What a node has parked, and trying it again.

use axum::{Json, extract::Path};
use serde::{Deserialize, Serialize};
use towpath_wire::command::Parked;
use utoipa::ToSchema;

use crate::{
    alerts::audit::AuditDetail,
    console::{
        access::{OperatorCaller, ViewerCaller},
        request::{JsonBody, JsonReply},
    },
};

/// Asks a node what it has parked.
#[utoipa::path(get, path = "/nodes/{node}/parked", responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn parked(
    caller: ViewerCaller,
    Path(node): Path<String>,
) -> JsonReply<Vec<Parked>> {
    caller
        .monitor
        .parked(
            &caller.scope,
            &caller.commandable_node(&node)?,
            caller.voice,
        )
        .await
        .map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RetryRequest {
    /// Without them, all that is parked.
    ids: Option<Vec<i64>>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct RetryResult {
    changed: u64,
}

/// Has a node try parked items again. For operators.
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
    // A node whose answer is lost has begun all the same, so the order is noted first.
    caller.record_audit("retry ordered", detail.text()).await?;
    let changed = caller
        .monitor
        .retry(
            &caller.scope,
            &node,
            retry.ids,
            &caller.account.name,
            caller.voice,
        )
        .await?;
    Ok(Json(RetryResult { changed }))
}
