//! What the ledger needs to know of organisations and approvals. The monitor's registry has it.
//!
//! A *handover* is the moment at which a node passes from one organisation to another. The records
//! from before it stay with the previous organisation, so the ledger splits what would span it.

use chrono::{DateTime, Utc};
use towpath_wire::{Name, ShareId};

/// A snapshot of who owns each node, and of who may receive each share.
pub trait RegistryFacts: Send + Sync {
    /// Returns every handover of every node.
    fn handovers(&self) -> Vec<(&Name, DateTime<Utc>)>;

    /// Returns the time of the node's last handover in a millisecond earlier than `before`.
    fn last_handover(&self, node: &str, before: DateTime<Utc>) -> Option<DateTime<Utc>>;

    /// Returns the organisation that owned the node at that time.
    fn organisation_at(&self, node: &Name, at: DateTime<Utc>) -> &str;

    /// Returns whether the node may receive the share now.
    fn receives(&self, node: &Name, share: &ShareId) -> bool;

    /// Returns whether the node has been approved for the share at any time.
    fn was_ever_approved(&self, share: &ShareId, node: &Name) -> bool;

    /// Returns whether a share that needs approval now was still open to all at `at`, or later.
    fn was_open_since(&self, share: &ShareId, at: DateTime<Utc>) -> bool;
}
