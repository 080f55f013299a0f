//! What an account may see and change. Whatever the console reads or changes takes an [`AccessScope`].

use std::{collections::BTreeSet, sync::Arc};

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
    /// The addresses of its nodes' mailboxes, with their aliases.
    pub(crate) addresses: BTreeSet<Address>,
}

impl AccessScope {
    /// `None` for the whole network.
    pub(crate) fn organisation(&self) -> Option<&Organisation> {
        match self {
            Self::Network => None,
            Self::Organisation(organisation) => Some(organisation),
        }
    }

    /// Whether the node's health, alerts, logs and settings are in the scope.
    pub(crate) fn has_node(&self, node: &Name) -> bool {
        self.organisation().is_none_or(|organisation| organisation.nodes.contains(node))
    }
}
