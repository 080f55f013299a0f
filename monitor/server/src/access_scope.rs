//! What an account may see and change. Whatever the console reads or changes takes an [`AccessScope`].

use std::{collections::BTreeSet, sync::Arc};

use chrono::{DateTime, NaiveDate, Utc};
use towpath_wire::{Address, Name, ShareId};

#[derive(Debug, Clone)]
pub(crate) enum AccessScope {
    /// For an account without an organisation, and for the monitor's own work.
    Network,
    Organisation(Arc<Organisation>),
}

/// An organisation's part of the network, as the register had it when the request began.
#[derive(Debug)]
pub(crate) struct Organisation {
    pub(crate) name: String,
    pub(crate) nodes: BTreeSet<Name>,
    /// The shares of other organisations that one of its nodes subscribes to, and is allowed to have now.
    pub(crate) subscribed: BTreeSet<ShareId>,
    /// The producers of those shares, and the nodes that receive one of its own now.
    pub(crate) partners: BTreeSet<Name>,
    /// The addresses of its nodes' mailboxes, with their aliases.
    pub(crate) addresses: BTreeSet<Address>,
    /// Of a node that has changed hands, it sees only the records of these times.
    pub(crate) moved: Vec<Tenure>,
}

/// A time in which a node was an organisation's.
#[derive(Debug)]
pub(crate) struct Tenure {
    pub(crate) node: Name,
    pub(crate) from: Option<Move>,
    pub(crate) until: Option<Move>,
}

/// When a node changed hands.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Move {
    pub(crate) at: DateTime<Utc>,
    /// In the monitor's zone.
    pub(crate) day: NaiveDate,
    /// When that day began, and when the next did.
    pub(crate) day_bounds: [DateTime<Utc>; 2],
}

impl Organisation {
    /// Each arrival and each departure of a node.
    pub(crate) fn moves(&self) -> impl Iterator<Item = (&Name, Move)> {
        self.moved.iter().flat_map(|one| {
            one.from
                .into_iter()
                .chain(one.until)
                .map(|end| (&one.node, end))
        })
    }
}

impl AccessScope {
    /// `None` for the whole network.
    pub(crate) fn organisation(&self) -> Option<&Organisation> {
        match self {
            Self::Network => None,
            Self::Organisation(organisation) => Some(organisation),
        }
    }

    /// When a node of the organisation came from another, if it did. Its earlier alerts and logs are not in the scope.
    pub(crate) fn has_node_since(&self, node: &Name) -> Option<DateTime<Utc>> {
        let current = self
            .organisation()?
            .moved
            .iter()
            .find(|one| one.node == *node && one.until.is_none());
        current?.from.map(|arrival| arrival.at)
    }

    /// Whether the node's health, alerts, logs and settings are in the scope.
    pub(crate) fn has_node(&self, node: &Name) -> bool {
        self.organisation()
            .is_none_or(|organisation| organisation.nodes.contains(node))
    }
}
