//! Derives an account's [`AccessScope`] from the registry.

use std::collections::BTreeSet;
use std::sync::Arc;

use towpath_access::{
    AccessScope, OrganisationScope, OwnershipChange, OwnershipPeriod, RegistryFacts,
};
use towpath_wire::Name;

use crate::accounts::Actor;
use crate::records::NodeRecord;
use crate::registry::Registry;

pub(super) fn of_actor(registry: &Registry, actor: &Actor) -> AccessScope {
    if actor.organisation.is_empty() {
        return AccessScope::Network;
    }
    let own_nodes = || {
        registry
            .nodes
            .iter()
            .filter(|(_, node)| node.organisation == actor.organisation)
    };
    let nodes = BTreeSet::from_iter(own_nodes().map(|(name, _)| name.clone()));
    // The registry may lack the share of a node that has not joined, but a subscription can
    // still name it.
    let named = own_nodes()
        .flat_map(|(_, node)| &node.subscriptions)
        .filter_map(|subscription| subscription.from.exact());
    let subscribed = registry
        .shares
        .keys()
        .cloned()
        .chain(named)
        .filter(|share| {
            !nodes.contains(&share.source)
                && nodes.iter().any(|node| registry.receives(node, share))
        });
    let subscribed = BTreeSet::from_iter(subscribed);
    let own_shares = Vec::from_iter(
        registry
            .shares
            .keys()
            .filter(|share| nodes.contains(&share.source)),
    );
    let receivers = registry.nodes.keys().filter(|node| {
        own_shares
            .iter()
            .any(|share| registry.receives(node, share))
    });
    let partners = receivers
        .chain(subscribed.iter().map(|share| &share.source))
        .cloned()
        .collect();
    let members = own_nodes().flat_map(|(_, node)| &node.member);
    let addresses = members.flat_map(|member| member.addresses.clone());
    let periods = registry
        .nodes
        .iter()
        .flat_map(|(name, node)| ownership_periods(name, node, actor));
    AccessScope::Organisation(Arc::new(OrganisationScope {
        name: actor.organisation.clone(),
        nodes,
        subscribed,
        partners,
        addresses: addresses.collect(),
        ownership_periods: periods.collect(),
    }))
}

/// The periods in which the actor's organisation owned the node. There are none if the node has
/// never changed its owner.
fn ownership_periods(name: &Name, node: &NodeRecord, actor: &Actor) -> Vec<OwnershipPeriod> {
    let mut periods = Vec::new();
    let mut from = None;
    for handover in &node.handovers {
        let day = actor.locale.day(handover.at);
        let until = Some(OwnershipChange {
            at: handover.at,
            day,
            day_bounds: actor.locale.day_bounds([day; 2]),
        });
        if handover.from == actor.organisation {
            periods.push(OwnershipPeriod {
                node: name.clone(),
                from,
                until,
            });
        }
        from = until;
    }
    if from.is_some() && node.organisation == actor.organisation {
        periods.push(OwnershipPeriod {
            node: name.clone(),
            from,
            until: None,
        });
    }
    periods
}
