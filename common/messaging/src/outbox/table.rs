//! The outbox's table: adding messages, reading them back, and noting how far each reader has come.

use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use sqlx::Row;
use tokio::sync::watch;
use towpath_config::Config;
use towpath_store::{Batch, Store, StoreQuery, datetime_from_millis, now};
use towpath_wire::outbox::{OutboxHeader, OutboxStart};
use towpath_wire::{Body, Message, Name};

use super::epochs::OutboxEpochs;

/// The name of the store's signal that a commit has added a message.
pub(super) const ADDED: &str = "(outbox)";
/// The broker's name in the table of readers, where the others are monitors.
pub(super) const BROKER: &str = "";
/// About how many bytes a message takes besides its body.
const ENVELOPE_BYTES: usize = 400;

#[derive(Clone)]
pub struct Outbox(Arc<OutboxState>);

struct OutboxState {
    node: Name,
    monitor: Option<Name>,
    store: Store,
    epochs: OutboxEpochs,
    is_idle: bool,
    last_restored_from: Option<i64>,
    /// The messages up to this `seq` have been published.
    published: watch::Sender<u64>,
}

pub(super) struct OutboxRow {
    pub(super) seq: u64,
    pub(super) committed_at: i64,
    recipient: Option<String>,
    body: String,
}

impl Outbox {
    /// Begins a new epoch, with a message that says so. `monitor` is the one that the node has joined.
    pub async fn open(config: &Config, store: &Store, monitor: Option<&Name>) -> Result<Self> {
        let is_idle = config.publications.is_empty()
            && config.subscriptions.is_empty()
            && config.offers.is_empty()
            && config.mailboxes.is_empty();
        let backup_time = OutboxEpochs::fresh_backup_time(store).await?;
        let restored_from = backup_time.filter(|_| !is_idle).map(datetime_from_millis);
        let mut batch = OutboxEpochs::begin();
        batch.push(insert(
            None,
            &Body::OutboxStart(OutboxStart {
                restored_from,
                follows_loss: false,
            }),
        ));
        store.commit(batch).await?;

        let published = sqlx::query_scalar("SELECT seq FROM outbox_readers WHERE name = ?")
            .bind(BROKER)
            .fetch_optional(store.reader())
            .await?;
        Ok(Self(Arc::new(OutboxState {
            node: config.node.clone(),
            monitor: monitor.cloned(),
            store: store.clone(),
            epochs: OutboxEpochs::load(store).await?,
            is_idle,
            last_restored_from: OutboxEpochs::last_backup_time(store).await?,
            published: watch::Sender::new(published.unwrap_or(0)),
        })))
    }

    /// Adds a message to `batch`. It is sent if, and only if, the batch is committed.
    pub fn add(batch: &mut Batch, to: Option<&Name>, body: &Body) {
        batch.push(insert(to, body));
        batch.wake(ADDED);
    }

    /// If this state has ever been restored: when the last such backup was made, in milliseconds
    /// since 1970.
    pub fn last_restored_from(&self) -> Option<i64> {
        self.0.last_restored_from
    }

    /// Waits until all that is committed by now has been published.
    pub async fn flush(&self) -> Result<()> {
        let last = self.last_seq().await?;
        self.0
            .published
            .subscribe()
            .wait_for(|published| *published >= last)
            .await?;
        Ok(())
    }

    /// Stores how far the outbox has been published. After a restart, the rest is published again.
    pub async fn save_published(&self) -> Result<()> {
        self.store()
            .commit([record_reader(BROKER, self.published())])
            .await?;
        Ok(())
    }

    pub(super) fn published(&self) -> u64 {
        *self.0.published.borrow()
    }

    pub(super) fn set_published(&self, seq: u64) {
        self.0.published.send_replace(seq);
    }

    pub(super) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(super) fn epochs(&self) -> &OutboxEpochs {
        &self.0.epochs
    }

    /// Whether the node had no share, subscription or mailbox at its start. A loss of such a node's
    /// state leaves no gap in a ledger.
    pub(super) fn is_idle(&self) -> bool {
        self.0.is_idle
    }

    pub(super) async fn last_seq(&self) -> Result<u64> {
        Ok(sqlx::query_scalar("SELECT max(seq) FROM outbox")
            .fetch_one(self.store().reader())
            .await?)
    }

    /// The messages after `seq`, up to the one that takes their size past `max_bytes`.
    pub(super) async fn rows_after(&self, seq: u64, max_bytes: usize) -> Result<Vec<OutboxRow>> {
        let sql = "SELECT seq, committed_at, recipient, body FROM outbox WHERE seq > ? ORDER BY seq LIMIT 2000";
        let mut stream = sqlx::query(sql)
            .bind(seq as i64)
            .fetch(self.store().reader());
        let mut rows = Vec::new();
        let mut bytes = 0;
        while bytes < max_bytes
            && let Some(row) = stream.try_next().await?
        {
            let row = OutboxRow {
                seq: row.try_get(0)?,
                committed_at: row.try_get(1)?,
                recipient: row.try_get(2)?,
                body: row.try_get(3)?,
            };
            bytes += row.body.len() + ENVELOPE_BYTES;
            rows.push(row);
        }
        Ok(rows)
    }

    /// Makes the numbered message that a row stands for.
    pub(super) fn message(&self, row: &OutboxRow) -> Result<Message> {
        let to = row.recipient.as_deref().map(str::parse).transpose()?;
        let mut message = Message::new(self.0.node.clone(), to, serde_json::from_str(&row.body)?);
        message.outbox = Some(OutboxHeader {
            offset: self.epochs().offset(row.seq),
            previous_epoch: (row.seq > 1).then(|| self.epochs().offset(row.seq - 1).epoch),
            committed_at: datetime_from_millis(row.committed_at),
            monitor: self.0.monitor.clone(),
        });
        Ok(message)
    }
}

/// The statement that adds a message. `total_bytes` is a running sum, by which the table is trimmed.
pub(super) fn insert(to: Option<&Name>, body: &Body) -> StoreQuery {
    let sql = "INSERT INTO outbox (committed_at, total_bytes, recipient, body)
        VALUES (?1, octet_length(?3) + coalesce((SELECT total_bytes FROM outbox ORDER BY seq DESC LIMIT 1), 0), ?2, ?3)";
    let body = serde_json::to_string(body).expect("a body is made of text and numbers");
    sqlx::query(sql)
        .bind(now())
        .bind(to.map(Name::to_string))
        .bind(body)
}

/// The statement that notes that a reader has the messages up to `seq`.
pub(super) fn record_reader(name: &str, seq: u64) -> StoreQuery {
    sqlx::query("REPLACE INTO outbox_readers VALUES (?, ?, ?)")
        .bind(name.to_owned())
        .bind(seq as i64)
        .bind(now())
}
