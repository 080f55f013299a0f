//! Applies a node's registration: the shares, subscriptions, offers and mailboxes in its config.
//!
//! A node that has not joined may register too. Only its open shares and its addresses are
//! recorded.

use std::collections::BTreeSet;

use towpath_config::MAX_REGISTERED_ITEMS;
use towpath_http::api::{ApiError, ApiResult};
use towpath_wire::trust::{NodeRegistration, ShareAccess, ShareListing};
use towpath_wire::{Name, ShareId};

use crate::departure::withdraw_shares;
use crate::draft::RegistryDraft;
use crate::quota;
use crate::records::NodeRecord;
use crate::registry::Registry;
use crate::rights::{RequestRight, RightSubject};

/// Replaces what the node had registered. `is_verified` says whether the message was signed with a
/// member's keys, which a member's registration must be.
pub(crate) fn register_node(
    draft: &mut RegistryDraft,
    name: &Name,
    is_verified: bool,
    new: &NodeRegistration,
) -> ApiResult<()> {
    let is_member = draft.registry.membership(name).is_some();
    if is_member != is_verified || is_too_large(new) {
        return Err(ApiError::bad_request(
            "a node registers up to 2,000 shares, subscriptions, offers and addresses, under its own keys",
        ));
    }
    if is_member && let Some(node) = draft.registry.nodes.get_mut(name) {
        update_member(node, new);
    }
    draft.registry.unjoined_addresses.remove(name);
    if !is_member && !new.addresses.is_empty() {
        draft
            .registry
            .unjoined_addresses
            .insert(name.clone(), new.addresses.clone());
    }
    let listings = Vec::from_iter(accepted_listings(new, is_member));
    let kept = listings.iter().map(|(share, _)| *share).collect();
    withdraw_shares(draft, name, &kept);
    for (share, listing) in listings {
        listing
            .about
            .check()
            .map_err(|(key, why)| ApiError::bad_request(format!("the {key} of {share}: {why}")))?;
        let id = ShareId {
            source: name.clone(),
            share: share.clone(),
        };
        list_share(draft, id, listing);
    }
    quota::enforce(draft, name)
}

/// Whether the registration would change nothing, so that no draft is needed.
pub(crate) fn is_unchanged(registry: &Registry, name: &Name, new: &NodeRegistration) -> bool {
    let member = registry
        .nodes
        .get(name)
        .filter(|node| node.member.is_some());
    let listings = registry
        .published_by(name)
        .map(|(id, share)| (&id.share, &share.listing));
    if !listings.eq(accepted_listings(new, member.is_some())) {
        return false;
    }
    let mut unjoined_addresses = registry.unjoined_addresses.get(name).into_iter().flatten();
    match member {
        Some(old) => {
            unjoined_addresses.next().is_none()
                && old.subscriptions == new.wanted_shares
                && old.offers == new.offers
                && old.claimed_addresses == new.addresses
                && old.mailboxes == new.mailboxes
        }
        None => unjoined_addresses.eq(&new.addresses),
    }
}

/// Only a member can have shares that need approval.
fn accepted_listings(
    new: &NodeRegistration,
    is_member: bool,
) -> impl Iterator<Item = (&Name, &ShareListing)> {
    new.shares
        .iter()
        .filter(move |(_, listing)| is_member || listing.access == ShareAccess::Open)
}

fn is_too_large(new: &NodeRegistration) -> bool {
    let mailbox_addresses = new
        .mailboxes
        .iter()
        .map(|mailbox| mailbox.addresses.len().max(1))
        .sum();
    let counts = [
        new.shares.len(),
        new.wanted_shares.len(),
        new.offers.len(),
        new.addresses.len(),
        mailbox_addresses,
    ];
    counts.iter().any(|count| *count > MAX_REGISTERED_ITEMS)
}

fn update_member(node: &mut NodeRecord, new: &NodeRegistration) {
    node.subscriptions.clone_from(&new.wanted_shares);
    node.offers.clone_from(&new.offers);
    node.claimed_addresses.clone_from(&new.addresses);
    node.mailboxes.clone_from(&new.mailboxes);
    node.is_recovered = false;
    for subscription in &mut node.subscriptions {
        subscription.purpose = format!("{:.1000}", subscription.purpose);
    }
}

/// Adds a share to the catalogue, or updates it there.
fn list_share(draft: &mut RegistryDraft, id: ShareId, listing: &ShareListing) {
    let old = draft.registry.shares.get(&id);
    if old.is_some_and(|old| old.listing == *listing && old.is_published()) {
        return;
    }
    let was_open = old.is_some_and(|old| !old.needs_approval());
    let needed_approval = old.is_some_and(|old| old.needs_approval());
    let needs_approval = listing.access == ShareAccess::Approved;
    if needs_approval && !needed_approval {
        add_default_right(&mut draft.registry, &id);
    }
    let detail = if listing.access == ShareAccess::Open {
        "open to all"
    } else {
        "needs approval"
    };
    draft.audit("registered", Some(&id), None, detail);

    let share = draft.registry.shares.entry(id).or_default();
    share.listing = listing.clone();
    share.updated_at = draft.now;
    share.withdrawn_at = None;
    share.subscribers_at_withdrawal = BTreeSet::new();
    if was_open && needs_approval {
        share.open_until = Some(draft.now);
    }
}

/// Lets every node request the share, unless its owner has already given rights to it.
fn add_default_right(registry: &mut Registry, id: &ShareId) {
    let shares = RightSubject::One(id.clone());
    if !registry.rights.iter().any(|right| right.shares == shares) {
        registry.rights.insert(RequestRight {
            shares,
            nodes: RightSubject::all(),
        });
    }
}
