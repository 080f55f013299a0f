//! Totals by minute and by day. What subscribers saved comes from their tallies.

use std::collections::BTreeMap;

use anyhow::Result;
use chrono::{NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};
use towpath_wire::{Body, Message, Tally};
use towpath_words::Voice;
use utoipa::ToSchema;

use super::{
    Entries, Time, cut,
    db::{Db, Sql, row, sql},
};

/// No sum of messages, however wrong, may overflow a column.
const MOST: u64 = 1 << 60;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct Amount {
    pub(crate) files: u64,
    pub(crate) bytes: u64,
    #[serde(rename(serialize = "rows"))]
    #[schema(rename = "rows")]
    pub(crate) records: u64,
    /// Files that failed at least once.
    pub(crate) failures: u64,
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        let add = |a: u64, b| a.saturating_add(b).min(MOST);
        amounts.fold(Self::default(), |sum, more| Self {
            files: add(sum.files, more.files),
            bytes: add(sum.bytes, more.bytes),
            records: add(sum.records, more.records),
            failures: add(sum.failures, more.failures),
        })
    }
}

pub(super) struct Totals {
    voice: Voice,
    sums: BTreeMap<(&'static str, i64, String, String), Amount>,
}

pub(super) fn midnight(day: NaiveDate) -> i64 {
    day.and_time(NaiveTime::MIN).and_utc().timestamp_millis()
}

impl Totals {
    pub(super) fn new(voice: Voice) -> Self {
        Self { voice, sums: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, share: &str, node: &str, at: Time, more: Amount) {
        if more == Amount::default() {
            return;
        }
        for (span, start) in
            [("minute", at.timestamp_millis() / 60_000 * 60_000), ("day", midnight(self.voice.day(at)))]
        {
            let sum = self.sums.entry((span, start, share.into(), node.into())).or_default();
            *sum = [*sum, more].into_iter().sum();
        }
    }

    pub(super) fn statements(&self, db: &Db) -> Vec<Sql> {
        let zeros = self
            .sums
            .keys()
            .map(|(span, at, share, node)| row![*span, *at, share, node, 0i64, 0i64, 0i64, 0i64]);
        let additions = self.sums.iter().map(|((span, at, share, node), sum)| {
            let text = "UPDATE totals SET files = files + ?, bytes = bytes + ?, records = records + ?, failures = failures + ?
                WHERE span = ? AND at = ? AND share = ? AND node = ? AND files + bytes + records < ?";
            sql!(text, sum.files, sum.bytes, sum.records, sum.failures, *span, *at, share, node, MOST)
        });
        db.insert_new("totals").values(zeros).into_iter().chain(additions).collect()
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
struct Feed {
    since: i64,
    files: u64,
    bytes: u64,
    records: u64,
    upto: u64,
}

/// Adds what each tally has gained. A position also tells which batches of rows have been saved.
pub(super) async fn record_tallies(
    db: &Db,
    messages: &[Message],
    begun: Time,
    entries: &mut Entries,
) -> Result<()> {
    let mut heard = BTreeMap::<_, Vec<(Time, Option<Tally>, Option<u64>)>>::new();
    for message in messages {
        let (share, subscription, tally, position) = match &message.body {
            Body::Receipts(one) => (&one.share, &one.subscription, one.tally, None),
            Body::Progress(one) => {
                (&one.share, &one.subscription, one.tally, one.position.as_ref().map(|at| at.seq))
            }
            _ => continue,
        };
        if let Some(source) = &message.to {
            let key = (format!("{source}.{share}"), message.source.to_string(), cut(subscription, 121));
            heard.entry(key).or_default().push((message.sent_at, tally, position));
        }
    }
    for ((share, node, subscription), all) in heard {
        let find = sql!(
            "SELECT * FROM feeds WHERE share = ? AND node = ? AND subscription = ?",
            &share,
            &node,
            &subscription
        );
        let before: Option<Feed> = db.rows(find).await?.pop();
        let mut feed = before.clone().unwrap_or_default();
        for (at, tally) in all.iter().filter_map(|(at, tally, _)| Some((*at, (*tally)?))) {
            // What it saved before there was a ledger belongs to no known day.
            let is_old = feed.since == 0 && tally.since < begun;
            let gain = feed.take(tally);
            entries.totals.add(&share, &node, at, if is_old { Amount::default() } else { gain });
        }
        let at = all.last().map_or(begun, |(at, ..)| *at);
        if let Some(position) =
            all.iter().rev().find_map(|(.., position)| *position).filter(|&position| position != feed.upto)
        {
            let batches = sql!("SELECT id, seq, op FROM items").then(db.using("items_by_seq"));
            let batches = batches.then([sql!(
                "WHERE share = ? AND seq > ? AND seq <= ? ORDER BY seq DESC",
                &share,
                feed.upto,
                position
            )]);
            let saved = saved_batches(db, batches).await?;
            feed.upto = saved.0.unwrap_or(feed.upto.min(position));
            let rows = saved
                .1
                .into_iter()
                .map(|item| row![item, &node, &subscription, "saved", at, 0i64, None::<i64>, None::<&str>]);
            entries.statements.extend(db.insert_new("deliveries").values(rows));
        }
        if before.as_ref() != Some(&feed) {
            let row = row![
                share,
                node,
                subscription,
                at,
                feed.since,
                feed.files,
                feed.bytes,
                feed.records,
                feed.upto
            ];
            entries.statements.extend(sql!("REPLACE INTO feeds").values([row]));
        }
    }
    Ok(())
}

/// The highest `seq` among the items, and their ids if they are batches of rows. Files have receipts of their own.
async fn saved_batches(db: &Db, items: Sql) -> Result<(Option<u64>, Vec<i64>)> {
    #[derive(Deserialize)]
    struct Found {
        id: i64,
        seq: u64,
        op: String,
    }
    let mut found: Vec<Found> = db.rows(items.clone().then([sql!("LIMIT 1")])).await?;
    if found.iter().any(|item| item.op == "rows") {
        found = db.rows(items.then([sql!("LIMIT 100000")])).await?;
    }
    Ok((
        found.first().map(|item| item.seq),
        found.iter().filter(|item| item.op == "rows").map(|item| item.id).collect(),
    ))
}

impl Feed {
    /// Returns what is new in the tally.
    fn take(&mut self, tally: Tally) -> Amount {
        let since = tally.since.timestamp_millis();
        if since < self.since {
            return Amount::default();
        }
        if since > self.since {
            *self = Self { since, upto: self.upto, ..Self::default() };
        }
        let gain =
            |counted: &mut u64, now: u64| now.saturating_sub(std::mem::replace(counted, now.max(*counted)));
        let (files, bytes) = (gain(&mut self.files, tally.files), gain(&mut self.bytes, tally.bytes));
        Amount { files, bytes, records: gain(&mut self.records, tally.rows), failures: 0 }
    }
}
