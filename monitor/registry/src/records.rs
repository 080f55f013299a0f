//! The registry's records of a node, a share and a request. They are stored as JSON, so their
//! serialised names must not change.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::trust::{
    AccessRequest, Category, DirectoryMember, MailboxRouting, MembershipState, OrganisationChange,
    PublicKeys, RequestState, ShareAccess, ShareDescription, ShareListing, WantedShare,
};
use towpath_wire::{Address, Hash, Name, ShareId, ShareKind};

/// A node that has been invited, or has joined.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeRecord {
    /// `None` until the node has joined.
    pub(crate) member: Option<DirectoryMember>,
    /// Empty if the node belongs to none.
    pub(crate) organisation: String,
    /// The times at which the node left an organisation, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) handovers: Vec<OrganisationChange>,
    /// The shares that the node has been approved for at any time. Its receipts for them count,
    /// however late they are recorded.
    #[serde(rename = "once_approved", skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) ever_approved: BTreeSet<ShareId>,
    /// Whether a restored monitor knows the node only from a recovered directory, and the node has
    /// not registered since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_recovered: bool,
    pub(crate) contact: String,
    pub(crate) groups: BTreeSet<Name>,
    pub(crate) invitation: Option<PendingInvitation>,
    /// Whether it was an admin of the node's own organisation who disabled or removed it. Only then
    /// may that organisation undo it.
    #[serde(rename = "is_shut_out_by_own_admin")]
    pub(crate) is_blocked_by_own_admin: bool,
    /// The subscriptions in the node's config. This and the next three fields are as the node last
    /// registered them.
    #[serde(rename = "wants")]
    pub(crate) subscriptions: Vec<WantedShare>,
    /// The places into which the console may subscribe the node, each with the kind of share it
    /// takes.
    pub(crate) offers: BTreeMap<Name, ShareKind>,
    /// The addresses of the node's mailboxes. The node is given only those that are free.
    #[serde(rename = "claims")]
    pub(crate) claimed_addresses: BTreeSet<Address>,
    pub(crate) mailboxes: Vec<MailboxRouting>,
}

impl NodeRecord {
    pub(crate) fn membership(&self) -> Option<MembershipState> {
        self.member.as_ref().map(|member| member.state)
    }

    /// Whether the node has joined, and has not been removed since.
    pub(crate) fn has_joined(&self) -> bool {
        self.membership()
            .is_some_and(|state| state != MembershipState::Removed)
    }

    /// The places that the node offers for a share of this kind.
    pub(crate) fn places_for(&self, kind: ShareKind) -> Vec<&Name> {
        self.offers
            .iter()
            .filter(|(_, takes)| **takes == kind)
            .map(|(place, _)| place)
            .collect()
    }

    /// Whether a subscription in the node's config matches the share.
    pub(crate) fn has_subscription_to(&self, share: &ShareId) -> bool {
        self.subscriptions
            .iter()
            .any(|subscription| subscription.from.matches(share))
    }
}

/// The latest token with which a node may join, or take new keys.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingInvitation {
    /// The hash of the token's secret.
    pub(crate) digest: Hash,
    pub(crate) expires_at: DateTime<Utc>,
    /// The keys of the node that has used the token.
    pub(crate) used_by: Option<PublicKeys>,
}

/// A share that a node publishes, or has withdrawn.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ShareRecord {
    /// What the node has registered from its config.
    pub(crate) listing: ShareListing,
    /// What was written in the console. Each part that is not empty overrides the config's.
    pub(crate) edits: ShareDescription,
    pub(crate) groups: BTreeSet<Name>,
    pub(crate) updated_at: DateTime<Utc>,
    pub(crate) withdrawn_at: Option<DateTime<Utc>>,
    /// If the share was open to all before it came to need approval: until when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) open_until: Option<DateTime<Utc>>,
    /// The nodes that were receiving the share when it was withdrawn.
    #[serde(rename = "bereft")]
    pub(crate) subscribers_at_withdrawal: BTreeSet<Name>,
}

impl ShareRecord {
    pub(crate) fn needs_approval(&self) -> bool {
        self.listing.access == ShareAccess::Approved
    }

    pub(crate) fn is_published(&self) -> bool {
        self.withdrawn_at.is_none()
    }

    /// The description that the catalogue shows: the config's, with the console's edits.
    pub(crate) fn description(&self) -> ShareDescription {
        let edited = self.edits.clone();
        let mut description = self.listing.about.clone();
        if !edited.title.is_empty() {
            description.title = edited.title;
        }
        if !edited.description.is_empty() {
            description.description = edited.description;
        }
        if edited.category.is_some() {
            description.category = edited.category;
        }
        if !edited.metadata.is_empty() {
            description.metadata = edited.metadata;
        }
        description
    }

    pub(crate) fn category(&self) -> Option<Category> {
        self.description().category
    }

    /// Drops the edits that equal the config, so that a field that a form sends back unchanged goes
    /// on following the config.
    pub(crate) fn drop_edits_that_equal_the_config(&mut self) {
        let configured = &self.listing.about;
        if self.edits.title == configured.title {
            self.edits.title.clear();
        }
        if self.edits.description == configured.description {
            self.edits.description.clear();
        }
        if self.edits.metadata == configured.metadata {
            self.edits.metadata.clear();
        }
        if self.edits.category == configured.category {
            self.edits.category = None;
        }
    }
}

/// A node's request for a share.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RequestRecord {
    #[serde(flatten)]
    pub(crate) request: AccessRequest,
    /// The purpose in the node's config, while that config has the subscription. A different
    /// purpose makes a new request.
    #[serde(rename = "configured")]
    pub(crate) configured_purpose: Option<String>,
    pub(crate) changed_at: DateTime<Utc>,
    /// The purpose that the request was approved with, if it has been rewritten since.
    pub(crate) approved_for: Option<String>,
}

impl RequestRecord {
    pub(crate) fn is_approved(&self) -> bool {
        self.request.state == RequestState::Approved
    }

    /// Whether the request is approved, or awaits a decision.
    pub(crate) fn is_active(&self) -> bool {
        matches!(
            self.request.state,
            RequestState::Awaiting | RequestState::Approved
        )
    }
}
