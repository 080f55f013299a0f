//! Totals by minute and by day. They are committed with the summaries and receipts that they count.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_wire::Name;
use towpath_words::Voice;
use utoipa::ToSchema;

use super::{
    db::{LedgerDb, Sql, row, sql},
    registry::RegistryFacts,
};

/// No sum of messages, however wrong, may overflow a column.
const MAX_SUM: u64 = 1 << 60;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct TransferAmount {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    #[serde(rename(serialize = "rows"))]
    #[schema(rename = "rows")]
    /// Rows that are deleted or repaired do not count.
    pub(crate) records: u64,
    #[serde(rename(deserialize = "mail"))]
    pub(crate) letters: u64,
    /// Files, rows and letters that failed, however often each did.
    pub(crate) failures: u64,
}

impl TransferAmount {
    pub(super) fn of_rows(records: u64) -> Self {
        Self {
            records,
            ..Self::default()
        }
    }

    pub(super) fn one_failure() -> Self {
        Self {
            failures: 1,
            ..Self::default()
        }
    }

    pub(super) fn one_letter() -> Self {
        Self {
            letters: 1,
            ..Self::default()
        }
    }
}

impl std::iter::Sum for TransferAmount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let add = |a: u64, b| a.saturating_add(b).min(MAX_SUM);
        amounts.fold(Self::default(), |sum, more| Self {
            files: add(sum.files, more.files),
            bytes: add(sum.bytes, more.bytes),
            records: add(sum.records, more.records),
            letters: add(sum.letters, more.letters),
            failures: add(sum.failures, more.failures),
        })
    }
}

pub(super) struct TotalsAccumulator {
    voice: Voice,
    register: Arc<dyn RegistryFacts>,
    sums: BTreeMap<(&'static str, i64, String, String), TransferAmount>,
}

pub(super) fn midnight_millis(day: NaiveDate) -> i64 {
    day.and_time(NaiveTime::MIN).and_utc().timestamp_millis()
}

/// The condition for the minutes between two times in which a node announced or saved something, or was saved from.
pub(super) fn node_minutes_condition(node: &Name, [from, until]: [DateTime<Utc>; 2]) -> Sql {
    let text = "(totals.span = 'minute' AND totals.at >= ? AND totals.at < ?
        AND ? IN (totals.node, substr(totals.share, 1, instr(totals.share, '.') - 1)))";
    sql!(text, from, until, node)
}

impl TotalsAccumulator {
    pub(super) fn new(voice: Voice, register: Arc<dyn RegistryFacts>) -> Self {
        Self {
            voice,
            register,
            sums: BTreeMap::new(),
        }
    }

    pub(super) fn is_same_day(&self, one: DateTime<Utc>, other: DateTime<Utc>) -> bool {
        self.voice.day(one) == self.voice.day(other)
    }

    pub(super) fn add(&mut self, share: &str, node: &str, at: DateTime<Utc>, more: TransferAmount) {
        if more == TransferAmount::default() {
            return;
        }
        for (span, start) in [
            ("minute", self.minute_start(share, node, at)),
            ("day", midnight_millis(self.voice.day(at))),
        ] {
            let sum = self
                .sums
                .entry((span, start, share.into(), node.into()))
                .or_default();
            *sum = [*sum, more].into_iter().sum();
        }
    }

    /// When the minute of `at` began. A new one begins as soon as either end of the feed changes hands.
    fn minute_start(&self, share: &str, node: &str, at: DateTime<Utc>) -> i64 {
        let source = share.split_once('.').map_or(share, |(source, _)| source);
        let handovers = [source, node]
            .into_iter()
            .filter_map(|end| self.register.last_handover(end, at));
        handovers
            .map(|handover_at| handover_at.timestamp_millis() + 1)
            .fold(at.timestamp_millis() / 60_000 * 60_000, i64::max)
    }

    pub(super) fn statements(&self, db: &LedgerDb) -> Vec<Sql> {
        let zeros = self.sums.keys().map(|(span, at, share, node)| {
            row![*span, *at, share, node, 0i64, 0i64, 0i64, 0i64, 0i64]
        });
        let additions = self.sums.iter().map(|((span, at, share, node), sum)| {
            let text = "UPDATE totals SET files = files + ?, bytes = bytes + ?, records = records + ?, failures = failures + ?,
                mail = mail + ? WHERE span = ? AND at = ? AND share = ? AND node = ? AND files + bytes + records < ?";
            sql!(text, sum.files, sum.bytes, sum.records, sum.failures, sum.letters, *span, *at, share, node, MAX_SUM)
        });
        db.insert_or_ignore("totals")
            .values(zeros)
            .into_iter()
            .chain(additions)
            .collect()
    }
}
