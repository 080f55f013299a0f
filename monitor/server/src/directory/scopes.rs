//! Derives each account's [`AccessScope`] from the register.

use std::{collections::BTreeSet, sync::Arc};

use chrono::{DateTime, Utc};
use towpath_wire::{
    Name, ShareId,
    trust::{Membership, RequestState},
};

use super::{Actor, Register, register::NodeRecord};
use crate::access_scope::{AccessScope, Move, Organisation, Tenure};

impl NodeRecord {
    /// The times in which it was the actor's organisation's. There are none if it has never changed hands.
    fn tenures(&self, name: &Name, actor: &Actor) -> Vec<Tenure> {
        let mut tenures = Vec::new();
        let mut from = None;
        for handover in &self.handovers {
            let day = actor.voice.day(handover.at);
            let until = Some(Move {
                at: handover.at,
                day,
                day_bounds: actor.voice.bounds([day; 2]),
            });
            if handover.from == actor.organisation {
                tenures.push(Tenure {
                    node: name.clone(),
                    from,
                    until,
                });
            }
            from = until;
        }
        if from.is_some() && self.organisation == actor.organisation {
            tenures.push(Tenure {
                node: name.clone(),
                from,
                until: None,
            });
        }
        tenures
    }
}

impl Register {
    pub(crate) fn access_scope(&self, actor: &Actor) -> AccessScope {
        if actor.organisation.is_empty() {
            return AccessScope::Network;
        }
        let own = || {
            self.nodes
                .iter()
                .filter(|(_, node)| node.organisation == actor.organisation)
        };
        let nodes = BTreeSet::from_iter(own().map(|(name, _)| name.clone()));
        // A share of a node that has not joined is not in the register, but a subscription can name it.
        let named = own()
            .flat_map(|(_, node)| &node.wants)
            .filter_map(|want| want.from.exact());
        let subscribed = self.shares.keys().cloned().chain(named).filter(|share| {
            !nodes.contains(&share.source) && nodes.iter().any(|node| self.receives(node, share))
        });
        let subscribed = BTreeSet::from_iter(subscribed);
        let own_shares = Vec::from_iter(
            self.shares
                .keys()
                .filter(|share| nodes.contains(&share.source)),
        );
        let receivers = self
            .nodes
            .keys()
            .filter(|node| own_shares.iter().any(|share| self.receives(node, share)));
        let partners = receivers
            .chain(subscribed.iter().map(|share| &share.source))
            .cloned()
            .collect();
        AccessScope::Organisation(Arc::new(Organisation {
            name: actor.organisation.clone(),
            subscribed,
            partners,
            addresses: own()
                .flat_map(|(_, node)| &node.member)
                .flat_map(|one| one.addresses.clone())
                .collect(),
            moved: self
                .nodes
                .iter()
                .flat_map(|(name, node)| node.tenures(name, actor))
                .collect(),
            nodes,
        }))
    }

    /// Each time at which a node has changed hands.
    pub(crate) fn handovers(&self) -> impl Iterator<Item = (&Name, DateTime<Utc>)> {
        self.nodes
            .iter()
            .flat_map(|(name, node)| node.handovers.iter().map(move |one| (name, one.at)))
    }

    /// When the node last changed hands before that time. Records are kept apart by the millisecond.
    pub(crate) fn last_handover(&self, node: &str, before: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let handovers = &self.nodes.get(&node.parse::<Name>().ok()?)?.handovers;
        handovers
            .iter()
            .map(|one| one.at)
            .rfind(|at| at.timestamp_millis() < before.timestamp_millis())
    }

    /// Whose the node was at that time.
    pub(crate) fn organisation_at(&self, node: &Name, at: DateTime<Utc>) -> &str {
        let mut handovers = self
            .nodes
            .get(node)
            .into_iter()
            .flat_map(|node| &node.handovers);
        handovers
            .find(|one| at <= one.at)
            .map_or(self.organisation(node), |next| &next.from)
    }

    pub(crate) fn receives(&self, node: &Name, share: &ShareId) -> bool {
        let is_active =
            self.nodes.get(node).and_then(NodeRecord::membership) == Some(Membership::Active);
        // A joined node's share that is not in the register was withdrawn, and may have needed approval.
        let has_never_joined = || {
            self.nodes
                .get(&share.source)
                .and_then(NodeRecord::membership)
                .is_none()
        };
        let is_open = self
            .shares
            .get(share)
            .map_or_else(has_never_joined, |record| !record.needs_approval());
        let request = self.request(share, node);
        let is_approved =
            request.is_some_and(|record| record.request.state == RequestState::Approved);
        is_active && (is_open || is_approved) && self.wants(node, share)
    }

    /// Whether the node has been approved for the share at any time.
    pub(crate) fn was_ever_approved(&self, share: &ShareId, node: &Name) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|record| record.once_approved.contains(share))
    }

    /// Whether a share that needs approval now was still open to all at that time, or later.
    pub(crate) fn was_open_since(&self, share: &ShareId, at: DateTime<Utc>) -> bool {
        self.shares
            .get(share)
            .and_then(|record| record.open_until)
            .is_some_and(|until| at <= until)
    }
}
