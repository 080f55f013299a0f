//! The one task that decides and commits for a feed.

mod doubts;
mod streak;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval},
};
use towpath_bus::Ack;
use towpath_node::{crash, lock};
use towpath_store::{Batch, Scheduler};
use towpath_wire::{Epoch, Head, INLINE_LIMIT, Item, Notice, Page, Position};

use super::{
    FileFeed, FileFeedInput, FileTask,
    accept::accept,
    catch_up::{CatchUpRequest, ListingPages},
    commit::FileRound,
    expire::expire,
    fetch,
    lag::OverdueChange,
    place::SinkOperation,
    plan::ItemOrigin,
    report::{FileReporter, ProducerInfo},
    standing::{CheckpointTerms, FileCheckpoint},
};
use streak::ContiguousRange;

/// After this long without a head, the producer is asked what has become of the share.
const HEAD_TIMEOUT: Duration = Duration::from_secs(15);
/// While notices come, or a head says that something is delayed, the producer is asked this often what is overdue.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// And this often while something is.
const OVERDUE_PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// For more small files than this, it is quicker to have their page sent again with their content.
const MAX_SMALL_DOWNLOADS: usize = 100;

struct NativeRunner {
    feed: Arc<FileFeed>,
    checkpoint: FileCheckpoint,
    downloads: Scheduler<FileTask, SinkOperation>,
    catch_up: Option<CatchUpRequest>,
    streak: ContiguousRange,
    asked_at: Instant,
    /// The catch-up asks for no changes, and only for what is overdue.
    is_probing: bool,
    /// Since the producer was last asked, a notice has come, or a head that tells of a delay.
    may_be_behind: bool,
    /// The latest head, until it has been acted on.
    head: Option<Head>,
    last_head_epoch: Option<Epoch>,
    /// The last notice of an epoch that is not adopted, and when it was taken on.
    unknown_epoch: Option<(Epoch, Instant)>,
    /// Who waits for the catch-up to end.
    waiting: Vec<oneshot::Sender<Position>>,
    reporter: FileReporter,
}

pub(super) async fn run(
    feed: Arc<FileFeed>,
    inbox: Arc<Mutex<mpsc::Receiver<FileFeedInput>>>,
) -> Result<()> {
    let (mut inbox, mut inputs) = (inbox.lock().await, Vec::new());
    let mut runner = NativeRunner::resume(feed).await?;
    let mut ticks = interval(Duration::from_millis(250));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        runner.downloads.start_due().await?;
        runner.follow_head();
        runner.publish_view();
        let pages = async {
            match &mut runner.catch_up {
                Some(catch_up) => catch_up.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = inbox.recv_many(&mut inputs, 32) => runner.take_inputs(std::mem::take(&mut inputs)).await?,
            pages = pages => runner.take_pages(pages).await?,
            ended = runner.downloads.finished() => if !ended.is_empty() {
                crash::point("fetched");
                // The next downloads run while these are flushed.
                runner.downloads.start_due().await?;
                runner.commit(FileRound::after(&runner.feed, ended).await?).await?;
            },
            _ = ticks.tick(), if !runner.checkpoint.retired => runner.tick().await?,
        }
    }
}

impl NativeRunner {
    async fn resume(feed: Arc<FileFeed>) -> Result<Self> {
        feed.store().settled().await?;
        FileRound::recovering(&feed).await?.commit(&feed).await?;
        let terms = CheckpointTerms::of(&feed.into);
        let standing = match feed.records.feed.checkpoint::<FileCheckpoint>().await? {
            Some(standing) if standing.terms == terms => standing,
            Some(earlier) => {
                if earlier.terms.start != terms.start {
                    feed.store().commit([feed.records.forget_skipped()]).await?;
                }
                FileCheckpoint {
                    doubts: terms.group.is_none(),
                    terms,
                    ..FileCheckpoint::default()
                }
            }
            None => FileCheckpoint {
                terms,
                ..FileCheckpoint::default()
            },
        };
        lock(&feed.view).first_sync = !standing.started;
        Ok(Self {
            downloads: fetch::scheduler(&feed),
            feed,
            checkpoint: standing,
            catch_up: None,
            streak: ContiguousRange::default(),
            asked_at: Instant::now(),
            is_probing: false,
            may_be_behind: false,
            head: None,
            last_head_epoch: None,
            unknown_epoch: None,
            waiting: Vec::new(),
            reporter: FileReporter::default(),
        })
    }

    async fn commit(&mut self, round: FileRound) -> Result<()> {
        self.downloads.cancel(&round.finished);
        if round.deferred && (self.catch_up.is_none() || self.is_probing) {
            self.start_catch_up(None);
        }
        self.feed.request_report();
        round.commit(&self.feed).await
    }

    async fn tick(&mut self) -> Result<()> {
        let is_due = match &self.feed.into.group {
            // Asking is how a group's member renews its lease.
            Some(group) => self.asked_at.elapsed() > group.lease / 8,
            None => {
                self.asked_at
                    .max(self.feed.session.last_message_at().unwrap_or(self.asked_at))
                    .elapsed()
                    > HEAD_TIMEOUT
            }
        };
        if is_due && self.catch_up.is_none() {
            self.start_catch_up(None);
        }
        self.probe_if_due();
        self.reporter
            .tick(&self.feed, &self.checkpoint, self.downloads.is_idle())
            .await
    }

    /// Notices and heads wait in one queue, so only an answer can tell how far behind that is.
    fn probe_if_due(&mut self) {
        let is_due = match lock(&self.feed.view).overdue {
            Some(_) => self.asked_at.elapsed() >= OVERDUE_PROBE_INTERVAL,
            None => self.may_be_behind && self.asked_at.elapsed() >= PROBE_INTERVAL,
        };
        let may_ask = self.catch_up.is_none() && self.checkpoint.started && !self.checkpoint.doubts;
        if let Some(position) = self
            .checkpoint
            .position
            .as_ref()
            .filter(|_| is_due && may_ask)
        {
            self.start_catch_up(Some(position.seq));
            self.is_probing = true;
        }
    }

    fn start_catch_up(&mut self, upto: Option<u64>) {
        self.is_probing = false;
        self.may_be_behind = false;
        self.asked_at = Instant::now();
        self.catch_up = Some(CatchUpRequest::start(
            &self.feed,
            &self.checkpoint,
            upto,
            false,
        ));
    }

    fn publish_view(&self) {
        let mut view = lock(&self.feed.view);
        (view.checkpoint, view.is_catching_up) = (
            self.checkpoint.clone(),
            self.catch_up.is_some() && !self.is_probing && self.checkpoint.terms.group.is_none(),
        );
    }

    async fn take_inputs(&mut self, inputs: Vec<FileFeedInput>) -> Result<()> {
        let mut notices = Vec::new();
        for input in inputs {
            match input {
                FileFeedInput::Notice(notice, ack) => notices.push((notice, ack)),
                FileFeedInput::Head(head) => {
                    if std::mem::take(&mut self.checkpoint.retired) {
                        self.save_standing().await?;
                        self.start_catch_up(None);
                    }
                    self.take_head(head);
                }
                FileFeedInput::Retire => {
                    (self.checkpoint.retired, self.catch_up, self.head) = (true, None, None);
                    self.save_standing().await?;
                }
                FileFeedInput::Expire(paths, horizon, done) => {
                    drop(done.send(expire(&self.feed, &paths, horizon).await?))
                }
                FileFeedInput::CatchUp(_) if self.checkpoint.retired => {}
                FileFeedInput::CatchUp(waiter) => {
                    self.waiting.retain(|waiter| !waiter.is_closed());
                    self.waiting.extend(waiter);
                    self.start_catch_up(None);
                }
                FileFeedInput::Repair(epoch, items, done) => {
                    if self.checkpoint.has_adopted(&epoch) {
                        self.repair(&epoch, items).await?;
                    }
                    let _ = done.send(());
                }
            }
        }
        if notices.is_empty() {
            Ok(())
        } else {
            self.take_notices(notices).await
        }
    }

    async fn take_notices(&mut self, notices: Vec<(Notice, Ack)>) -> Result<()> {
        let (mut tasks, mut acks, before) = (Vec::new(), Vec::new(), self.checkpoint.clone());
        for (
            Notice {
                epoch, pin, items, ..
            },
            ack,
        ) in notices
        {
            self.feed
                .common
                .malformed
                .park_items(&self.feed.share, &epoch, &items.rejected)
                .await?;
            if self.checkpoint.has_adopted(&epoch) {
                self.checkpoint.heard = items
                    .good
                    .iter()
                    .map(|item| item.seq)
                    .fold(self.checkpoint.heard, u64::max);
            } else {
                self.unknown_epoch = Some((epoch.clone(), Instant::now()));
            }
            tasks.extend(self.feed.receive(&epoch, &pin, items.good));
            acks.push(ack);
        }
        self.may_be_behind = true;
        let ours = tasks
            .iter()
            .filter(|task| self.checkpoint.has_adopted(&task.epoch));
        let seqs = Vec::from_iter(ours.map(|task| task.item.seq));
        let mut round = accept(&self.feed, &self.checkpoint, tasks, ItemOrigin::Notice).await?;
        if let Some(position) = before.position.as_ref().filter(|_| !round.deferred) {
            self.streak.note(&position.epoch, seqs);
        }
        if self.catch_up.is_none() {
            self.streak.advance(&mut self.checkpoint);
        }
        if self.checkpoint != before {
            round
                .batch
                .push(self.feed.records.feed.set_checkpoint(&self.checkpoint)?);
        }
        self.commit(round).await?;
        crash::point("committed");
        acks.into_iter().for_each(Ack::done);
        Ok(())
    }

    fn take_head(&mut self, head: Head) {
        let mut view = lock(&self.feed.view);
        self.feed.session.note_message();
        self.feed.session.note_head(&head);
        view.halted = head.halted.clone();
        if self.checkpoint.has_adopted(&head.epoch) {
            view.head = view.head.max(head.seq);
        }
        // The producer is there now, though it may not have been when it was asked.
        let restarted =
            self.last_head_epoch.replace(head.epoch.clone()).as_ref() != Some(&head.epoch);
        if restarted && !self.checkpoint.has_adopted(&head.epoch) {
            self.catch_up = None;
        }
        self.may_be_behind |= head.delayed;
        self.head = Some(head);
    }

    /// Asks if the latest head shows more than the position.
    fn follow_head(&mut self) {
        let Some(head) = self.head.take_if(|_| self.catch_up.is_none()) else {
            return;
        };
        let FileCheckpoint {
            started, doubts, ..
        } = self.checkpoint;
        if !started
            || doubts
            || !self.waiting.is_empty()
            || !self.checkpoint.has_adopted(&head.epoch)
        {
            self.start_catch_up(None);
        } else if !self.checkpoint.covers(&head.epoch, head.seq) {
            self.start_catch_up(Some(head.seq));
        }
    }

    async fn take_pages(
        &mut self,
        ListingPages {
            asked_at,
            is_bare,
            pages,
        }: ListingPages,
    ) -> Result<()> {
        // A page counts as newer than any other epoch's word, which it is not if the producer has
        // restarted, and announced something, since it was asked for.
        let overtaken = |page: &Page| {
            self.unknown_epoch
                .as_ref()
                .is_some_and(|(epoch, at)| *at > asked_at && *epoch != page.next.epoch)
        };
        if pages.iter().any(overtaken) {
            self.start_catch_up(None);
            return Ok(());
        }
        let (before, mut tasks, mut batch, mut last) =
            (self.checkpoint.clone(), Vec::new(), Batch::default(), None);
        for mut page in pages {
            let (epoch, items) = (page.next.epoch.clone(), std::mem::take(&mut page.items));
            self.feed
                .common
                .malformed
                .park_items(&self.feed.share, &epoch, &items.rejected)
                .await?;
            if page.reset || (self.checkpoint.doubts && self.checkpoint.position.is_none()) {
                tracing::info!(
                    "{}: comparing all files with the producer's list",
                    self.feed.name()
                );
                // What earlier pages said is in doubt too, and is about to be listed again.
                tasks.clear();
                batch.push(self.feed.records.mark_unconfirmed(&epoch, page.next.began));
                self.checkpoint.doubts = true;
            }
            if self.checkpoint.doubts {
                batch.push(
                    self.feed
                        .records
                        .confirm(items.good.iter().map(|item| &item.path)),
                );
            }
            if page.reset || !self.checkpoint.has_adopted(&epoch) {
                self.checkpoint.heard = 0;
            }
            self.checkpoint.position = Some(page.next.clone());
            tasks.extend(self.feed.receive(&epoch, &page.pin, items.good));
            last = Some(page);
        }
        let Some(last) = last else { return Ok(()) };

        let listed = tasks.len();
        let mut round = FileRound {
            batch,
            ..accept(&self.feed, &self.checkpoint, tasks, ItemOrigin::Listing).await?
        };
        if let Some(catch_up) = &self.catch_up {
            let is_small = |task: &&FileTask| {
                task.item
                    .version()
                    .is_some_and(|version| version.size <= INLINE_LIMIT)
            };
            if is_bare
                && round.downloads.iter().filter(is_small).count()
                    > MAX_SMALL_DOWNLOADS.max(listed / 2)
            {
                self.catch_up = Some(CatchUpRequest::start(
                    &self.feed,
                    &before,
                    catch_up.upto,
                    true,
                ));
                self.checkpoint = before;
                return Ok(());
            }
            let unlinked = round
                .steps
                .iter()
                .filter(|(_, act)| !matches!(act, SinkOperation::Link(_)))
                .count();
            catch_up.want_content((unlinked + round.downloads.len()) * 2 > listed);
        }
        self.checkpoint.started |= !last.more;
        if self.checkpoint != before {
            round
                .batch
                .push(self.feed.records.feed.set_checkpoint(&self.checkpoint)?);
        }
        {
            let mut view = lock(&self.feed.view);
            let server = ProducerInfo {
                epoch: last.next.epoch.clone(),
                url: last.server,
                pin: last.pin,
                holds: last.holds,
            };
            // A producer that has restarted may be within reach now.
            if view
                .server
                .replace(server)
                .is_some_and(|former| former.epoch != last.next.epoch)
            {
                view.detour = None;
            }
            view.outstanding = last.outstanding;
            view.overdue = last.overdue.map(|change| OverdueChange {
                change,
                heard_at: Instant::now(),
            });
            view.head = last.head;
        }
        self.commit(round).await?;
        if !last.more {
            if self.checkpoint.doubts && last.whole {
                self.resolve_doubts(&last.next).await?;
            }
            self.catch_up = None;
            self.waiting
                .drain(..)
                .for_each(|waiter| drop(waiter.send(last.next.clone())));
        }
        Ok(())
    }

    async fn save_standing(&self) -> Result<()> {
        self.feed
            .store()
            .commit([self.feed.records.feed.set_checkpoint(&self.checkpoint)?])
            .await
            .map(drop)
    }

    async fn repair(&mut self, epoch: &Epoch, items: Vec<Item>) -> Result<()> {
        let pin = lock(&self.feed.view)
            .server
            .as_ref()
            .and_then(|server| server.pin.clone());
        let tasks = items
            .into_iter()
            .map(|item| FileTask {
                epoch: epoch.clone(),
                pin: pin.clone(),
                item,
                foreign: None,
                overtakes: false,
            })
            .collect();
        self.commit(accept(&self.feed, &self.checkpoint, tasks, ItemOrigin::Repair).await?)
            .await
    }
}

impl FileFeed {
    /// Notes that the producer has spoken, and makes tasks of what it said.
    fn receive(
        &self,
        epoch: &Epoch,
        pin: &Option<String>,
        items: Vec<Item>,
    ) -> impl Iterator<Item = FileTask> + use<> {
        self.session.note_message();
        let (epoch, pin) = (epoch.clone(), pin.clone());
        items.into_iter().map(move |item| FileTask {
            epoch: epoch.clone(),
            pin: pin.clone(),
            item,
            foreign: None,
            overtakes: false,
        })
    }
}
