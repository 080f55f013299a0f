//! First loads. No summary tells of one, so its item grows with the receipts of its pages.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use chrono::serde::ts_milliseconds;
use serde::Deserialize;
use towpath_wire::{Receipt, RowSource};

use super::{ReceiptContext, TransferRecorder, items::ItemChange, rows};
use crate::ledger::{
    Time,
    db::{LedgerDb, Sql, row, sql},
    row_id,
};

#[derive(Deserialize)]
struct FirstLoad {
    node: String,
    subscription: String,
    item: i64,
    #[serde(with = "ts_milliseconds")]
    at: Time,
    size: u64,
    is_open: i64,
}

pub(super) struct LoadTracker<'a> {
    db: &'a LedgerDb,
    /// By a hash of the share and the table: the latest load of each subscription.
    by_table: BTreeMap<String, Vec<FirstLoad>>,
}

impl<'a> LoadTracker<'a> {
    pub(super) fn new(db: &'a LedgerDb) -> Self {
        Self {
            db,
            by_table: BTreeMap::new(),
        }
    }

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

    /// Whether the item is a load of that table which has not ended.
    pub(super) async fn is_open(&mut self, share: &str, table: &str, item: i64) -> Result<bool> {
        Ok(self
            .of_table(share, table)
            .await?
            .iter()
            .any(|load| load.item == item && load.is_open != 0))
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

/// The item of the load that a receipt is part of, with the receipt's rows added to it.
///
/// A table's rows count as announced once a day, however many subscriptions load them.
pub(super) async fn item(
    recorder: &mut TransferRecorder<'_>,
    feed: &ReceiptContext<'_>,
    table: &str,
    receipt: &Receipt,
) -> Result<i64> {
    let loads = recorder.loads.of_table(&feed.share, table).await?;
    let today = loads
        .iter()
        .filter(|load| load.is_open != 0 || recorder.totals.is_same_day(load.at, feed.at));
    let announced = today.map(|load| load.size).max().unwrap_or(0);

    let is_own =
        |load: &FirstLoad| load.node == feed.node && load.subscription == feed.subscription;
    let own = loads
        .iter()
        .position(is_own)
        .map(|place| loads.swap_remove(place));
    let mut load = match own.filter(|load| load.is_open != 0) {
        Some(load) => {
            recorder.deliveries.load(vec![load.item]).await?;
            load
        }
        None => {
            let change = ItemChange {
                op: "load",
                ..rows::change(&feed.share, receipt.seq, table, None, 0)
            };
            let item = recorder.items.add(&change, feed.at, true).await?;
            FirstLoad {
                node: feed.node.into(),
                subscription: feed.subscription.clone(),
                item,
                at: feed.at,
                size: 0,
                is_open: 1,
            }
        }
    };
    load.size = load.size.saturating_add(receipt.rows.unwrap_or(0));
    // A page's refused rows are told before its other rows.
    load.is_open = i64::from(receipt.from != Some(RowSource::LastPage) || receipt.row.is_some());
    recorder.items.resize(load.item, load.size);
    recorder.totals.add(
        &feed.share,
        "",
        feed.at,
        rows::amount(load.size.saturating_sub(announced)),
    );
    let item = load.item;
    loads.push(load);
    Ok(item)
}
