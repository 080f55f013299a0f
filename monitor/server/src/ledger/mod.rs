//! The ledger: what was announced, who saved it, what went wrong, and how the machines fared.
//!
//! A message may come twice, or late, or never. Recording it twice changes nothing.

mod db;
mod exceptions;
mod findings;
mod health;
mod letters;
mod log;
mod read;
mod retention;
mod totals;
mod transfers;
mod verifications;

use std::sync::Mutex;

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use tokio::sync::OnceCell;
use towpath_config::DatabaseUrl;
use towpath_node::lock;
use towpath_wire::{Body, Hash, Message, Name};
use towpath_words::Voice;

pub(crate) use findings::Findings;
pub(crate) use letters::Term;
pub(crate) use read::VerificationSearch;
pub(crate) use read::*;
pub(crate) use totals::Amount;
pub(crate) use verifications::VerificationTask;

use db::{Db, Sql, row, sql};
use totals::Totals;

type Time = DateTime<Utc>;

pub(crate) struct Ledger {
    db: Db,
    place: String,
    /// When it was made. It is known once the tables are there.
    begun: OnceCell<Time>,
    heard_upto: Mutex<Option<Time>>,
    /// By node: the time of the last sample of its machine that was recorded.
    sampled: Mutex<std::collections::HashMap<Name, Time>>,
}

/// What a group of messages adds to the ledger. It is written in one transaction.
struct Entries {
    statements: Vec<Sql>,
    totals: Totals,
}

/// For `towpath check`.
pub async fn check_ledger(url: &DatabaseUrl) -> Result<()> {
    if url.file().is_some_and(|file| !file.exists()) {
        return Ok(());
    }
    Db::new(url)?.number(sql!("SELECT 1")).await.map(drop)
}

/// Names a row by what it is about.
fn id(parts: &[&dyn std::fmt::Display]) -> String {
    let text = Vec::from_iter(parts.iter().map(ToString::to_string)).join("\n");
    hex::encode(&Hash::of(text.as_bytes()).0[..16])
}

/// Text from outside, cut to its column.
fn cut(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

impl Ledger {
    /// The monitor starts, and pages, even while the ledger's database is away.
    pub(crate) fn new(url: &DatabaseUrl) -> Result<Self> {
        let (begun, heard_upto, sampled) = Default::default();
        Ok(Self { db: Db::new(url)?, place: url.to_string(), begun, heard_upto, sampled })
    }

    pub(crate) async fn begun(&self) -> Result<Time> {
        let prepare = async || {
            self.db.migrate().await?;
            self.db.commit(self.db.insert_new("ledger_facts").values([row!["begun", Utc::now()]])).await?;
            let begun = self.db.number(sql!("SELECT value FROM ledger_facts WHERE name = 'begun'")).await?;
            anyhow::Ok(begun.and_then(DateTime::from_timestamp_millis).unwrap_or_default())
        };
        self.begun
            .get_or_try_init(prepare)
            .await
            .copied()
            .with_context(|| format!("cannot use the ledger in {}", self.place))
    }

    async fn db(&self) -> Result<&Db> {
        self.begun().await.map(|_| &self.db)
    }

    /// All that the broker had for the ledger at this time is in it.
    pub(crate) fn heard_upto(&self) -> Option<Time> {
        *lock(&self.heard_upto)
    }

    pub(crate) async fn record(
        &self,
        mut messages: Vec<Message>,
        monitor: &Name,
        voice: Voice,
    ) -> Result<()> {
        let (db, now) = (self.db().await?, Utc::now());
        for message in &mut messages {
            // A program that sends receipts may leave the time out, and a clock may be ahead.
            message.sent_at =
                if message.sent_at <= Time::UNIX_EPOCH { now } else { message.sent_at.min(now) };
        }
        let mut entries = Entries { statements: Vec::new(), totals: Totals::new(voice) };
        transfers::record(db, &messages, &mut entries).await?;
        totals::record_tallies(db, &messages, self.begun().await?, &mut entries).await?;
        entries.statements.extend(letters::of_messages(db, &messages));
        for Message { source, sent_at, body, .. } in &messages {
            match body {
                Body::Health(health) => entries.statements.extend(self.of_health(source, health, *sent_at)),
                Body::Log(log) => entries.statements.extend(log::of_lines(db, source, &log.lines)),
                Body::Report(report) => {
                    entries.statements.extend(verifications::of_report(db, source, report).await?)
                }
                _ => {}
            }
        }
        entries.statements.extend(entries.totals.statements(db));
        let written = db.commit(entries.statements).await;
        written.inspect_err(|_| lock(&self.sampled).clear())?;
        if let Some(mark) = messages
            .iter()
            .rfind(|message| message.source == *monitor && matches!(message.body, Body::Pulse(_)))
        {
            *lock(&self.heard_upto) = Some(mark.sent_at);
        }
        Ok(())
    }
}
