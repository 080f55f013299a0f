//! What a node loses when it is removed, or passes to another organisation.

use std::collections::BTreeSet;

use towpath_wire::{
    Name,
    trust::{EndReason, RequestState},
};

use super::{change::EndedSubscription, register::RegistryDraft, rights::RightSubject};

impl RegistryDraft {
    /// Withdraws the shares of a node that is removed, and ends all that it has asked for and been given.
    pub(super) fn clear_removed(&mut self, name: &Name) {
        self.withdraw_shares(name, &BTreeSet::new());
        if let Some(node) = self.register.nodes.get_mut(name) {
            node.wants.clear();
            node.offers.clear();
            node.claims.clear();
            node.mailboxes.clear();
        }
        self.end_grants(name, &EndReason::NodeRemoved(name.as_str()).cause());
    }

    /// What was granted to a node was meant for its organisation, and what it granted was that one's decision.
    pub(super) fn leave_organisation(&mut self, name: &Name) {
        let ended = self.end_grants(name, &EndReason::NodeMoved(name.as_str()).cause());
        self.ended.extend(ended);
        let register = &mut self.register;
        if let Some(node) = register.nodes.get_mut(name) {
            node.invitation = None;
            node.is_shut_out_by_own_admin = false;
        }
        register.rights.retain(
            |right| !matches!(&right.shares, RightSubject::One(share) if share.source == *name),
        );
        let mut withdrawn = BTreeSet::new();
        for (id, share) in register
            .shares
            .iter_mut()
            .filter(|(id, _)| id.source == *name)
        {
            share.groups.clear();
            withdrawn.extend(share.withdrawn_at.map(|_| id.clone()));
        }
        self.forget_shares(&withdrawn);
    }

    /// Ends a node's groups and rights, its requests, and the requests for its shares. Returns those requests.
    pub(super) fn end_grants(&mut self, name: &Name, reason: &str) -> Vec<EndedSubscription> {
        let open = self
            .register
            .all_requests()
            .filter(|(share, node, record)| {
                (*node == name || share.source == *name)
                    && matches!(
                        record.request.state,
                        RequestState::Awaiting | RequestState::Approved
                    )
            });
        let mut ended = Vec::new();
        for (share, node) in
            Vec::from_iter(open.map(|(share, node, _)| (share.clone(), node.clone())))
        {
            self.set_request_state(&share, &node, RequestState::Revoked, reason);
            ended.push(EndedSubscription {
                share: share.to_string(),
                node: node.to_string(),
            });
        }
        if let Some(node) = self.register.nodes.get_mut(name) {
            node.groups.clear();
        }
        self.register.requests.remove(name);
        self.register
            .rights
            .retain(|right| right.nodes != RightSubject::One(name.clone()));
        ended
    }
}
