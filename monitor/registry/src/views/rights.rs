//! The rights to request shares, as people see them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::Actor;
use crate::registry::Registry;
use crate::rights::{RequestRight, RightSubject};

/// A right of some nodes to request some shares. A group is written as `@name`.
#[derive(Serialize, ToSchema)]
pub struct RightView {
    pub shares: String,
    pub nodes: String,
    pub may_change: bool,
}

pub(super) fn list(registry: &Registry, actor: &Actor) -> Vec<RightView> {
    let views = registry
        .rights
        .iter()
        .filter(|right| is_visible(registry, actor, right))
        .map(|right| RightView {
            shares: right.shares.to_string(),
            nodes: right.nodes.to_string(),
            may_change: match &right.shares {
                RightSubject::One(share) => registry.may_operate(actor, &share.source),
                RightSubject::Group(_) => actor.is_network_admin(),
            },
        });
    views.collect()
}

/// An organisation sees the rights to its own shares, whether a right names the share or a group
/// that it is in.
pub(super) fn is_visible(registry: &Registry, actor: &Actor, right: &RequestRight) -> bool {
    match &right.shares {
        RightSubject::One(share) => registry.represents(actor, &share.source),
        RightSubject::Group(_) if actor.sees_network() => true,
        group => registry.shares.iter().any(|(id, share)| {
            registry.represents(actor, &id.source)
                && share.needs_approval()
                && RightSubject::covering(id, &share.groups).contains(group)
        }),
    }
}
