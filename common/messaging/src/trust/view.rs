//! A snapshot of what the monitor has last told a node.

use std::collections::HashMap;
use std::sync::Arc;

use towpath_wire::mail::{DeliveryProbe, LetterBatch};
use towpath_wire::trust::{Directory, NodeGrants, SignedDirectory};
use towpath_wire::{Address, Body, Cause, Message, Name, ShareId, cause};

/// The directory, and this node's own grants. All is empty on a node that has joined no monitor.
#[derive(Clone, Default)]
pub struct DirectoryView {
    pub directory: Arc<Directory>,
    /// The directory as it was received. This is `None` until the first one has come.
    pub signed: Option<SignedDirectory>,
    pub grants: NodeGrants,
    mailbox_owners: Arc<HashMap<Address, Name>>,
}

impl DirectoryView {
    pub(super) fn new(
        directory: Directory,
        signed: Option<SignedDirectory>,
        grants: NodeGrants,
    ) -> Self {
        let mut mailbox_owners = HashMap::new();
        for (name, member) in &directory.members {
            for address in &member.addresses {
                mailbox_owners.insert(address.clone(), name.clone());
            }
        }
        Self {
            directory: directory.into(),
            signed,
            grants,
            mailbox_owners: mailbox_owners.into(),
        }
    }

    /// The joined node that has a mailbox with this address.
    pub fn owner(&self, address: &Address) -> Option<&Name> {
        self.mailbox_owners.get(address)
    }

    /// Whether `node` belongs to an organisation, and `viewer` does not belong to that one.
    pub fn is_foreign_to(&self, node: &Name, viewer: &Name) -> bool {
        let organisation = |name| Some(&self.directory.members.get(name)?.organisation);
        organisation(node)
            .is_some_and(|theirs| !theirs.is_empty() && organisation(viewer) != Some(theirs))
    }

    /// Whether the share needs an approval that the node does not have.
    pub fn lacks_approval(&self, share: &ShareId, node: &Name) -> bool {
        self.directory.shares.contains_key(share) && !self.directory.allows(share, node)
    }

    /// Describes the forgery, if the message speaks for a mailbox that belongs to another node than
    /// its sender.
    pub fn impersonation(&self, message: &Message) -> Option<Cause> {
        let address = match &message.body {
            Body::Letters(LetterBatch { route: line, .. })
            | Body::DeliveryProbe(DeliveryProbe { route: line, .. }) => &line.from,
            Body::LetterReceipts(receipts) => &receipts.route.address,
            Body::Trails(trails) => &trails.from,
            _ => return None,
        };
        let owner = self
            .owner(address)
            .filter(|owner| **owner != message.source)?;
        Some(cause!(
            "letter-in-others-name",
            "{node} has written in the name of {address}, which is a mailbox of {owner}",
            node = message.source,
            address,
            owner
        ))
    }
}
