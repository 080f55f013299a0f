//! Nodes: how they are, how they were, and what they can be asked.

use axum::{Json, extract::Path, http::StatusCode};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_config::{Level, Metric};
use towpath_node::api::{Answer, Query, Refusal, optional, parsed};
use towpath_wire::{
    Name,
    health::{Health, Host},
};
use utoipa::{IntoParams, ToSchema};

use super::Reply;
use crate::{
    alerts::{Board, Known},
    console::{
        access::{Admin, Operator, Viewer},
        ask::{self, Body, Range},
    },
    ledger::{Delay, Verified},
};

pub(crate) const SILENT: &str = "silent";

#[derive(Serialize, ToSchema)]
pub(crate) struct Node {
    pub(crate) name: String,
    /// ok, silent, or the level of its worst open alert.
    pub(crate) state: &'static str,
    pub(crate) heard_at: DateTime<Utc>,
    /// Its latest report, as on the wire.
    #[schema(value_type = Object)]
    pub(crate) health: Health,
}

fn describe(board: &Board, name: &Name, known: &Known) -> Node {
    let open = || board.open.values().filter(|alert| alert.key.node == *name);
    let state = match open().any(|alert| alert.key.metric == Metric::MissedProbes) {
        true => SILENT,
        false => open().map(|alert| alert.level).max().map_or("ok", Level::name),
    };
    Node { name: name.to_string(), state, heard_at: known.heard_at, health: known.health.clone() }
}

/// All nodes that the monitor has heard of.
#[utoipa::path(get, path = "/nodes", operation_id = "nodes", responses((status = OK, body = Vec<Node>)))]
pub(crate) async fn list(caller: Viewer) -> Json<Vec<Node>> {
    let board = caller.monitor.board.lock().await;
    Json(board.nodes.iter().map(|(name, known)| describe(&board, name, known)).collect())
}

/// One node.
#[utoipa::path(get, path = "/nodes/{node}", operation_id = "node", responses((status = OK, body = Node)))]
pub(crate) async fn one(caller: Viewer, Path(node): Path<String>) -> Reply<Node> {
    let (board, name) = (caller.monitor.board.lock().await, parsed(&node)?);
    let known = board.nodes.get(&name).ok_or_else(|| Refusal::unknown(format!("node {name}")))?;
    Ok(Json(describe(&board, &name, known)))
}

/// Forgets a node that is gone for good, and ends its alerts. For admins.
#[utoipa::path(delete, path = "/nodes/{node}", responses((status = NO_CONTENT)))]
pub(crate) async fn forget(caller: Admin, Path(node): Path<String>) -> Answer<StatusCode> {
    let monitor = &caller.monitor;
    let (mut board, name) = (monitor.board.lock().await, parsed(&node)?);
    if !board.forget(&name, Utc::now()) {
        return Err(Refusal::unknown(format!("node {name}")));
    }
    board.save(&monitor.node.store, &monitor.pager).await?;
    drop(board);
    caller.note("node forgotten", node).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(crate) struct History {
    #[schema(value_type = Vec<Object>)]
    pub(crate) hosts: Vec<Host>,
    pub(crate) delays: Vec<Delay>,
}

/// Up to 120 samples of a node, oldest first.
#[utoipa::path(get, path = "/nodes/{node}/history", params(Range), responses((status = OK, body = History)))]
pub(crate) async fn history(
    caller: Viewer,
    Path(node): Path<String>,
    Query(range): Query<Range>,
) -> Reply<History> {
    let (ledger, node, window) = (caller.monitor.ledger.view(&caller.scope), parsed(&node)?, range.window()?);
    let hosts = ledger.hosts(&node, window.from, window.step).await?;
    Ok(Json(History { hosts, delays: ledger.delays(Some(&node), window.from, window.step).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verify {
    /// Without one, all.
    subscription: Option<String>,
    #[serde(default)]
    repair: bool,
}

/// Has a node begin to verify, or to repair. The result appears among the verifications. For operators.
#[utoipa::path(post, path = "/nodes/{node}/verify", request_body = Verify, responses((status = ACCEPTED)))]
pub(crate) async fn verify(
    caller: Operator,
    Path(node): Path<String>,
    Body(task): Body<Verify>,
) -> Answer<StatusCode> {
    let node = caller.own_node(&node)?;
    caller
        .monitor
        .verify(&node, task.subscription, task.repair, &caller.account.name)
        .await
        .map(|()| StatusCode::ACCEPTED)
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct OfNode {
    pub(crate) node: String,
    pub(crate) limit: Option<u32>,
}

/// Verifications, newest first.
#[utoipa::path(get, path = "/verifications", params(OfNode), responses((status = OK, body = Vec<Verified>)))]
pub(crate) async fn verifications(caller: Viewer, Query(asked): Query<OfNode>) -> Reply<Vec<Verified>> {
    let node = optional(&asked.node)?;
    Ok(Json(
        caller
            .monitor
            .ledger
            .view(&caller.scope)
            .verifications(node.as_ref(), ask::limit(asked.limit))
            .await?,
    ))
}
