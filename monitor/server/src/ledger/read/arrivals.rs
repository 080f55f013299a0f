//! What has come of the data that is expected.

use std::collections::HashSet;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::Deserialize;
use towpath_config::Expectation;
use towpath_wire::{RelPath, Selector};

use super::LedgerView;
use crate::ledger::{Time, db::sql};

pub(crate) struct Arrivals<'a> {
    pub(crate) expectation: &'a Expectation,
    /// Its pattern, with the date filled in.
    pub(crate) files: Option<Selector>,
    pub(crate) since: Time,
}

#[derive(Deserialize)]
struct Arrival {
    id: i64,
    #[serde(with = "ts_milliseconds")]
    at: Time,
    path: String,
}

impl LedgerView<'_> {
    pub(crate) async fn last_arrival(&self, wanted: &Arrivals<'_>) -> Result<Option<Time>> {
        let mut last = None;
        self.each_arrival(wanted, |arrival| last.replace(arrival.at).is_some()).await.map(|()| last)
    }

    /// How many different paths came, up to `enough`.
    pub(crate) async fn count_arrivals(&self, wanted: &Arrivals<'_>, enough: u32) -> Result<u32> {
        let mut paths = HashSet::new();
        let count = |arrival: Arrival| {
            paths.insert(towpath_wire::Hash::of(arrival.path.as_bytes()).0);
            paths.len() < enough as usize
        };
        self.each_arrival(wanted, count).await.map(|()| paths.len() as u32)
    }

    /// Newest first, for as long as `each` returns true.
    async fn each_arrival(&self, wanted: &Arrivals<'_>, mut each: impl FnMut(Arrival) -> bool) -> Result<()> {
        let Expectation { share, at, table, .. } = wanted.expectation;
        let first = self.first_item_from(wanted.since).await?;
        let (Some(first), mut before, mut limit) = (first, i64::MAX, 8i64) else { return Ok(()) };
        loop {
            let saved = "AND (SELECT count(*) FROM {deliveries} WHERE item = id AND node = ? AND outcome IN ('saved', 'unchanged')) > 0";
            let find = sql!("SELECT id, at, path FROM {items by items_by_share}")
                .then([sql!(
                    "WHERE share = ? AND id >= ? AND id < ? AND op <> 'remove'",
                    share.to_string(),
                    first,
                    before
                )])
                .then(table.as_ref().map(|table| sql!("AND lower(path) = ?", table.to_lowercase())))
                .then(at.as_ref().map(|node| sql!(saved, node)));
            let page: Vec<Arrival> = self.rows(find.then([sql!("ORDER BY id DESC LIMIT ?", limit)])).await?;
            let Some(last) = page.last().map(|arrival| arrival.id) else { return Ok(()) };
            let is_meant = |arrival: &Arrival| {
                wanted
                    .files
                    .as_ref()
                    .is_none_or(|files| RelPath::new(&arrival.path).is_ok_and(|path| files.selects(&path)))
            };
            if !page.into_iter().filter(is_meant).all(&mut each) {
                return Ok(());
            }
            (before, limit) = (last, 4096.min(limit * 8));
        }
    }
}
