//! The page of what nodes have parked.

use askama::Template;
use axum::{Json, extract::Path, response::Response};
use towpath_node::api::{Answer, Query};
use towpath_wire::command::Parked;

use super::{show, view::View};
use crate::console::api::{
    nodes::{self, Node, OfNode},
    parked as api,
};

/// Of each node.
const MOST_PARKED: usize = 200;

#[derive(Template)]
#[template(path = "parked.html")]
struct ParkedItems<'a> {
    v: &'a View,
    q: OfNode,
    nodes: Vec<(String, Result<Vec<Parked>, String>)>,
}

/// Without a node, those whose health tells of something parked.
pub(super) async fn parked(v: View, asked: Answer<Query<OfNode>>) -> Response {
    show(&v, async {
        let (Query(q), Json(all)) = (asked?, nodes::list(v.caller()).await);
        let has_some = |node: &Node| {
            node.health.subscriptions.iter().any(|one| one.parked > 0) || !node.health.problems.is_empty()
        };
        let chosen = all
            .into_iter()
            .filter(|node| if q.node.is_empty() { has_some(node) } else { node.name == q.node });
        let answers = chosen.take(50).map(async |node| {
            let parked = match node.state {
                nodes::SILENT => Err(v.n("The node has been silent since {n}.", v.time(&node.heard_at))),
                _ => api::parked(v.caller(), Path(node.name.clone()))
                    .await
                    .map(|Json(all)| all)
                    .map_err(|refusal| refusal.why),
            };
            (node.name, parked)
        });
        let mut nodes = futures_util::future::join_all(answers).await;
        nodes.retain(|(_, parked)| !parked.as_ref().is_ok_and(Vec::is_empty));
        Ok(ParkedItems { v: &v, q, nodes })
    })
    .await
}
