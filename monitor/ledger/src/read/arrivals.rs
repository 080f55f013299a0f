//! Finds the items that meet an expectation, which is a rule about data that must arrive.

use std::collections::HashSet;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_config::ExpectationConfig;
use towpath_wire::{Name, RelPath, Selector};

use super::relays::{self, RelayHop};
use super::scoped_db::ScopedDb;
use crate::db::{MAX_LIST_LENGTH, Sql, sql};

/// The items that an expectation waits for.
pub struct ExpectedArrivals<'a> {
    pub expectation: &'a ExpectationConfig,
    /// The expectation's pattern of files, with the date filled in.
    pub files: Option<Selector>,
    /// Items from before this time do not count.
    pub since: DateTime<Utc>,
}

#[derive(Deserialize)]
struct ArrivedItem {
    #[serde(flatten)]
    hop: RelayHop,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    path: String,
}

/// Where the items that an expectation is about are found.
#[derive(Clone, Copy)]
enum ArrivalSource {
    /// The items of the expectation's own share.
    Share,
    /// The batches in which relays pass on rows of the share.
    RelayedRows,
}

impl ExpectedArrivals<'_> {
    fn sources(&self) -> &'static [ArrivalSource] {
        let may_be_rows = self.expectation.at.is_some() && self.files.is_none();
        if may_be_rows {
            &[ArrivalSource::Share, ArrivalSource::RelayedRows]
        } else {
            &[ArrivalSource::Share]
        }
    }

    /// Returns the query for the items from the id `first` up to, but not including, `before`,
    /// newest first.
    fn query(&self, source: ArrivalSource, [first, before]: [i64; 2], limit: i64) -> Sql {
        let from = match source {
            ArrivalSource::Share => {
                "{items by items_by_share as found}
                WHERE share = ? AND id >= ? AND id < ?"
            }
            ArrivalSource::RelayedRows => {
                "{relayed as link} CROSS JOIN {items as found}
                WHERE link.share = ? AND link.seq = 0 AND link.item >= ? AND link.item < ?
                AND id = link.item"
            }
        };
        // A first load brings rows to a node, but does not show that the source has new ones. So it
        // counts only if the expectation names a node.
        let ops = match self.expectation.at {
            Some(_) => "AND (op IN ('put', 'rows', 'compare') OR (op = 'load' AND size > 0))",
            None => "AND op IN ('put', 'rows', 'compare')",
        };
        let table = self.expectation.table.as_ref();
        sql!("SELECT id, found.share, found.seq, blake3, at, path FROM")
            .append([sql!(
                from,
                self.expectation.share.to_string(),
                first,
                before
            )])
            .append([sql!(ops)])
            .append(table.map(|table| sql!("AND lower(path) = ?", table.to_lowercase())))
            .append([sql!("ORDER BY id DESC LIMIT ?", limit)])
    }

    fn selects(&self, path: &str) -> bool {
        self.files
            .as_ref()
            .is_none_or(|files| RelPath::new(path).is_ok_and(|path| files.selects(&path)))
    }
}

/// Returns the time of the newest arrival from any source.
pub(super) async fn last_arrival(
    db: ScopedDb<'_>,
    wanted: &ExpectedArrivals<'_>,
) -> Result<Option<DateTime<Utc>>> {
    let mut last = None;
    for source in wanted.sources() {
        let newest = |arrival: ArrivedItem| {
            last = last.max(Some(arrival.at));
            false
        };
        visit_arrivals(db, wanted, *source, newest).await?;
    }
    Ok(last)
}

/// Counts the different paths that have arrived, up to `enough`. It keeps only their hashes, to
/// bound its memory.
pub(super) async fn count_arrivals(
    db: ScopedDb<'_>,
    wanted: &ExpectedArrivals<'_>,
    enough: u32,
) -> Result<u32> {
    let mut paths = HashSet::new();
    for source in wanted.sources() {
        let count = |arrival: ArrivedItem| {
            paths.insert(towpath_wire::Hash::of(arrival.path.as_bytes()).0);
            paths.len() < enough as usize
        };
        visit_arrivals(db, wanted, *source, count).await?;
    }
    Ok(enough.min(paths.len() as u32))
}

/// Calls `visit` for each arrival, newest first, until it returns false. The pages start small,
/// because the first arrival is often enough.
async fn visit_arrivals(
    db: ScopedDb<'_>,
    wanted: &ExpectedArrivals<'_>,
    source: ArrivalSource,
    mut visit: impl FnMut(ArrivedItem) -> bool,
) -> Result<()> {
    let Some(first) = db.first_item_from(wanted.since).await? else {
        return Ok(());
    };
    let mut before = i64::MAX;
    let mut limit = 8;
    loop {
        let mut page: Vec<ArrivedItem> = db
            .rows(wanted.query(source, [first, before], limit))
            .await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        before = last.hop.id;
        page.retain(|arrival| wanted.selects(&arrival.path));
        if let Some(node) = &wanted.expectation.at {
            let hops = page.iter().map(|arrival| arrival.hop.clone()).collect();
            let arrived = arrived_at(db, node, hops).await?;
            page.retain(|arrival| arrived.contains(&arrival.hop.id));
        }
        if !page.into_iter().all(&mut visit) {
            return Ok(());
        }
        limit = 4096.min(limit * 8);
    }
}

/// Returns the ids of those items that the node has, directly or through relays.
async fn arrived_at(
    db: ScopedDb<'_>,
    node: &Name,
    mut items: Vec<RelayHop>,
) -> Result<HashSet<i64>> {
    let mut arrived = saved_by(db, node, items.iter().map(|item| item.id).collect()).await?;
    items.retain(|item| item.blake3.is_some() && !arrived.contains(&item.id));
    let relayed = relays::downstream(db, items).await?;
    let saved = saved_by(db, node, relayed.iter().map(|(_, hop)| hop.id).collect()).await?;
    arrived.extend(
        relayed
            .iter()
            .filter(|(_, hop)| saved.contains(&hop.id))
            .map(|(origin, _)| *origin),
    );
    Ok(arrived)
}

/// Returns the ids of those items that the node has saved. A batch counts if any of its rows is
/// saved.
async fn saved_by(db: ScopedDb<'_>, node: &Name, items: Vec<i64>) -> Result<HashSet<i64>> {
    let mut saved = HashSet::new();
    for chunk in items.chunks(MAX_LIST_LENGTH) {
        let text = "SELECT item FROM {deliveries}
            WHERE node = ? AND (outcome IN ('saved', 'unchanged') OR rows_saved > 0) AND item IN";
        let query = sql!(text, node).append([Sql::list(chunk.iter().copied())]);
        saved.extend(db.numbers(query).await?);
    }
    Ok(saved)
}
