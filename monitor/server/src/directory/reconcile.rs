//! What follows from a change: requests that configs make or drop, those that have lost their right, and addresses.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::TimeDelta;
use towpath_wire::{
    Name, ShareId,
    trust::{EndReason, Membership, RequestState::*},
};

use super::{
    change::EndedSubscription,
    register::{RegistryDraft, RequestRecord},
    rights::RightSubject,
};

/// A share that comes back within this time has its approvals still.
const WITHDRAWN_SHARE_RETENTION: TimeDelta = TimeDelta::days(90);

impl RegistryDraft {
    /// Returns the subscriptions that have ended for lack of a right. Doing it twice changes nothing more.
    pub(super) fn reconcile(&mut self) -> Vec<EndedSubscription> {
        self.forget_old_shares();
        self.hand_out_addresses();
        self.follow_configs();
        let register = &self.register;
        let unrightful = register.all_requests().filter(|(share, node, record)| {
            matches!(record.request.state, Awaiting | Approved)
                && !register.may_request(node, share)
        });
        let unrightful =
            Vec::from_iter(unrightful.map(|(share, node, _)| (share.clone(), node.clone())));
        let end = |(share, node): (ShareId, Name)| {
            self.set_request_state(&share, &node, Revoked, &EndReason::RightLost.cause());
            EndedSubscription {
                share: share.to_string(),
                node: node.to_string(),
            }
        };
        let mut ended = Vec::from_iter(unrightful.into_iter().map(end));
        ended.append(&mut self.ended);
        ended
    }

    fn forget_old_shares(&mut self) {
        let horizon = self.now - WITHDRAWN_SHARE_RETENTION;
        let old = self
            .register
            .shares
            .iter()
            .filter(|(_, share)| share.withdrawn_at.is_some_and(|at| at < horizon));
        self.forget_shares(&old.map(|(id, _)| id.clone()).collect());
    }

    /// With their requests and rights.
    pub(super) fn forget_shares(&mut self, ids: &BTreeSet<ShareId>) {
        let register = &mut self.register;
        register.shares.retain(|id, _| !ids.contains(id));
        register
            .requests
            .values_mut()
            .for_each(|requests| requests.retain(|id, _| !ids.contains(id)));
        register
            .nodes
            .values_mut()
            .for_each(|node| node.once_approved.retain(|id| !ids.contains(id)));
        register
            .rights
            .retain(|right| !matches!(&right.shares, RightSubject::One(id) if ids.contains(id)));
    }

    /// An address is its first claimant's, unless a node that has not joined uses it. A removed node keeps its own until another claims them, so that no
    /// letter goes into its queue unsealed.
    fn hand_out_addresses(&mut self) {
        let (mut taken, mut given) = (HashSet::new(), Vec::new());
        let (removed, mut present): (Vec<_>, Vec<_>) = (self.register.nodes.iter_mut())
            .filter_map(|(name, node)| Some((name, &node.claims, node.member.as_mut()?)))
            .partition(|(.., member)| member.state == Membership::Removed);
        for (_, claims, member) in &mut present {
            member
                .addresses
                .retain(|address| claims.contains(address) && taken.insert(address.clone()));
        }
        let unjoined: HashSet<_> = self
            .register
            .unjoined_addresses
            .values()
            .flatten()
            .collect();
        for (name, claims, member) in present {
            let free = claims.iter().filter(|address| !unjoined.contains(address));
            for address in free.filter(|address| taken.insert((*address).clone())) {
                member.addresses.insert(address.clone());
                given.push((name.clone(), address.clone()));
            }
        }
        removed
            .into_iter()
            .for_each(|(.., member)| member.addresses.retain(|address| !taken.contains(address)));
        given
            .into_iter()
            .for_each(|(node, address)| self.note("address given", None, Some(&node), address));
    }

    fn follow_configs(&mut self) {
        let (register, mut wanted) = (&self.register, BTreeMap::new());
        let protected = Vec::from_iter(
            register
                .shares
                .iter()
                .filter(|(_, share)| share.needs_approval())
                .map(|(id, _)| id),
        );
        for (node, want) in register
            .nodes
            .iter()
            .flat_map(|(name, node)| node.wants.iter().map(move |want| (name, want)))
        {
            let named = want.from.exact().map(|id| {
                protected
                    .binary_search(&&id)
                    .map_or(0..0, |place| place..place + 1)
            });
            for &share in protected[named.unwrap_or(0..protected.len())]
                .iter()
                .filter(|id| want.from.matches(id) && id.source != *node)
            {
                wanted
                    .entry((share.clone(), node.clone()))
                    .or_insert(want.purpose.clone());
            }
        }
        // While a share is open, its requests rest.
        let dropped = register.all_requests().filter(|(share, node, record)| {
            record.configured.is_some()
                && protected.binary_search(share).is_ok()
                && !wanted.contains_key(&((*share).clone(), (*node).clone()))
        });
        for (share, node, record) in Vec::from_iter(
            dropped.map(|(share, node, record)| (share.clone(), node.clone(), record.clone())),
        ) {
            if record.request.place.is_none()
                && matches!(record.request.state, Awaiting | Approved | Returned)
            {
                self.set_request_state(&share, &node, Withdrawn, &EndReason::Unsubscribed.cause());
            }
            self.set_configured(&share, &node, None);
        }
        for ((share, node), purpose) in wanted {
            let known = self.register.request(&share, &node);
            let is_new = known.is_none_or(|record| record.configured.as_ref() != Some(&purpose));
            if is_new
                && self.register.may_request(&node, &share)
                && self.register.shares[&share].withdrawn_at.is_none()
            {
                self.ask(&share, &node, &purpose);
                // It is the node's request, whoever's change has made it possible.
                if let Some(line) = self.events.last_mut() {
                    line.event.by = super::Actor::node(&node).name;
                }
                self.set_configured(&share, &node, Some(purpose));
            }
        }
    }

    /// Makes or renews a request. One that is approved stays so, and remembers what it was approved for.
    pub(super) fn ask(
        &mut self,
        share: &ShareId,
        node: &Name,
        purpose: &str,
    ) -> &mut RequestRecord {
        let approved = self
            .register
            .request(share, node)
            .filter(|record| record.request.state == Approved);
        let approved_for = approved.map(|record| {
            record
                .approved_for
                .as_ref()
                .unwrap_or(&record.request.purpose)
                .clone()
        });
        let record = self.set_request_state(share, node, Awaiting, purpose);
        if let Some(approved_for) = approved_for {
            record.request.state = Approved;
            record.approved_for = Some(approved_for).filter(|former| former != purpose);
        }
        record
    }

    fn set_configured(&mut self, share: &ShareId, node: &Name, purpose: Option<String>) {
        if let Some(record) = self
            .register
            .requests
            .get_mut(node)
            .and_then(|all| all.get_mut(share))
        {
            record.configured = purpose;
        }
    }
}
