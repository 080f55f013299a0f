//! The names that exist, for forms to offer. A reader is offered only what it can see elsewhere.

use std::collections::BTreeSet;

use super::{Actor, Register, rights::RightSubject};

#[derive(Default)]
pub(crate) struct Suggestions {
    pub(crate) nodes: BTreeSet<String>,
    pub(crate) node_groups: BTreeSet<String>,
    /// Those that the reader can give rights to.
    pub(crate) shares: BTreeSet<String>,
    pub(crate) share_groups: BTreeSet<String>,
    pub(crate) places: BTreeSet<String>,
    pub(crate) organisations: BTreeSet<String>,
}

impl Register {
    pub(crate) fn organisations(&self, reader: &Actor) -> BTreeSet<String> {
        let shown = self
            .nodes
            .iter()
            .filter(|(name, _)| self.shows(reader, name));
        shown
            .map(|(_, node)| node.organisation.clone())
            .filter(|name| !name.is_empty())
            .collect()
    }

    pub(crate) fn suggestions(&self, reader: &Actor) -> Suggestions {
        let mut names = Suggestions {
            organisations: self.organisations(reader),
            ..Suggestions::default()
        };
        for (name, node) in self
            .nodes
            .iter()
            .filter(|(name, _)| self.represents(reader, name))
        {
            names.nodes.insert(name.to_string());
            names
                .node_groups
                .extend(node.groups.iter().map(ToString::to_string));
            names
                .places
                .extend(node.offers.keys().map(ToString::to_string));
        }
        for (id, share) in self
            .shares
            .iter()
            .filter(|(id, _)| self.represents(reader, &id.source))
        {
            names
                .share_groups
                .extend(share.groups.iter().map(ToString::to_string));
            if share.needs_approval() {
                names.shares.insert(id.to_string());
            }
        }
        let askers = self
            .all_requests()
            .filter(|(share, ..)| self.represents(reader, &share.source));
        names
            .nodes
            .extend(askers.map(|(_, node, _)| node.to_string()));
        for right in self
            .rights
            .iter()
            .filter(|right| self.shows_right(reader, right))
        {
            match &right.nodes {
                RightSubject::One(node) => names.nodes.insert(node.to_string()),
                all if *all == RightSubject::all() => false,
                RightSubject::Group(group) => names.node_groups.insert(group.to_string()),
            };
        }
        names
    }
}
