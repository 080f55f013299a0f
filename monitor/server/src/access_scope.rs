//! Which part of the network an account may see and change.
//!
//! Everything that the console reads or changes in the ledger, the alerts and the settings takes an
//! [`AccessScope`]. The directory derives the scope from its registry, once for each request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, Utc};
use towpath_wire::{Address, Name, ShareId};

/// The part of the network that one request may reach.
#[derive(Debug, Clone)]
pub(crate) enum AccessScope {
    /// The whole network: for an account without an organisation, and for the monitor's own work.
    Network,
    Organisation(Arc<OrganisationScope>),
}

/// An organisation's part of the network, as the registry had it when the request began.
#[derive(Debug)]
pub(crate) struct OrganisationScope {
    pub(crate) name: String,
    /// The nodes that the organisation owns now.
    pub(crate) nodes: BTreeSet<Name>,
    /// The shares of other organisations that one of these nodes subscribes to, and may have now.
    pub(crate) subscribed: BTreeSet<ShareId>,
    /// The producers of `subscribed`, and the nodes that now receive a share of this organisation.
    pub(crate) partners: BTreeSet<Name>,
    /// The addresses of the nodes' mailboxes, with their aliases.
    pub(crate) addresses: BTreeSet<Address>,
    /// For each node that has changed its owner: the periods in which this organisation owned it.
    /// The organisation sees that node's records of these periods only.
    pub(crate) ownership_periods: Vec<OwnershipPeriod>,
}

/// The organisation of each node that has one.
pub(crate) type NodeOwners = BTreeMap<Name, String>;

/// A period in which an organisation owned a node.
#[derive(Debug)]
pub(crate) struct OwnershipPeriod {
    pub(crate) node: Name,
    /// `None` if the organisation was the node's first owner.
    pub(crate) from: Option<OwnershipChange>,
    /// `None` if the organisation still owns the node.
    pub(crate) until: Option<OwnershipChange>,
}

/// The moment at which a node passed from one organisation to another.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OwnershipChange {
    pub(crate) at: DateTime<Utc>,
    /// The day of `at`, in the monitor's time zone.
    pub(crate) day: NaiveDate,
    /// The start of that day, and the start of the next.
    pub(crate) day_bounds: [DateTime<Utc>; 2],
}

impl OrganisationScope {
    /// Every time that a node came to this organisation or left it.
    pub(crate) fn ownership_changes(&self) -> impl Iterator<Item = (&Name, OwnershipChange)> {
        self.ownership_periods.iter().flat_map(|period| {
            let ends = period.from.into_iter().chain(period.until);
            ends.map(|change| (&period.node, change))
        })
    }
}

impl AccessScope {
    /// The organisation that the scope is limited to, or `None` for the whole network.
    pub(crate) fn organisation(&self) -> Option<&OrganisationScope> {
        match self {
            Self::Network => None,
            Self::Organisation(organisation) => Some(organisation),
        }
    }

    /// The name of that organisation.
    pub(crate) fn organisation_name(&self) -> Option<&str> {
        self.organisation()
            .map(|organisation| organisation.name.as_str())
    }

    /// When the organisation got this node from another one, if it did. The node's earlier alerts
    /// and logs are outside the scope.
    pub(crate) fn owned_since(&self, node: &Name) -> Option<DateTime<Utc>> {
        let periods = &self.organisation()?.ownership_periods;
        let current = periods
            .iter()
            .find(|period| period.node == *node && period.until.is_none())?;
        current.from.map(|change| change.at)
    }

    /// Whether the node's health, alerts, logs and settings are in the scope.
    pub(crate) fn has_node(&self, node: &Name) -> bool {
        self.organisation()
            .is_none_or(|organisation| organisation.nodes.contains(node))
    }
}
