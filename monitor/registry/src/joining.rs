//! How a node becomes a member: it presents the token of its invitation, together with its keys.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::Name;
use towpath_wire::trust::{DirectoryMember, JoinRequest, MembershipState, PublicKeys};

use crate::draft::RegistryDraft;

/// Makes the node a member with these keys, if its token is valid. The node may repeat the request
/// with the same keys.
pub(crate) fn join(
    draft: &mut RegistryDraft,
    name: &Name,
    JoinRequest { keys, secret }: &JoinRequest,
) -> ApiResult<()> {
    let refuse = |why: &str| {
        Err(ApiError::new(
            StatusCode::FORBIDDEN,
            format!("the token {why}; ask an admin for a new one"),
        ))
    };
    let node = draft.registry.nodes.get_mut(name);
    let Some(invitation) = node
        .and_then(|node| node.invitation.as_mut())
        .filter(|invitation| invitation.digest == secret.digest())
    else {
        return refuse("is not this node's latest");
    };
    match invitation.used_by {
        // The node has joined already, and the answer to its first request was lost.
        Some(used_by) if used_by == *keys => Ok(()),
        Some(_) => refuse("has been used"),
        None if invitation.expires_at < draft.now => refuse("has expired"),
        None if !keys.are_valid() => Err(ApiError::bad_request("the keys are not sound")),
        None => {
            invitation.used_by = Some(*keys);
            enrol(draft, name, *keys);
            Ok(())
        }
    }
}

/// Makes the monitor a member, unless it already is one with these keys. It needs no invitation.
pub(crate) fn enrol_monitor(draft: &mut RegistryDraft, monitor: &Name, keys: PublicKeys) {
    let record = draft.registry.nodes.get(monitor);
    let member = record.and_then(|record| record.member.as_ref());
    if member.is_none_or(|member| member.keys != keys) {
        enrol(draft, monitor, keys);
    }
}

/// Makes a node an active member. A node that was a member before keeps its addresses.
fn enrol(draft: &mut RegistryDraft, name: &Name, keys: PublicKeys) {
    let node = draft.registry.nodes.entry(name.clone()).or_default();
    let previous = node.member.take();
    let previous_keys = previous.as_ref().map(|member| member.keys);
    node.is_blocked_by_own_admin = false;
    node.member = Some(DirectoryMember {
        keys,
        previous_keys,
        state: MembershipState::Active,
        joined_at: draft.now,
        addresses: previous.map(|member| member.addresses).unwrap_or_default(),
        // These three are filled in from the node's record when a directory is made.
        organisation: String::new(),
        organisation_changes: Vec::new(),
        previous_shares: BTreeSet::new(),
    });
    let action = if previous_keys.is_some() {
        "re-keyed"
    } else {
        "joined"
    };
    draft.audit(
        action,
        None,
        Some(name),
        format!("{:.16}", keys.to_string()),
    );
}
