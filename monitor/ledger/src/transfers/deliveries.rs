//! Tracks deliveries: what each subscription has done with each item, according to its receipts.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use chrono::{DateTime, Utc};
use serde::Deserialize;
use towpath_access::RegistryFacts;
use towpath_wire::Cause;
use towpath_wire::cause::beside;

use super::receipts::ReceiptContext;
use crate::db::{LedgerDb, MAX_LIST_LENGTH, Sql, row, sql};

/// The key of a row in the table `deliveries`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct DeliveryKey {
    item: i64,
    node: String,
    subscription: String,
}

/// A row of the table `deliveries`, while receipts are applied to it.
#[derive(Default, Deserialize)]
pub(super) struct DeliveryState {
    item: i64,
    node: String,
    subscription: String,
    /// The outcome so far. It is empty until a receipt has come.
    pub(super) outcome: String,
    #[serde(with = "ts_milliseconds")]
    at: DateTime<Utc>,
    pub(super) failures: u64,
    /// When the delivery first failed.
    #[serde(with = "ts_milliseconds_option")]
    failed_at: Option<DateTime<Utc>>,
    /// Why the delivery last failed.
    #[serde(flatten, with = "beside::NullableReason")]
    reason: Option<Cause>,
    rows_saved: Option<u64>,
    rows_refused: Option<u64>,
    /// The node's last handover before the receipt that is being recorded.
    #[serde(skip)]
    handover_at: Option<DateTime<Utc>>,
}

/// The outcomes that are not failures. A later one in this list replaces an earlier one, and never
/// the other way round.
const OUTCOME_RANKS: [&str; 7] = [
    "",
    "skipped",
    "superseded",
    "loading",
    "unchanged",
    "dropped",
    "saved",
];

fn is_failure(outcome: &str) -> bool {
    matches!(outcome, "retrying" | "parked")
}

fn outranks(outcome: &str, than: &str) -> bool {
    let rank = |outcome| OUTCOME_RANKS.iter().position(|ranked| *ranked == outcome);
    rank(outcome) > rank(than)
}

impl DeliveryState {
    /// Returns whether a receipt for a file says something that is not recorded yet. Only a receipt
    /// that `is_numbered` is sure to be neither late nor repeated, so others are judged by their
    /// time.
    pub(super) fn is_new_information(
        &self,
        outcome: &str,
        at: DateTime<Utc>,
        is_numbered: bool,
    ) -> bool {
        if self.is_final_against(outcome) {
            return is_numbered || at > self.at;
        }
        match (is_failure(outcome), is_failure(&self.outcome)) {
            (false, false) => outranks(outcome, &self.outcome),
            (false, true) => is_numbered || at >= self.at,
            (true, _) => {
                let is_now_parked =
                    at == self.at && self.outcome == "retrying" && outcome == "parked";
                is_numbered || at > self.at || is_now_parked
            }
        }
    }

    /// Returns whether the present outcome stays in spite of the new one. A version that has
    /// arrived stays so, whatever comes of fetching it again, as happens after its producer is
    /// restored.
    pub(super) fn is_final_against(&self, outcome: &str) -> bool {
        self.outcome == "saved" || (self.outcome == "unchanged" && outcome != "saved")
    }

    /// Sets the outcome, and counts it if it is a failure.
    pub(super) fn set(&mut self, outcome: &str, reason: Option<Cause>, at: DateTime<Utc>) {
        // A delivery is shown to the organisation that had its node at `at`. The failures so far
        // were the previous organisation's, so they are forgotten.
        if self
            .handover_at
            .is_some_and(|handover_at| self.at <= handover_at)
        {
            self.failures = 0;
            self.failed_at = None;
            self.reason = None;
        }
        self.outcome = outcome.to_owned();
        self.at = at;
        // An operator's retry has no cause, and is no new failure.
        if is_failure(outcome) && (reason.is_some() || self.failures == 0) {
            self.failures += 1;
            self.failed_at.get_or_insert(at);
        }
        self.reason = reason.or(self.reason.take());
    }

    /// Counts rows that were not refused. The delivery stays a failure while any of its other rows
    /// are refused.
    pub(super) fn count_rows(&mut self, outcome: &str, rows: u64, at: DateTime<Utc>) {
        let saved = self.rows_saved.get_or_insert(0);
        // The stream of changes may already have brought the rows of a load's last page. The load
        // still counts as saved if its earlier pages wrote rows.
        let has_loaded_some = self.outcome == "loading" && *saved > 0;
        let outcome = if outcome == "unchanged" && has_loaded_some {
            "saved"
        } else {
            outcome
        };
        if matches!(outcome, "saved" | "unchanged" | "loading") {
            *saved = saved.saturating_add(rows);
        }
        let refused = *self.rows_refused.get_or_insert(0);
        if refused == 0 && self.outcome != "dropped" && outranks(outcome, &self.outcome) {
            self.set(outcome, None, at);
        }
    }

    /// Notes a row that was refused. `is_new` says that this version of the row has not failed
    /// before.
    pub(super) fn refuse_row(
        &mut self,
        outcome: &str,
        reason: Option<Cause>,
        is_new: bool,
        at: DateTime<Utc>,
    ) {
        self.rows_saved.get_or_insert(0);
        *self.rows_refused.get_or_insert(0) += u64::from(is_new);
        if self.outcome != "dropped" {
            self.set(outcome, reason, at);
        }
    }

    /// Notes what has become of a refused row. A dropped row leaves the item unfinished for good.
    pub(super) fn resolve_row(&mut self, outcome: &str, is_loading: bool, at: DateTime<Utc>) {
        let saved = self
            .rows_saved
            .unwrap_or(0)
            .saturating_add((outcome == "saved").into());
        let refused = self.rows_refused.unwrap_or(0).saturating_sub(1);
        self.rows_saved = Some(saved);
        self.rows_refused = Some(refused);
        if outcome == "dropped" {
            self.set(outcome, None, at);
        } else if refused == 0 && self.outcome != "dropped" {
            let when_done = if saved > 0 { "saved" } else { outcome };
            self.set(if is_loading { "loading" } else { when_done }, None, at);
        }
    }
}

/// The deliveries that one group of messages is about.
pub(super) struct DeliveryTracker<'a> {
    db: &'a LedgerDb,
    registry: &'a dyn RegistryFacts,
    /// The items whose stored deliveries are all in `known`.
    loaded: HashSet<i64>,
    known: HashMap<DeliveryKey, DeliveryState>,
    /// The deliveries that must be written back.
    touched: BTreeSet<DeliveryKey>,
}

impl<'a> DeliveryTracker<'a> {
    pub(super) fn new(db: &'a LedgerDb, registry: &'a dyn RegistryFacts) -> Self {
        Self {
            db,
            registry,
            loaded: HashSet::new(),
            known: HashMap::new(),
            touched: BTreeSet::new(),
        }
    }

    /// Reads the stored deliveries of these items. Any other item counts as having none.
    pub(super) async fn load(&mut self, mut items: Vec<i64>) -> Result<()> {
        items.retain(|item| self.loaded.insert(*item));
        for chunk in items.chunks(MAX_LIST_LENGTH) {
            let query = sql!("SELECT * FROM deliveries WHERE item IN")
                .append([Sql::list(chunk.iter().copied())]);
            for delivery in self.db.rows::<DeliveryState>(query).await? {
                let key = DeliveryKey {
                    item: delivery.item,
                    node: delivery.node.clone(),
                    subscription: delivery.subscription.clone(),
                };
                self.known.entry(key).or_insert(delivery);
            }
        }
        Ok(())
    }

    /// Returns the feed's delivery of an item, and marks it to be written back.
    pub(super) fn get(&mut self, feed: &ReceiptContext, item: i64) -> &mut DeliveryState {
        let node = feed.node.to_owned();
        let subscription = feed.subscription.clone();
        let key = DeliveryKey {
            item,
            node: node.clone(),
            subscription: subscription.clone(),
        };
        self.touched.insert(key.clone());
        let delivery = self.known.entry(key).or_insert_with(|| DeliveryState {
            item,
            node,
            subscription,
            ..DeliveryState::default()
        });
        delivery.handover_at = self.registry.last_handover(feed.node, feed.at);
        delivery
    }

    /// Returns the statements that write back the touched deliveries that have an outcome.
    pub(super) fn statements(self) -> Vec<Sql> {
        let touched = self
            .touched
            .iter()
            .map(|key| &self.known[key])
            .filter(|delivery| !delivery.outcome.is_empty());
        sql!("REPLACE INTO deliveries").values(touched.map(|delivery| {
            row![
                delivery.item,
                &delivery.node,
                &delivery.subscription,
                &delivery.outcome,
                delivery.at,
                delivery.failures,
                delivery.failed_at,
                delivery.reason.as_ref(),
                delivery.rows_saved,
                delivery.rows_refused,
                delivery.reason.as_ref().and_then(Cause::stored_code)
            ]
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_saved_though_its_last_page_changed_nothing() {
        let mut load = DeliveryState::default();
        load.count_rows("loading", 64, DateTime::UNIX_EPOCH);
        load.count_rows("unchanged", 4, DateTime::UNIX_EPOCH);
        assert_eq!(
            (load.outcome.as_str(), load.rows_saved),
            ("saved", Some(68))
        );
    }
}
