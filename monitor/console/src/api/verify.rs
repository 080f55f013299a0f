//! The API that orders verifications and repairs, and lists their results. A verification compares
//! a subscriber's copy with its source.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use serde::Deserialize;
use towpath_alerts::NodePresence;
use towpath_alerts::audit_detail::AuditDetail;
use towpath_http::api::{ApiError, ApiResult, QueryParameters};
use towpath_ledger::{VerificationRecord, VerificationSearch, VerificationTask};
use towpath_wire::ShareId;
use towpath_wire::health::SubscriptionHealth;
use utoipa::{IntoParams, ToSchema};

use super::nodes;
use crate::access::{OperatorCaller, ViewerCaller};
use crate::filters;
use crate::request::{self, JsonBody, JsonReply};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct VerifyOrder {
    /// The subscription to verify. Without one, all of the node's are verified.
    subscription: Option<String>,
    /// One of the subscription's shares. Without one, all that it follows are verified.
    #[schema(value_type = Option<String>)]
    share: Option<ShareId>,
    /// Whether to repair the differences too.
    #[serde(default)]
    repair: bool,
}

/// Returns what the node is ordered to verify, or `None` for everything. `<subscription>/<share>`
/// is exact, but a node of an older release refuses it. So the subscription's name is used wherever
/// that means the same.
fn target(order: &VerifyOrder, feeds: &[SubscriptionHealth]) -> Option<String> {
    let subscription = order.subscription.as_ref()?;
    let Some(share) = order.share.as_ref().map(ShareId::to_string) else {
        return Some(subscription.clone());
    };
    let mut matching = feeds
        .iter()
        .filter(|feed| feed.name == *subscription || feed.from == *subscription);
    let is_only_feed =
        matching.next().is_some_and(|feed| feed.from == share) && matching.next().is_none();
    // A subscription with a name of its own may have found a further share since the node's last
    // report, and a repair must not touch that one.
    let is_same = is_only_feed && (!order.repair || *subscription == share);
    Some(if is_same {
        subscription.clone()
    } else {
        format!("{subscription}/{share}")
    })
}

/// Orders a node to begin a verification or a repair. The result appears among the verifications.
/// For operators.
#[utoipa::path(post, path = "/nodes/{node}/verify", request_body = VerifyOrder, responses((status = ACCEPTED)))]
pub(crate) async fn verify(
    caller: OperatorCaller,
    Path(node): Path<String>,
    JsonBody(order): JsonBody<VerifyOrder>,
) -> ApiResult<StatusCode> {
    let locale = caller.locale;
    // A node outside the scope gets the same refusal as in the other calls under `/nodes`.
    nodes::node_in_scope(&node, &caller.scope, locale)?;
    let node = caller.commandable_node(&node)?;
    if order.share.is_some() && order.subscription.is_none() {
        return Err(ApiError::bad_request(
            locale.say("Name the subscription that the share belongs to."),
        )
        .in_field("subscription"));
    }
    let alerts_view = caller.alerts_view().await;
    let known = alerts_view.node(&node);
    if let Some(known) = known
        && alerts_view.presence(&node) == Some(NodePresence::Silent)
    {
        let why = locale.count(
            "The node has been silent since {n}.",
            locale.time(known.last_seen_at),
        );
        return Err(ApiError::new(StatusCode::BAD_GATEWAY, why));
    }
    let target = target(
        &order,
        known.map_or(&[], |known| &known.health.subscriptions),
    );
    drop(alerts_view);

    let task = VerificationTask {
        node: &node,
        subscription: order.subscription.as_deref(),
        share: order.share.as_ref(),
        repair: order.repair,
        ordered_by: &caller.account.name,
    };
    let detail = AuditDetail::default()
        .with("Node", Some(&node))
        .with("Subscriptions", Some(task.subscription.unwrap_or("*")));
    let action = if order.repair {
        "repair ordered"
    } else {
        "verification ordered"
    };
    // The order goes into the audit log first, because a node whose answer is lost has begun all
    // the same.
    caller
        .record_audit(action, detail.with("Share", task.share).text())
        .await?;
    caller
        .services
        .orders
        .start_verification(&task, target, locale)
        .await?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct VerificationQuery {
    pub(crate) node: String,
    /// Only verifications that are older than the one with this `id`.
    pub(crate) before: Option<String>,
    pub(crate) limit: Option<u32>,
}

/// Lists verifications, newest first. An organisation sees who ordered one only if that is one of
/// its own accounts.
#[utoipa::path(get, path = "/verifications", params(VerificationQuery), responses((status = OK, body = Vec<VerificationRecord>)))]
pub(crate) async fn verifications(
    caller: ViewerCaller,
    QueryParameters(query): QueryParameters<VerificationQuery>,
) -> JsonReply<Vec<VerificationRecord>> {
    let search = VerificationSearch {
        node: filters::node(&query.node, caller.locale)?,
        before: query.before,
        ordered_since: None,
    };
    let mut found = caller
        .ledger()
        .verifications(&search, request::limit(query.limit))
        .await?;
    let names = found
        .iter_mut()
        .filter_map(|verification| verification.asked_by.as_mut());
    caller.anonymise_outsiders(names.collect()).await?;
    Ok(Json(found))
}
