//! The run loop of a feed that follows a Towpath producer: the one task that accepts and commits.
//!
//! Notices are the fast path. Whatever they leave out, a catch-up requests from the producer's
//! journal. [`contiguous`] spares that request while notices have no gaps, and [`unconfirmed`]
//! handles the files that a listing from the beginning does not name.

mod contiguous;
mod unconfirmed;

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, interval};
use towpath_bus::Ack;
use towpath_runtime::crash;
use towpath_runtime::time::Instant;
use towpath_store::Batch;
use towpath_wire::{Epoch, Item, JournalOffset, JournalPage, MAX_INLINE_BYTES, Notice, ShareHead};

use self::contiguous::ContiguousRange;
use super::catch_up::{CatchUpRequest, ListingPages};
use super::commit::EndedDownload;
use super::feed::FileFeed;
use super::input::FileFeedInput;
use super::pipeline::FilePipeline;
use super::progress::FileProgressReporter;
use super::round::FileRound;
use super::view::{OverdueChange, ProducerInfo};
use crate::plan::ItemOrigin;
use crate::sink::file_sink::SinkOperation;
use crate::state::checkpoint::{CheckpointTerms, FileCheckpoint};
use crate::state::file_task::FileTask;

const TICK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_INPUTS_PER_ROUND: usize = 32;
/// After this long without a message, the feed sends a request to see what has become of the share.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// While notices come, or heads report a delay, the feed requests this often what is overdue.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// The same while something is overdue.
const OVERDUE_PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// For more small files than this, it is quicker to request their pages again with the content.
const MAX_SMALL_DOWNLOADS: usize = 100;

pub(crate) async fn run(
    feed: Arc<FileFeed>,
    inbox: &mut mpsc::Receiver<FileFeedInput>,
) -> Result<()> {
    let mut runner = NativeRunner::resume(feed).await?;
    let mut inputs = Vec::new();
    let mut ticks = interval(TICK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        runner.pipeline.downloads.start_due().await?;
        runner.follow_head();
        runner.publish_view();
        let next_pages = async {
            match &mut runner.catch_up {
                Some(catch_up) => catch_up.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = inbox.recv_many(&mut inputs, MAX_INPUTS_PER_ROUND) => {
                runner.handle_inputs(take(&mut inputs)).await?;
            }
            pages = next_pages => runner.handle_pages(pages).await?,
            ended = runner.pipeline.downloads.finished() => runner.handle_downloads(ended).await?,
            _ = ticks.tick(), if !runner.checkpoint.retired => runner.tick().await?,
        }
    }
}

struct NativeRunner {
    feed: Arc<FileFeed>,
    pipeline: FilePipeline,
    checkpoint: FileCheckpoint,
    contiguous: ContiguousRange,
    catch_up: Option<CatchUpRequest>,
    /// When the last catch-up began.
    requested_at: Instant,
    /// The catch-up is a probe: it requests no changes, and only learns what is overdue.
    is_probing: bool,
    /// Since the last catch-up began, a notice has come, or a head that reports a delay.
    may_be_behind: bool,
    /// The latest head, until it has been acted on.
    pending_head: Option<ShareHead>,
    last_head_epoch: Option<Epoch>,
    /// The epoch of the last notice that was not of the adopted epoch, and when that was accepted.
    unknown_epoch: Option<(Epoch, Instant)>,
    /// The verifications that wait for the catch-up to end.
    waiters: Vec<oneshot::Sender<JournalOffset>>,
    reporter: FileProgressReporter,
}

impl NativeRunner {
    async fn resume(feed: Arc<FileFeed>) -> Result<Self> {
        let pipeline = FilePipeline::recover(feed.clone()).await?;
        let checkpoint = load_checkpoint(&feed).await?;
        feed.view.lock().is_first_sync = !checkpoint.first_listing_done;
        Ok(Self {
            reporter: feed.progress_reporter(),
            feed,
            pipeline,
            checkpoint,
            contiguous: ContiguousRange::default(),
            catch_up: None,
            requested_at: Instant::now(),
            is_probing: false,
            may_be_behind: false,
            pending_head: None,
            last_head_epoch: None,
            unknown_epoch: None,
            waiters: Vec::new(),
        })
    }

    fn publish_view(&self) {
        let mut view = self.feed.view.lock();
        view.checkpoint = self.checkpoint.clone();
        view.is_catching_up =
            self.catch_up.is_some() && !self.is_probing && self.checkpoint.terms.group.is_none();
    }

    /// Replaces any catch-up that is running.
    fn start_catch_up(&mut self, upto: Option<u64>) {
        self.is_probing = false;
        self.may_be_behind = false;
        self.requested_at = Instant::now();
        self.catch_up = Some(self.feed.lister().start(&self.checkpoint, upto, false));
    }

    async fn commit(&mut self, round: FileRound) -> Result<()> {
        if round.has_deferred && (self.catch_up.is_none() || self.is_probing) {
            self.start_catch_up(None);
        }
        self.pipeline.commit(round).await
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

    async fn set_retired(&mut self, retired: bool) -> Result<()> {
        self.checkpoint.retired = retired;
        self.feed.state.feed.save_checkpoint(&self.checkpoint).await
    }

    async fn tick(&mut self) -> Result<()> {
        if self.catch_up.is_none() && self.is_request_due() {
            self.start_catch_up(None);
        }
        if self.catch_up.is_none()
            && self.is_probe_due()
            && let Some(offset) = &self.checkpoint.offset
        {
            self.start_catch_up(Some(offset.seq));
            self.is_probing = true;
        }
        let no_download_runs = self.pipeline.downloads.is_idle();
        self.reporter.tick(&self.checkpoint, no_download_runs).await
    }

    fn is_request_due(&self) -> bool {
        if let Some(group) = &self.feed.settings.into.group {
            // A request is how a member of a group renews its lease.
            return self.requested_at.elapsed() > group.lease / 8;
        }
        let last_message_at = self
            .feed
            .session
            .last_message_at()
            .unwrap_or(self.requested_at);
        self.requested_at.max(last_message_at).elapsed() > HEAD_TIMEOUT
    }

    /// Notices and heads wait in one queue, so only an answer can show how far behind that is.
    fn is_probe_due(&self) -> bool {
        let since_request = self.requested_at.elapsed();
        let is_due = match self.feed.view.lock().overdue {
            Some(_) => since_request >= OVERDUE_PROBE_INTERVAL,
            None => self.may_be_behind && since_request >= PROBE_INTERVAL,
        };
        is_due && self.checkpoint.is_fully_listed()
    }

    async fn handle_downloads(&mut self, ended: Vec<EndedDownload>) -> Result<()> {
        if ended.is_empty() {
            return Ok(());
        }
        crash::point("fetched");
        // The next downloads run while these are flushed.
        self.pipeline.downloads.start_due().await?;
        let round = self.feed.committer().download_round(ended).await?;
        self.commit(round).await
    }

    /// Handles all notices among the inputs last, as one round.
    async fn handle_inputs(&mut self, inputs: Vec<FileFeedInput>) -> Result<()> {
        let mut notices = Vec::new();
        for input in inputs {
            match input {
                FileFeedInput::Notice(notice, ack) => notices.push((notice, ack)),
                FileFeedInput::Head(head) => {
                    if self.checkpoint.retired {
                        self.set_retired(false).await?;
                        self.start_catch_up(None);
                    }
                    self.note_head(head);
                }
                FileFeedInput::Retire => {
                    self.catch_up = None;
                    self.pending_head = None;
                    self.set_retired(true).await?;
                }
                FileFeedInput::Expire {
                    paths,
                    horizon,
                    done,
                } => {
                    let _ = done.send(self.feed.expirer.expire(&paths, horizon).await?);
                }
                FileFeedInput::CatchUp(_) if self.checkpoint.retired => {}
                FileFeedInput::CatchUp(waiter) => {
                    self.waiters.retain(|waiter| !waiter.is_closed());
                    self.waiters.extend(waiter);
                    self.start_catch_up(None);
                }
                FileFeedInput::Repair {
                    epoch,
                    items,
                    accepted,
                } => {
                    if self.checkpoint.has_adopted(&epoch) {
                        self.pipeline
                            .repair(&self.checkpoint, &epoch, items)
                            .await?;
                    }
                    let _ = accepted.send(());
                }
            }
        }
        if !notices.is_empty() {
            self.handle_notices(notices).await?;
        }
        Ok(())
    }

    /// Acknowledges the notices only after their files, or the jobs to fetch them, are on disk.
    async fn handle_notices(&mut self, notices: Vec<(Notice, Ack)>) -> Result<()> {
        let before = self.checkpoint.clone();
        let mut tasks = Vec::new();
        let mut acks = Vec::new();
        let mut adopted_seqs = Vec::new();
        for (
            Notice {
                epoch, pin, items, ..
            },
            ack,
        ) in notices
        {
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
        self.may_be_behind = true;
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
        self.commit(round).await?;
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
        self.may_be_behind |= head.delayed;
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

    async fn handle_pages(&mut self, listing: ListingPages) -> Result<()> {
        if self.is_overtaken(&listing) {
            self.start_catch_up(None);
            return Ok(());
        }
        let before = self.checkpoint.clone();
        let mut tasks = Vec::new();
        let mut batch = Batch::default();
        let mut last = None;
        for mut page in listing.pages {
            self.read_page(&mut page, &mut tasks, &mut batch).await?;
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
                self.catch_up = Some(self.feed.lister().start(&before, catch_up.upto, true));
                self.checkpoint = before;
                return Ok(());
            }
            // Small files come inside the pages while most listed files are missing here.
            catch_up.want_content(count_missing(&round) * 2 > listed);
        }
        self.checkpoint.first_listing_done |= !last.has_more;
        self.add_checkpoint(&mut round, &before)?;
        self.note_producer(&last);
        self.commit(round).await?;
        if !last.has_more {
            self.end_catch_up(&last).await?;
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

    /// Moves the page's items into `tasks`, and the checkpoint in memory to the page's end.
    async fn read_page(
        &mut self,
        page: &mut JournalPage,
        tasks: &mut Vec<FileTask>,
        batch: &mut Batch,
    ) -> Result<()> {
        let feed = &self.feed;
        let checkpoint = &mut self.checkpoint;
        let items = take(&mut page.items);
        let epoch = &page.next.epoch;
        feed.malformed
            .park_items(&feed.settings.share, epoch, &items.rejected)
            .await?;
        if page.reset || (checkpoint.has_unconfirmed && checkpoint.offset.is_none()) {
            tracing::info!(
                "{}: comparing all files with the producer's list",
                feed.settings.name
            );
            // What earlier pages said is unconfirmed too, and is about to be listed again.
            tasks.clear();
            batch.push(
                feed.state
                    .records
                    .mark_unconfirmed(epoch, page.next.listing_start_seq),
            );
            checkpoint.has_unconfirmed = true;
        }
        if checkpoint.has_unconfirmed {
            let paths = items.valid.iter().map(|item| &item.path);
            batch.push(feed.state.records.confirm(paths));
        }
        if page.reset || !checkpoint.has_adopted(epoch) {
            checkpoint.highest_seq = 0;
        }
        checkpoint.offset = Some(page.next.clone());
        feed.session.note_message();
        tasks.extend(to_tasks(epoch, &page.pin, items.valid));
        Ok(())
    }

    /// Records what a page says about the producer itself.
    fn note_producer(&self, page: &JournalPage) {
        let producer = ProducerInfo {
            epoch: page.next.epoch.clone(),
            url: page.base_url.clone(),
            pin: page.pin.clone(),
            holds: page.holds_versions,
        };
        self.feed.router.set_producer(producer.clone());
        let mut view = self.feed.view.lock();
        view.producer = Some(producer);
        view.group_backlog = page.outstanding;
        view.overdue = page.overdue.clone().map(|change| OverdueChange {
            change,
            reported_at: Instant::now(),
        });
        view.head = page.head;
    }

    async fn end_catch_up(&mut self, last: &JournalPage) -> Result<()> {
        if self.checkpoint.has_unconfirmed && last.scan_complete {
            unconfirmed::resolve(&mut self.pipeline, &mut self.checkpoint, &last.next).await?;
        }
        self.catch_up = None;
        for waiter in self.waiters.drain(..) {
            let _ = waiter.send(last.next.clone());
        }
        Ok(())
    }
}

/// The stored checkpoint. If its terms have changed, the feed lists from the beginning instead.
async fn load_checkpoint(feed: &FileFeed) -> Result<FileCheckpoint> {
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

fn to_tasks(
    epoch: &Epoch,
    pin: &Option<String>,
    items: Vec<Item>,
) -> impl Iterator<Item = FileTask> {
    items
        .into_iter()
        .map(|item| FileTask::new(epoch.clone(), pin.clone(), item))
}

/// How many of the round's downloads are small enough to come inside a page.
fn count_small_downloads(round: &FileRound) -> usize {
    let versions = round
        .downloads
        .iter()
        .filter_map(|task| task.item.version());
    versions
        .filter(|version| version.size <= MAX_INLINE_BYTES)
        .count()
}

/// How many of the round's items need work that a hard link cannot do.
fn count_missing(round: &FileRound) -> usize {
    let unlinked = round
        .changes
        .iter()
        .filter(|(_, operation)| !matches!(operation, SinkOperation::Link(_)));
    unlinked.count() + round.downloads.len()
}
