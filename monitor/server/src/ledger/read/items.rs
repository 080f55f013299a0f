//! Finds items, newest first, in a time that does not grow with the ledger.
//!
//! A search walks down one index in windows. When its time is up it returns what it has, and where to go on.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use serde::{Deserialize, Serialize};
use towpath_wire::{Name, ShareId};
use utoipa::ToSchema;

use super::{LedgerView, like};
use crate::ledger::{
    Time, cut,
    db::{Sql, sql},
};

/// No new window is begun after this.
const BUDGET: Duration = Duration::from_millis(80);
const WINDOWS: [i64; 2] = [200, 8000];
/// If more items than this have a start in common, sorting them would take too long.
const MOST_SORTED: i64 = 100_000;
const SORTED_AT_ONCE: usize = 500;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Item {
    pub(crate) id: i64,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) share: String,
    pub(crate) seq: u64,
    /// put, remove, rows, or load for the first load of a table.
    pub(crate) op: String,
    /// For rows, the table.
    pub(crate) path: String,
    /// In bytes, or in rows.
    pub(crate) size: u64,
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) mtime: Option<Time>,
    pub(crate) blake3: Option<String>,
    /// False while only a receipt has told of it.
    #[serde(deserialize_with = "flag")]
    pub(crate) is_announced: bool,
    /// When it was announced, if a receipt was recorded first and gave it its `at`.
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) announced_at: Option<Time>,
    #[serde(default)]
    pub(crate) deliveries: Vec<Delivery>,
    /// The subscriptions to its share that have sent no receipt for it.
    #[serde(default)]
    pub(crate) lacking: Vec<Lacking>,
}

fn flag<'de, D: serde::Deserializer<'de>>(number: D) -> Result<bool, D::Error> {
    Ok(i64::deserialize(number)? != 0)
}

impl Item {
    pub(crate) fn announced(&self) -> Time {
        self.announced_at.unwrap_or(self.at)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Lacking {
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// waiting, skipped, superseded or `no receipt`.
    pub(crate) state: String,
    pub(crate) why: String,
    /// It is not waiting for it. That does not mean that it has it.
    pub(crate) is_settled: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Delivery {
    #[serde(skip_serializing)]
    #[schema(ignore)]
    pub(crate) item: i64,
    pub(crate) node: String,
    pub(crate) subscription: String,
    /// saved, unchanged, superseded, skipped, loading, retrying, parked or dropped.
    pub(crate) outcome: String,
    #[serde(deserialize_with = "ts_milliseconds::deserialize")]
    #[schema(value_type = String, format = DateTime)]
    pub(crate) at: Time,
    pub(crate) failures: u64,
    /// When it first failed.
    #[serde(deserialize_with = "ts_milliseconds_option::deserialize")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) failed_at: Option<Time>,
    /// Why it last failed.
    pub(crate) reason: Option<String>,
    /// Of a batch or a first load: the rows that the target has, and those that it still refuses.
    pub(crate) rows_saved: Option<u64>,
    pub(crate) rows_refused: Option<u64>,
}

#[derive(Default, Clone)]
pub(crate) struct ItemSearch {
    /// The start of a path or of its last name. `*` is anything.
    pub(crate) text: Option<String>,
    pub(crate) share: Option<ShareId>,
    pub(crate) node: Option<Name>,
    /// With `node` and no `outcome`: the items of these shares are found too, whether the node has them or not.
    pub(crate) shares_of_node: Vec<ShareId>,
    pub(crate) outcome: Option<String>,
    pub(crate) since: Option<Time>,
    pub(crate) until: Option<Time>,
    pub(crate) before: Option<i64>,
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub(crate) struct Found {
    pub(crate) items: Vec<Item>,
    /// There may be older ones, even if `items` is short. Ask again with this as `before`.
    pub(crate) before: Option<i64>,
}

impl Delivery {
    /// Whether the destination shows the change.
    pub(crate) fn has_arrived(&self) -> bool {
        matches!(self.outcome.as_str(), "saved" | "unchanged")
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.outcome.as_str(), "retrying" | "parked")
    }
}

/// The ids that a search walks down.
enum Walk {
    /// The items whose name starts in a way, and those whose path does.
    Named([Sql; 2]),
    /// A column of ids, and the table and condition that it is in order under.
    Index(&'static str, Sql),
}

impl ItemSearch {
    /// The shares whose items match `node` without a delivery.
    fn subscribed(&self) -> &[ShareId] {
        if self.outcome.is_none() { &self.shares_of_node } else { &[] }
    }

    fn conditions(&self) -> Sql {
        let text = self.text.as_deref().map(|text| {
            let start = like(text) + "%";
            sql!("AND (lower(path) LIKE ? ESCAPE '!' OR name_key LIKE ? ESCAPE '!')", &start, &start)
        });
        let delivered = (self.node.is_some() || self.outcome.is_some()).then(|| {
            // As a count it is looked up for each item. MariaDB would turn EXISTS into a join that starts at the wrong end.
            sql!("AND (share IN")
                .then([Sql::list(self.subscribed().iter().map(ToString::to_string))])
                .then([sql!("OR (SELECT count(*) FROM {deliveries} WHERE item = id")])
                .then(self.node.as_ref().map(|node| sql!("AND node = ?", node)))
                .then(self.outcome.as_ref().map(|outcome| sql!("AND outcome = ?", outcome)))
                .then([sql!(") > 0)")])
        });
        let share = self.share.as_ref().map(|share| sql!("AND coalesce(share, '') = ?", share.to_string()));
        Sql::default().then(text).then(share).then(delivered)
    }

    async fn walk(&self, view: &LedgerView<'_>) -> Result<Walk> {
        let start =
            self.text.as_deref().and_then(|text| text.split('*').next()).filter(|start| !start.is_empty());
        if let Some(start) = start.map(|start| cut(&start.to_lowercase(), 100)) {
            let keys = [
                "SELECT id FROM {items by items_by_name} WHERE name_key BETWEEN ? AND ?",
                "SELECT id FROM {items by items_by_path} WHERE path_key BETWEEN ? AND ?",
            ];
            let named = keys.map(|within| sql!(within, &start, format!("{start}{}", char::MAX)));
            let beyond = |ids: &Sql| view.number(ids.clone().then([sql!("LIMIT 1 OFFSET ?", MOST_SORTED)]));
            if tokio::try_join!(beyond(&named[0]), beyond(&named[1]))? == (None, None) {
                return Ok(Walk::Named(named));
            }
        }
        Ok(match (&self.outcome, &self.node, &self.share) {
            (Some(outcome), ..) if outcome != "saved" => {
                Walk::Index("item", sql!("{deliveries by deliveries_by_outcome} WHERE outcome = ?", outcome))
            }
            (_, Some(node), _) if self.subscribed().is_empty() => {
                Walk::Index("item", sql!("{deliveries by deliveries_by_node} WHERE node = ?", node))
            }
            (.., Some(share)) => {
                Walk::Index("id", sql!("{items by items_by_share} WHERE share = ?", share.to_string()))
            }
            _ => Walk::Index("id", sql!("{items} WHERE 1 = 1")),
        })
    }
}

impl Walk {
    /// A query for the items of the next window below `high`, and the window's lowest id. `None` is the last window.
    async fn window(
        &self,
        view: &LedgerView<'_>,
        [low, high]: [i64; 2],
        size: i64,
    ) -> Result<(Sql, Option<i64>)> {
        match self {
            Self::Named([names, paths]) => {
                let newest = sql!(
                    "AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
                    low,
                    high - 1,
                    SORTED_AT_ONCE as i64
                );
                let newest = |ids: &Sql| view.numbers(ids.clone().then([newest.clone()]));
                let (names, paths) = tokio::try_join!(newest(names), newest(paths))?;
                let ids = Vec::from_iter(
                    BTreeSet::from_iter([names, paths].concat()).into_iter().rev().take(SORTED_AT_ONCE),
                );
                let end = ids.get(SORTED_AT_ONCE - 1).copied();
                Ok((sql!("SELECT * FROM {items} WHERE id IN").then([Sql::list(ids)]), end))
            }
            Self::Index(id, source) => {
                let between = |low| [sql!("AND"), sql!(id), sql!("BETWEEN ? AND ?", low, high - 1)];
                let ids = |select, low| {
                    sql!(select).then([sql!(id), sql!("AS found FROM"), source.clone()]).then(between(low))
                };
                let end = view
                    .number(ids("SELECT", low).then([sql!("ORDER BY 1 DESC LIMIT 1 OFFSET ?", size)]))
                    .await?;
                let ids = ids("SELECT DISTINCT", end.unwrap_or(low));
                Ok((
                    sql!("SELECT items.* FROM (")
                        .then([ids, sql!(") AS walked CROSS JOIN {items} WHERE id = found")]),
                    end,
                ))
            }
        }
    }
}

impl LedgerView<'_> {
    pub(crate) async fn search(&self, search: &ItemSearch, limit: usize) -> Result<Found> {
        let began = Instant::now();
        let first_from = async |time: Option<Time>| match time {
            Some(time) => self.first_item_from(time).await.map(|id| Some(id.unwrap_or(i64::MAX))),
            None => Ok(None),
        };
        let low = first_from(search.since).await?.unwrap_or(0);
        let high =
            first_from(search.until).await?.into_iter().chain(search.before).min().unwrap_or(i64::MAX).max(0);
        let (walk, mut size) = (search.walk(self).await?, WINDOWS[0]);
        let mut found = Found { items: Vec::new(), before: Some(high) };
        while let Some(high) = found
            .before
            .filter(|_| found.items.len() < limit && (size == WINDOWS[0] || began.elapsed() < BUDGET))
        {
            let (window, end) = walk.window(self, [low, high], size).await?;
            let room = (limit - found.items.len()) as i64;
            found.items.extend(
                self.rows(window.then([search.conditions(), sql!("ORDER BY id DESC LIMIT ?", room)])).await?,
            );
            found.before =
                if found.items.len() == limit { found.items.last().map(|item| item.id) } else { end };
            size = WINDOWS[1].min(size * 4);
        }
        with_deliveries(self, &mut found.items).await.map(|()| found)
    }

    /// The item, and then the other changes of its path, newest first.
    pub(crate) async fn item(&self, id: i64) -> Result<Option<(Item, Vec<Item>)>> {
        let Some(item) = self.rows::<Item>(sql!("SELECT * FROM {items} WHERE id = ?", id)).await?.pop()
        else {
            return Ok(None);
        };
        let others = sql!("SELECT * FROM {items by items_by_path}").then([sql!(
            "WHERE path_key = ? AND path = ? AND share = ? AND id <> ? ORDER BY id DESC LIMIT 20",
            cut(&item.path.to_lowercase(), 100),
            &item.path,
            &item.share,
            id
        )]);
        let mut all = [vec![item], self.rows(others).await?].concat();
        with_deliveries(self, &mut all).await?;
        Ok(Some((all.remove(0), all)))
    }
}

async fn with_deliveries(view: &LedgerView<'_>, items: &mut [Item]) -> Result<()> {
    let ids = Sql::list(items.iter().map(|item| item.id));
    let query = sql!("SELECT * FROM {deliveries} WHERE item IN").then([ids, sql!("ORDER BY item, node")]);
    for delivery in view.rows::<Delivery>(query).await? {
        if let Some(item) = items.iter_mut().find(|item| item.id == delivery.item) {
            item.deliveries.push(delivery);
        }
    }
    Ok(())
}
