//! The requests that a verification of files sends to the producer, directly or by the run loop.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;
use towpath_node::commands::ReplySender;
use towpath_runtime::time::{Instant, sleep, timeout};
use towpath_wire::{
    Body, DigestRequest, DigestResponse, Epoch, InspectionRequest, InspectionResult, JournalOffset,
    JournalPage, ListRequest, cause,
};

use crate::feed::session::ProducerSession;
use crate::files::input::{FileInbox, SourceMessage};
use crate::files::settings::FileFeedSettings;
use crate::notices::native::catch_up::request_page;
use crate::verify::{show_progress, subscription_restarted};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct SourceReader<'a> {
    pub(crate) settings: &'a FileFeedSettings,
    pub(crate) session: &'a ProducerSession,
    pub(crate) inbox: &'a FileInbox,
    /// Set if a user has requested the verification.
    pub(crate) replies: Option<&'a ReplySender>,
}

impl SourceReader<'_> {
    /// Has the feed accept all that the producer has, and returns the offset that it has reached.
    /// Fails as soon as one request gets no answer.
    pub(crate) async fn catch_up(self) -> Result<JournalOffset> {
        if let Some(problem) = self.session.broker_problem() {
            bail!(problem);
        }
        self.session.set_unanswered(None);
        let (waiter, mut caught_up) = oneshot::channel();
        let request = SourceMessage::CatchUp(Some(waiter));
        self.inbox.tell_source(request).await;
        loop {
            if let Ok(offset) = timeout(Duration::from_millis(250), &mut caught_up).await {
                return offset.with_context(subscription_restarted);
            }
            if let Some(why) = self.session.unanswered() {
                bail!(why);
            }
        }
    }

    /// Has the producer read its folder and announce what it had missed. Polls until that is done.
    pub(crate) async fn inspect(self) -> Result<InspectionResult> {
        // If the producer is away, this fails sooner than the request below would.
        self.catch_up().await?;
        let request = InspectionRequest {
            ticket: Epoch::random().to_string(),
            growing: self.settings.into.growing,
        };
        let began = Instant::now();
        loop {
            let Some(inspection) = self.digests(Some(request.clone())).await?.inspection else {
                let note = cause!(
                    "only-journal-compared",
                    "only the journal was compared, as that release cannot read its disk for this"
                );
                return Ok(InspectionResult {
                    notes: vec![note],
                    ..InspectionResult::default()
                });
            };
            if inspection.done {
                return Ok(inspection);
            }
            self.show_progress(
                "reading at the source",
                inspection.files_read,
                inspection.files_read,
            );
            sleep((began.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        }
    }

    /// Requests the sums of the buckets of the producer's journal.
    pub(crate) async fn digests(
        self,
        inspect: Option<InspectionRequest>,
    ) -> Result<DigestResponse> {
        let share = &self.settings.share;
        let digest = DigestRequest {
            share: share.share.clone(),
            filter: self.settings.into.selector.filter().clone(),
            inspect,
        };
        match self
            .session
            .request(Body::DigestRequest(digest), REQUEST_TIMEOUT)
            .await?
        {
            Body::DigestResponse(digests) => Ok(digests),
            _ => bail!(cause!(
                "answer-not-digests",
                "{node} answers with something other than digests",
                node = share.source
            )),
        }
    }

    /// Requests a page of a listing. Fails if the producer is no longer in `epoch`.
    pub(crate) async fn page(self, list: &ListRequest, epoch: &Epoch) -> Result<JournalPage> {
        let page = request_page(self.session, list, REQUEST_TIMEOUT).await?;
        if page.next.epoch != *epoch {
            bail!(cause!(
                "source-restarted",
                "{node} restarted meanwhile; try again",
                node = self.settings.share.source
            ));
        }
        Ok(page)
    }

    pub(crate) fn show_progress(self, doing: &str, done: u64, total: u64) {
        show_progress(self.replies, &self.settings.name, doing, done, total);
    }
}
