//! Derives each account's [`AccessScope`] from the register.

use std::{collections::BTreeSet, sync::Arc};

use towpath_wire::{Name, ShareId, trust::RequestState};

use super::{Actor, Register};
use crate::access_scope::{AccessScope, Organisation};

impl Register {
    pub(crate) fn access_scope(&self, actor: &Actor) -> AccessScope {
        if actor.organisation.is_empty() {
            return AccessScope::Network;
        }
        let own = || self.nodes.iter().filter(|(_, node)| node.organisation == actor.organisation);
        let nodes = BTreeSet::from_iter(own().map(|(name, _)| name.clone()));
        // A share of a node that has not joined is not in the register, but a subscription can name it.
        let named = own().flat_map(|(_, node)| &node.wants).filter_map(|want| want.from.exact());
        let subscribed = self.shares.keys().cloned().chain(named).filter(|share| {
            !nodes.contains(&share.source) && nodes.iter().any(|node| self.receives(node, share))
        });
        AccessScope::Organisation(Arc::new(Organisation {
            name: actor.organisation.clone(),
            subscribed: subscribed.collect(),
            addresses: own()
                .flat_map(|(_, node)| &node.member)
                .flat_map(|one| one.addresses.clone())
                .collect(),
            nodes,
        }))
    }

    fn receives(&self, node: &Name, share: &ShareId) -> bool {
        let is_open = self.shares.get(share).is_none_or(|record| !record.needs_approval());
        let request = self.request(share, node);
        let is_approved = request.is_some_and(|record| record.request.state == RequestState::Approved);
        self.wants(node, share) && (is_open || is_approved)
    }
}
