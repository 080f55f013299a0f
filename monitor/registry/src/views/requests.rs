//! The requests for shares, as the requesting and the owning organisations see them.

use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_wire::trust::{MembershipState, RequestState};
use towpath_wire::{Name, ShareId};
use towpath_words::stored_text;
use utoipa::ToSchema;

use crate::accounts::Actor;
use crate::records::{RequestRecord, ShareRecord};
use crate::registry::Registry;
use crate::versions::request_version;

/// A node's request for a share.
#[derive(Serialize, ToSchema)]
pub struct RequestView {
    pub share: String,
    pub node: String,
    /// One of: awaiting approval, approved, returned, revoked, withdrawn. For an open share:
    /// subscribed.
    pub state: &'static str,
    /// Why nothing flows although the request is approved or subscribed. One of: share withdrawn,
    /// node has not joined, node disabled, producer disabled, node does not subscribe.
    pub obstacle: Option<&'static str>,
    pub purpose: String,
    /// The purpose that the request was approved with, if it has been rewritten since.
    pub approved_for: Option<String>,
    pub reason: String,
    /// The offered place that the share is saved in. Only the node's organisation sees it.
    pub place: Option<String>,
    pub(crate) changed_at: DateTime<Utc>,
    /// Send this as `seen` with a change of the request.
    pub version: String,
    /// Whether the caller acts for the share's owner.
    pub may_decide: bool,
    /// Whether the caller acts for the requesting node.
    pub may_change: bool,
}

pub(super) fn list(registry: &Registry, actor: &Actor, only: Option<&ShareId>) -> Vec<RequestView> {
    let visible = registry.all_requests().filter(|(share, node, _)| {
        only.is_none_or(|only| only == *share)
            && (registry.represents(actor, &share.source) || registry.represents(actor, node))
    });
    let mut views = Vec::from_iter(
        visible.map(|(share, node, record)| view(registry, actor, share, node, record)),
    );
    views.sort_by_key(|view| {
        (
            view.state != RequestState::Awaiting.as_str(),
            std::cmp::Reverse(view.changed_at),
        )
    });
    views
}

pub(super) fn awaiting_decision(registry: &Registry, actor: &Actor) -> usize {
    let waiting = registry.all_requests().filter(|(share, _, record)| {
        record.request.state == RequestState::Awaiting
            && registry.represents(actor, &share.source)
            && registry
                .shares
                .get(share)
                .is_some_and(ShareRecord::needs_approval)
    });
    waiting.count()
}

fn view(
    registry: &Registry,
    actor: &Actor,
    share: &ShareId,
    node: &Name,
    record: &RequestRecord,
) -> RequestView {
    let request = &record.request;
    let needs_approval = registry
        .shares
        .get(share)
        .is_some_and(ShareRecord::needs_approval);
    let is_subscribed = !needs_approval && request.state != RequestState::Withdrawn;
    let is_granted = is_subscribed || request.state == RequestState::Approved;
    RequestView {
        share: share.to_string(),
        node: node.to_string(),
        state: if is_subscribed {
            "subscribed"
        } else {
            request.state.as_str()
        },
        obstacle: obstacle(registry, share, node, record).filter(|_| is_granted),
        purpose: request.purpose.clone(),
        approved_for: record.approved_for.clone(),
        reason: stored_text::request_reason(actor.locale, &request.reason),
        place: request
            .offer
            .as_ref()
            .filter(|_| registry.represents(actor, node))
            .map(Name::to_string),
        changed_at: record.changed_at,
        version: request_version(registry, share, node),
        may_decide: needs_approval && registry.may_operate(actor, &share.source),
        may_change: registry.may_operate(actor, node),
    }
}

/// Why the node would get nothing of the share, even with an approval.
fn obstacle(
    registry: &Registry,
    share: &ShareId,
    node: &Name,
    record: &RequestRecord,
) -> Option<&'static str> {
    let Some(published) = registry.published_share(share) else {
        return Some("share withdrawn");
    };
    let has_destination = registry.nodes.get(node).is_some_and(|requester| {
        let offered = requester.places_for(published.listing.kind);
        let place = record.request.offer.as_ref();
        requester.has_subscription_to(share) || place.is_some_and(|place| offered.contains(&place))
    });
    match registry.membership(node) {
        None | Some(MembershipState::Removed) => Some("node has not joined"),
        Some(MembershipState::Disabled) => Some("node disabled"),
        _ if registry.membership(&share.source) == Some(MembershipState::Disabled) => {
            Some("producer disabled")
        }
        _ if !has_destination => Some("node does not subscribe"),
        _ => None,
    }
}
