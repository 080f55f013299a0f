//! Follows files through relays, which are nodes that share again what they receive. A relay's
//! summary names the change that brought each file, so nothing is guessed.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use towpath_wire::MAX_RELAY_HOPS;
use utoipa::ToSchema;

use super::items::LedgerItem;
use super::scoped_db::ScopedDb;
use crate::db::{MAX_LIST_LENGTH, Sql, sql};

/// One version of a file in one share.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct RelayHop {
    pub id: i64,
    pub share: String,
    pub seq: u64,
    pub blake3: Option<String>,
}

impl From<&LedgerItem> for RelayHop {
    fn from(item: &LedgerItem) -> Self {
        Self {
            id: item.id,
            share: item.share.clone(),
            seq: item.seq,
            blake3: item.blake3.clone(),
        }
    }
}

/// An item of a relay, with the `seq` of the change that it passes on.
#[derive(Deserialize)]
struct RelayLink {
    upstream_seq: u64,
    #[serde(flatten)]
    hop: RelayHop,
}

/// Returns the items in which relays have passed the origins on, each with the id of its origin.
/// The search is breadth first, so nearer items come first.
pub(super) async fn downstream(
    db: ScopedDb<'_>,
    origins: impl IntoIterator<Item = RelayHop>,
) -> Result<Vec<(i64, RelayHop)>> {
    let mut frontier = Vec::from_iter(origins.into_iter().map(|origin| (origin.id, origin)));
    let mut seen: HashSet<i64> = frontier.iter().map(|(id, _)| *id).collect();
    let mut found = Vec::new();
    for _ in 0..MAX_RELAY_HOPS {
        let mut by_share = BTreeMap::<String, BTreeMap<u64, Vec<(i64, RelayHop)>>>::new();
        for (origin, hop) in frontier.drain(..) {
            by_share
                .entry(hop.share.clone())
                .or_default()
                .entry(hop.seq)
                .or_default()
                .push((origin, hop));
        }
        for (share, by_seq) in &by_share {
            for link in links(db, share, by_seq.keys().copied().collect()).await? {
                // A producer that has lost its state uses a `seq` again, so the hash must agree.
                let upstream = by_seq[&link.upstream_seq]
                    .iter()
                    .find(|(_, hop)| hop.blake3 == link.hop.blake3);
                if let Some((origin, _)) = upstream
                    && seen.insert(link.hop.id)
                {
                    frontier.push((*origin, link.hop));
                }
            }
        }
        found.extend(frontier.iter().cloned());
    }
    Ok(found)
}

/// Returns the items that pass on these changes of a share.
async fn links(db: ScopedDb<'_>, share: &str, seqs: Vec<u64>) -> Result<Vec<RelayLink>> {
    let mut links = Vec::new();
    for chunk in seqs.chunks(MAX_LIST_LENGTH) {
        let text = "SELECT link.seq AS upstream_seq, passed.id, passed.share, passed.seq,
            passed.blake3
            FROM {relayed as link} CROSS JOIN {items as passed}
            WHERE passed.id = link.item AND link.share = ? AND link.seq IN";
        let query = sql!(text, share).append([Sql::list(chunk.iter().copied())]);
        links.extend(db.rows(query).await?);
    }
    Ok(links)
}

/// Returns the item that a relay's item passes on.
pub(super) async fn upstream(db: ScopedDb<'_>, hop: &RelayHop) -> Result<Option<RelayHop>> {
    let text = "SELECT origin.id, origin.share, origin.seq, origin.blake3
        FROM {relayed as link} CROSS JOIN {items by items_by_seq as origin}
        WHERE link.item = ? AND origin.share = link.share AND origin.seq = link.seq
        AND origin.blake3 = ?";
    Ok(db
        .rows(sql!(text, hop.id, hop.blake3.as_ref()))
        .await?
        .pop())
}
