//! What nodes change in the register: by joining, and by registering.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use towpath_config::MAX_REGISTERED;
use towpath_node::api::{Answer, Refusal};
use towpath_wire::{
    Name, ShareId,
    trust::{Access, Join, Listing, Member, Membership, PublicKeys, Registration, RequestState},
};

use super::{
    Register,
    register::{RegistryDraft, ShareRecord},
    rights::{RequestRight, RightSubject},
};

impl Register {
    fn published_by(&self, node: &Name) -> impl Iterator<Item = (&ShareId, &ShareRecord)> {
        self.shares
            .iter()
            .filter(move |(id, share)| id.source == *node && share.withdrawn_at.is_none())
    }

    /// Whether the registration would change nothing.
    pub(super) fn knows(&self, node: &Name, new: &Registration) -> bool {
        let joined = self.nodes.get(node).filter(|node| node.member.is_some());
        let listings = new
            .shares
            .iter()
            .filter(|(_, listing)| joined.is_some() || listing.access == Access::Open);
        self.published_by(node)
            .map(|(id, share)| (&id.share, &share.listing))
            .eq(listings)
            && self
                .unjoined_addresses
                .get(node)
                .into_iter()
                .flatten()
                .eq(new.addresses.iter().filter(|_| joined.is_none()))
            && joined.is_none_or(|old| {
                (&old.wants, &old.offers, &old.claims) == (&new.wants, &new.offers, &new.addresses)
                    && old.mailboxes == new.mailboxes
            })
    }
}

impl RegistryDraft {
    pub(super) fn found(&mut self, monitor: &Name, keys: PublicKeys) {
        if self
            .register
            .nodes
            .get(monitor)
            .and_then(|own| own.member.as_ref())
            .is_none_or(|own| own.keys != keys)
        {
            self.enrol(monitor, keys);
        }
    }

    fn enrol(&mut self, name: &Name, keys: PublicKeys) {
        let node = self.register.nodes.entry(name.clone()).or_default();
        let (former_keys, addresses) = node
            .member
            .take()
            .map(|former| (Some(former.keys), former.addresses))
            .unwrap_or_default();
        let (state, joined_at, organisation) = (Membership::Active, self.now, String::new());
        node.is_shut_out_by_own_admin = false;
        node.member = Some(Member {
            keys,
            former_keys,
            state,
            joined_at,
            organisation,
            handovers: Vec::new(),
            former_shares: BTreeSet::new(),
            addresses,
        });
        self.note(
            if former_keys.is_some() {
                "re-keyed"
            } else {
                "joined"
            },
            None,
            Some(name),
            format!("{:.16}", keys.to_string()),
        );
    }

    pub(super) fn join(&mut self, name: &Name, Join { keys, secret }: &Join) -> Answer<()> {
        let refuse = |why: &str| {
            Err(Refusal::new(
                StatusCode::FORBIDDEN,
                format!("the token {why}; ask an admin for a new one"),
            ))
        };
        let node = self.register.nodes.get_mut(name);
        let Some(invitation) = node
            .and_then(|node| node.invitation.as_mut())
            .filter(|one| one.digest == secret.digest())
        else {
            return refuse("is not this node's latest");
        };
        match invitation.used_by {
            // The answer to its first try was lost.
            Some(used_by) if used_by == *keys => Ok(()),
            Some(_) => refuse("has been used"),
            None if invitation.expires_at < self.now => refuse("has expired"),
            None if !keys.are_sound() => Err(Refusal::mistaken("the keys are not sound")),
            None => {
                invitation.used_by = Some(*keys);
                self.enrol(name, *keys);
                Ok(())
            }
        }
    }

    pub(super) fn register_node(
        &mut self,
        name: &Name,
        is_verified: bool,
        new: &Registration,
    ) -> Answer<()> {
        let is_member = self
            .register
            .nodes
            .get(name)
            .is_some_and(|node| node.member.is_some());
        let routed = new
            .mailboxes
            .iter()
            .map(|mailbox| mailbox.addresses.len().max(1))
            .sum();
        let counts = [
            new.shares.len(),
            new.wants.len(),
            new.offers.len(),
            new.addresses.len(),
            routed,
        ];
        if is_member != is_verified || counts.iter().any(|count| *count > MAX_REGISTERED) {
            return Err(Refusal::mistaken(
                "a node registers up to 2,000 shares, subscriptions, offers and addresses, under its own keys",
            ));
        }
        if let Some(node) = self.register.nodes.get_mut(name).filter(|_| is_verified) {
            (node.wants, node.offers, node.claims) =
                (new.wants.clone(), new.offers.clone(), new.addresses.clone());
            node.mailboxes.clone_from(&new.mailboxes);
            node.is_recovered = false;
            node.wants
                .iter_mut()
                .for_each(|want| want.purpose = format!("{:.1000}", want.purpose));
        }
        self.register.unjoined_addresses.remove(name);
        if !is_verified && !new.addresses.is_empty() {
            self.register
                .unjoined_addresses
                .insert(name.clone(), new.addresses.clone());
        }
        let listings = Vec::from_iter(
            new.shares
                .iter()
                .filter(|(_, listing)| is_verified || listing.access == Access::Open),
        );
        self.withdraw_shares(name, &listings.iter().map(|(share, _)| *share).collect());
        for (share, listing) in listings {
            listing
                .about
                .check()
                .map_err(|(key, why)| Refusal::mistaken(format!("the {key} of {share}: {why}")))?;
            self.list(
                ShareId {
                    source: name.clone(),
                    share: share.clone(),
                },
                listing,
            );
        }
        self.fit(name)
    }

    fn list(&mut self, id: ShareId, listing: &Listing) {
        let known = self.register.shares.get(&id);
        if known.is_some_and(|known| known.listing == *listing && known.withdrawn_at.is_none()) {
            return;
        }
        let was_open = known.is_some_and(|known| !known.needs_approval());
        // Any node may ask for a share until its owner says otherwise.
        let shares = RightSubject::One(id.clone());
        let has_rights = self
            .register
            .rights
            .iter()
            .any(|right| right.shares == shares);
        if listing.access == Access::Approved
            && !has_rights
            && known.is_none_or(|known| !known.needs_approval())
        {
            self.register.rights.insert(RequestRight {
                shares,
                nodes: RightSubject::all(),
            });
        }
        self.note(
            "registered",
            Some(&id),
            None,
            if listing.access == Access::Open {
                "open to all"
            } else {
                "needs approval"
            },
        );
        let share = self.register.shares.entry(id).or_default();
        (
            share.listing,
            share.updated_at,
            share.withdrawn_at,
            share.bereft,
        ) = (listing.clone(), self.now, None, BTreeSet::new());
        if was_open && share.needs_approval() {
            share.open_until = Some(self.now);
        }
    }

    /// All the node's shares but these.
    pub(super) fn withdraw_shares(&mut self, name: &Name, kept: &BTreeSet<&Name>) {
        let gone = self
            .register
            .published_by(name)
            .filter(|(id, _)| !kept.contains(&id.share));
        for (id, share) in Vec::from_iter(gone.map(|(id, share)| (id.clone(), share.clone()))) {
            let register = &self.register;
            let is_approved = |node| {
                register
                    .request(&id, node)
                    .is_some_and(|record| record.request.state == RequestState::Approved)
            };
            let had = register.nodes.keys().filter(|node| {
                register.wants(node, &id) && (!share.needs_approval() || is_approved(node))
            });
            let withdrawn = ShareRecord {
                withdrawn_at: Some(self.now),
                bereft: had.cloned().collect(),
                ..share
            };
            self.note("share withdrawn", Some(&id), None, "");
            self.register.shares.insert(id, withdrawn);
        }
    }
}
