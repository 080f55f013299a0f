//! The catalogue of shares: its search, one share's page, and the tree of categories.

use serde::Serialize;
use towpath_wire::trust::{
    CatalogueEntry, CatalogueResults, CatalogueSearch, Category, ShareListing,
};
use towpath_wire::{Name, ShareId};
use utoipa::ToSchema;

use crate::accounts::Actor;
use crate::form_fields::to_strings;
use crate::records::ShareRecord;
use crate::registry::Registry;
use crate::versions::share_version;

/// Further words of a search are ignored.
const MAX_SEARCH_WORDS: usize = 20;

/// One share in the catalogue, with what the caller can do about it.
#[derive(Serialize, ToSchema)]
pub struct ShareView {
    #[schema(value_type = Object)]
    pub entry: CatalogueEntry,
    pub groups: Vec<String>,
    /// Send this as `seen` with a change of the share.
    pub version: String,
    pub may_change: bool,
    /// The caller's nodes that may request the share, each with a place that it offers for it.
    pub places: Vec<(String, String)>,
}

/// One category in the catalogue's tree.
#[derive(Serialize, ToSchema)]
#[schema(as = Branch)]
pub struct CategoryView {
    /// The whole path, such as `weather/grids`.
    pub category: String,
    /// The last part of the path.
    pub name: String,
    /// 1 for a category at the top.
    pub depth: usize,
    /// How many shares are in this category or below it.
    pub shares: usize,
}

pub(super) fn search_for_actor(
    registry: &Registry,
    actor: &Actor,
    search: &CatalogueSearch,
    limit: usize,
) -> CatalogueResults {
    let mut entries = matching_entries(registry, visible_shares(registry, actor), search);
    CatalogueResults {
        entries: entries.by_ref().take(limit).collect(),
        has_more: entries.next().is_some(),
    }
}

pub(super) fn search_for_node(
    registry: &Registry,
    member: Option<&Name>,
    search: &CatalogueSearch,
    limit: usize,
) -> Vec<CatalogueEntry> {
    let visible = registry.shares.iter().filter(|(id, share)| {
        let may_request = || member.is_some_and(|node| registry.may_request(node, id));
        share.is_published() && (!share.needs_approval() || may_request())
    });
    matching_entries(registry, visible, search)
        .take(limit)
        .collect()
}

pub(super) fn share(registry: &Registry, actor: &Actor, id: &ShareId) -> Option<ShareView> {
    let (_, share) = visible_shares(registry, actor).find(|(visible_id, _)| *visible_id == id)?;
    let nodes = registry.nodes.iter().filter(|(name, _)| {
        registry.may_operate(actor, name) && registry.may_request(name, id) && **name != id.source
    });
    let places = nodes.flat_map(|(name, node)| {
        let fitting = node.places_for(share.listing.kind).into_iter();
        fitting.map(move |place| (name.to_string(), place.to_string()))
    });
    Some(ShareView {
        entry: entry(registry, id, share),
        groups: to_strings(
            share
                .groups
                .iter()
                .filter(|_| registry.is_in_scope(actor, &id.source)),
        ),
        version: share_version(registry, id),
        may_change: registry.may_operate(actor, &id.source),
        places: places.collect(),
    })
}

pub(super) fn categories(registry: &Registry, actor: &Actor) -> Vec<CategoryView> {
    let branch = |(category, shares): (Category, usize)| {
        let names = category.names();
        CategoryView {
            name: names.last().cloned().unwrap_or_default(),
            depth: names.len(),
            category: category.to_string(),
            shares,
        }
    };
    let shares = visible_shares(registry, actor);
    let tree = registry.category_tree(shares.map(|(_, share)| share));
    tree.into_iter()
        .filter(|(_, shares)| *shares > 0 || actor.sees_network())
        .map(branch)
        .collect()
}

/// The published shares that are open, that are the actor's own, or that one of its nodes may
/// request.
fn visible_shares<'a>(
    registry: &'a Registry,
    actor: &'a Actor,
) -> impl Iterator<Item = (&'a ShareId, &'a ShareRecord)> {
    let own_nodes = Vec::from_iter(
        registry
            .nodes
            .keys()
            .filter(|node| registry.represents(actor, node)),
    );
    registry.shares.iter().filter(move |(id, share)| {
        let may_have = || {
            actor.is_network_admin() || own_nodes.iter().any(|node| registry.may_request(node, id))
        };
        share.is_published() && (!share.needs_approval() || may_have())
    })
}

/// The entries of those shares that match the search.
fn matching_entries<'a>(
    registry: &'a Registry,
    shares: impl Iterator<Item = (&'a ShareId, &'a ShareRecord)>,
    search: &'a CatalogueSearch,
) -> impl Iterator<Item = CatalogueEntry> {
    let words = Vec::from_iter(
        search
            .text
            .split_whitespace()
            .take(MAX_SEARCH_WORDS)
            .map(str::to_lowercase),
    );
    let shares = shares.filter(|(id, share)| {
        search.after.as_ref().is_none_or(|after| *id > after)
            && search.node.as_ref().is_none_or(|node| id.source == *node)
            && search.since.is_none_or(|since| share.updated_at >= since)
            && search.until.is_none_or(|until| share.updated_at < until)
    });
    let entries = shares.map(|(id, share)| entry(registry, id, share));
    entries.filter(move |entry| {
        let category = entry.listing.about.category.as_ref();
        let is_in = |wanted| category.is_some_and(|category| category.is_within(wanted));
        search.category.as_ref().is_none_or(is_in) && contains_all(entry, &words)
    })
}

/// A word matches any part of the text, because Chinese has no spaces between its words.
fn contains_all(entry: &CatalogueEntry, lowercase_words: &[String]) -> bool {
    if lowercase_words.is_empty() {
        return true;
    }
    let text = searchable_text(entry);
    lowercase_words.iter().all(|word| text.contains(word))
}

/// Everything in an entry that a search looks at, in lower case.
fn searchable_text(entry: &CatalogueEntry) -> String {
    let listing = &entry.listing;
    let about = &listing.about;
    let mut parts = vec![
        entry.share.to_string(),
        entry.organisation.clone(),
        about.title.clone(),
        about.description.clone(),
    ];
    parts.extend(about.category.as_ref().map(Category::to_string));
    for (name, value) in &about.metadata {
        parts.extend([name.clone(), value.clone()]);
    }
    parts.extend(listing.patterns.iter().cloned());
    for (table, columns) in &listing.tables {
        parts.extend(columns.iter().map(|(name, _)| name.clone()));
        parts.push(table.clone());
    }
    parts.join("\n").to_lowercase()
}

fn entry(registry: &Registry, id: &ShareId, share: &ShareRecord) -> CatalogueEntry {
    let (organisation, contact) = registry
        .nodes
        .get(&id.source)
        .map(|node| (node.organisation.clone(), node.contact.clone()))
        .unwrap_or_default();
    let listing = ShareListing {
        about: share.description(),
        ..share.listing.clone()
    };
    CatalogueEntry {
        share: id.clone(),
        organisation,
        contact,
        updated_at: share.updated_at,
        listing,
        request: None,
        history: Vec::new(),
    }
}
