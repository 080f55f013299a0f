//! The [`NoticeSource`] that follows a Towpath producer.
//!
//! Notices are the fast path. Whatever they leave out, a [`catch_up`] requests from the producer's
//! journal, and [`pages`] reads the answers. [`contiguous`] spares that request while notices have
//! no gaps, and [`unconfirmed`] handles the files that a listing from the beginning does not name.
//! [`pacing`] says when a request is due although no head has shown a gap.

pub(crate) mod catch_up;
mod contiguous;
mod pacing;
mod pages;
mod unconfirmed;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::oneshot;
use towpath_bus::Ack;
use towpath_runtime::crash;
use towpath_runtime::time::{Instant, sleep_until};
use towpath_store::Batch;
use towpath_wire::{Epoch, JournalOffset, JournalPage, Notice, ShareHead};

use self::catch_up::{CatchUpRequest, FileLister, ListingPages};
use self::contiguous::ContiguousRange;
use self::pacing::RequestPacing;
use self::pages::{count_missing, count_small_downloads, note_producer, read_page, to_tasks};
use super::capabilities::{NoticeOrder, SourceCapabilities};
use super::source::NoticeSource;
use crate::files::input::SourceMessage;
use crate::files::parts::FileFeedParts;
use crate::files::pipeline::FilePipeline;
use crate::files::round::FileRound;
use crate::plan::ItemOrigin;
use crate::state::checkpoint::{CheckpointTerms, FileCheckpoint};

/// For more small files than this, it is quicker to request their pages again with the content.
const MAX_SMALL_DOWNLOADS: usize = 100;

pub(super) fn capabilities() -> SourceCapabilities {
    SourceCapabilities {
        order: NoticeOrder::Sequence,
        why_no_listing: None,
        is_towpath: true,
        external_broker: None,
        min_download_tries: 1,
        trim_history: None,
    }
}

pub(super) struct NativeSource {
    feed: Arc<FileFeedParts>,
    checkpoint: FileCheckpoint,
    contiguous: ContiguousRange,
    catch_up: Option<CatchUpRequest>,
    pacing: RequestPacing,
    /// The catch-up is a probe: it requests no changes, and only learns what is overdue.
    is_probing: bool,
    /// The latest head, until it has been acted on.
    pending_head: Option<ShareHead>,
    last_head_epoch: Option<Epoch>,
    /// The epoch of the last notice that was not of the adopted epoch, and when that was accepted.
    unknown_epoch: Option<(Epoch, Instant)>,
    /// The verifications that wait for the catch-up to end.
    waiters: Vec<oneshot::Sender<JournalOffset>>,
    /// What the next step handles.
    event: NativeEvent,
}

enum NativeEvent {
    Tick,
    Pages(ListingPages),
    /// The producer no longer has a share that was found through a `*`.
    ShareGone,
}

#[async_trait]
impl NoticeSource for NativeSource {
    async fn resume(&mut self) -> Result<()> {
        self.checkpoint = load_checkpoint(&self.feed).await?;
        self.feed.view.lock().is_first_sync = !self.checkpoint.first_listing_done;
        self.pacing = RequestPacing::new();
        Ok(())
    }

    fn checkpoint(&self) -> FileCheckpoint {
        self.checkpoint.clone()
    }

    fn is_catching_up(&self) -> bool {
        self.catch_up.is_some() && !self.is_probing && self.checkpoint.terms.group.is_none()
    }

    async fn ready(&mut self) {
        let next_pages = async {
            match &mut self.catch_up {
                Some(catch_up) => catch_up.next().await,
                None => std::future::pending().await,
            }
        };
        self.event = tokio::select! {
            pages = next_pages => pages.map_or(NativeEvent::ShareGone, NativeEvent::Pages),
            () = sleep_until(self.pacing.next_tick), if !self.checkpoint.retired => NativeEvent::Tick,
        };
    }

    async fn step(&mut self, pipeline: &mut FilePipeline) -> Result<()> {
        match std::mem::replace(&mut self.event, NativeEvent::Tick) {
            NativeEvent::Tick => self.tick(),
            NativeEvent::Pages(pages) => self.handle_pages(pipeline, pages).await?,
            NativeEvent::ShareGone => {
                self.stop_requesting();
                self.feed.view.signals.set_retired(true);
            }
        }
        self.follow_head();
        Ok(())
    }

    /// Handles all notices among the messages last, as one round.
    async fn handle_messages(
        &mut self,
        pipeline: &mut FilePipeline,
        messages: Vec<SourceMessage>,
    ) -> Result<()> {
        let mut notices = Vec::new();
        for message in messages {
            match message {
                SourceMessage::Notice(notice, ack) => notices.push((notice, ack)),
                SourceMessage::Head(head) => self.note_head(head),
                SourceMessage::CatchUp(waiter) => self.request_everything(waiter),
                SourceMessage::SetRetired { is_retired, saved } => {
                    self.set_retired(is_retired).await?;
                    let _ = saved.send(());
                }
            }
        }
        if !notices.is_empty() {
            self.handle_notices(pipeline, notices).await?;
        }
        self.follow_head();
        Ok(())
    }
}

impl NativeSource {
    pub(super) fn new(feed: Arc<FileFeedParts>) -> Self {
        Self {
            feed,
            checkpoint: FileCheckpoint::default(),
            contiguous: ContiguousRange::default(),
            catch_up: None,
            pacing: RequestPacing::new(),
            is_probing: false,
            pending_head: None,
            last_head_epoch: None,
            unknown_epoch: None,
            waiters: Vec::new(),
            event: NativeEvent::Tick,
        }
    }

    fn lister(&self) -> FileLister {
        FileLister {
            settings: self.feed.settings.clone(),
            state: self.feed.state.clone(),
            session: self.feed.session.clone(),
        }
    }

    /// Replaces any catch-up that is running.
    fn start_catch_up(&mut self, upto: Option<u64>) {
        self.is_probing = false;
        self.pacing.note_request();
        self.catch_up = Some(self.lister().start(&self.checkpoint, upto, false));
    }

    async fn commit(&mut self, pipeline: &mut FilePipeline, round: FileRound) -> Result<()> {
        if round.has_deferred && (self.catch_up.is_none() || self.is_probing) {
            self.start_catch_up(None);
        }
        pipeline.commit(round).await
    }

    /// Has the round commit the checkpoint too, if that has changed since `before`.
    fn add_checkpoint(&self, round: &mut FileRound, before: &FileCheckpoint) -> Result<()> {
        if self.checkpoint != *before {
            round
                .batch
                .push(self.feed.state.feed.set_checkpoint(&self.checkpoint)?);
        }
        Ok(())
    }

    /// Starts a catch-up, unless the share is no longer expected. `waiter` learns where it ends.
    fn request_everything(&mut self, waiter: Option<oneshot::Sender<JournalOffset>>) {
        if self.feed.view.signals.is_retired() {
            return;
        }
        self.waiters.retain(|waiter| !waiter.is_closed());
        self.waiters.extend(waiter);
        self.start_catch_up(None);
    }

    fn stop_requesting(&mut self) {
        self.catch_up = None;
        self.pending_head = None;
    }

    async fn set_retired(&mut self, is_retired: bool) -> Result<()> {
        if is_retired {
            self.stop_requesting();
        }
        if self.checkpoint.retired == is_retired {
            return Ok(());
        }
        self.checkpoint.retired = is_retired;
        let record = &self.feed.state.feed;
        record.save_checkpoint(&self.checkpoint).await?;
        if !is_retired {
            self.start_catch_up(None);
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.pacing.note_tick();
        if self.catch_up.is_none() && self.pacing.is_request_due(&self.feed) {
            self.start_catch_up(None);
        }
        if self.catch_up.is_none()
            && self.checkpoint.is_fully_listed()
            && self.pacing.is_probe_due(&self.feed)
            && let Some(offset) = &self.checkpoint.offset
        {
            self.start_catch_up(Some(offset.seq));
            self.is_probing = true;
        }
    }

    /// Acknowledges the notices only after their files, or the jobs to fetch them, are on disk.
    async fn handle_notices(
        &mut self,
        pipeline: &mut FilePipeline,
        notices: Vec<(Notice, Ack)>,
    ) -> Result<()> {
        let before = self.checkpoint.clone();
        let mut tasks = Vec::new();
        let mut acks = Vec::new();
        let mut adopted_seqs = Vec::new();
        for (notice, ack) in notices {
            let Notice {
                epoch, pin, items, ..
            } = notice;
            self.feed
                .malformed
                .park_items(&self.feed.settings.share, &epoch, &items.rejected)
                .await?;
            if self.checkpoint.has_adopted(&epoch) {
                adopted_seqs.extend(items.valid.iter().map(|item| item.seq));
            } else {
                self.unknown_epoch = Some((epoch.clone(), Instant::now()));
            }
            self.feed.session.note_message();
            tasks.extend(to_tasks(&epoch, &pin, items.valid));
            acks.push(ack);
        }
        if let Some(&highest) = adopted_seqs.iter().max() {
            self.checkpoint.highest_seq = self.checkpoint.highest_seq.max(highest);
        }
        self.pacing.may_be_behind = true;
        let mut round = self
            .feed
            .acceptor()
            .accept(&self.checkpoint, tasks, ItemOrigin::Notice)
            .await?;
        if !round.has_deferred
            && let Some(offset) = &before.offset
        {
            self.contiguous.add(&offset.epoch, adopted_seqs);
        }
        if self.catch_up.is_none() {
            self.contiguous.advance(&mut self.checkpoint);
        }
        self.add_checkpoint(&mut round, &before)?;
        self.commit(pipeline, round).await?;
        crash::point("committed");
        acks.into_iter().for_each(Ack::done);
        Ok(())
    }

    fn note_head(&mut self, head: ShareHead) {
        let mut view = self.feed.view.lock();
        self.feed.session.note_message();
        self.feed.session.note_head(&head);
        view.source_halted = head.halted.clone();
        let is_adopted = self.checkpoint.has_adopted(&head.epoch);
        if is_adopted {
            view.head = view.head.max(head.seq);
        }
        // A producer that has just started may have missed the running request. Dropping that
        // request makes `follow_head` send another at once.
        let previous_epoch = self.last_head_epoch.replace(head.epoch.clone());
        if previous_epoch.as_ref() != Some(&head.epoch) && !is_adopted {
            self.catch_up = None;
        }
        self.pacing.may_be_behind |= head.delayed;
        self.pending_head = Some(head);
    }

    /// Starts a catch-up if the latest head shows more than the feed has.
    fn follow_head(&mut self) {
        if self.catch_up.is_some() {
            return;
        }
        let Some(head) = self.pending_head.take() else {
            return;
        };
        let needs_everything = !self.checkpoint.is_fully_listed()
            || !self.waiters.is_empty()
            || !self.checkpoint.has_adopted(&head.epoch);
        if needs_everything {
            self.start_catch_up(None);
        } else if !self.checkpoint.covers(&head.epoch, head.seq) {
            self.start_catch_up(Some(head.seq));
        }
    }

    async fn handle_pages(
        &mut self,
        pipeline: &mut FilePipeline,
        listing: ListingPages,
    ) -> Result<()> {
        if self.is_overtaken(&listing) {
            self.start_catch_up(None);
            return Ok(());
        }
        let before = self.checkpoint.clone();
        let mut tasks = Vec::new();
        let mut batch = Batch::default();
        let mut last = None;
        for mut page in listing.pages {
            read_page(
                &self.feed,
                &mut self.checkpoint,
                &mut page,
                &mut tasks,
                &mut batch,
            )
            .await?;
            last = Some(page);
        }
        let Some(last) = last else { return Ok(()) };

        let listed = tasks.len();
        let mut round = self
            .feed
            .acceptor()
            .accept(&self.checkpoint, tasks, ItemOrigin::Listing)
            .await?;
        round.batch = batch;
        if let Some(catch_up) = &self.catch_up {
            if !listing.has_content
                && count_small_downloads(&round) > MAX_SMALL_DOWNLOADS.max(listed / 2)
            {
                // Drop the round, and request the same pages again with their content.
                self.catch_up = Some(self.lister().start(&before, catch_up.upto, true));
                self.checkpoint = before;
                return Ok(());
            }
            // Small files come inside the pages while most listed files are missing here.
            catch_up.want_content(count_missing(&round) * 2 > listed);
        }
        self.checkpoint.first_listing_done |= !last.has_more;
        self.add_checkpoint(&mut round, &before)?;
        note_producer(&self.feed, &last);
        self.commit(pipeline, round).await?;
        if !last.has_more {
            self.end_catch_up(pipeline, &last).await?;
        }
        Ok(())
    }

    /// A page counts as newer than anything from another epoch. That is wrong if the producer has
    /// restarted, and has announced something, since the page was requested.
    fn is_overtaken(&self, listing: &ListingPages) -> bool {
        let Some((epoch, accepted_at)) = &self.unknown_epoch else {
            return false;
        };
        *accepted_at > listing.requested_at
            && listing.pages.iter().any(|page| page.next.epoch != *epoch)
    }

    async fn end_catch_up(
        &mut self,
        pipeline: &mut FilePipeline,
        last: &JournalPage,
    ) -> Result<()> {
        if self.checkpoint.has_unconfirmed && last.scan_complete {
            unconfirmed::resolve(pipeline, &mut self.checkpoint, &last.next).await?;
        }
        self.catch_up = None;
        for waiter in self.waiters.drain(..) {
            let _ = waiter.send(last.next.clone());
        }
        Ok(())
    }
}

/// The stored checkpoint. If its terms have changed, the feed lists from the beginning instead.
async fn load_checkpoint(feed: &FileFeedParts) -> Result<FileCheckpoint> {
    let state = &feed.state;
    let mut fresh = FileCheckpoint {
        terms: CheckpointTerms::of(&feed.settings.into),
        ..FileCheckpoint::default()
    };
    let Some(stored) = state.feed.checkpoint::<FileCheckpoint>().await? else {
        return Ok(fresh);
    };
    if stored.terms == fresh.terms {
        return Ok(stored);
    }
    if stored.terms.start != fresh.terms.start {
        state.store.commit([state.records.forget_skipped()]).await?;
    }
    // A member of a group is offered only some files, so no listing could confirm its records.
    fresh.has_unconfirmed = fresh.terms.group.is_none();
    Ok(fresh)
}
