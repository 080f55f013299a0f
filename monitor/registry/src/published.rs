//! What the nodes are told of the registry: the directory, which all of them get, and each node's
//! own grants.

use std::collections::{BTreeMap, BTreeSet};

use towpath_wire::trust::{AccessRequest, Directory, DirectoryMember, NodeGrants, RequestState};
use towpath_wire::{Address, Name, ShareId};

use crate::registry::Registry;

/// The directory for this registry, without its logins and its lineage.
pub(crate) fn directory(registry: &Registry, version: i64) -> Directory {
    let members = registry
        .members()
        .map(|(name, member)| (name.clone(), published_member(registry, name, member)));
    let open_until = registry
        .shares
        .iter()
        .filter_map(|(id, share)| Some((id.clone(), share.open_until?)));
    Directory {
        version,
        members: members.collect(),
        shares: approvals(registry),
        open_until: open_until.collect(),
        routes: registry.routes.clone(),
        logins: None,
        lineage: Vec::new(),
    }
}

/// Completes a member with the fields that the registry keeps in the node's record.
fn published_member(registry: &Registry, name: &Name, member: &DirectoryMember) -> DirectoryMember {
    let node = &registry.nodes[name];
    let no_longer_approved = node
        .ever_approved
        .iter()
        .filter(|share| !registry.is_approved(share, name));
    DirectoryMember {
        organisation: node.organisation.clone(),
        organisation_changes: node.handovers.clone(),
        previous_shares: no_longer_approved.cloned().collect(),
        ..member.clone()
    }
}

/// Each share that needs approval, with its approved nodes.
fn approvals(registry: &Registry) -> BTreeMap<ShareId, BTreeSet<Name>> {
    let protected = registry
        .shares
        .iter()
        .filter(|(_, share)| share.needs_approval());
    let mut shares = BTreeMap::from_iter(protected.map(|(id, _)| (id.clone(), BTreeSet::new())));
    for (share, node, record) in registry.all_requests() {
        if record.is_approved()
            && let Some(nodes) = shares.get_mut(share)
        {
            nodes.insert(node.clone());
        }
    }
    shares
}

/// What one node is told about itself: the state of its requests, the withdrawn shares that it
/// still subscribes to, and the addresses that it was not given.
pub(crate) fn grants(registry: &Registry, node: &Name) -> NodeGrants {
    let withdrawn = registry.shares.iter().filter(|(id, share)| {
        share.subscribers_at_withdrawal.contains(node) && registry.subscribes_to(node, id)
    });
    NodeGrants {
        requests: requests_of(registry, node),
        withdrawn: withdrawn.map(|(id, _)| id.clone()).collect(),
        taken_addresses: taken_addresses(registry, node),
    }
}

/// The node's requests. A share that its config names, but that it has no right to request, appears
/// as a returned request.
fn requests_of(registry: &Registry, node: &Name) -> BTreeMap<ShareId, AccessRequest> {
    let own = registry.requests.get(node).into_iter().flatten();
    let mut requests =
        BTreeMap::from_iter(own.map(|(share, record)| (share.clone(), record.request.clone())));
    let named = registry
        .nodes
        .get(node)
        .into_iter()
        .flat_map(|node| &node.subscriptions)
        .filter_map(|subscription| subscription.from.exact());
    for share in named
        .filter(|share| registry.shares.contains_key(share) && !registry.may_request(node, share))
    {
        let reason = "this node has no right to request it".into();
        requests.entry(share).or_insert(AccessRequest {
            state: RequestState::Returned,
            reason,
            ..AccessRequest::default()
        });
    }
    requests
}

/// The addresses that the node claims, but that a node which has not joined is using, each with
/// that node.
fn taken_addresses(registry: &Registry, node: &Name) -> BTreeMap<Address, Name> {
    let not_given = registry.nodes.get(node).into_iter().flat_map(|record| {
        let own = record.member.as_ref().map(|member| &member.addresses);
        record
            .claimed_addresses
            .iter()
            .filter(move |address| own.is_none_or(|own| !own.contains(*address)))
    });
    let taken = not_given.filter_map(|address| {
        let mut holders = registry.unjoined_addresses.iter();
        let (holder, _) =
            holders.find(|(holder, held)| *holder != node && held.contains(address))?;
        Some((address.clone(), holder.clone()))
    });
    taken.collect()
}
