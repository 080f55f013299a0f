//! The registry: everything that the monitor knows about nodes, shares, requests and rights, and
//! the questions that can be asked of it.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use towpath_access::{NodeOwners, RegistryFacts};
use towpath_wire::trust::{
    Category, DirectoryMember, DirectoryRevision, MembershipState, RequestState,
};
use towpath_wire::{Address, Name, ShareId};

use crate::accounts::{AccountRole, Actor};
use crate::facts::DirectoryFact;
use crate::records::{NodeRecord, RequestRecord, ShareRecord};
use crate::rights::{RequestRight, RightSubject};

/// The registry at one moment. A committed registry is never changed: each change is made on a
/// copy.
#[derive(Clone, Default)]
pub struct Registry {
    pub(crate) nodes: BTreeMap<Name, NodeRecord>,
    pub(crate) shares: BTreeMap<ShareId, ShareRecord>,
    /// The requests for shares, by the requesting node.
    pub(crate) requests: BTreeMap<Name, BTreeMap<ShareId, RequestRecord>>,
    pub(crate) rights: BTreeSet<RequestRight>,
    /// The categories that an admin has made. The catalogue also shows those that shares name.
    pub(crate) categories: BTreeSet<Category>,
    /// The route tables as CSV, by their names.
    pub(crate) routes: BTreeMap<Name, String>,
    /// The mailbox addresses of nodes that have not joined. No other node is given one of these.
    pub(crate) unjoined_addresses: BTreeMap<Name, BTreeSet<Address>>,
    /// For each fact, the directory in which it last changed. The merge after a restore uses this.
    pub(crate) changed_in: BTreeMap<DirectoryFact, DirectoryRevision>,
}

/// Nodes and their owners.
impl Registry {
    /// The nodes that have joined, including those that were disabled or removed since.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&Name, &DirectoryMember)> {
        self.nodes
            .iter()
            .filter_map(|(name, node)| Some((name, node.member.as_ref()?)))
    }

    /// Returns `None` for a node that has never joined.
    pub(crate) fn membership(&self, node: &Name) -> Option<MembershipState> {
        self.nodes.get(node)?.membership()
    }

    /// The members that joined after the backup that the monitor was restored from, and have not
    /// registered since.
    pub fn recovered_members(&self) -> Vec<Name> {
        self.nodes
            .iter()
            .filter(|(_, node)| node.is_recovered)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn removed_members(&self) -> Vec<Name> {
        let removed = self
            .members()
            .filter(|(_, member)| member.state == MembershipState::Removed);
        removed.map(|(name, _)| name.clone()).collect()
    }

    /// The node's organisation, or an empty text if it has none.
    pub(crate) fn organisation(&self, node: &Name) -> &str {
        self.nodes.get(node).map_or("", |node| &node.organisation)
    }

    pub fn node_owners(&self) -> NodeOwners {
        let owned = self
            .nodes
            .iter()
            .filter(|(_, node)| !node.organisation.is_empty());
        owned
            .map(|(name, node)| (name.clone(), node.organisation.clone()))
            .collect()
    }
}

/// What an actor may do with a node.
impl Registry {
    /// Whether the actor belongs to the node's organisation, in any role, or is an admin of the
    /// whole network.
    pub(crate) fn represents(&self, actor: &Actor, node: &Name) -> bool {
        actor.is_network_admin()
            || (!actor.organisation.is_empty() && self.organisation(node) == actor.organisation)
    }

    /// Whether the actor represents the node, and is at least an operator.
    pub(crate) fn may_operate(&self, actor: &Actor, node: &Name) -> bool {
        actor.role >= AccountRole::Operator && self.represents(actor, node)
    }

    /// Whether the actor may see the node.
    pub(crate) fn is_in_scope(&self, actor: &Actor, node: &Name) -> bool {
        actor.sees_network() || self.represents(actor, node)
    }

    /// Whether the actor may send orders to the node. A node without an organisation takes them
    /// from every account that sees it.
    pub fn may_command(&self, actor: &Actor, node: &Name) -> bool {
        (self.organisation(node).is_empty() && actor.sees_network()) || self.represents(actor, node)
    }
}

/// Shares, and who may have them.
impl Registry {
    /// The share, unless it is unknown or has been withdrawn.
    pub(crate) fn published_share(&self, id: &ShareId) -> Option<&ShareRecord> {
        self.shares.get(id).filter(|share| share.is_published())
    }

    /// The shares that a node publishes now.
    pub(crate) fn published_by(
        &self,
        node: &Name,
    ) -> impl Iterator<Item = (&ShareId, &ShareRecord)> {
        self.shares
            .iter()
            .filter(move |(id, share)| id.source == *node && share.is_published())
    }

    pub(crate) fn request(&self, share: &ShareId, node: &Name) -> Option<&RequestRecord> {
        self.requests.get(node)?.get(share)
    }

    pub(crate) fn all_requests(&self) -> impl Iterator<Item = (&ShareId, &Name, &RequestRecord)> {
        self.requests
            .iter()
            .flat_map(|(node, all)| all.iter().map(move |(share, record)| (share, node, record)))
    }

    /// The share and the node of each request that matches.
    pub(crate) fn find_requests(
        &self,
        matches: impl Fn(&ShareId, &Name, &RequestRecord) -> bool,
    ) -> Vec<(ShareId, Name)> {
        self.all_requests()
            .filter(|(share, node, record)| matches(share, node, record))
            .map(|(share, node, _)| (share.clone(), node.clone()))
            .collect()
    }

    pub(crate) fn is_approved(&self, share: &ShareId, node: &Name) -> bool {
        self.request(share, node)
            .is_some_and(RequestRecord::is_approved)
    }

    /// Whether the node has the right to request the share. An open share needs no right, and
    /// neither does the share's own node.
    pub(crate) fn may_request(&self, node: &Name, share: &ShareId) -> bool {
        let (Some(requester), Some(record)) = (self.nodes.get(node), self.shares.get(share)) else {
            return false;
        };
        if !record.needs_approval() || share.source == *node {
            return true;
        }
        let node_subjects = RightSubject::covering(node, &requester.groups);
        let share_subjects = RightSubject::covering(share, &record.groups);
        share_subjects.iter().any(|shares| {
            node_subjects.iter().any(|nodes| {
                let right = RequestRight {
                    shares: shares.clone(),
                    nodes: nodes.clone(),
                };
                self.rights.contains(&right)
            })
        })
    }

    /// Whether the node subscribes to the share: by its config, or by a request in the console that
    /// names a place.
    pub(crate) fn subscribes_to(&self, node: &Name, share: &ShareId) -> bool {
        let is_placed = |record: &RequestRecord| {
            record.request.offer.is_some() && record.request.state != RequestState::Withdrawn
        };
        let is_configured = self
            .nodes
            .get(node)
            .is_some_and(|node| node.has_subscription_to(share));
        is_configured || self.request(share, node).is_some_and(is_placed)
    }
}

/// Categories and route tables.
impl Registry {
    /// All categories, each with the number of these shares that are published in it or below it.
    pub(crate) fn category_tree<'a>(
        &self,
        shares: impl Iterator<Item = &'a ShareRecord>,
    ) -> BTreeMap<Category, usize> {
        let mut tree =
            BTreeMap::from_iter(self.categories.iter().map(|category| (category.clone(), 0)));
        let published = shares.filter(|share| share.is_published());
        for category in published.filter_map(ShareRecord::category) {
            for ancestor in category.ancestry() {
                *tree.entry(ancestor).or_default() += 1;
            }
        }
        tree
    }

    /// The nodes that have a mailbox that uses this route table.
    pub(crate) fn route_table_users<'a>(
        &'a self,
        table: &'a Name,
    ) -> impl Iterator<Item = &'a Name> {
        let users = self.nodes.iter().filter(move |(_, node)| {
            node.mailboxes
                .iter()
                .any(|mailbox| mailbox.central_routes.as_ref() == Some(table))
        });
        users.map(|(name, _)| name)
    }
}

impl RegistryFacts for Registry {
    /// Every time at which a node has passed to another organisation.
    fn handovers(&self) -> Vec<(&Name, DateTime<Utc>)> {
        self.nodes
            .iter()
            .flat_map(|(name, node)| {
                node.handovers
                    .iter()
                    .map(move |handover| (name, handover.at))
            })
            .collect()
    }

    /// When the node last passed to another organisation before that time. Times are compared in
    /// whole milliseconds, as the ledger stores them.
    fn last_handover(&self, node: &str, before: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let handovers = &self.nodes.get(&node.parse::<Name>().ok()?)?.handovers;
        handovers
            .iter()
            .map(|handover| handover.at)
            .rfind(|at| at.timestamp_millis() < before.timestamp_millis())
    }

    /// The organisation that owned the node at that time.
    fn organisation_at(&self, node: &Name, at: DateTime<Utc>) -> &str {
        let mut handovers = self
            .nodes
            .get(node)
            .into_iter()
            .flat_map(|node| &node.handovers);
        handovers
            .find(|handover| at <= handover.at)
            .map_or(self.organisation(node), |next| &next.from)
    }

    /// Whether the node is active, subscribes to the share, and may have it now.
    fn receives(&self, node: &Name, share: &ShareId) -> bool {
        let is_active = self.membership(node) == Some(MembershipState::Active);
        let is_open = match self.shares.get(share) {
            Some(record) => !record.needs_approval(),
            // An unknown share of a member was withdrawn, and may have needed approval. The shares
            // of a node that has never joined are all open.
            None => self.membership(&share.source).is_none(),
        };
        is_active && (is_open || self.is_approved(share, node)) && self.subscribes_to(node, share)
    }

    /// Whether the node has been approved for the share at any time.
    fn was_ever_approved(&self, share: &ShareId, node: &Name) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|record| record.ever_approved.contains(share))
    }

    /// Whether a share that needs approval now was still open to all at that time, or later.
    fn was_open_since(&self, share: &ShareId, at: DateTime<Utc>) -> bool {
        self.shares
            .get(share)
            .and_then(|record| record.open_until)
            .is_some_and(|until| at <= until)
    }
}
