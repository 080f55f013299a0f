//! Files as a [`Feed`]: passes each call to the run loop, or to the part that can answer it.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use tokio::sync::{Mutex, oneshot};
use towpath_bus::Ack;
use towpath_node::commands::ReplySender;
use towpath_wire::Body;
use towpath_wire::command::Verification;

use super::input::{FileLoopReceivers, SourceMessage};
use super::parts::FileFeedParts;
use super::{run, status};
use crate::feed::condition::{FeedCondition, FeedProgress};
use crate::feed::signals::FeedSignals;
use crate::feed::{Feed, RetirementRules};
use crate::notices;

pub(crate) struct FileFeed {
    pub(crate) parts: Arc<FileFeedParts>,
    /// These outlive the run loop, so that a loop that is restarted finds the waiting inputs.
    pub(crate) receivers: Mutex<FileLoopReceivers>,
}

#[async_trait]
impl Feed for FileFeed {
    fn signals(&self) -> &FeedSignals {
        &self.parts.view.signals
    }

    /// A retired feed still finishes its downloads, and applies `keep_for`.
    fn retirement_rules(&self) -> RetirementRules {
        RetirementRules {
            pauses_run: false,
            ends_with_notice: false,
        }
    }

    async fn run(&self) -> Result<Infallible> {
        let mut receivers = self.receivers.lock().await;
        let source = notices::source_for(&self.parts);
        run::run(self.parts.clone(), source, &mut receivers).await
    }

    /// A file's failure is its job's. So the loop fails only with the node's state or a flush.
    fn report_failure(&self, error: anyhow::Error, _earlier_failures: u32) -> Result<()> {
        Err(error)
    }

    async fn deliver(&self, body: Body, ack: Ack) {
        let FileFeedParts { session, inbox, .. } = &*self.parts;
        match body {
            Body::Files(notice) => {
                session.meter.throttle(notice.items.content_bytes()).await;
                inbox.tell_source(SourceMessage::Notice(notice, ack)).await;
            }
            Body::Head(head) => {
                inbox.tell_source(SourceMessage::Head(head)).await;
                ack.done();
            }
            _ => ack.done(),
        }
    }

    async fn catch_up(&self) {
        let message = SourceMessage::CatchUp(None);
        self.parts.inbox.tell_source(message).await;
    }

    async fn save_retired(&self, is_retired: bool) -> Result<()> {
        let (saved, is_saved) = oneshot::channel();
        let message = SourceMessage::SetRetired { is_retired, saved };
        self.parts.inbox.tell_source(message).await;
        // No answer comes from a source that cannot be retired, or from a loop that has failed.
        let _ = is_saved.await;
        Ok(())
    }

    async fn progress(&self) -> Result<Option<FeedProgress>> {
        Ok(self.parts.inbox.request_progress().await)
    }

    async fn condition(&self) -> Result<FeedCondition> {
        status::condition(&self.parts).await
    }

    async fn offers_in_progress(&self) -> Result<usize> {
        Ok(self.parts.state.seqs_in_progress().await?.len())
    }

    async fn verified_at(&self) -> Result<DateTime<Utc>> {
        self.parts.state.feed.verified_at().await
    }

    async fn verify_on_schedule(&self) -> Result<Verification> {
        self.parts.verifier.verify_as_configured().await
    }

    async fn verify_on_request(&self, repair: bool, replies: &ReplySender) -> Result<Verification> {
        self.parts.verifier.verify_on_request(repair, replies).await
    }
}
