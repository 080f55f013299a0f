//! The nodes of the registry, as people see them.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_wire::trust::MembershipState;
use utoipa::ToSchema;

use crate::accounts::Actor;
use crate::form_fields::to_strings;
use crate::registry::Registry;
use crate::versions::node_version;

/// A node that has been invited, or has joined.
#[derive(Serialize, ToSchema)]
pub struct MemberView {
    pub node: String,
    /// One of: invited, expired (its invitation has expired), active, disabled, removed.
    pub state: &'static str,
    pub organisation: String,
    pub contact: String,
    pub groups: Vec<String>,
    pub addresses: Vec<String>,
    pub(crate) joined_at: Option<DateTime<Utc>>,
    /// When the token expires with which the node can still join.
    pub token_expires_at: Option<DateTime<Utc>>,
    /// Send this as `seen` with a change of the node.
    pub version: String,
}

pub(super) fn list(registry: &Registry, actor: &Actor, now: DateTime<Utc>) -> Vec<MemberView> {
    let shown = registry
        .nodes
        .iter()
        .filter(|(name, _)| registry.is_in_scope(actor, name));
    let views = shown.map(|(name, node)| {
        let unused_token = node
            .invitation
            .as_ref()
            .filter(|token| token.used_by.is_none());
        let token_expires_at = unused_token
            .map(|token| token.expires_at)
            .filter(|expiry| *expiry >= now);
        MemberView {
            node: name.to_string(),
            state: match node.membership() {
                Some(MembershipState::Active) => "active",
                Some(MembershipState::Disabled) => "disabled",
                _ if token_expires_at.is_some() => "invited",
                Some(MembershipState::Removed) if unused_token.is_none() => "removed",
                _ => "expired",
            },
            organisation: node.organisation.clone(),
            contact: node.contact.clone(),
            groups: to_strings(&node.groups),
            addresses: to_strings(node.member.iter().flat_map(|member| &member.addresses)),
            joined_at: node.member.as_ref().map(|member| member.joined_at),
            token_expires_at,
            version: node_version(registry, name),
        }
    });
    views.collect()
}

pub(super) fn organisations(registry: &Registry, actor: &Actor) -> BTreeSet<String> {
    let shown = registry
        .nodes
        .iter()
        .filter(|(name, _)| registry.is_in_scope(actor, name));
    shown
        .map(|(_, node)| node.organisation.clone())
        .filter(|name| !name.is_empty())
        .collect()
}
