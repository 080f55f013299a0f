//! What is undone when a share is withdrawn, a node is removed, or a node passes to another
//! organisation.

use std::collections::BTreeSet;

use towpath_wire::trust::EndReason;
use towpath_wire::{Name, ShareId};

use crate::draft::RegistryDraft;
use crate::outcome::EndedSubscription;
use crate::registry::Registry;
use crate::rights::RightSubject;

/// Withdraws all the shares of a node, except those in `kept`. A withdrawn share keeps its requests
/// and rights for a time, in case it comes back.
pub(crate) fn withdraw_shares(draft: &mut RegistryDraft, name: &Name, kept: &BTreeSet<&Name>) {
    let published = draft.registry.published_by(name).map(|(id, _)| id);
    let gone = Vec::from_iter(published.filter(|id| !kept.contains(&id.share)).cloned());
    for id in gone {
        let subscribers = permitted_subscribers(&draft.registry, &id);
        draft.audit("share withdrawn", Some(&id), None, "");
        if let Some(share) = draft.registry.shares.get_mut(&id) {
            share.withdrawn_at = Some(draft.now);
            share.subscribers_at_withdrawal = subscribers;
        }
    }
}

/// The nodes that subscribe to a known share, and may have it.
fn permitted_subscribers(registry: &Registry, id: &ShareId) -> BTreeSet<Name> {
    let is_open = !registry.shares[id].needs_approval();
    let is_permitted = |node: &Name| is_open || registry.is_approved(id, node);
    registry
        .nodes
        .keys()
        .filter(|node| registry.subscribes_to(node, id) && is_permitted(node))
        .cloned()
        .collect()
}

/// Withdraws the shares of a node that is removed, and ends everything that it has requested or
/// been given.
pub(crate) fn clear_removed(draft: &mut RegistryDraft, name: &Name) {
    withdraw_shares(draft, name, &BTreeSet::new());
    if let Some(node) = draft.registry.nodes.get_mut(name) {
        node.subscriptions.clear();
        node.offers.clear();
        node.claimed_addresses.clear();
        node.mailboxes.clear();
    }
    end_grants(draft, name, &EndReason::NodeRemoved(name.as_str()).cause());
}

/// Prepares a node for another organisation. What the node was granted was meant for its old
/// organisation, and what it granted was that organisation's decision. So both end.
pub(crate) fn leave_organisation(draft: &mut RegistryDraft, name: &Name) {
    let ended = end_grants(draft, name, &EndReason::NodeMoved(name.as_str()).cause());
    draft.ended_subscriptions.extend(ended);
    let registry = &mut draft.registry;
    if let Some(node) = registry.nodes.get_mut(name) {
        node.invitation = None;
        node.is_blocked_by_own_admin = false;
    }
    registry.rights.retain(
        |right| !matches!(&right.shares, RightSubject::One(share) if share.source == *name),
    );
    let mut withdrawn = BTreeSet::new();
    let shares = registry.shares.iter_mut();
    for (id, share) in shares.filter(|(id, _)| id.source == *name) {
        share.groups.clear();
        if !share.is_published() {
            withdrawn.insert(id.clone());
        }
    }
    draft.delete_shares(&withdrawn);
}

/// Ends a node's groups, its rights, its requests, and the requests for its shares. Returns the
/// requests that were active.
pub(crate) fn end_grants(
    draft: &mut RegistryDraft,
    name: &Name,
    reason: &str,
) -> Vec<EndedSubscription> {
    let active = draft.registry.find_requests(|share, node, record| {
        (node == name || share.source == *name) && record.is_active()
    });
    let ended = draft.revoke_all(active, reason);
    if let Some(node) = draft.registry.nodes.get_mut(name) {
        node.groups.clear();
    }
    draft.registry.requests.remove(name);
    draft
        .registry
        .rights
        .retain(|right| right.nodes != RightSubject::One(name.clone()));
    ended
}
