//! All that the monitor knows of nodes, shares, requests and rights, and what follows from it for the nodes.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::{
    Address, Hash, Kind, Name, ShareId,
    trust::{
        Access, Category, Description, Directory, Event, Handover, Listing, MailboxRouting, Member,
        Membership, PublicKeys, Request, RequestState, Revision, Standing, Want,
    },
};

use super::{
    Actor, audit::AuditLine, change::EndedSubscription, merge::DirectoryFact, rights::RequestRight,
};

type Time = DateTime<Utc>;

#[derive(Clone, Default)]
pub(crate) struct Register {
    pub(super) nodes: BTreeMap<Name, NodeRecord>,
    pub(super) shares: BTreeMap<ShareId, ShareRecord>,
    pub(super) requests: BTreeMap<Name, BTreeMap<ShareId, RequestRecord>>,
    pub(super) rights: BTreeSet<RequestRight>,
    /// Those that an admin has made. The tree also has those that shares name.
    pub(super) categories: BTreeSet<Category>,
    pub(super) routes: BTreeMap<Name, String>,
    /// The mailbox addresses of nodes that have not joined. No other node is given one of these.
    pub(super) unjoined_addresses: BTreeMap<Name, BTreeSet<Address>>,
    /// The directory in which each fact last changed.
    pub(super) changed_in: BTreeMap<DirectoryFact, Revision>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NodeRecord {
    /// `None` until it has joined.
    pub(super) member: Option<Member>,
    pub(super) organisation: String,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) handovers: Vec<Handover>,
    /// The shares that it has been approved for at any time. Its receipts for them count, however late they are recorded.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) once_approved: BTreeSet<ShareId>,
    /// A restored monitor knows of it only from a recovered directory, and it has not registered since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_recovered: bool,
    pub(super) contact: String,
    pub(super) groups: BTreeSet<Name>,
    pub(super) invitation: Option<PendingInvitation>,
    /// Whether an admin of its own organisation has disabled or removed it, and so may undo that.
    pub(super) is_shut_out_by_own_admin: bool,
    /// These four are as it last registered them. It has only those of the addresses that were free.
    pub(super) wants: Vec<Want>,
    pub(super) offers: BTreeMap<Name, Kind>,
    pub(super) claims: BTreeSet<Address>,
    pub(super) mailboxes: Vec<MailboxRouting>,
}

impl NodeRecord {
    pub(super) fn membership(&self) -> Option<Membership> {
        self.member.as_ref().map(|member| member.state)
    }

    /// Whether it has joined, and has not been removed since.
    pub(super) fn has_joined(&self) -> bool {
        self.membership()
            .is_some_and(|state| state != Membership::Removed)
    }

    /// The places that it offers for a share of this kind.
    pub(super) fn places_for(&self, kind: Kind) -> Vec<&Name> {
        self.offers
            .iter()
            .filter(|(_, takes)| **takes == kind)
            .map(|(place, _)| place)
            .collect()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PendingInvitation {
    pub(super) digest: Hash,
    pub(super) expires_at: Time,
    pub(super) used_by: Option<PublicKeys>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ShareRecord {
    pub(super) listing: Listing,
    /// What was written in the console. Each part that is not empty goes before the config's.
    pub(super) edits: Description,
    pub(super) groups: BTreeSet<Name>,
    pub(super) updated_at: Time,
    pub(super) withdrawn_at: Option<Time>,
    /// If it was open to all before it came to need approval: until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) open_until: Option<Time>,
    /// The nodes that had it when it was withdrawn.
    pub(super) bereft: BTreeSet<Name>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RequestRecord {
    #[serde(flatten)]
    pub(super) request: Request,
    /// The purpose in the node's config, while that has the subscription. Another one asks anew.
    pub(super) configured: Option<String>,
    pub(super) changed_at: Time,
    /// The purpose that it was approved with, if that has been rewritten since.
    pub(super) approved_for: Option<String>,
}

/// A copy of the register that is being changed, and the lines that this adds to the audit log.
pub(super) struct RegistryDraft {
    pub(super) register: Register,
    pub(super) events: Vec<AuditLine>,
    /// The subscriptions that the change ends, though it does not name them.
    pub(super) ended: Vec<EndedSubscription>,
    /// What else the author of the change must confirm.
    pub(super) questions: Vec<String>,
    /// The earlier version of a route table that the change asks for, if there is one.
    pub(super) restored_routes: Option<String>,
    /// The facts that were taken from a forgotten directory.
    pub(super) recovered: BTreeSet<DirectoryFact>,
    pub(super) by: Actor,
    pub(super) now: Time,
}

impl RegistryDraft {
    pub(super) fn of(register: &Register, by: &Actor, now: Time) -> Self {
        Self {
            register: register.clone(),
            events: Vec::new(),
            ended: Vec::new(),
            questions: Vec::new(),
            restored_routes: None,
            recovered: BTreeSet::new(),
            by: by.clone(),
            now,
        }
    }

    pub(super) fn note(
        &mut self,
        action: &str,
        share: Option<&ShareId>,
        node: Option<&Name>,
        detail: impl ToString,
    ) {
        let organisation = |node: Option<&Name>| {
            node.map_or("", |node| self.register.organisation(node))
                .to_owned()
        };
        let line = AuditLine {
            event: Event {
                id: 0,
                at: self.now,
                by: self.by.name.clone(),
                action: action.into(),
                share: share.cloned(),
                node: node.cloned(),
                detail: detail.to_string(),
            },
            owner: organisation(share.map(|share| &share.source)),
            organisation: organisation(node),
            by_organisation: self.by.organisation.clone(),
        };
        self.events.push(line);
    }

    /// Moves a request on, and makes it first if need be. `detail` is the purpose of one that awaits, and else the reason.
    pub(super) fn set_request_state(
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
        self.note(action, Some(share), Some(node), detail);
        let record = self
            .register
            .requests
            .entry(node.clone())
            .or_default()
            .entry(share.clone())
            .or_default();
        if [record.request.state, state].contains(&RequestState::Approved) {
            self.register
                .nodes
                .entry(node.clone())
                .or_default()
                .once_approved
                .insert(share.clone());
        }
        (
            record.request.state,
            record.request.reason,
            record.changed_at,
        ) = (state, String::new(), self.now);
        record.approved_for = None;
        // Else an approval alone would start its subscription again.
        record
            .request
            .place
            .take_if(|_| state == RequestState::Withdrawn);
        *if state == RequestState::Awaiting {
            &mut record.request.purpose
        } else {
            &mut record.request.reason
        } = detail.into();
        record
    }
}

impl ShareRecord {
    pub(super) fn needs_approval(&self) -> bool {
        self.listing.access == Access::Approved
    }

    /// What a form sends back unchanged goes on following the config.
    pub(super) fn drop_edits_that_equal_the_config(&mut self) {
        let own = &self.listing.about;
        if self.edits.title == own.title {
            self.edits.title.clear();
        }
        if self.edits.description == own.description {
            self.edits.description.clear();
        }
        if self.edits.metadata == own.metadata {
            self.edits.metadata.clear();
        }
        if self.edits.category == own.category {
            self.edits.category = None;
        }
    }

    pub(super) fn about(&self) -> Description {
        let (
            Description {
                title,
                description,
                category,
                metadata,
            },
            own,
        ) = (self.edits.clone(), self.listing.about.clone());
        let or = |edited: String, own| if edited.is_empty() { own } else { edited };
        Description {
            title: or(title, own.title),
            description: or(description, own.description),
            category: category.or(own.category),
            metadata: if metadata.is_empty() {
                own.metadata
            } else {
                metadata
            },
        }
    }
}

impl Register {
    pub(super) fn members(&self) -> impl Iterator<Item = (&Name, &Member)> {
        self.nodes
            .iter()
            .filter_map(|(name, node)| Some((name, node.member.as_ref()?)))
    }

    pub(super) fn organisation(&self, node: &Name) -> &str {
        self.nodes.get(node).map_or("", |node| &node.organisation)
    }

    /// Whether the actor is an admin of the whole network, or of the node's organisation.
    pub(super) fn represents(&self, actor: &Actor, node: &Name) -> bool {
        actor.is_network_admin()
            || (!actor.organisation.is_empty() && self.organisation(node) == actor.organisation)
    }

    /// Whether the node is in the actor's scope.
    pub(super) fn shows(&self, actor: &Actor, node: &Name) -> bool {
        actor.sees_network() || self.represents(actor, node)
    }

    /// A node without an organisation takes commands from every account that sees it.
    pub(crate) fn may_command(&self, actor: &Actor, node: &Name) -> bool {
        (self.organisation(node).is_empty() && actor.sees_network()) || self.represents(actor, node)
    }

    pub(super) fn request(&self, share: &ShareId, node: &Name) -> Option<&RequestRecord> {
        self.requests.get(node)?.get(share)
    }

    pub(super) fn all_requests(&self) -> impl Iterator<Item = (&ShareId, &Name, &RequestRecord)> {
        self.requests
            .iter()
            .flat_map(|(node, all)| all.iter().map(move |(share, record)| (share, node, record)))
    }

    /// The members that joined after the backup that the monitor was restored from, and have not registered since.
    pub(crate) fn recovered_members(&self) -> Vec<Name> {
        self.nodes
            .iter()
            .filter(|(_, node)| node.is_recovered)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub(crate) fn removed_members(&self) -> Vec<Name> {
        let removed = self
            .members()
            .filter(|(_, member)| member.state == Membership::Removed);
        removed.map(|(name, _)| name.clone()).collect()
    }

    /// Whether its config, or the console, has it subscribe to the share.
    pub(super) fn wants(&self, node: &Name, share: &ShareId) -> bool {
        let is_placed = |record: &RequestRecord| {
            record.request.place.is_some() && record.request.state != RequestState::Withdrawn
        };
        self.nodes
            .get(node)
            .is_some_and(|node| node.wants.iter().any(|want| want.from.matches(share)))
            || self.request(share, node).is_some_and(is_placed)
    }

    pub(super) fn directory(&self, version: i64) -> Directory {
        let member = |(name, member): (&Name, &Member)| {
            let NodeRecord {
                organisation,
                handovers,
                once_approved,
                ..
            } = &self.nodes[name];
            let is_approved = |share| {
                self.request(share, name)
                    .is_some_and(|record| record.request.state == RequestState::Approved)
            };
            let member = Member {
                organisation: organisation.clone(),
                handovers: handovers.clone(),
                former_shares: once_approved
                    .iter()
                    .filter(|share| !is_approved(share))
                    .cloned()
                    .collect(),
                ..member.clone()
            };
            (name.clone(), member)
        };
        let protected = self
            .shares
            .iter()
            .filter(|(_, share)| share.needs_approval());
        let mut shares =
            BTreeMap::from_iter(protected.map(|(id, _)| (id.clone(), BTreeSet::new())));
        for (share, node, _) in self
            .all_requests()
            .filter(|(.., record)| record.request.state == RequestState::Approved)
        {
            shares
                .entry(share.clone())
                .and_modify(|nodes| _ = nodes.insert(node.clone()));
        }
        Directory {
            version,
            members: self.members().map(member).collect(),
            shares,
            open_until: self
                .shares
                .iter()
                .filter_map(|(id, share)| Some((id.clone(), share.open_until?)))
                .collect(),
            routes: self.routes.clone(),
            logins: None,
            lineage: Vec::new(),
        }
    }

    pub(super) fn standing(&self, node: &Name) -> Standing {
        let own = self.requests.get(node).into_iter().flatten();
        let mut requests =
            BTreeMap::from_iter(own.map(|(share, record)| (share.clone(), record.request.clone())));
        let named = self
            .nodes
            .get(node)
            .into_iter()
            .flat_map(|node| &node.wants)
            .filter_map(|want| want.from.exact());
        for share in
            named.filter(|share| self.shares.contains_key(share) && !self.may_request(node, share))
        {
            let reason = "this node has no right to request it".into();
            requests.entry(share).or_insert(Request {
                state: RequestState::Returned,
                reason,
                ..Request::default()
            });
        }
        let withdrawn = self
            .shares
            .iter()
            .filter(|(id, share)| share.bereft.contains(node) && self.wants(node, id));
        let unmet = self.nodes.get(node).into_iter().flat_map(|record| {
            let own = record.member.as_ref().map(|member| &member.addresses);
            record
                .claims
                .iter()
                .filter(move |address| own.is_none_or(|own| !own.contains(*address)))
        });
        let taken = unmet.filter_map(|address| {
            let mut holders = self.unjoined_addresses.iter();
            let (holder, _) =
                holders.find(|(holder, held)| *holder != node && held.contains(address))?;
            Some((address.clone(), holder.clone()))
        });
        Standing {
            requests,
            withdrawn: withdrawn.map(|(id, _)| id.clone()).collect(),
            taken: taken.collect(),
        }
    }
}
