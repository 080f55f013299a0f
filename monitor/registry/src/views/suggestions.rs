//! The existing names that forms offer. An actor is offered only names that it can also see
//! elsewhere.

use std::collections::BTreeSet;

use super::{members, rights};
use crate::accounts::Actor;
use crate::registry::Registry;
use crate::rights::RightSubject;

/// The names to offer, for each kind of field.
#[derive(Default)]
pub struct NameSuggestions {
    pub nodes: BTreeSet<String>,
    pub node_groups: BTreeSet<String>,
    /// The shares that the actor can give rights to.
    pub shares: BTreeSet<String>,
    pub share_groups: BTreeSet<String>,
    pub places: BTreeSet<String>,
    pub organisations: BTreeSet<String>,
}

pub(super) fn collect(registry: &Registry, actor: &Actor) -> NameSuggestions {
    let mut names = NameSuggestions {
        organisations: members::organisations(registry, actor),
        ..NameSuggestions::default()
    };
    for (name, node) in registry
        .nodes
        .iter()
        .filter(|(name, _)| registry.represents(actor, name))
    {
        names.nodes.insert(name.to_string());
        names
            .node_groups
            .extend(node.groups.iter().map(ToString::to_string));
        names
            .places
            .extend(node.offers.keys().map(ToString::to_string));
    }
    for (id, share) in registry
        .shares
        .iter()
        .filter(|(id, _)| registry.represents(actor, &id.source))
    {
        names
            .share_groups
            .extend(share.groups.iter().map(ToString::to_string));
        if share.needs_approval() {
            names.shares.insert(id.to_string());
        }
    }
    let requesters = registry
        .all_requests()
        .filter(|(share, ..)| registry.represents(actor, &share.source));
    names
        .nodes
        .extend(requesters.map(|(_, node, _)| node.to_string()));
    for right in registry
        .rights
        .iter()
        .filter(|right| rights::is_visible(registry, actor, right))
    {
        match &right.nodes {
            RightSubject::One(node) => {
                names.nodes.insert(node.to_string());
            }
            RightSubject::Group(_) if right.nodes == RightSubject::all() => {}
            RightSubject::Group(group) => {
                names.node_groups.insert(group.to_string());
            }
        }
    }
    names
}
