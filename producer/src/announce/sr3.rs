//! The announcer for Sarracenia (sr3). It publishes a folder's changes on an exchange that
//! Sarracenia's subscribers read. They download the files from the share's file server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use towpath_bus::{ExternalBroker, PublishOutcome};
use towpath_messaging::RefusalBackoff;
use towpath_runtime::time::{Instant, sleep};
use towpath_runtime::{jitter, lock};
use towpath_wire::sr3::{self, Sr3Checksum, Sr3OfferedFile};
use towpath_wire::{Cause, Item, cause};

use super::announcer::Announcer;
use crate::files::journal::entry::ListedChange;
use crate::files::root::ShareRoot;
use crate::files::serve::content::ContentUnavailable;
use crate::files::serve::items::ItemBuilder;

/// How many changes are published, and confirmed, together.
const CHANGES_PER_PUBLISH: u32 = 200;
/// A publish takes no further file after this many bytes, because each is read for its checksum.
const FILE_BYTES_PER_PUBLISH: u64 = 64 << 20;
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// The calls that the announcer makes to Sarracenia's broker. Their contracts are those of
/// [`ExternalBroker`]. The conformance suite puts a broker in memory in its place.
#[async_trait]
pub(super) trait Sr3Broker: Send + Sync {
    async fn connected(&self) -> Result<()>;

    /// Publishes pairs of a routing key and a body.
    async fn publish(
        &self,
        exchange: &str,
        notices: &[(String, Vec<u8>)],
    ) -> Result<PublishOutcome>;
}

#[async_trait]
impl Sr3Broker for ExternalBroker {
    async fn connected(&self) -> Result<()> {
        Ok(ExternalBroker::connected(self).await?)
    }

    async fn publish(
        &self,
        exchange: &str,
        notices: &[(String, Vec<u8>)],
    ) -> Result<PublishOutcome> {
        Ok(ExternalBroker::publish(self, exchange, notices).await?)
    }
}

pub(super) struct Sr3Announcer {
    /// The name of the exchange.
    exchange: String,
    /// Starts a connection, which lasts for one run of the announcer.
    connect: Box<dyn Fn() -> Box<dyn Sr3Broker> + Send + Sync>,
    root: Arc<ShareRoot>,
    items: Arc<ItemBuilder>,
    problem: Mutex<Option<Cause>>,
}

/// The result of one publish that the broker has responded to.
struct Sr3Publish {
    /// The `seq` of the last change that the publish covered.
    last_seq: u64,
    /// A queue that is bound to the exchange did not take the notices.
    is_refused: bool,
}

#[async_trait]
impl Announcer for Sr3Announcer {
    fn task_name(&self) -> Cause {
        cause!(
            "task-announcing-sr3",
            "announcing {share} to Sarracenia",
            share = self.root.id
        )
    }

    async fn run(&self) -> Result<()> {
        let broker = (self.connect)();
        let mut offset = self.load_offset().await?;
        let mut end = self.root.journal.watch_end();
        let mut refusals = RefusalBackoff::default();
        loop {
            let result = self.publish_after(&*broker, offset).await;
            self.update_problem(&result);
            let Ok(publish) = result else {
                sleep(jitter(RETRY_DELAY)).await;
                continue;
            };
            // A refusal is retried only for a while, so that one full queue cannot stop all.
            if publish.is_refused
                && let Some(backoff) = refusals.next_delay(Instant::now())
            {
                sleep(backoff).await;
                continue;
            }
            if publish.last_seq > offset {
                self.save_offset(publish.last_seq).await?;
                offset = publish.last_seq;
            }
            end.wait_for(|end| *end > offset).await?;
        }
    }

    fn problem(&self) -> Option<Cause> {
        lock(&self.problem).clone()
    }
}

impl Sr3Announcer {
    pub(super) fn new<B: Sr3Broker + 'static>(
        exchange: String,
        connect: impl Fn() -> B + Send + Sync + 'static,
        root: Arc<ShareRoot>,
        items: Arc<ItemBuilder>,
    ) -> Self {
        Self {
            exchange,
            connect: Box::new(move || Box::new(connect())),
            root,
            items,
            problem: Mutex::default(),
        }
    }

    /// Publishes some of the changes that follow `seq`.
    async fn publish_after(&self, broker: &dyn Sr3Broker, seq: u64) -> Result<Sr3Publish> {
        broker.connected().await?;
        let server = self
            .items
            .urls
            .server()
            .with_context(|| cause!("no-file-server", "the share has no file server"))?;
        let end = self.root.journal.end();
        let mut changes = self.next_changes(seq).await?;
        let last_seq = changes.last().map_or(end, |change| change.entry.seq);
        // Sarracenia's subscribers treat every file as finished.
        changes.retain(|change| !change.entry.growing);

        let mut notices = Vec::new();
        for item in self.items.with_content(changes, |_| true).await {
            let file = match self.describe_file(&item).await {
                // The journal has a later change of this path.
                Err(ContentUnavailable::Gone) => continue,
                file => file?,
            };
            match sr3::encode(&server.url, &item.path, file) {
                Some(notice) => notices.push(notice),
                None => tracing::warn!(
                    "share {}: Sarracenia cannot name {}, which is not UTF-8",
                    self.root.id,
                    item.path
                ),
            }
        }
        let outcome = broker.publish(&self.exchange, &notices).await?;
        Ok(Sr3Publish {
            last_seq,
            is_refused: matches!(outcome, PublishOutcome::Refused),
        })
    }

    async fn next_changes(&self, seq: u64) -> Result<Vec<ListedChange>> {
        let mut changes = self
            .root
            .journal
            .changes_after(seq, CHANGES_PER_PUBLISH)
            .await?;
        let mut bytes = 0;
        changes.retain(|change| {
            let has_room = bytes < FILE_BYTES_PER_PUBLISH;
            bytes += change.entry.stat.stamp.size;
            has_room
        });
        Ok(changes)
    }

    /// Gathers what a notice says about an item's file. Returns `None` for a removal.
    async fn describe_file(
        &self,
        item: &Item,
    ) -> Result<Option<Sr3OfferedFile>, ContentUnavailable> {
        let Some(put) = item.put() else {
            return Ok(None);
        };
        let hash = &put.version.hash;
        let checksum = match &put.content {
            Some(content) => Sr3Checksum::of(&content[..]).ok(),
            None => match self.items.contents.open(hash).await {
                // The checksum of a file that is changing is wrong, but its next version follows.
                Ok(content) => {
                    content
                        .with_reader(|reader| Sr3Checksum::of(reader).ok())
                        .await
                }
                // Subscribers retry the URL for a while, and one file must not delay the rest.
                Err(ContentUnavailable::NotNow(_)) => None,
                Err(gone) => return Err(gone),
            },
        };
        Ok(Some(Sr3OfferedFile {
            version: put.version,
            retrieve_path: self.items.urls.ticket(hash),
            checksum,
            content: put.content.clone(),
        }))
    }

    /// Keeps the latest failure for `status`, and logs it if it is new.
    fn update_problem(&self, result: &Result<Sr3Publish>) {
        let exchange = &self.exchange;
        let problem = match result {
            Ok(publish) if publish.is_refused => Some(cause!(
                "sr3-queue-refuses",
                "a queue on {exchange} refuses notices, and may miss some; see if it is \
                 full or down",
                exchange
            )),
            Ok(_) => None,
            Err(why) => Some(cause!(
                "cannot-announce",
                "cannot announce on {exchange}: {why}",
                exchange,
                why
            )),
        };
        let previous = std::mem::replace(&mut *lock(&self.problem), problem.clone());
        if problem != previous
            && let Some(why) = problem
        {
            tracing::warn!("share {}: {why}", self.root.id);
        }
    }

    /// Loads the `seq` up to which the broker has responded to this announcer's notices.
    async fn load_offset(&self) -> Result<u64> {
        let select = sqlx::query_scalar("SELECT told_sr3 FROM shares WHERE name = ?")
            .bind(self.root.id.share.as_str());
        Ok(select.fetch_one(self.root.node.store.reader()).await?)
    }

    async fn save_offset(&self, seq: u64) -> Result<()> {
        let update = sqlx::query("UPDATE shares SET told_sr3 = ?2 WHERE name = ?1")
            .bind(self.root.id.share.to_string())
            .bind(seq as i64);
        self.root.node.store.commit([update]).await?;
        Ok(())
    }
}
