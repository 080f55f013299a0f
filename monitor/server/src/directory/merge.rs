//! Merges a directory that a restored monitor has forgotten into its register.
//!
//! The register notes the revision in which each fact last changed. If the forgotten directory includes that revision,
//! it knew what the register knows, and whatever it says instead is later. Otherwise the fact has been decided anew
//! since the restore, and stays.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towpath_wire::{
    Name, ShareId,
    trust::{Access, Directory, EndReason, Handover, Member, Membership, RequestState},
};

use super::{
    register::{Register, RegistryDraft},
    rights::{RequestRight, RightSubject},
};

/// A part of the directory that changes by itself.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum DirectoryFact {
    Keys(Name),
    Membership(Name),
    Organisation(Name),
    Addresses(Name),
    /// Whether the share needs approval.
    Access(ShareId),
    Approval(ShareId, Name),
    Routes(Name),
    /// That the login with this id works.
    Login(String),
}

/// Whether the forgotten directory knew of a login, and no longer has it.
pub(super) fn has_ended(register: &Register, forgotten: &Directory, login: &str) -> bool {
    let made_in = register
        .changed_in
        .get(&DirectoryFact::Login(login.to_owned()));
    made_in.is_some_and(|revision| forgotten.includes(*revision))
        && forgotten
            .logins
            .as_ref()
            .is_some_and(|logins| !logins.contains(login))
}

/// The facts on which two directories disagree.
pub(super) fn differences(one: &Directory, other: &Directory) -> BTreeSet<DirectoryFact> {
    let mut facts = BTreeSet::new();
    for (one, other) in [(one, other), (other, one)] {
        for (name, member) in &one.members {
            let known = other.members.get(name);
            if known.is_none_or(|known| known.keys != member.keys) {
                facts.insert(DirectoryFact::Keys(name.clone()));
            }
            if known.is_none_or(|known| known.state != member.state) {
                facts.insert(DirectoryFact::Membership(name.clone()));
            }
            if known.is_none_or(|known| {
                known.organisation != member.organisation || known.handovers != member.handovers
            }) {
                facts.insert(DirectoryFact::Organisation(name.clone()));
            }
            if known.is_none_or(|known| known.addresses != member.addresses) {
                facts.insert(DirectoryFact::Addresses(name.clone()));
            }
        }
        for (share, nodes) in &one.shares {
            let known = other.shares.get(share);
            if known.is_none() {
                facts.insert(DirectoryFact::Access(share.clone()));
            }
            let only_here = nodes
                .iter()
                .filter(|node| known.is_none_or(|known| !known.contains(*node)));
            facts
                .extend(only_here.map(|node| DirectoryFact::Approval(share.clone(), node.clone())));
        }
        let routes = one
            .routes
            .iter()
            .filter(|(name, csv)| other.routes.get(*name) != Some(csv));
        facts.extend(routes.map(|(name, _)| DirectoryFact::Routes(name.clone())));
    }
    facts
}

/// Makes one history of a node from two. Each is its handovers, and the organisation that has it after the last.
///
/// A move after the restore has named the organisation of the backup as the one that the node left. Here it gets the
/// one that a forgotten move had given the node to.
fn merge_handovers(histories: [(&[Handover], &str); 2]) -> Vec<Handover> {
    let mut moves = BTreeMap::new();
    for (handovers, last) in histories {
        let heirs = handovers
            .iter()
            .skip(1)
            .map(|next| next.from.as_str())
            .chain([last]);
        for (handover, heir) in handovers.iter().zip(heirs) {
            moves
                .entry(handover.at)
                .or_insert((handover.from.as_str(), heir));
        }
    }
    let mut holder = None;
    let handover = |(at, (from, heir))| {
        let from: &str = holder.replace(heir).unwrap_or(from);
        Handover {
            from: from.to_owned(),
            at,
        }
    };
    moves.into_iter().map(handover).collect()
}

impl RegistryDraft {
    pub(super) fn merge(&mut self, forgotten: &Directory) {
        self.note(
            "directory recovered",
            None,
            None,
            format!("version {}", forgotten.version),
        );
        for (name, member) in &forgotten.members {
            self.merge_member(forgotten, name, member);
        }
        for fact in differences(&self.register.directory(0), forgotten) {
            match &fact {
                DirectoryFact::Routes(name) if self.recovers(forgotten, fact.clone()) => {
                    self.register.routes.remove(name);
                    self.register.routes.extend(
                        forgotten
                            .routes
                            .get(name)
                            .map(|csv| (name.clone(), csv.clone())),
                    );
                }
                // A share that has been opened since is opened when its node registers.
                DirectoryFact::Access(share)
                    if forgotten.shares.contains_key(share)
                        && self.recovers(forgotten, fact.clone()) =>
                {
                    self.register
                        .shares
                        .entry(share.clone())
                        .or_default()
                        .listing
                        .access = Access::Approved;
                }
                _ => {}
            }
        }
        for (share, until) in &forgotten.open_until {
            if let Some(record) = self.register.shares.get_mut(share) {
                record.open_until = record.open_until.max(Some(*until));
            }
        }
        self.merge_revocations(forgotten);
        self.merge_approvals(forgotten);
    }

    /// Whether the forgotten directory has the last word on a fact. If so, the fact counts as changed in that one.
    fn recovers(&mut self, forgotten: &Directory, fact: DirectoryFact) -> bool {
        let is_later = self
            .register
            .changed_in
            .get(&fact)
            .is_none_or(|revision| forgotten.includes(*revision));
        if is_later {
            self.register
                .changed_in
                .insert(fact.clone(), forgotten.revision());
            self.recovered.insert(fact);
        }
        is_later
    }

    fn merge_member(&mut self, forgotten: &Directory, name: &Name, theirs: &Member) {
        let node = self.register.nodes.entry(name.clone()).or_default();
        // A token from before the backup may have been used, or cancelled, since.
        node.invitation = None;
        let is_new = node.member.is_none();
        let mut member = node.member.clone().unwrap_or_else(|| theirs.clone());
        let organisation = node.organisation.clone();
        let handovers = merge_handovers([
            (&node.handovers, &organisation),
            (&theirs.handovers, &theirs.organisation),
        ]);
        // A node that has moved away and back again has its former organisation, but more handovers.
        let has_changed_hands = organisation != theirs.organisation || handovers != node.handovers;

        if (is_new || member.keys != theirs.keys)
            && self.recovers(forgotten, DirectoryFact::Keys(name.clone()))
        {
            member.keys = theirs.keys;
            member.former_keys = theirs.former_keys;
            member.joined_at = theirs.joined_at;
        }
        if (is_new || member.state != theirs.state)
            && self.recovers(forgotten, DirectoryFact::Membership(name.clone()))
        {
            member.state = theirs.state;
            if member.state == Membership::Removed {
                self.clear_removed(name);
            }
        }
        let has_moved = (is_new || has_changed_hands)
            && self.recovers(forgotten, DirectoryFact::Organisation(name.clone()));
        if has_moved && has_changed_hands && !organisation.is_empty() {
            self.leave_organisation(name);
        }
        let has_other_addresses = (is_new || member.addresses != theirs.addresses)
            && self.recovers(forgotten, DirectoryFact::Addresses(name.clone()));
        if has_other_addresses {
            // An address may have been given to another node since the restore, but this one had it first.
            for other in self
                .register
                .nodes
                .values_mut()
                .filter_map(|node| node.member.as_mut())
            {
                other
                    .addresses
                    .retain(|address| !theirs.addresses.contains(address));
            }
            member.addresses.clone_from(&theirs.addresses);
        }

        let node = self.register.nodes.entry(name.clone()).or_default();
        node.handovers = handovers;
        node.is_recovered |= is_new;
        let approved = forgotten
            .shares
            .iter()
            .filter(|(_, nodes)| nodes.contains(name))
            .map(|(share, _)| share);
        node.once_approved
            .extend(approved.chain(&theirs.former_shares).cloned());
        if has_moved {
            node.organisation.clone_from(&theirs.organisation);
        }
        if has_other_addresses {
            node.claims.clone_from(&theirs.addresses);
        }
        node.member = Some(member);
    }

    fn merge_revocations(&mut self, forgotten: &Directory) {
        let missing = self
            .register
            .all_requests()
            .filter(|(share, node, record)| {
                record.request.state == RequestState::Approved
                    && forgotten
                        .shares
                        .get(share)
                        .is_none_or(|nodes| !nodes.contains(node))
            });
        for (share, node) in
            Vec::from_iter(missing.map(|(share, node, _)| (share.clone(), node.clone())))
        {
            if self.recovers(
                forgotten,
                DirectoryFact::Approval(share.clone(), node.clone()),
            ) {
                self.set_request_state(
                    &share,
                    &node,
                    RequestState::Revoked,
                    &EndReason::AfterBackup.cause(),
                );
            }
        }
    }

    fn merge_approvals(&mut self, forgotten: &Directory) {
        let approvals = forgotten
            .shares
            .iter()
            .flat_map(|(share, nodes)| nodes.iter().map(move |node| (share, node)));
        for (share, node) in approvals {
            let register = &self.register;
            let is_approved = register
                .request(share, node)
                .is_some_and(|record| record.request.state == RequestState::Approved);
            // Either node may have been removed, or given to another organisation, since the restore.
            let is_same_party = |name: &Name| {
                let member = register
                    .nodes
                    .get(name)
                    .and_then(|record| record.member.as_ref());
                member.is_none_or(|member| member.state != Membership::Removed)
                    && forgotten
                        .members
                        .get(name)
                        .is_none_or(|then| then.organisation == register.organisation(name))
            };
            if is_approved || !is_same_party(node) || !is_same_party(&share.source) {
                continue;
            }
            if self.recovers(
                forgotten,
                DirectoryFact::Approval(share.clone(), node.clone()),
            ) {
                if !self.register.may_request(node, share) {
                    let right = RequestRight {
                        shares: RightSubject::One(share.clone()),
                        nodes: RightSubject::One(node.clone()),
                    };
                    self.register.rights.insert(right);
                }
                self.set_request_state(share, node, RequestState::Approved, "");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    #[test]
    fn the_moves_before_and_after_a_restore_make_one_history() {
        let left = |from: &str, second| Handover {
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
