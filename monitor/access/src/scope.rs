//! Which part of the network an account may see and change.
//!
//! Everything that the console reads or changes in the ledger, the alerts and the settings takes an
//! [`AccessScope`]. The scope is derived from the registry, once for each request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, Utc};
use towpath_wire::{Address, Name, ShareId};

/// The part of the network that one request may reach.
#[derive(Debug, Clone)]
pub enum AccessScope {
    /// The whole network: for an account without an organisation, and for the monitor's own work.
    Network,
    Organisation(Arc<OrganisationScope>),
}

/// An organisation's part of the network, as the registry had it when the request began.
#[derive(Debug)]
pub struct OrganisationScope {
    pub name: String,
    /// The nodes that the organisation owns now.
    pub nodes: BTreeSet<Name>,
    /// The shares of other organisations that one of these nodes subscribes to, and may have now.
    pub subscribed: BTreeSet<ShareId>,
    /// The producers of `subscribed`, and the nodes that now receive a share of this organisation.
    pub partners: BTreeSet<Name>,
    /// The addresses of the nodes' mailboxes, with their aliases.
    pub addresses: BTreeSet<Address>,
    /// For each node that has changed its owner: the periods in which this organisation owned it.
    /// The organisation sees that node's records of these periods only.
    pub ownership_periods: Vec<OwnershipPeriod>,
}

/// The organisation of each node that has one.
pub type NodeOwners = BTreeMap<Name, String>;

/// A period in which an organisation owned a node.
#[derive(Debug)]
pub struct OwnershipPeriod {
    pub node: Name,
    /// `None` if the organisation was the node's first owner.
    pub from: Option<OwnershipChange>,
    /// `None` if the organisation still owns the node.
    pub until: Option<OwnershipChange>,
}

/// The moment at which a node passed from one organisation to another.
#[derive(Debug, Clone, Copy)]
pub struct OwnershipChange {
    pub at: DateTime<Utc>,
    /// The day of `at`, in the monitor's time zone.
    pub day: NaiveDate,
    /// The start of that day, and the start of the next.
    pub day_bounds: [DateTime<Utc>; 2],
}

impl OrganisationScope {
    /// Every time that a node came to this organisation or left it.
    pub fn ownership_changes(&self) -> impl Iterator<Item = (&Name, OwnershipChange)> {
        self.ownership_periods.iter().flat_map(|period| {
            let ends = period.from.into_iter().chain(period.until);
            ends.map(|change| (&period.node, change))
        })
    }
}

impl AccessScope {
    /// The organisation that the scope is limited to, or `None` for the whole network.
    pub fn organisation(&self) -> Option<&OrganisationScope> {
        match self {
            Self::Network => None,
            Self::Organisation(organisation) => Some(organisation),
        }
    }

    /// The name of that organisation.
    pub fn organisation_name(&self) -> Option<&str> {
        self.organisation()
            .map(|organisation| organisation.name.as_str())
    }

    /// When the organisation got this node from another one, if it did. The node's earlier alerts
    /// and logs are outside the scope.
    pub fn owned_since(&self, node: &Name) -> Option<DateTime<Utc>> {
        let periods = &self.organisation()?.ownership_periods;
        let current = periods
            .iter()
            .find(|period| period.node == *node && period.until.is_none())?;
        current.from.map(|change| change.at)
    }

    /// Whether the node's health, alerts, logs and settings are in the scope.
    pub fn has_node(&self, node: &Name) -> bool {
        self.organisation()
            .is_none_or(|organisation| organisation.nodes.contains(node))
    }
}
