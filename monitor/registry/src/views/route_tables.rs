//! The central route tables, as people see them.

use towpath_wire::Address;

use crate::accounts::Actor;
use crate::form_fields::to_strings;
use crate::registry::Registry;
use crate::route_history::rule_count;
use crate::versions::routes_version;

/// The current version of a route table.
pub struct RouteTableView {
    pub name: String,
    pub csv: String,
    pub version: String,
    /// The nodes in the reader's scope whose mailboxes use it.
    pub used_by: Vec<String>,
}

impl RouteTableView {
    pub fn rule_count(&self) -> usize {
        rule_count(&self.csv)
    }
}

pub(super) fn list(registry: &Registry, actor: &Actor) -> Vec<RouteTableView> {
    let tables = registry.routes.iter().filter_map(|(name, csv)| {
        let used_by = to_strings(
            registry
                .route_table_users(name)
                .filter(|node| registry.is_in_scope(actor, node)),
        );
        (actor.sees_network() || !used_by.is_empty()).then(|| RouteTableView {
            name: name.to_string(),
            csv: csv.clone(),
            version: routes_version(registry, name),
            used_by,
        })
    });
    tables.collect()
}

pub(super) fn sender_addresses(
    registry: &Registry,
    actor: &Actor,
    sender: Address,
) -> Vec<Address> {
    let nodes = registry.nodes.iter().filter(|(name, node)| {
        registry.is_in_scope(actor, name)
            && node
                .member
                .as_ref()
                .is_some_and(|member| member.addresses.contains(&sender))
    });
    let mailbox = nodes
        .flat_map(|(_, node)| &node.mailboxes)
        .find(|mailbox| mailbox.addresses.contains(&sender));
    mailbox.map_or(vec![sender.clone()], |mailbox| mailbox.addresses.clone())
}
