//! Draws the consequences of any change: it assigns addresses, makes and withdraws the requests in
//! nodes' configs, and revokes the requests that have lost their right.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::TimeDelta;
use towpath_wire::trust::RequestState::*;
use towpath_wire::trust::{EndReason, MembershipState};
use towpath_wire::{Address, Name, ShareId};

use crate::accounts::Actor;
use crate::draft::RegistryDraft;
use crate::outcome::EndedSubscription;
use crate::records::ShareRecord;
use crate::registry::Registry;

/// A withdrawn share that comes back within this time still has its approvals.
const WITHDRAWN_SHARE_RETENTION: TimeDelta = TimeDelta::days(90);

/// The purpose that a node's config gives for each share that needs approval, by share and node.
type ConfiguredRequests = BTreeMap<(ShareId, Name), String>;

/// Makes the draft consistent, and returns all the subscriptions that the change has ended as a
/// side effect. A second call changes nothing more.
pub(crate) fn reconcile(draft: &mut RegistryDraft) -> Vec<EndedSubscription> {
    delete_old_shares(draft);
    assign_addresses(draft);
    let configured = configured_requests(&draft.registry);
    withdraw_unconfigured_requests(draft, &configured);
    submit_configured_requests(draft, configured);

    let registry = &draft.registry;
    let without_right = registry.find_requests(|share, node, record| {
        record.is_active() && !registry.may_request(node, share)
    });
    let mut ended = draft.revoke_all(without_right, &EndReason::RightLost.cause());
    ended.append(&mut draft.ended_subscriptions);
    ended
}

fn delete_old_shares(draft: &mut RegistryDraft) {
    let horizon = draft.now - WITHDRAWN_SHARE_RETENTION;
    let old = draft
        .registry
        .shares
        .iter()
        .filter(|(_, share)| share.withdrawn_at.is_some_and(|at| at < horizon));
    draft.delete_shares(&old.map(|(id, _)| id.clone()).collect());
}

/// A member that has not been removed, while addresses are assigned.
struct AddressClaimant<'a> {
    name: &'a Name,
    claimed: &'a BTreeSet<Address>,
    owned: &'a mut BTreeSet<Address>,
}

/// Gives each mailbox address to the first member that claims it, unless a node that has not joined
/// uses it.
///
/// A removed node keeps its addresses until another node claims them. So no letter goes into its
/// queue unsealed.
fn assign_addresses(draft: &mut RegistryDraft) {
    let mut taken = HashSet::new();
    let mut given = Vec::new();
    let mut removed = Vec::new();
    let mut claimants = Vec::new();
    for (name, node) in &mut draft.registry.nodes {
        let Some(member) = &mut node.member else {
            continue;
        };
        if member.state == MembershipState::Removed {
            removed.push(member);
            continue;
        }
        // A member keeps the addresses that it has and still claims.
        let claimed = &node.claimed_addresses;
        member
            .addresses
            .retain(|address| claimed.contains(address) && taken.insert(address.clone()));
        claimants.push(AddressClaimant {
            name,
            claimed,
            owned: &mut member.addresses,
        });
    }
    let unjoined: HashSet<_> = draft
        .registry
        .unjoined_addresses
        .values()
        .flatten()
        .collect();
    for claimant in claimants {
        for address in claimant.claimed {
            if !unjoined.contains(address) && taken.insert(address.clone()) {
                claimant.owned.insert(address.clone());
                given.push((claimant.name.clone(), address.clone()));
            }
        }
    }
    for member in removed {
        member.addresses.retain(|address| !taken.contains(address));
    }
    for (node, address) in given {
        draft.audit("address given", None, Some(&node), address);
    }
}

/// Matches the subscriptions in all configs against other nodes' shares that need approval. If
/// several subscriptions of a node match a share, the first one gives the purpose.
fn configured_requests(registry: &Registry) -> ConfiguredRequests {
    let protected = Vec::from_iter(
        registry
            .shares
            .iter()
            .filter(|(_, share)| share.needs_approval())
            .map(|(id, _)| id),
    );
    let mut configured = BTreeMap::new();
    for (name, node) in &registry.nodes {
        for subscription in &node.subscriptions {
            // A subscription to one share is looked up. Only a pattern is tried on every share.
            let candidates = match subscription.from.exact() {
                Some(id) => match protected.binary_search(&&id) {
                    Ok(index) => &protected[index..=index],
                    Err(_) => continue,
                },
                None => &protected[..],
            };
            for &share in candidates {
                if subscription.from.matches(share) && share.source != *name {
                    configured
                        .entry((share.clone(), name.clone()))
                        .or_insert(subscription.purpose.clone());
                }
            }
        }
    }
    configured
}

/// Withdraws the requests whose subscription has left the node's config, unless the console has
/// given them a place. The requests for a share that is open at present are left alone.
fn withdraw_unconfigured_requests(draft: &mut RegistryDraft, configured: &ConfiguredRequests) {
    let shares = &draft.registry.shares;
    let dropped = draft.registry.find_requests(|share, node, record| {
        record.configured_purpose.is_some()
            && shares.get(share).is_some_and(ShareRecord::needs_approval)
            && !configured.contains_key(&(share.clone(), node.clone()))
    });
    for (share, node) in dropped {
        let request = &draft.registry.requests[&node][&share].request;
        if request.offer.is_none() && matches!(request.state, Awaiting | Approved | Returned) {
            draft.set_request_state(&share, &node, Withdrawn, &EndReason::Unsubscribed.cause());
        }
        let requests = draft.registry.requests.get_mut(&node);
        if let Some(record) = requests.and_then(|requests| requests.get_mut(&share)) {
            record.configured_purpose = None;
        }
    }
}

/// Makes a request for each configured subscription that is new or has a new purpose, if the share
/// is published and the node has the right to request it.
fn submit_configured_requests(draft: &mut RegistryDraft, configured: ConfiguredRequests) {
    for ((share, node), purpose) in configured {
        let existing = draft.registry.request(&share, &node);
        let is_new =
            existing.is_none_or(|record| record.configured_purpose.as_ref() != Some(&purpose));
        if is_new
            && draft.registry.may_request(&node, &share)
            && draft.registry.shares[&share].is_published()
        {
            let record = draft.submit_request(&share, &node, &purpose);
            record.configured_purpose = Some(purpose);
            // The request is the node's own, whoever made the change that allows it.
            if let Some(line) = draft.audit_lines.last_mut() {
                line.event.by = Actor::node(&node).name;
            }
        }
    }
}
