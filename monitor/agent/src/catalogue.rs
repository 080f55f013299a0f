//! Searches the monitor's catalogue of shares.

use anyhow::{Result, bail};
use towpath_node::Node;
use towpath_wire::trust::{CatalogueEntry, CatalogueSearch};
use towpath_wire::{Body, cause};

use crate::request::{quote_refusal, request_monitor};

/// Returns the shares that match `search`, of those that this node may have or request. It fetches
/// all pages of the result.
pub async fn search_catalogue(
    node: &Node,
    mut search: CatalogueSearch,
) -> Result<Vec<CatalogueEntry>> {
    let mut all = Vec::new();
    loop {
        let page = match request_monitor(node, Body::CatalogueSearch(search.clone())).await? {
            Body::Catalogue(page) => page,
            Body::Refusal(refusal) => bail!(quote_refusal(&refusal)),
            _ => bail!(cause!(
                "monitor-answer-unknown",
                "the monitor gave an answer that this release cannot read"
            )),
        };
        let last = page.entries.last().map(|entry| entry.share.clone());
        all.extend(page.entries);
        // A page that makes no progress also ends the search, so that it cannot go on forever.
        if !page.has_more || last <= search.after {
            return Ok(all);
        }
        search.after = last;
    }
}
