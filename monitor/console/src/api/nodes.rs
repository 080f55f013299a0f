//! The API for nodes: their state now, and their samples over time.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_access::AccessScope;
use towpath_alerts::{AlertsView, NodePresence, readings};
use towpath_http::api::{ApiError, ApiResult, QueryParameters};
use towpath_ledger::LagSample;
use towpath_wire::Name;
use towpath_wire::health::{HealthReport, HostSample};
use towpath_words::Locale;
use utoipa::{IntoParams, ToSchema};

use crate::access::{AdminCaller, ViewerCaller};
use crate::request::{ChartRange, JsonReply};

/// The state of a node that has stopped reporting.
pub(crate) const SILENT: &str = "silent";
/// The state of a node while the monitor cannot tell whether it is silent.
pub(crate) const UNKNOWN: &str = "unknown";

/// A node with its state and its latest report.
#[derive(Serialize, ToSchema)]
pub(crate) struct NodeOverview {
    pub(crate) name: String,
    /// The first of these that applies: silent; unknown, while the monitor cannot tell; the level
    /// of the node's worst open alert; problem, if it reports one for which no alert is open; ok.
    pub(crate) state: &'static str,
    pub(crate) heard_at: DateTime<Utc>,
    /// The node's latest health report, as it was sent.
    #[schema(value_type = Object)]
    pub(crate) health: HealthReport,
}

impl NodeOverview {
    /// Returns whether the node's report shows how it is now.
    pub(crate) fn is_current(&self) -> bool {
        self.state != SILENT && self.state != UNKNOWN
    }
}

/// Returns the state to show for a node that is not reporting, or `None` if it is.
pub(crate) fn absence_state(presence: Option<NodePresence>) -> Option<&'static str> {
    match presence? {
        NodePresence::Reporting => None,
        NodePresence::Silent => Some(SILENT),
        NodePresence::Unknown => Some(UNKNOWN),
    }
}

/// Describes all nodes in the scope, or `only` one.
pub(crate) fn describe(alerts_view: &AlertsView, only: Option<&Name>) -> Vec<NodeOverview> {
    let mut worst = BTreeMap::new();
    for alert in alerts_view.open_alerts() {
        let level = worst.entry(&alert.key.node).or_insert(alert.level);
        *level = alert.level.max(*level);
    }
    let nodes = alerts_view
        .nodes()
        .filter(|(name, _)| only.is_none_or(|only| only == *name))
        .map(|(name, known)| {
            let unalerted = if readings::has_problem(&known.health) {
                "problem"
            } else {
                "ok"
            };
            let state = absence_state(alerts_view.presence(name))
                .or(worst.get(name).map(|level| level.name()))
                .unwrap_or(unalerted);
            NodeOverview {
                name: name.to_string(),
                state,
                heard_at: known.last_seen_at,
                health: known.health.clone(),
            }
        });
    nodes.collect()
}

fn no_such_node(name: &str, locale: Locale) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        locale.count("There is no node {n}.", format!("{name:.60}")),
    )
}

/// Parses the node in a path. A node outside the scope is refused as if it did not exist.
pub(super) fn node_in_scope(name: &str, scope: &AccessScope, locale: Locale) -> ApiResult<Name> {
    name.trim()
        .parse()
        .ok()
        .filter(|node| scope.has_node(node))
        .ok_or_else(|| no_such_node(name, locale))
}

/// Lists all nodes that have ever reported to the monitor.
#[utoipa::path(get, path = "/nodes", operation_id = "nodes", responses((status = OK, body = Vec<NodeOverview>)))]
pub(crate) async fn list(caller: ViewerCaller) -> Json<Vec<NodeOverview>> {
    Json(describe(&caller.alerts_view().await, None))
}

/// Returns one node.
#[utoipa::path(get, path = "/nodes/{node}", operation_id = "node", responses((status = OK, body = NodeOverview)))]
pub(crate) async fn one(caller: ViewerCaller, Path(node): Path<String>) -> JsonReply<NodeOverview> {
    let name = node_in_scope(&node, &caller.scope, caller.locale)?;
    let found = describe(&caller.alerts_view().await, Some(&name)).pop();
    found
        .map(Json)
        .ok_or_else(|| no_such_node(&node, caller.locale))
}

/// Forgets a node that is gone for good, and ends its alerts. For admins.
#[utoipa::path(delete, path = "/nodes/{node}", responses((status = NO_CONTENT)))]
pub(crate) async fn forget(caller: AdminCaller, Path(node): Path<String>) -> ApiResult<StatusCode> {
    let name = node_in_scope(&node, &caller.scope, caller.locale)?;
    // The ledger comes first. If its database is down, the node is still there to be forgotten
    // later.
    caller
        .services
        .ledger
        .stop_waiting_for(std::slice::from_ref(&name))
        .await?;
    let was_known = caller.alerts_view().await.forget_node(&name).await?;
    if !was_known {
        return Err(no_such_node(&node, caller.locale));
    }
    caller.record_audit("node forgotten", node).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(crate) struct NodeHistory {
    /// The samples of the node's machine.
    #[schema(value_type = Vec<Object>)]
    pub(crate) hosts: Vec<HostSample>,
    pub(crate) delays: Vec<LagSample>,
}

/// Returns a node's samples in up to 120 intervals, oldest first. Each has the worst values of its
/// interval.
#[utoipa::path(get, path = "/nodes/{node}/history", params(ChartRange), responses((status = OK, body = NodeHistory)))]
pub(crate) async fn history(
    caller: ViewerCaller,
    Path(node): Path<String>,
    QueryParameters(range): QueryParameters<ChartRange>,
) -> JsonReply<NodeHistory> {
    let node = node_in_scope(&node, &caller.scope, caller.locale)?;
    let window = range.window(caller.locale)?;
    let ledger = caller.ledger();
    let hosts = ledger.host_samples(&node, window.from, window.step).await?;
    Ok(Json(NodeHistory {
        hosts,
        delays: ledger
            .lag_samples(Some(&node), window.from, window.step)
            .await?,
    }))
}

/// The query of a page that can be limited to one node.
#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct NodeFilter {
    pub(crate) node: String,
    pub(crate) limit: Option<u32>,
}
