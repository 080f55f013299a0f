//! The ledger: what was announced, who saved it, what went wrong, and how the machines fared.
//!
//! It records what nodes have committed, and infers nothing. The `intake` takes each node's numbered messages once and in
//! order. A program's message has no number and may come twice, so recording a file or a letter twice changes nothing.

mod db;
mod exceptions;
mod failures;
mod findings;
mod health;
mod intake;
mod letters;
mod log;
mod mail;
mod migrations;
mod read;
mod retention;
mod totals;
mod transfers;
mod verifications;

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use tokio::sync::OnceCell;
use towpath_config::DatabaseUrl;
use towpath_node::{View, lock};
use towpath_wire::{Body, Hash, Message, Name, cause, outbox::Resend};
use towpath_words::Voice;

pub(crate) use findings::VerificationFindings;
pub(crate) use letters::LetterTerm;
pub(crate) use read::VerificationSearch;
pub(crate) use read::*;
pub(crate) use totals::TransferAmount;
pub(crate) use verifications::VerificationTask;

use db::{LedgerDb, Sql, row, sql};
use intake::{Intake, IntakeContext, ResendTracker};
use totals::TotalsAccumulator;

use crate::directory::Register;

type Time = DateTime<Utc>;

pub(crate) struct Ledger {
    db: LedgerDb,
    place: String,
    /// When it was made. It is known once the tables are there.
    begun: OnceCell<Time>,
    heard_upto: Mutex<Option<Time>>,
    resend: Mutex<ResendTracker>,
    /// By node: the time of the last sample of its machine that was recorded.
    last_sample_at: Mutex<std::collections::HashMap<Name, Time>>,
}

/// What a group of messages adds to the ledger. It is written in one transaction.
struct LedgerWrites {
    statements: Vec<Sql>,
    totals: TotalsAccumulator,
}

/// For `towpath check`.
pub async fn check_ledger(url: &DatabaseUrl) -> Result<()> {
    if url.file().is_some_and(|file| !file.exists()) {
        return Ok(());
    }
    LedgerDb::new(url)?.number(sql!("SELECT 1")).await.map(drop)
}

/// Names a row by what it is about.
fn row_id(parts: &[&dyn std::fmt::Display]) -> String {
    let text = Vec::from_iter(parts.iter().map(ToString::to_string)).join("\n");
    hex::encode(&Hash::of(text.as_bytes()).0[..16])
}

/// Text from outside, cut to its column.
fn truncated(text: &str, characters: usize) -> String {
    text.chars().take(characters).collect()
}

impl Ledger {
    /// The monitor starts, and pages, even while the ledger's database is away.
    pub(crate) fn new(url: &DatabaseUrl) -> Result<Self> {
        let (begun, heard_upto, last_sample_at) = Default::default();
        let resend = Mutex::new(ResendTracker::new(Time::UNIX_EPOCH, Instant::now()));
        Ok(Self {
            db: LedgerDb::new(url)?,
            place: url.to_string(),
            begun,
            heard_upto,
            resend,
            last_sample_at,
        })
    }

    pub(crate) async fn begun(&self) -> Result<Time> {
        let prepare = async || {
            self.db.migrate().await?;
            self.db
                .commit(
                    self.db
                        .insert_or_ignore("ledger_facts")
                        .values([row!["begun", Utc::now()]]),
                )
                .await?;
            let begun = self.db.fact("begun").await?;
            anyhow::Ok(
                begun
                    .and_then(DateTime::from_timestamp_millis)
                    .unwrap_or_default(),
            )
        };
        self.begun
            .get_or_try_init(prepare)
            .await
            .copied()
            .with_context(|| {
                cause!(
                    "cannot-use-ledger",
                    "cannot use the ledger in {place}",
                    place = self.place
                )
            })
    }

    async fn db(&self) -> Result<&LedgerDb> {
        self.begun().await.map(|_| &self.db)
    }

    /// All that the broker had for the ledger at this time is in it.
    pub(crate) fn heard_upto(&self) -> Option<Time> {
        *lock(&self.heard_upto)
    }

    /// Must be called before the ledger's queue is read, or read again. It fails while the database is away, so that the
    /// messages stay in their queue.
    pub(crate) async fn resume(&self) -> Result<()> {
        let newest = self
            .db()
            .await?
            .number(sql!("SELECT max(at) FROM outbox_offsets"))
            .await;
        let newest = newest.with_context(|| {
            cause!(
                "cannot-use-ledger",
                "cannot use the ledger in {place}",
                place = self.place
            )
        })?;
        let newest = newest
            .and_then(DateTime::from_timestamp_millis)
            .unwrap_or_default();
        *lock(&self.resend) = ResendTracker::new(newest, Instant::now());
        Ok(())
    }

    /// Whether more of what any of these nodes has done is about to be recorded.
    pub(crate) async fn is_catching_up(&self, nodes: &[&Name]) -> Result<bool> {
        let now = Instant::now();
        let unsure = Vec::from_iter(
            nodes
                .iter()
                .copied()
                .filter(|node| lock(&self.resend).is_catching_up(node, now)),
        );
        if unsure.is_empty() {
            return Ok(false);
        }
        let with_outbox =
            sql!("SELECT 1 FROM outbox_offsets WHERE node IN").append([Sql::list(unsure)]);
        Ok(self.db().await?.number(with_outbox).await?.is_some())
    }

    /// Records a group of messages from the ledger's queue. Returns what to ask of which nodes.
    /// Entries from before `horizon` are past `keep_for`.
    pub(crate) async fn record(
        &self,
        messages: Vec<Message>,
        monitor: &Name,
        directory: &View,
        register: &Arc<Register>,
        voice: Voice,
        horizon: Time,
    ) -> Result<Vec<(Name, Resend)>> {
        let db = self.db().await?;
        let own_sent_at = lock(&self.resend).own_sent_at;
        let mut intake = Intake::of(
            db,
            messages,
            IntakeContext {
                monitor,
                ledger_created_at: self.begun().await?,
                own_sent_at,
            },
        )
        .await?;
        let messages = std::mem::take(&mut intake.messages);
        let messages = intake::without_false_claims(db, messages, directory, register).await?;

        let mut writes = LedgerWrites {
            statements: std::mem::take(&mut intake.statements),
            totals: TotalsAccumulator::new(voice, register.clone()),
        };
        transfers::record(db, &messages, register, &mut writes).await?;
        mail::record(db, &messages, register, horizon, &mut writes).await?;
        writes
            .statements
            .extend(letters::trail_statements(db, &messages, directory).await?);
        for Message {
            source,
            sent_at,
            body,
            ..
        } in &messages
        {
            match body {
                Body::Health(health) => writes
                    .statements
                    .extend(self.health_statements(source, health, register, *sent_at)),
                Body::Log(log) => writes
                    .statements
                    .extend(log::line_statements(db, source, &log.lines)),
                Body::Report(report) => writes.statements.extend(
                    verifications::report_statements(db, source, report, register, *sent_at)
                        .await?,
                ),
                _ => {}
            }
        }
        writes.statements.extend(writes.totals.statements(db));
        let written = db.commit(writes.statements).await;
        written.inspect_err(|_| lock(&self.last_sample_at).clear())?;
        let requests = lock(&self.resend).observe(&intake, Instant::now());
        if let Some(mark) = messages
            .iter()
            .rfind(|message| message.source == *monitor && matches!(message.body, Body::Pulse(_)))
        {
            *lock(&self.heard_upto) = Some(mark.sent_at);
        }
        Ok(requests)
    }
}
