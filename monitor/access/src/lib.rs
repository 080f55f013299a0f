//! Who may see which part of the network. The registry knows that, and the ledger and the alerts
//! apply it. This crate holds the two types in which it passes between them, and does no IO.
//!
//! Start with [`AccessScope`], which limits what one request may read and change. [`RegistryFacts`]
//! tells the ledger whose each record is, while the ledger writes it.

mod registry_facts;
mod scope;

pub use registry_facts::RegistryFacts;
pub use scope::{AccessScope, NodeOwners, OrganisationScope, OwnershipChange, OwnershipPeriod};
