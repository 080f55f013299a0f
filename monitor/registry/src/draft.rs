//! A copy of the registry that is being changed, with the basic steps that all changes use.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use towpath_wire::trust::{AuditEvent, RequestState};
use towpath_wire::{Name, ShareId};

use crate::accounts::Actor;
use crate::audit_log::AuditLine;
use crate::facts::DirectoryFact;
use crate::form_fields::FieldParser;
use crate::outcome::EndedSubscription;
use crate::records::RequestRecord;
use crate::registry::Registry;
use crate::rights::RightSubject;

/// A change in progress. A draft that is dropped has changed nothing, so a step may refuse after
/// others have run.
pub(crate) struct RegistryDraft {
    pub(crate) registry: Registry,
    /// The lines that the change adds to the audit log.
    pub(crate) audit_lines: Vec<AuditLine>,
    /// The subscriptions that the change ends as a side effect.
    pub(crate) ended_subscriptions: Vec<EndedSubscription>,
    /// What else the actor must confirm.
    pub(crate) warnings: Vec<String>,
    /// The facts that were taken from a forgotten directory.
    pub(crate) recovered: BTreeSet<DirectoryFact>,
    pub(crate) actor: Actor,
    pub(crate) now: DateTime<Utc>,
}

impl RegistryDraft {
    pub(crate) fn new(registry: &Registry, actor: &Actor, now: DateTime<Utc>) -> Self {
        Self {
            registry: registry.clone(),
            audit_lines: Vec::new(),
            ended_subscriptions: Vec::new(),
            warnings: Vec::new(),
            recovered: BTreeSet::new(),
            actor: actor.clone(),
            now,
        }
    }

    /// The parser for the actor's input.
    pub(crate) fn fields(&self) -> FieldParser {
        FieldParser(self.actor.locale)
    }

    /// Adds a line to the audit log, with the organisations that own the share and the node now.
    pub(crate) fn audit(
        &mut self,
        action: &str,
        share: Option<&ShareId>,
        node: Option<&Name>,
        detail: impl ToString,
    ) {
        let organisation = |node: Option<&Name>| {
            node.map_or("", |node| self.registry.organisation(node))
                .to_owned()
        };
        let line = AuditLine {
            event: AuditEvent {
                id: 0,
                at: self.now,
                by: self.actor.name.clone(),
                action: action.into(),
                share: share.cloned(),
                node: node.cloned(),
                detail: detail.to_string(),
            },
            share_organisation: organisation(share.map(|share| &share.source)),
            organisation: organisation(node),
            by_organisation: self.actor.organisation.clone(),
        };
        self.audit_lines.push(line);
    }

    /// Sets the state of a request, and creates the request if there is none. `detail` is the
    /// purpose for `Awaiting`, and the reason for every other state.
    pub(crate) fn set_request_state(
        &mut self,
        share: &ShareId,
        node: &Name,
        state: RequestState,
        detail: &str,
    ) -> &mut RequestRecord {
        let action = if state == RequestState::Awaiting {
            "requested"
        } else {
            state.as_str()
        };
        self.audit(action, Some(share), Some(node), detail);
        let requests = self.registry.requests.entry(node.clone()).or_default();
        let record = requests.entry(share.clone()).or_default();
        if record.is_approved() || state == RequestState::Approved {
            let requester = self.registry.nodes.entry(node.clone()).or_default();
            requester.ever_approved.insert(share.clone());
        }
        record.request.state = state;
        record.changed_at = self.now;
        record.approved_for = None;
        if state == RequestState::Awaiting {
            record.request.purpose = detail.into();
            record.request.reason.clear();
        } else {
            record.request.reason = detail.into();
        }
        // If the place stayed, a later approval alone would start the subscription again.
        if state == RequestState::Withdrawn {
            record.request.offer = None;
        }
        record
    }

    /// Makes or renews a request. An approved request stays approved, and remembers the purpose
    /// that it was approved for.
    pub(crate) fn submit_request(
        &mut self,
        share: &ShareId,
        node: &Name,
        purpose: &str,
    ) -> &mut RequestRecord {
        let approved = self
            .registry
            .request(share, node)
            .filter(|record| record.is_approved());
        let approved_for = approved.map(|record| {
            record
                .approved_for
                .as_ref()
                .unwrap_or(&record.request.purpose)
                .clone()
        });
        let record = self.set_request_state(share, node, RequestState::Awaiting, purpose);
        if let Some(approved_for) = approved_for {
            record.request.state = RequestState::Approved;
            record.approved_for = Some(approved_for).filter(|original| original != purpose);
        }
        record
    }

    /// Revokes these requests, and returns them as the subscriptions that have ended.
    pub(crate) fn revoke_all(
        &mut self,
        requests: Vec<(ShareId, Name)>,
        reason: &str,
    ) -> Vec<EndedSubscription> {
        let mut ended = Vec::new();
        for (share, node) in requests {
            self.set_request_state(&share, &node, RequestState::Revoked, reason);
            ended.push(EndedSubscription {
                share: share.to_string(),
                node: node.to_string(),
            });
        }
        ended
    }

    /// Deletes these shares, with their requests and the rights that name them.
    pub(crate) fn delete_shares(&mut self, ids: &BTreeSet<ShareId>) {
        let registry = &mut self.registry;
        registry.shares.retain(|id, _| !ids.contains(id));
        for requests in registry.requests.values_mut() {
            requests.retain(|id, _| !ids.contains(id));
        }
        for node in registry.nodes.values_mut() {
            node.ever_approved.retain(|id| !ids.contains(id));
        }
        registry
            .rights
            .retain(|right| !matches!(&right.shares, RightSubject::One(id) if ids.contains(id)));
    }
}
