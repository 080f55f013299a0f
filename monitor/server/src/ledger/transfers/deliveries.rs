//! What each subscription has done with each item, as its receipts tell.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use chrono::serde::{ts_milliseconds, ts_milliseconds_option};
use serde::Deserialize;
use towpath_wire::{Cause, cause::beside};

use super::Feed;
use crate::{
    directory::Register,
    ledger::{
        Time,
        db::{Db, Sql, row, sql},
    },
};

/// An item, a node and its subscription.
type Key = (i64, String, String);

/// A delivery of which no receipt has told yet has no outcome.
#[derive(Default, Deserialize)]
pub(super) struct Delivery {
    item: i64,
    node: String,
    subscription: String,
    pub(super) outcome: String,
    #[serde(with = "ts_milliseconds")]
    at: Time,
    pub(super) failures: u64,
    #[serde(with = "ts_milliseconds_option")]
    failed_at: Option<Time>,
    #[serde(flatten, with = "beside::NullableReason")]
    reason: Option<Cause>,
    rows_saved: Option<u64>,
    rows_refused: Option<u64>,
    /// When its node last changed hands before the receipt that is being recorded.
    #[serde(skip)]
    moved_at: Option<Time>,
}

/// Of two outcomes without a failure, the one that is later in this list says more.
const RANKS: [&str; 7] = [
    "",
    "skipped",
    "superseded",
    "loading",
    "unchanged",
    "dropped",
    "saved",
];

pub(super) fn is_failure(outcome: &str) -> bool {
    matches!(outcome, "retrying" | "parked")
}

fn says_more(outcome: &str, than: &str) -> bool {
    RANKS.iter().position(|one| *one == outcome) > RANKS.iter().position(|one| *one == than)
}

impl Delivery {
    /// Whether a receipt for a file is news. Only one that `is_numbered` is sure to be neither late nor repeated.
    pub(super) fn is_news(&self, outcome: &str, at: Time, is_numbered: bool) -> bool {
        if self.outlasts(outcome) {
            return is_numbered || at > self.at;
        }
        match (is_failure(outcome), is_failure(&self.outcome)) {
            (false, false) => says_more(outcome, &self.outcome),
            (false, true) => is_numbered || at >= self.at,
            (true, _) => {
                let is_given_up =
                    at == self.at && self.outcome == "retrying" && outcome == "parked";
                is_numbered || at > self.at || is_given_up
            }
        }
    }

    /// A version that has arrived stays so, whatever comes of fetching it again, as after its producer's restore.
    pub(super) fn outlasts(&self, outcome: &str) -> bool {
        self.outcome == "saved" || (self.outcome == "unchanged" && outcome != "saved")
    }

    pub(super) fn set(&mut self, outcome: &str, reason: Option<Cause>, at: Time) {
        // A delivery is shown to whoever had its node at `at`, and the failures so far were the former organisation's.
        if self.moved_at.is_some_and(|moved_at| self.at <= moved_at) {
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

    /// Counts rows that were not refused. While any others are, it stays a failure.
    pub(super) fn count_rows(&mut self, outcome: &str, rows: u64, at: Time) {
        let saved = self.rows_saved.get_or_insert(0);
        // The stream may have brought the rows of a load's last page already, but not those of its earlier pages.
        let has_loaded_some = self.outcome == "loading" && *saved > 0;
        let outcome = if outcome == "unchanged" && has_loaded_some {
            "saved"
        } else {
            outcome
        };
        if matches!(outcome, "saved" | "unchanged" | "loading") {
            *saved = saved.saturating_add(rows);
        }
        if *self.rows_refused.get_or_insert(0) == 0
            && self.outcome != "dropped"
            && says_more(outcome, &self.outcome)
        {
            self.set(outcome, None, at);
        }
    }

    /// Notes a row that has failed: for the first time, if it `is_new`.
    pub(super) fn refuse_row(
        &mut self,
        outcome: &str,
        reason: Option<Cause>,
        is_new: bool,
        at: Time,
    ) {
        self.rows_saved.get_or_insert(0);
        *self.rows_refused.get_or_insert(0) += u64::from(is_new);
        if self.outcome != "dropped" {
            self.set(outcome, reason, at);
        }
    }

    /// Notes what has become of a refused row. One that was dropped leaves the item unfinished for good.
    pub(super) fn settle_row(&mut self, outcome: &str, is_loading: bool, at: Time) {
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

pub(super) struct Deliveries<'a> {
    db: &'a Db,
    register: &'a Register,
    /// The items whose deliveries are all in `known`.
    loaded: HashSet<i64>,
    known: HashMap<Key, Delivery>,
    touched: BTreeSet<Key>,
}

impl<'a> Deliveries<'a> {
    pub(super) fn new(db: &'a Db, register: &'a Register) -> Self {
        Self {
            db,
            register,
            loaded: HashSet::new(),
            known: HashMap::new(),
            touched: BTreeSet::new(),
        }
    }

    /// Reads the stored deliveries of these items. Any other item counts as having none.
    pub(super) async fn load(&mut self, mut items: Vec<i64>) -> Result<()> {
        items.retain(|item| self.loaded.insert(*item));
        for some in items.chunks(500) {
            let query = sql!("SELECT * FROM deliveries WHERE item IN")
                .then([Sql::list(some.iter().copied())]);
            for one in self.db.rows::<Delivery>(query).await? {
                self.known
                    .entry((one.item, one.node.clone(), one.subscription.clone()))
                    .or_insert(one);
            }
        }
        Ok(())
    }

    /// The feed's delivery of an item. It is written back.
    pub(super) fn get(&mut self, feed: &Feed, item: i64) -> &mut Delivery {
        let node = feed.node.to_owned();
        let subscription = feed.subscription.clone();
        let key = (item, node.clone(), subscription.clone());
        self.touched.insert(key.clone());
        let delivery = self.known.entry(key).or_insert_with(|| Delivery {
            item,
            node,
            subscription,
            ..Delivery::default()
        });
        delivery.moved_at = self.register.last_handover(feed.node, feed.at);
        delivery
    }

    pub(super) fn statements(self) -> Vec<Sql> {
        let touched = self
            .touched
            .iter()
            .map(|key| &self.known[key])
            .filter(|one| !one.outcome.is_empty());
        sql!("REPLACE INTO deliveries").values(touched.map(|one| {
            row![
                one.item,
                &one.node,
                &one.subscription,
                &one.outcome,
                one.at,
                one.failures,
                one.failed_at,
                one.reason.as_ref(),
                one.rows_saved,
                one.rows_refused,
                one.reason.as_ref().and_then(Cause::stored_code)
            ]
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_saved_though_its_last_page_changed_nothing() {
        let mut load = Delivery::default();
        load.count_rows("loading", 64, Time::UNIX_EPOCH);
        load.count_rows("unchanged", 4, Time::UNIX_EPOCH);
        assert_eq!(
            (load.outcome.as_str(), load.rows_saved),
            ("saved", Some(68))
        );
    }
}
