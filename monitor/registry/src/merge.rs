//! Merges a forgotten directory into the registry. A directory is forgotten if the monitor signed
//! it after the backup that it was then restored from.
//!
//! The registry records the revision in which each fact last changed. If the forgotten directory
//! includes that revision, it knew what the registry knows, so whatever it says instead is newer.
//! Otherwise the fact has been decided again since the restore, and stays.

use std::collections::BTreeMap;

use towpath_wire::trust::{
    Directory, DirectoryMember, EndReason, MembershipState, OrganisationChange, RequestState,
    ShareAccess,
};
use towpath_wire::{Name, ShareId};

use crate::departure::{clear_removed, leave_organisation};
use crate::draft::RegistryDraft;
use crate::facts::{DirectoryFact, differences};
use crate::published;
use crate::registry::Registry;
use crate::rights::{RequestRight, RightSubject};

/// Takes into the draft every fact on which the forgotten directory is newer.
pub(crate) fn merge_directory(draft: &mut RegistryDraft, forgotten: &Directory) {
    draft.audit(
        "directory recovered",
        None,
        None,
        format!("version {}", forgotten.version),
    );
    for (name, member) in &forgotten.members {
        merge_member(draft, forgotten, name, member);
    }
    for fact in differences(&published::directory(&draft.registry, 0), forgotten) {
        match &fact {
            DirectoryFact::Routes(name) => merge_route_table(draft, forgotten, name),
            DirectoryFact::Access(share) => merge_access(draft, forgotten, share),
            _ => {}
        }
    }
    for (share, until) in &forgotten.open_until {
        if let Some(record) = draft.registry.shares.get_mut(share) {
            record.open_until = record.open_until.max(Some(*until));
        }
    }
    merge_revocations(draft, forgotten);
    merge_approvals(draft, forgotten);
}

/// Whether the forgotten directory knew of this login, and no longer lists it.
pub(crate) fn has_login_ended(registry: &Registry, forgotten: &Directory, login: &str) -> bool {
    let made_in = registry
        .changed_in
        .get(&DirectoryFact::Login(login.to_owned()));
    made_in.is_some_and(|revision| forgotten.includes(*revision))
        && forgotten
            .logins
            .as_ref()
            .is_some_and(|logins| !logins.contains(login))
}

/// Decides whether the forgotten directory is newer on this fact. If so, records the fact as
/// changed in that directory, and the caller must take its value.
fn try_recover(draft: &mut RegistryDraft, forgotten: &Directory, fact: DirectoryFact) -> bool {
    let is_newer = draft
        .registry
        .changed_in
        .get(&fact)
        .is_none_or(|revision| forgotten.includes(*revision));
    if is_newer {
        draft
            .registry
            .changed_in
            .insert(fact.clone(), forgotten.revision());
        draft.recovered.insert(fact);
    }
    is_newer
}

fn merge_route_table(draft: &mut RegistryDraft, forgotten: &Directory, name: &Name) {
    if !try_recover(draft, forgotten, DirectoryFact::Routes(name.clone())) {
        return;
    }
    match forgotten.routes.get(name) {
        Some(csv) => draft.registry.routes.insert(name.clone(), csv.clone()),
        None => draft.registry.routes.remove(name),
    };
}

/// Recovers that a share needs approval. A share that was opened after the backup is not opened
/// here, but when its node next registers.
fn merge_access(draft: &mut RegistryDraft, forgotten: &Directory, share: &ShareId) {
    if forgotten.shares.contains_key(share)
        && try_recover(draft, forgotten, DirectoryFact::Access(share.clone()))
    {
        let record = draft.registry.shares.entry(share.clone()).or_default();
        record.listing.access = ShareAccess::Approved;
    }
}

/// Merges one member's keys, state, organisation and addresses. `theirs` is the member in the
/// forgotten directory.
fn merge_member(
    draft: &mut RegistryDraft,
    forgotten: &Directory,
    name: &Name,
    theirs: &DirectoryMember,
) {
    let node = draft.registry.nodes.entry(name.clone()).or_default();
    // A token from before the backup may have been used, or cancelled, since.
    node.invitation = None;
    let is_new = node.member.is_none();
    let mut member = node.member.clone().unwrap_or_else(|| theirs.clone());
    let organisation = node.organisation.clone();
    let handovers = merge_handovers([
        (&node.handovers, &organisation),
        (&theirs.organisation_changes, &theirs.organisation),
    ]);
    // A node that has moved away and back again has the same organisation, but more handovers.
    let has_changed_hands = organisation != theirs.organisation || handovers != node.handovers;

    if (is_new || member.keys != theirs.keys)
        && try_recover(draft, forgotten, DirectoryFact::Keys(name.clone()))
    {
        member.keys = theirs.keys;
        member.previous_keys = theirs.previous_keys;
        member.joined_at = theirs.joined_at;
    }
    if (is_new || member.state != theirs.state)
        && try_recover(draft, forgotten, DirectoryFact::Membership(name.clone()))
    {
        member.state = theirs.state;
        if member.state == MembershipState::Removed {
            clear_removed(draft, name);
        }
    }
    let has_moved = (is_new || has_changed_hands)
        && try_recover(draft, forgotten, DirectoryFact::Organisation(name.clone()));
    if has_moved && has_changed_hands && !organisation.is_empty() {
        leave_organisation(draft, name);
    }
    let has_other_addresses = (is_new || member.addresses != theirs.addresses)
        && try_recover(draft, forgotten, DirectoryFact::Addresses(name.clone()));
    if has_other_addresses {
        // An address may have been given to another node since the restore, but this node had
        // it first.
        let nodes = draft.registry.nodes.values_mut();
        for other in nodes.filter_map(|node| node.member.as_mut()) {
            other
                .addresses
                .retain(|address| !theirs.addresses.contains(address));
        }
        member.addresses.clone_from(&theirs.addresses);
    }

    let node = draft.registry.nodes.entry(name.clone()).or_default();
    node.handovers = handovers;
    node.is_recovered |= is_new;
    let approved = forgotten
        .shares
        .iter()
        .filter(|(_, nodes)| nodes.contains(name))
        .map(|(share, _)| share);
    node.ever_approved
        .extend(approved.chain(&theirs.previous_shares).cloned());
    if has_moved {
        node.organisation.clone_from(&theirs.organisation);
    }
    if has_other_addresses {
        node.claimed_addresses.clone_from(&theirs.addresses);
    }
    node.member = Some(member);
}

/// Revokes the approvals that the forgotten directory no longer has.
fn merge_revocations(draft: &mut RegistryDraft, forgotten: &Directory) {
    let missing = draft.registry.find_requests(|share, node, record| {
        let approved_nodes = forgotten.shares.get(share);
        record.is_approved() && approved_nodes.is_none_or(|nodes| !nodes.contains(node))
    });
    for (share, node) in missing {
        let fact = DirectoryFact::Approval(share.clone(), node.clone());
        if try_recover(draft, forgotten, fact) {
            let reason = EndReason::AfterBackup.cause();
            draft.set_request_state(&share, &node, RequestState::Revoked, &reason);
        }
    }
}

/// Restores the approvals that only the forgotten directory has. A directory does not list rights,
/// so each approval gets the right that it needs.
fn merge_approvals(draft: &mut RegistryDraft, forgotten: &Directory) {
    let approvals = forgotten
        .shares
        .iter()
        .flat_map(|(share, nodes)| nodes.iter().map(move |node| (share, node)));
    for (share, node) in approvals {
        let registry = &draft.registry;
        // Either node may have been removed, or given to another organisation, since the restore.
        let is_same_party = |name: &Name| {
            let theirs = forgotten.members.get(name);
            registry.membership(name) != Some(MembershipState::Removed)
                && theirs.is_none_or(|theirs| theirs.organisation == registry.organisation(name))
        };
        if registry.is_approved(share, node)
            || !is_same_party(node)
            || !is_same_party(&share.source)
        {
            continue;
        }
        let fact = DirectoryFact::Approval(share.clone(), node.clone());
        if try_recover(draft, forgotten, fact) {
            if !draft.registry.may_request(node, share) {
                let right = RequestRight {
                    shares: RightSubject::One(share.clone()),
                    nodes: RightSubject::One(node.clone()),
                };
                draft.registry.rights.insert(right);
            }
            draft.set_request_state(share, node, RequestState::Approved, "");
        }
    }
}

/// Makes one history of a node's owners from two. Each history is the node's handovers, and the
/// organisation that owns it after the last of them.
///
/// A handover after the restore says that the node left the organisation that it had in the backup.
/// Here, that is corrected to the organisation that a forgotten handover had given the node to.
fn merge_handovers(histories: [(&[OrganisationChange], &str); 2]) -> Vec<OrganisationChange> {
    let mut moves = BTreeMap::new();
    for (handovers, last_owner) in histories {
        let new_owners = handovers
            .iter()
            .skip(1)
            .map(|next| next.from.as_str())
            .chain([last_owner]);
        for (handover, new_owner) in handovers.iter().zip(new_owners) {
            moves
                .entry(handover.at)
                .or_insert((handover.from.as_str(), new_owner));
        }
    }
    let mut merged = Vec::new();
    let mut current_owner = None;
    for (at, (recorded_owner, new_owner)) in moves {
        let from = current_owner.unwrap_or(recorded_owner).to_owned();
        merged.push(OrganisationChange { from, at });
        current_owner = Some(new_owner);
    }
    merged
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    #[test]
    fn the_moves_before_and_after_a_restore_make_one_history() {
        let left = |from: &str, second| OrganisationChange {
            from: from.into(),
            at: DateTime::from_timestamp(second, 0).unwrap(),
        };
        let forgotten = [left("a", 1), left("b", 2)];
        assert_eq!(
            merge_handovers([(&[left("a", 1)], "b"), (&forgotten, "c")]),
            forgotten
        );
        let moved_again = [left("a", 1), left("b", 3)];
        assert_eq!(
            merge_handovers([(&moved_again, "d"), (&forgotten, "c")]),
            [left("a", 1), left("b", 2), left("c", 3)]
        );
    }
}
