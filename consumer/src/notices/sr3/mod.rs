//! The [`NoticeSource`] that follows Sarracenia (sr3).
//!
//! Sarracenia has no journal to request from. So the feed numbers the notices itself, and knows
//! only what they say. Notices go from [`listen`] through [`batch`], where [`history`] keeps out
//! those that a later one has overtaken, to [`translate`], which makes ordinary tasks of them.
//! [`folders`] and [`old_name`] handle renames. [`intake`] commits the result.

mod batch;
mod folders;
mod history;
mod intake;
mod listen;
mod old_name;
mod translate;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use towpath_bus::Delivery;
use towpath_config::Sr3FeedConfig;
use towpath_wire::{Epoch, JournalOffset, cause};

use self::intake::{Sr3Intake, checkpoint_at};
use super::capabilities::{NoticeOrder, SourceCapabilities};
use super::source::NoticeSource;
use crate::files::parts::FileFeedParts;
use crate::files::pipeline::FilePipeline;
use crate::state::checkpoint::FileCheckpoint;

/// A producer may announce a file a moment before all its web servers have it. This many tries take
/// half a minute.
const TRIES_WHILE_MISSING: u32 = 7;

pub(super) fn capabilities(settings: &Sr3FeedConfig) -> SourceCapabilities {
    SourceCapabilities {
        order: NoticeOrder::PublishTime,
        why_no_listing: Some(cause!(
            "sr3-cannot-verify",
            "a Sarracenia feed has no list to compare with; `towpath status` shows what has failed"
        )),
        is_towpath: false,
        external_broker: Some(settings.exchange.broker.clone()),
        min_download_tries: TRIES_WHILE_MISSING,
        trim_history: Some(history::trim),
    }
}

pub(super) struct Sr3Source {
    feed: Arc<FileFeedParts>,
    settings: Sr3FeedConfig,
    /// An epoch that the feed has made up, and the last number that it has given to a notice.
    offset: JournalOffset,
    /// Each item has the deliveries that have arrived together.
    deliveries: BoxStream<'static, Vec<Delivery>>,
    /// What the next step handles. `None` if the stream has ended.
    arrived: Option<Vec<Delivery>>,
}

impl Sr3Source {
    /// The source that reads the feed's queue on Sarracenia's broker.
    pub(super) fn on_broker(feed: Arc<FileFeedParts>, settings: Sr3FeedConfig) -> Self {
        let deliveries = listen::deliveries(feed.session.clone(), settings.clone());
        Self::new(feed, settings, deliveries)
    }

    pub(super) fn new(
        feed: Arc<FileFeedParts>,
        settings: Sr3FeedConfig,
        deliveries: BoxStream<'static, Vec<Delivery>>,
    ) -> Self {
        let offset = JournalOffset {
            epoch: Epoch::random(),
            seq: 0,
            listing_start_seq: 0,
        };
        Self {
            feed,
            settings,
            offset,
            deliveries,
            arrived: None,
        }
    }
}

#[async_trait]
impl NoticeSource for Sr3Source {
    async fn resume(&mut self) -> Result<()> {
        let stored: Option<FileCheckpoint> = self.feed.state.feed.checkpoint().await?;
        if let Some(offset) = stored.and_then(|checkpoint| checkpoint.offset) {
            self.offset = offset;
        }
        Ok(())
    }

    fn checkpoint(&self) -> FileCheckpoint {
        checkpoint_at(&self.offset)
    }

    async fn ready(&mut self) {
        self.arrived = self.deliveries.next().await;
    }

    async fn step(&mut self, pipeline: &mut FilePipeline) -> Result<()> {
        // The stream ends only if the task that reads the queue has panicked.
        let deliveries = self
            .arrived
            .take()
            .with_context(|| cause!("queue-closed", "its queue was closed"))?;
        let intake = Sr3Intake {
            pipeline,
            offset: &mut self.offset,
        };
        batch::handle_deliveries(intake, &self.settings, deliveries).await
    }
}
