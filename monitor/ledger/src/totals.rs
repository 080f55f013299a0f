//! Adds up files, bytes, rows, letters and failures by the minute and by the day.
//!
//! A total belongs to a share and to the node that saved the data. With an empty node, it is what
//! the share announced. Totals are committed together with the summaries and receipts that they
//! count.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use serde::{Deserialize, Serialize};
use towpath_access::RegistryFacts;
use towpath_wire::Name;
use towpath_words::Locale;
use utoipa::ToSchema;

use crate::db::{LedgerDb, Sql, row, sql};

/// Sums stop at this value, so that no message, however wrong, can overflow a column.
const MAX_SUM: u64 = 1 << 60;

/// How much was announced or saved.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TransferAmount {
    pub files: u64,
    pub bytes: u64,
    /// The number of rows. Rows that are deleted or repaired do not count.
    #[serde(rename(serialize = "rows"))]
    #[schema(rename = "rows")]
    pub records: u64,
    #[serde(rename(deserialize = "mail"))]
    pub letters: u64,
    /// The files, rows and letters that failed. Each counts once, however often it failed.
    pub failures: u64,
}

impl TransferAmount {
    pub(crate) fn of_rows(records: u64) -> Self {
        Self {
            records,
            ..Self::default()
        }
    }

    pub(crate) fn one_failure() -> Self {
        Self {
            failures: 1,
            ..Self::default()
        }
    }

    pub(crate) fn one_letter() -> Self {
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

/// What one group of messages adds to the totals.
pub(crate) struct TotalsAccumulator {
    /// Has the monitor's time zone, in which days begin.
    locale: Locale,
    registry: Arc<dyn RegistryFacts>,
    sums: BTreeMap<TotalKey, TransferAmount>,
}

/// The key of a row in the table `totals`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TotalKey {
    /// Either `minute` or `day`.
    span: &'static str,
    /// When the minute or the day began, in milliseconds.
    start: i64,
    share: String,
    node: String,
}

/// Returns the value of `at` for the totals of a day: the midnight of its date in UTC, whatever the
/// monitor's time zone is.
pub(crate) fn midnight_millis(day: NaiveDate) -> i64 {
    day.and_time(NaiveTime::MIN).and_utc().timestamp_millis()
}

/// Returns the condition for the minute totals between two times in which the node is the producer
/// or the subscriber.
pub(crate) fn node_minutes_condition(node: &Name, [from, until]: [DateTime<Utc>; 2]) -> Sql {
    let text = "(totals.span = 'minute' AND totals.at >= ? AND totals.at < ?
        AND ? IN (totals.node, substr(totals.share, 1, instr(totals.share, '.') - 1)))";
    sql!(text, from, until, node)
}

impl TotalsAccumulator {
    pub(crate) fn new(locale: Locale, registry: Arc<dyn RegistryFacts>) -> Self {
        Self {
            locale,
            registry,
            sums: BTreeMap::new(),
        }
    }

    pub(crate) fn is_same_day(&self, one: DateTime<Utc>, other: DateTime<Utc>) -> bool {
        self.locale.day(one) == self.locale.day(other)
    }

    /// Adds an amount to the minute and the day of `at`.
    pub(crate) fn add(&mut self, share: &str, node: &str, at: DateTime<Utc>, more: TransferAmount) {
        if more == TransferAmount::default() {
            return;
        }
        let minute = self.minute_start(share, node, at);
        let day = midnight_millis(self.locale.day(at));
        for (span, start) in [("minute", minute), ("day", day)] {
            let key = TotalKey {
                span,
                start,
                share: share.into(),
                node: node.into(),
            };
            let sum = self.sums.entry(key).or_default();
            *sum = [*sum, more].into_iter().sum();
        }
    }

    /// Returns when the minute of `at` began. A handover of either node of the feed begins a new
    /// minute at once, so that no total belongs to two organisations.
    fn minute_start(&self, share: &str, node: &str, at: DateTime<Utc>) -> i64 {
        let source = share.split_once('.').map_or(share, |(source, _)| source);
        let handovers = [source, node]
            .into_iter()
            .filter_map(|end| self.registry.last_handover(end, at));
        handovers
            .map(|handover_at| handover_at.timestamp_millis() + 1)
            .fold(at.timestamp_millis() / 60_000 * 60_000, i64::max)
    }

    /// Returns the statements that add the sums to the stored totals. The engines share no upsert,
    /// so missing rows are first inserted as zeros.
    pub(crate) fn statements(&self, db: &LedgerDb) -> Vec<Sql> {
        let zeros = self.sums.keys().map(|key| {
            row![
                key.span, key.start, &key.share, &key.node, 0i64, 0i64, 0i64, 0i64, 0i64
            ]
        });
        let mut statements = db.insert_or_ignore("totals").values(zeros);
        for (key, sum) in &self.sums {
            let text = "UPDATE totals SET files = files + ?, bytes = bytes + ?,
                records = records + ?, failures = failures + ?,
                mail = mail + ? WHERE span = ? AND at = ? AND share = ? AND node = ?
                AND files + bytes + records < ?";
            statements.push(sql!(
                text,
                sum.files,
                sum.bytes,
                sum.records,
                sum.failures,
                sum.letters,
                key.span,
                key.start,
                &key.share,
                &key.node,
                MAX_SUM
            ));
        }
        statements
    }
}
