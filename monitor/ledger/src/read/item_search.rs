//! Finds items by any part of their paths, and by share, node, outcome and time. The search reads
//! the ledger in windows, as [`scan`] explains.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use towpath_wire::{Name, ShareId, TextPattern};
use utoipa::ToSchema;

use super::items::{LedgerItem, attach_deliveries};
use super::scan::{self, like_pattern};
use super::scoped_db::ScopedDb;
use crate::columns::truncated;
use crate::db::{Sql, sql};

/// The length of the indexed columns `path_key` and `name_key`, which hold the start of the path
/// and of the name in lower case.
const KEY_LENGTH: usize = 100;
/// With more shares than this, it is quicker to read all items than the index of each share.
const MAX_INDEXED_SHARES: usize = 16;
/// How many of the names or paths with the same start are considered for `further_back`.
const MAX_PREFIX_MATCHES: i64 = 2000;
const MAX_FURTHER_BACK: usize = 10;

/// A filter for items. All that is given must match.
#[derive(Default, Clone)]
pub struct ItemSearch {
    /// Any part of a path, as a [`TextPattern`].
    pub text: Option<String>,
    pub share: Option<ShareId>,
    /// A node that has sent a receipt for the item.
    pub node: Option<Name>,
    /// The shares to which `node` subscribes. Unless an `outcome` is given, their items match even
    /// without a receipt from that node.
    pub shares_of_node: Vec<ShareId>,
    pub outcome: Option<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
    /// Only items with a lower id match.
    pub before: Option<i64>,
}

/// One page of a search for transfers.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct FoundItems {
    pub items: Vec<LedgerItem>,
    /// If this is set, there may be older items, even if `items` is short. Send it as `before` to
    /// get them.
    pub before: Option<i64>,
    /// Set if the search ran out of time before `items` was full. It has not looked at anything
    /// older than this.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub searched_back_to: Option<DateTime<Utc>>,
    /// If the search ran out of time: some older items whose name or path starts with the text.
    /// Later pages have them in `items`.
    pub further_back: Vec<LedgerItem>,
}

/// A part of an index that has the ids of some items in order.
struct ItemIndex {
    id_column: &'static str,
    /// The table, and the condition that selects the part.
    rows: Sql,
}

impl ItemIndex {
    fn of_share(share: &ShareId) -> Self {
        Self {
            id_column: "id",
            rows: sql!(
                "{items by items_by_share} WHERE share = ?",
                share.to_string()
            ),
        }
    }

    fn of_node(node: &Name) -> Self {
        Self {
            id_column: "item",
            rows: sql!("{deliveries by deliveries_by_node} WHERE node = ?", node),
        }
    }

    fn of_outcome(outcome: &str) -> Self {
        let rows = sql!(
            "{deliveries by deliveries_by_outcome} WHERE outcome = ?",
            outcome
        );
        Self {
            id_column: "item",
            rows,
        }
    }

    /// Returns a query for the ids from `low` up to, but not including, `high`. It starts with the
    /// words in `select`.
    fn ids(&self, select: &'static str, low: i64, high: i64) -> Sql {
        let id = sql!(self.id_column);
        sql!(select)
            .append([id.clone(), sql!("AS found FROM"), self.rows.clone()])
            .append([sql!("AND"), id, sql!("BETWEEN ? AND ?", low, high - 1)])
    }
}

impl ItemSearch {
    /// Returns the shares whose items match `node` without a delivery.
    fn subscribed(&self) -> &[ShareId] {
        if self.outcome.is_none() {
            &self.shares_of_node
        } else {
            &[]
        }
    }

    /// Returns conditions that every match meets. The engines treat letter case differently, so the
    /// conditions let more through, and the caller compares the text exactly.
    fn conditions(&self, pattern: Option<&TextPattern>) -> Sql {
        let text = pattern.map(|pattern| {
            sql!(
                "AND (path_key LIKE ? ESCAPE '!' OR (length(path_key) >= ?
                    AND lower(path) LIKE ? ESCAPE '!'))",
                like_pattern(pattern.pieces_in_lower_case()),
                KEY_LENGTH as i64,
                like_pattern(pattern.pieces_in_ascii_lower_case()),
            )
            .append(scan::non_ascii_condition("path", pattern.prefix()))
        });
        // `coalesce` keeps the engine from choosing the index of shares.
        let share = self
            .share
            .as_ref()
            .map(|share| sql!("AND coalesce(share, '') = ?", share.to_string()));
        let delivered = (self.node.is_some() || self.outcome.is_some()).then(|| {
            // A count is looked up for each item. MariaDB would turn EXISTS into a join that starts
            // from the wrong table.
            sql!("AND (share IN")
                .append([Sql::list(self.subscribed().iter().map(ToString::to_string))])
                .append([sql!(
                    "OR (SELECT count(*) FROM {deliveries} WHERE item = id"
                )])
                .append(self.node.as_ref().map(|node| sql!("AND node = ?", node)))
                .append(
                    self.outcome
                        .as_ref()
                        .map(|outcome| sql!("AND outcome = ?", outcome)),
                )
                .append([sql!(") > 0)")])
        });
        Sql::default().append(text).append(share).append(delivered)
    }

    /// Returns the indexes that together contain every match. If there are none, all items are
    /// read.
    ///
    /// The index of another organisation's node or share is not used, because it could take very
    /// long to fill a window of it with entries that are in the scope.
    fn indexes(&self, db: ScopedDb<'_>) -> Vec<ItemIndex> {
        if let Some(outcome) = self.outcome.as_ref().filter(|outcome| *outcome != "saved") {
            return vec![ItemIndex::of_outcome(outcome)];
        }
        if let Some(share) = self
            .share
            .as_ref()
            .filter(|share| db.has_whole_share(share))
        {
            return vec![ItemIndex::of_share(share)];
        }
        let shares = self.subscribed();
        let are_indexed = shares.len() <= MAX_INDEXED_SHARES
            && shares.iter().all(|share| db.has_whole_share(share));
        match self
            .node
            .as_ref()
            .filter(|node| are_indexed && db.has_node(node))
        {
            Some(node) => shares
                .iter()
                .map(ItemIndex::of_share)
                .chain([ItemIndex::of_node(node)])
                .collect(),
            None => Vec::new(),
        }
    }
}

/// Finds up to `limit` items, newest first, for as long as the time budget lasts.
pub(super) async fn search(
    db: ScopedDb<'_>,
    search: &ItemSearch,
    limit: usize,
) -> Result<FoundItems> {
    let low = first_id_from(db, search.since).await?.unwrap_or(0);
    let until = first_id_from(db, search.until).await?;
    let high = until
        .into_iter()
        .chain(search.before)
        .min()
        .unwrap_or(i64::MAX)
        .max(0);
    let pattern = search.text.as_deref().map(TextPattern::new);
    let conditions = search.conditions(pattern.as_ref());
    let indexes = search.indexes(db);

    let mut found = FoundItems {
        before: Some(high),
        ..FoundItems::default()
    };
    for size in scan::window_sizes() {
        let Some(high) = found.before else { break };
        if found.items.len() >= limit {
            break;
        }
        let end = end_of_window(db, &indexes, low, high, size).await?;
        let batch_size = scan::batch_size_for(size, limit);
        let query = window_query(&indexes, end.unwrap_or(low), high).append([
            conditions.clone(),
            sql!("ORDER BY id DESC LIMIT ?", batch_size as u64),
        ]);
        let mut items: Vec<LedgerItem> = db.rows(query).await?;
        // After a full batch, the search goes on within the same window.
        found.before = items.get(batch_size - 1).map(|last| last.id).or(end);
        items.retain(|item| {
            pattern
                .as_ref()
                .is_none_or(|pattern| pattern.matches(&item.path))
        });
        found.items.extend(items);
    }
    if found.items.len() > limit {
        found.items.truncate(limit);
        found.before = found.items.last().map(|last| last.id);
    }
    if found.items.len() < limit
        && let Some(reached) = found.before
    {
        found.searched_back_to = Some(db.time_of_item(reached).await?);
        if let Some(pattern) = &pattern {
            found.further_back = starting_with(db, pattern, conditions, low, reached).await?;
        }
    }
    attach_deliveries(db, &mut found.items).await?;
    Ok(found)
}

/// Returns the lowest id at `time` or later, which is `i64::MAX` if there is no such item.
async fn first_id_from(db: ScopedDb<'_>, time: Option<DateTime<Utc>>) -> Result<Option<i64>> {
    let Some(time) = time else { return Ok(None) };
    Ok(Some(db.first_item_from(time).await?.unwrap_or(i64::MAX)))
}

/// Returns the lowest id of the window of `size` entries below `high`, or `None` if the window
/// reaches down to `low`.
async fn end_of_window(
    db: ScopedDb<'_>,
    indexes: &[ItemIndex],
    low: i64,
    high: i64,
    size: i64,
) -> Result<Option<i64>> {
    if indexes.is_empty() {
        return db.item_id_below(low, high, size).await;
    }
    let mut end = None;
    for index in indexes {
        let last = index
            .ids("SELECT", low, high)
            .append([sql!("ORDER BY 1 DESC LIMIT 1 OFFSET ?", size)]);
        end = end.max(db.number(last).await?);
    }
    Ok(end)
}

/// Returns a few items whose name or path starts like the pattern. The indexes of names and paths
/// find these at once, however old they are.
async fn starting_with(
    db: ScopedDb<'_>,
    pattern: &TextPattern,
    conditions: Sql,
    low: i64,
    high: i64,
) -> Result<Vec<LedgerItem>> {
    let start = truncated(pattern.prefix(), KEY_LENGTH);
    if start.is_empty() {
        return Ok(Vec::new());
    }
    let mut ids = Vec::new();
    for keys in [
        "{items by items_by_name} WHERE name_key",
        "{items by items_by_path} WHERE path_key",
    ] {
        let range = sql!(
            "BETWEEN ? AND ? LIMIT ?",
            &start,
            format!("{start}{}", char::MAX),
            MAX_PREFIX_MATCHES
        );
        ids.extend(
            db.numbers(sql!("SELECT id FROM").append([sql!(keys), range]))
                .await?,
        );
    }
    ids.retain(|id| (low..high).contains(id));
    let query = sql!("SELECT * FROM {items} WHERE id IN").append([
        Sql::list(ids),
        conditions,
        sql!("ORDER BY id DESC LIMIT ?", MAX_FURTHER_BACK as u64),
    ]);
    let mut items: Vec<LedgerItem> = db.rows(query).await?;
    items.retain(|item| pattern.matches(&item.path));
    attach_deliveries(db, &mut items).await?;
    Ok(items)
}

/// Returns the shares with this name, of any node, that have totals.
pub(super) async fn shares_named(db: ScopedDb<'_>, name: &Name) -> Result<Vec<ShareId>> {
    #[derive(serde::Deserialize)]
    struct ShareRow {
        share: String,
    }
    let query = sql!(
        "SELECT DISTINCT share FROM {totals} WHERE span = 'day' AND share LIKE ?",
        format!("%.{name}")
    );
    Ok(db
        .rows::<ShareRow>(query)
        .await?
        .iter()
        .flat_map(|row| row.share.parse())
        .collect())
}

/// Returns a query for the items from `low` up to `high` that are in any of the indexes. Conditions
/// can be appended to it.
fn window_query(indexes: &[ItemIndex], low: i64, high: i64) -> Sql {
    let Some((first, others)) = indexes.split_first() else {
        return sql!(
            "SELECT * FROM {items} WHERE id BETWEEN ? AND ?",
            low,
            high - 1
        );
    };
    sql!("SELECT items.* FROM (")
        .append([first.ids("SELECT DISTINCT", low, high)])
        .append(
            others
                .iter()
                .map(|index| index.ids("UNION SELECT", low, high)),
        )
        .append([sql!(") AS walked CROSS JOIN {items} WHERE id = found")])
}
