//! Verifications and repairs.

use axum::{Json, extract::Path, http::StatusCode};
use serde::Deserialize;
use towpath_node::api::{Answer, Query, Refusal};
use towpath_wire::{ShareId, health::SubscriptionHealth};
use utoipa::{IntoParams, ToSchema};

use super::{Reply, nodes};
use crate::{
    alerts::{Presence, audit::AuditDetail},
    console::{
        access::{Operator, Viewer},
        ask::{self, Body},
        filters,
    },
    ledger::{VerificationSearch, VerificationTask, Verified},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verify {
    /// Without one, all.
    subscription: Option<String>,
    /// One of the subscription's shares. Without one, all that it follows.
    #[schema(value_type = Option<String>)]
    share: Option<ShareId>,
    #[serde(default)]
    repair: bool,
}

/// What the node is told to verify. `<subscription>/<share>` is exact, but an older node refuses it. So the
/// subscription's name is used where that means the same.
fn target(task: &Verify, feeds: &[SubscriptionHealth]) -> Option<String> {
    let subscription = task.subscription.as_ref()?;
    let Some(share) = task.share.as_ref().map(ShareId::to_string) else {
        return Some(subscription.clone());
    };
    let mut meant = feeds
        .iter()
        .filter(|feed| feed.name == *subscription || feed.from == *subscription);
    let is_only_feed =
        meant.next().is_some_and(|feed| feed.from == share) && meant.next().is_none();
    // A subscription with a name of its own may have found a further share since the node's last report.
    let is_same = is_only_feed && (!task.repair || *subscription == share);
    Some(if is_same {
        subscription.clone()
    } else {
        format!("{subscription}/{share}")
    })
}

/// Has a node begin to verify, or to repair. The result appears among the verifications. For operators.
#[utoipa::path(post, path = "/nodes/{node}/verify", request_body = Verify, responses((status = ACCEPTED)))]
pub(crate) async fn verify(
    caller: Operator,
    Path(node): Path<String>,
    Body(asked): Body<Verify>,
) -> Answer<StatusCode> {
    let voice = caller.voice;
    nodes::named(&node, &caller.scope, voice)?;
    let node = caller.own_node(&node)?;
    if asked.share.is_some() && asked.subscription.is_none() {
        return Err(Refusal::mistaken(
            voice.say("Name the subscription that the share belongs to."),
        )
        .of_field("subscription"));
    }
    let board = caller.monitor.board_view(&caller.scope).await;
    let known = board.node(&node);
    if let Some(known) = known.filter(|_| board.presence(&node) == Some(Presence::Silent)) {
        let why = voice.count(
            "The node has been silent since {n}.",
            voice.time(known.heard_at),
        );
        return Err(Refusal::new(StatusCode::BAD_GATEWAY, why));
    }
    let target = target(
        &asked,
        known.map_or(&[], |known| &known.health.subscriptions),
    );
    drop(board);

    let task = VerificationTask {
        node: &node,
        subscription: asked.subscription.as_deref(),
        share: asked.share.as_ref(),
        repair: asked.repair,
        by: &caller.account.name,
    };
    let detail = AuditDetail::default()
        .with("Node", Some(&node))
        .with("Subscriptions", Some(task.subscription.unwrap_or("*")));
    let action = if asked.repair {
        "repair ordered"
    } else {
        "verification ordered"
    };
    // A node whose answer is lost has begun all the same, so the order is noted first.
    caller
        .note(action, detail.with("Share", task.share).text())
        .await?;
    caller.monitor.verify(&task, target, voice).await?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct VerificationQuery {
    pub(crate) node: String,
    /// Those that are older than the one with this `id`.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Verifications, newest first. An organisation is told who asked only if that is one of its own accounts.
#[utoipa::path(get, path = "/verifications", params(VerificationQuery), responses((status = OK, body = Vec<Verified>)))]
pub(crate) async fn verifications(
    caller: Viewer,
    Query(asked): Query<VerificationQuery>,
) -> Reply<Vec<Verified>> {
    let search = VerificationSearch {
        node: filters::node(&asked.node, caller.voice)?,
        before: asked.before,
        asked_since: None,
    };
    let mut found = caller
        .monitor
        .ledger
        .view(&caller.scope)
        .verifications(&search, ask::limit(asked.limit))
        .await?;
    caller
        .hide_outsiders(
            found
                .iter_mut()
                .filter_map(|one| one.asked_by.as_mut())
                .collect(),
        )
        .await?;
    Ok(Json(found))
}
