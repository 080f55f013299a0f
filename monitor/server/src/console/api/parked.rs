//! What a node has parked, and trying it again.

use axum::{Json, extract::Path};
use serde::{Deserialize, Serialize};
use towpath_wire::command::Parked;
use utoipa::ToSchema;

use super::Reply;
use crate::console::{
    access::{Operator, Viewer},
    ask::Body,
};

/// Asks a node what it has parked.
#[utoipa::path(get, path = "/nodes/{node}/parked", responses((status = OK, body = Vec<Object>)))]
pub(crate) async fn parked(caller: Viewer, Path(node): Path<String>) -> Reply<Vec<Parked>> {
    caller.monitor.parked(&caller.own_node(&node)?).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Retry {
    /// Without them, all that is parked.
    ids: Option<Vec<i64>>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Changed {
    changed: u64,
}

/// Has a node try parked items again. For operators.
#[utoipa::path(post, path = "/nodes/{node}/retry", request_body = Retry, responses((status = OK, body = Changed)))]
pub(crate) async fn retry(
    caller: Operator,
    Path(node): Path<String>,
    Body(retry): Body<Retry>,
) -> Reply<Changed> {
    Ok(Json(Changed {
        changed: caller.monitor.retry(&caller.own_node(&node)?, retry.ids, &caller.account.name).await?,
    }))
}
