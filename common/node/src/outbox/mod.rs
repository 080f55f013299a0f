//! The durable outbox: summaries, receipts and trails, each committed together with what it tells of.
//!
//! `send` publishes them in order, `resend` gives a monitor those that it has missed, and `trim` bounds the table.

mod epochs;
mod resend;
mod send;
mod trim;

use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use tokio::sync::watch;
use towpath_config::Config;
use towpath_store::{Batch, Store, StoreQuery, datetime_from_millis, now};
use towpath_wire::{
    Body, Message, Name,
    outbox::{OutboxHeader, OutboxStart},
};

use crate::Trust;
use epochs::Epochs;
pub(crate) use resend::resend;
pub(crate) use send::Sender;
pub(crate) use trim::trim;

/// Has a copy of the state tell monitors, once a node starts on it, that it is a backup. The parameter is the time.
pub(crate) const MARK_AS_BACKUP: &str =
    "UPDATE outbox_epochs SET copied_at = coalesce(copied_at, ?)
    WHERE first_seq = (SELECT max(first_seq) FROM outbox_epochs)";

/// What a commit that adds a message wakes.
const WAKER: &str = "(outbox)";
/// The broker's name among the readers.
const BROKER: &str = "";

#[derive(Clone)]
pub struct Outbox(Arc<Inner>);

struct Inner {
    node: Name,
    store: Store,
    trust: Arc<Trust>,
    epochs: Epochs,
    /// The node has no share, subscription or mailbox at its start, so a loss of its state leaves no gap in a ledger.
    is_idle: bool,
    last_restored_from: Option<i64>,
    /// The messages up to this `seq` have been published.
    sent: watch::Sender<u64>,
}

struct Row {
    seq: u64,
    committed_at: i64,
    recipient: Option<String>,
    body: String,
}

impl Outbox {
    /// Begins a new epoch.
    pub(crate) async fn open(config: &Config, store: &Store, trust: &Arc<Trust>) -> Result<Self> {
        let is_idle = config.publications.is_empty()
            && config.subscriptions.is_empty()
            && config.offers.is_empty()
            && config.mailboxes.is_empty();
        let restored_from = Epochs::copied_at(store)
            .await?
            .filter(|_| !is_idle)
            .map(datetime_from_millis);
        let mut batch = Epochs::begin();
        batch.push(insert(
            None,
            &Body::OutboxStart(OutboxStart {
                restored_from,
                follows_loss: false,
            }),
        ));
        store.commit(batch).await?;

        let sent = sqlx::query_scalar("SELECT seq FROM outbox_readers WHERE name = ?").bind(BROKER);
        let sent = sent.fetch_optional(store.reader()).await?.unwrap_or(0);
        Ok(Self(Arc::new(Inner {
            node: config.node.clone(),
            is_idle,
            last_restored_from: Epochs::last_copied_at(store).await?,
            store: store.clone(),
            trust: trust.clone(),
            epochs: Epochs::load(store).await?,
            sent: watch::Sender::new(sent),
        })))
    }

    /// If this state has ever been restored: when the last such backup was made, in milliseconds since 1970.
    pub fn last_restored_from(&self) -> Option<i64> {
        self.0.last_restored_from
    }

    /// Has a message sent if, and only if, the batch is committed.
    pub fn add(batch: &mut Batch, to: Option<&Name>, body: &Body) {
        batch.push(insert(to, body));
        batch.wake(WAKER);
    }

    /// The messages after `seq`, until they have `bytes`.
    async fn after(&self, seq: u64, bytes: usize) -> Result<Vec<Row>> {
        let sql = "SELECT seq, committed_at, recipient, body FROM outbox WHERE seq > ? ORDER BY seq LIMIT 2000";
        let mut stream = sqlx::query_as(sql)
            .bind(seq as i64)
            .fetch(self.0.store.reader());
        let mut rows = Vec::new();
        let mut size = 0;
        while size < bytes
            && let Some((seq, committed_at, recipient, body)) = stream.try_next().await?
        {
            let row = Row {
                seq,
                committed_at,
                recipient,
                body,
            };
            size += row.body.len() + ENVELOPE_BYTES;
            rows.push(row);
        }
        Ok(rows)
    }

    async fn last_seq(&self) -> Result<u64> {
        Ok(sqlx::query_scalar("SELECT max(seq) FROM outbox")
            .fetch_one(self.0.store.reader())
            .await?)
    }

    fn message(&self, row: &Row) -> Result<Message> {
        let to = row.recipient.as_deref().map(str::parse).transpose()?;
        let mut message = Message::new(self.0.node.clone(), to, serde_json::from_str(&row.body)?);
        message.outbox = Some(OutboxHeader {
            offset: self.0.epochs.mark(row.seq),
            previous_epoch: (row.seq > 1).then(|| self.0.epochs.mark(row.seq - 1).epoch),
            committed_at: datetime_from_millis(row.committed_at),
            monitor: self.0.trust.monitor().cloned(),
        });
        Ok(message)
    }
}

/// About what a message takes besides its body.
const ENVELOPE_BYTES: usize = 400;

fn insert(to: Option<&Name>, body: &Body) -> StoreQuery {
    let sql = "INSERT INTO outbox (committed_at, total_bytes, recipient, body)
        VALUES (?1, octet_length(?3) + coalesce((SELECT total_bytes FROM outbox ORDER BY seq DESC LIMIT 1), 0), ?2, ?3)";
    let body = serde_json::to_string(body).expect("a body is made of text and numbers");
    sqlx::query(sql)
        .bind(now())
        .bind(to.map(Name::to_string))
        .bind(body)
}

/// Has the outbox's first message say that an earlier state was lost, so that a later ledger shows that gap too.
fn note_loss() -> StoreQuery {
    sqlx::query(
        "UPDATE outbox SET body = json_set(body, '$.follows_loss', json('true')) WHERE seq = 1",
    )
}

/// Notes that a reader has the messages up to `seq`.
fn note_reader(name: &str, seq: u64) -> StoreQuery {
    sqlx::query("REPLACE INTO outbox_readers VALUES (?, ?, ?)")
        .bind(name.to_owned())
        .bind(seq as i64)
        .bind(now())
}
