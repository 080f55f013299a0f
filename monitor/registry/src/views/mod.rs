//! The registry as each person may see it. The console has no other way to read it.
//!
//! Every view takes an [`Actor`], and leaves out what that actor may not see. [`RegistrySnapshot`]
//! lists the views, and each is built in a file of its own.

mod access_scope;
mod catalogue;
mod members;
mod requests;
mod rights;
mod route_tables;
mod suggestions;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

pub use catalogue::{CategoryView, ShareView};
use chrono::{DateTime, Utc};
pub use members::MemberView;
pub use requests::RequestView;
pub use rights::RightView;
pub use route_tables::RouteTableView;
pub use suggestions::NameSuggestions;
use towpath_access::AccessScope;
use towpath_wire::trust::{CatalogueEntry, CatalogueResults, CatalogueSearch};
use towpath_wire::{Address, Name, ShareId};

use super::registry::Registry;
use crate::accounts::Actor;

/// The registry as of one commit. Later changes do not affect it.
pub struct RegistrySnapshot(Arc<Registry>);

impl Deref for RegistrySnapshot {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        &self.0
    }
}

impl AsRef<Registry> for RegistrySnapshot {
    fn as_ref(&self) -> &Registry {
        &self.0
    }
}

impl RegistrySnapshot {
    pub(super) fn new(registry: Arc<Registry>) -> Self {
        Self(registry)
    }

    /// Whether both snapshots are of the same commit.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The part of the ledger, the alerts and the settings that the actor may reach.
    pub fn access_scope(&self, actor: &Actor) -> AccessScope {
        access_scope::of_actor(self, actor)
    }

    /// The scope that every account of this organisation has.
    pub fn organisation_scope(&self, organisation: &str) -> AccessScope {
        self.access_scope(&Actor::admin_of(organisation))
    }

    /// The nodes in the actor's scope.
    pub fn member_views(&self, actor: &Actor, now: DateTime<Utc>) -> Vec<MemberView> {
        members::list(self, actor, now)
    }

    /// The organisations of the nodes in the actor's scope.
    pub fn organisations(&self, actor: &Actor) -> BTreeSet<String> {
        members::organisations(self, actor)
    }

    /// Searches the shares that the actor may see.
    pub fn catalogue(
        &self,
        actor: &Actor,
        search: &CatalogueSearch,
        limit: usize,
    ) -> CatalogueResults {
        catalogue::search_for_actor(self, actor, search, limit)
    }

    /// Searches the shares that a member may request, or the open shares if `member` is `None`.
    pub(super) fn catalogue_for_node(
        &self,
        member: Option<&Name>,
        search: &CatalogueSearch,
        limit: usize,
    ) -> Vec<CatalogueEntry> {
        catalogue::search_for_node(self, member, search, limit)
    }

    /// One share, if the actor may see it.
    pub fn share_view(&self, actor: &Actor, id: &ShareId) -> Option<ShareView> {
        catalogue::share(self, actor, id)
    }

    /// The tree of categories. An organisation sees only the categories of the shares that it sees.
    pub fn category_views(&self, actor: &Actor) -> Vec<CategoryView> {
        catalogue::categories(self, actor)
    }

    /// The requests to or from the actor's organisation, for all shares or `only` one. Those that
    /// await approval come first, and then the most recently changed.
    pub fn request_views(&self, actor: &Actor, only: Option<&ShareId>) -> Vec<RequestView> {
        requests::list(self, actor, only)
    }

    /// How many requests await a decision by the actor's organisation.
    pub fn requests_awaiting_decision(&self, actor: &Actor) -> usize {
        requests::awaiting_decision(self, actor)
    }

    /// The rights to the shares of the actor's organisation.
    pub fn right_views(&self, actor: &Actor) -> Vec<RightView> {
        rights::list(self, actor)
    }

    /// The route tables. An organisation sees only those that its own mailboxes use.
    pub fn route_tables(&self, actor: &Actor) -> Vec<RouteTableView> {
        route_tables::list(self, actor)
    }

    /// The address and the aliases of the mailbox that has the address `sender`. If the actor may
    /// not see that mailbox, the result is `sender` alone.
    pub fn sender_addresses(&self, actor: &Actor, sender: Address) -> Vec<Address> {
        route_tables::sender_addresses(self, actor, sender)
    }

    /// The names that a form can offer to the actor.
    pub fn suggestions(&self, actor: &Actor) -> NameSuggestions {
        suggestions::collect(self, actor)
    }
}
