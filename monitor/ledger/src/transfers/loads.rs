//! Tracks first loads, in which a subscriber copies a whole table page by page. No summary
//! announces a load, so its item grows with the receipts for its pages.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_wire::{Receipt, RowSource};

use super::deliveries::DeliveryTracker;
use super::items::{ItemChange, ItemTracker};
use super::receipts::ReceiptContext;
use crate::columns::row_id;
use crate::db::{LedgerDb, Sql, row, sql};
use crate::totals::{TotalsAccumulator, TransferAmount};

/// A subscription's latest load of one table.
#[derive(Deserialize)]
struct FirstLoad {
    node: String,
    subscription: String,
    item: i64,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    /// The number of rows so far.
    size: u64,
    /// 1 until the last page has come, and then 0.
    is_open: i64,
}

/// The loads that one group of messages is about.
pub(super) struct LoadTracker<'a> {
    db: &'a LedgerDb,
    /// The latest load of each subscription, by a hash of the share and the table.
    by_table: BTreeMap<String, Vec<FirstLoad>>,
}

impl<'a> LoadTracker<'a> {
    pub(super) fn new(db: &'a LedgerDb) -> Self {
        Self {
            db,
            by_table: BTreeMap::new(),
        }
    }

    /// Returns the table's loads, and reads them first if necessary.
    async fn of_table(&mut self, share: &str, table: &str) -> Result<&mut Vec<FirstLoad>> {
        let source = row_id(&[&share, &table]);
        Ok(match self.by_table.entry(source) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let loads = self
                    .db
                    .rows(sql!("SELECT * FROM loads WHERE source = ?", unknown.key()))
                    .await?;
                unknown.insert(loads)
            }
        })
    }

    /// Returns whether the item is a load of that table which has not ended.
    pub(super) async fn is_open(&mut self, share: &str, table: &str, item: i64) -> Result<bool> {
        Ok(self
            .of_table(share, table)
            .await?
            .iter()
            .any(|load| load.item == item && load.is_open != 0))
    }

    /// Adds the rows of a receipt to the first load that it belongs to, and returns that load's
    /// item. It begins a new load if the feed has none open for the table.
    ///
    /// A table's rows count as announced once a day, however many subscriptions load them.
    pub(super) async fn add_page(
        &mut self,
        items: &mut ItemTracker<'_>,
        deliveries: &mut DeliveryTracker<'_>,
        totals: &mut TotalsAccumulator,
        feed: &ReceiptContext<'_>,
        table: &str,
        receipt: &Receipt,
    ) -> Result<i64> {
        let loads = self.of_table(&feed.share, table).await?;
        let is_of_today =
            |load: &&FirstLoad| load.is_open != 0 || totals.is_same_day(load.at, feed.at);
        let sizes_today = loads.iter().filter(is_of_today).map(|load| load.size);
        let announced_today = sizes_today.max().unwrap_or(0);

        let is_of_feed =
            |load: &FirstLoad| load.node == feed.node && load.subscription == feed.subscription;
        let position = loads.iter().position(is_of_feed);
        let latest = position.map(|index| loads.swap_remove(index));
        let mut load = match latest {
            Some(load) if load.is_open != 0 => {
                deliveries.load(vec![load.item]).await?;
                load
            }
            _ => {
                let change = ItemChange {
                    op: "load",
                    ..ItemChange::of_rows(&feed.share, receipt.seq, table, None, 0)
                };
                FirstLoad {
                    node: feed.node.into(),
                    subscription: feed.subscription.clone(),
                    item: items.add(&change, feed.at, true).await?,
                    at: feed.at,
                    size: 0,
                    is_open: 1,
                }
            }
        };

        load.size = load.size.saturating_add(receipt.rows.unwrap_or(0));
        // The receipts for the refused rows of a page come before the one for its other rows. So
        // only that one can end the load.
        let ends_load = receipt.from == Some(RowSource::LastPage) && receipt.row.is_none();
        load.is_open = i64::from(!ends_load);
        items.resize(load.item, load.size);
        let newly_announced = TransferAmount::of_rows(load.size.saturating_sub(announced_today));
        totals.add(&feed.share, "", feed.at, newly_announced);
        let item = load.item;
        loads.push(load);
        Ok(item)
    }

    pub(super) fn statements(self) -> Vec<Sql> {
        let all = self
            .by_table
            .iter()
            .flat_map(|(source, loads)| loads.iter().map(move |load| (source, load)));
        sql!("REPLACE INTO loads").values(all.map(|(source, load)| {
            row![
                source,
                &load.node,
                &load.subscription,
                load.item,
                load.at,
                load.size,
                load.is_open
            ]
        }))
    }
}
