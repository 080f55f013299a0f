//! The one task that decides and commits for a feed.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval},
};
use towpath_bus::Ack;
use towpath_config::Mode;
use towpath_node::{crash, lock};
use towpath_store::{Batch, Scheduler};
use towpath_wire::{Change, Epoch, Head, Item, Notice, Page, Position, RelPath};

use super::{
    Feed, Input, Task,
    accept::accept,
    catch_up::CatchUp,
    commit::Round,
    fetch,
    place::Act,
    plan::Origin,
    report::{Reporter, Server},
    standing::Standing,
};

struct Runner {
    feed: Arc<Feed>,
    standing: Standing,
    downloads: Scheduler<Task, Act>,
    catch_up: Option<CatchUp>,
    /// The latest head, until it has been acted on.
    head: Option<Head>,
    last_head_epoch: Option<Epoch>,
    /// The last notice of an epoch that is not adopted, and when it was taken on.
    stranger: Option<(Epoch, Instant)>,
    /// Who waits for the catch-up to end.
    waiting: Vec<oneshot::Sender<Position>>,
    reporter: Reporter,
}

pub(super) async fn run(feed: Arc<Feed>, inbox: Arc<Mutex<mpsc::Receiver<Input>>>) -> Result<()> {
    let (mut inbox, mut inputs) = (inbox.lock().await, Vec::new());
    let mut runner = Runner::resume(feed).await?;
    let mut ticks = interval(Duration::from_millis(500));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        runner.downloads.start_due().await?;
        runner.follow_head();
        runner.show();
        let pages = async {
            match &mut runner.catch_up {
                Some(catch_up) => catch_up.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = inbox.recv_many(&mut inputs, 32) => runner.take_inputs(std::mem::take(&mut inputs)).await?,
            (asked_at, pages) = pages => runner.take_pages(asked_at, pages).await?,
            ended = runner.downloads.finished() => if !ended.is_empty() {
                // The next downloads run while these are flushed.
                runner.downloads.start_due().await?;
                runner.commit(Round::after(&runner.feed, ended).await?).await?;
            },
            _ = ticks.tick() => runner.reporter.tick(&runner.feed, &runner.standing, runner.downloads.is_idle()).await?,
        }
    }
}

impl Runner {
    async fn resume(feed: Arc<Feed>) -> Result<Self> {
        feed.store().settled().await?;
        Round::recovering(&feed).await?.commit(&feed).await?;
        let filter = feed.common.settings.selector.filter().clone();
        let standing = match feed.records.standing().await? {
            Some(standing) if standing.filter == filter => standing,
            earlier => Standing { filter, doubts: earlier.is_some(), ..Standing::default() },
        };
        lock(&feed.view).first_sync = !standing.started;
        Ok(Self {
            downloads: fetch::scheduler(&feed),
            feed,
            standing,
            catch_up: None,
            head: None,
            last_head_epoch: None,
            stranger: None,
            waiting: Vec::new(),
            reporter: Reporter::default(),
        })
    }

    async fn commit(&mut self, round: Round) -> Result<()> {
        self.downloads.cancel(&round.finished);
        if round.deferred && self.catch_up.is_none() {
            self.ask(None);
        }
        self.reporter.stir();
        round.commit(&self.feed).await
    }

    fn ask(&mut self, upto: Option<u64>) {
        self.catch_up = Some(CatchUp::start(&self.feed, &self.standing, upto));
    }

    fn show(&self) {
        let mut view = lock(&self.feed.view);
        (view.standing, view.asking) = (self.standing.clone(), self.catch_up.is_some());
    }

    async fn take_inputs(&mut self, inputs: Vec<Input>) -> Result<()> {
        let mut notices = Vec::new();
        for input in inputs {
            match input {
                Input::Notice(notice, ack) => notices.push((notice, ack)),
                Input::Head(head) => self.take_head(head),
                Input::CatchUp(waiter) => {
                    self.waiting.retain(|waiter| !waiter.is_closed());
                    self.waiting.extend(waiter);
                    self.ask(None);
                }
                Input::Repair(epoch, items, done) => {
                    if self.standing.has_adopted(&epoch) {
                        self.repair(&epoch, items).await?;
                    }
                    let _ = done.send(());
                }
            }
        }
        if notices.is_empty() { Ok(()) } else { self.take_notices(notices).await }
    }

    async fn take_notices(&mut self, notices: Vec<(Notice, Ack)>) -> Result<()> {
        let (mut tasks, mut acks, heard) = (Vec::new(), Vec::new(), self.standing.heard);
        for (Notice { epoch, pin, items, .. }, ack) in notices {
            self.feed.common.malformed.park_items(&self.feed.share, &epoch, &items.rejected).await?;
            if self.standing.has_adopted(&epoch) {
                self.standing.heard =
                    items.good.iter().map(|item| item.seq).fold(self.standing.heard, u64::max);
            } else {
                self.stranger = Some((epoch.clone(), Instant::now()));
            }
            tasks.extend(self.feed.receive(&epoch, &pin, items.good));
            acks.push(ack);
        }
        let mut round = accept(&self.feed, &self.standing, tasks, Origin::Notice).await?;
        if self.standing.heard > heard {
            round.batch.push(self.feed.records.set_standing(&self.standing)?);
        }
        self.commit(round).await?;
        crash::point("committed");
        acks.into_iter().for_each(Ack::done);
        Ok(())
    }

    fn take_head(&mut self, head: Head) {
        let mut view = lock(&self.feed.view);
        (view.heard_at, view.halted) = (Some(Instant::now()), head.halted.clone());
        if self.standing.has_adopted(&head.epoch) {
            view.head = view.head.max(head.seq);
        }
        // The producer is there now, though it may not have been when it was asked.
        let restarted = self.last_head_epoch.replace(head.epoch.clone()).as_ref() != Some(&head.epoch);
        if restarted && !self.standing.has_adopted(&head.epoch) {
            self.catch_up = None;
        }
        self.head = Some(head);
    }

    /// Asks if the latest head shows more than the position.
    fn follow_head(&mut self) {
        let Some(head) = self.head.take_if(|_| self.catch_up.is_none()) else { return };
        let Standing { started, doubts, .. } = self.standing;
        if !started || doubts || !self.waiting.is_empty() || !self.standing.has_adopted(&head.epoch) {
            self.ask(None);
        } else if !self.standing.covers(&head.epoch, head.seq) {
            self.ask(Some(head.seq));
        }
    }

    async fn take_pages(&mut self, asked_at: Instant, pages: Vec<Page>) -> Result<()> {
        // A page counts as newer than any other epoch's word, which it is not if the producer has
        // restarted, and announced something, since it was asked for.
        let overtaken = |page: &Page| {
            self.stranger.as_ref().is_some_and(|(epoch, at)| *at > asked_at && *epoch != page.next.epoch)
        };
        if pages.iter().any(overtaken) {
            self.ask(None);
            return Ok(());
        }
        let (before, mut tasks, mut batch, mut last) =
            (self.standing.clone(), Vec::new(), Batch::default(), None);
        for mut page in pages {
            let (epoch, items) = (page.next.epoch.clone(), std::mem::take(&mut page.items));
            self.feed.common.malformed.park_items(&self.feed.share, &epoch, &items.rejected).await?;
            if page.reset || (self.standing.doubts && self.standing.position.is_none()) {
                tracing::info!("{}: comparing all files with the producer's list", self.feed.name());
                // What earlier pages said is in doubt too, and is about to be listed again.
                tasks.clear();
                batch.push(self.feed.records.doubt(&epoch, page.next.began));
                self.standing.doubts = true;
            }
            if self.standing.doubts {
                batch.push(self.feed.records.confirm(items.good.iter().map(|item| &item.path)));
            }
            if page.reset || !self.standing.has_adopted(&epoch) {
                self.standing.heard = 0;
            }
            self.standing.position = Some(page.next.clone());
            tasks.extend(self.feed.receive(&epoch, &page.pin, items.good));
            last = Some(page);
        }
        let Some(last) = last else { return Ok(()) };

        let listed = tasks.len();
        let mut round = Round { batch, ..accept(&self.feed, &self.standing, tasks, Origin::Answer).await? };
        if let Some(catch_up) = &self.catch_up {
            catch_up.want_content((round.steps.len() + round.downloads.len()) * 2 > listed);
        }
        self.standing.started |= !last.more;
        if self.standing != before {
            round.batch.push(self.feed.records.set_standing(&self.standing)?);
        }
        {
            let mut view = lock(&self.feed.view);
            view.server = Some(Server { epoch: last.next.epoch.clone(), url: last.server, pin: last.pin });
            view.head = last.head;
        }
        self.commit(round).await?;
        if !last.more {
            if self.standing.doubts && last.whole {
                self.resolve_doubts(&last.next).await?;
            }
            self.catch_up = None;
            self.waiting.drain(..).for_each(|waiter| drop(waiter.send(last.next.clone())));
        }
        Ok(())
    }

    /// A whole listing has ended, so the producer does not have the files that are still doubted.
    async fn resolve_doubts(&mut self, position: &Position) -> Result<()> {
        let (feed, mut after, mut spared) = (self.feed.clone(), None, false);
        // A producer that has lost its journal and lists nothing may well have lost its disk.
        let believed = feed.common.settings.mode == Mode::Collect || feed.records.any_confirmed().await?;
        while let doubted @ [.., last] = &feed.records.after(after.as_ref(), true).await?[..] {
            let paths = doubted.iter().map(|record| &record.path);
            let (gone, unwanted): (Vec<_>, Vec<_>) =
                paths.partition(|path| feed.common.settings.selector.selects(path));
            let jobs = feed.jobs.with_keys(unwanted.iter().copied().map(RelPath::key)).await?;
            let mut forgetting = Round { batch: [feed.records.delete(unwanted)].into(), ..Round::default() };
            forgetting.finished = jobs.iter().map(|job| job.id).collect();
            self.commit(forgetting).await?;
            if believed {
                let removals = gone.into_iter().map(|path| Item {
                    seq: position.seq,
                    path: path.clone(),
                    change: Change::Remove,
                });
                self.repair(&position.epoch, removals.collect()).await?;
            } else {
                spared |= !gone.is_empty();
            }
            after = Some(last.path.clone());
        }
        self.standing.doubts = spared;
        lock(&feed.view).spared = spared;
        feed.store().commit([feed.records.set_standing(&self.standing)?]).await.map(drop)
    }

    async fn repair(&mut self, epoch: &Epoch, items: Vec<Item>) -> Result<()> {
        let pin = lock(&self.feed.view).server.as_ref().and_then(|server| server.pin.clone());
        let tasks =
            items.into_iter().map(|item| Task { epoch: epoch.clone(), pin: pin.clone(), item }).collect();
        self.commit(accept(&self.feed, &self.standing, tasks, Origin::Repair).await?).await
    }
}

impl Feed {
    /// Notes that the producer has spoken, and makes tasks of what it said.
    fn receive(
        &self,
        epoch: &Epoch,
        pin: &Option<String>,
        items: Vec<Item>,
    ) -> impl Iterator<Item = Task> + use<> {
        lock(&self.view).heard_at = Some(Instant::now());
        let inline = items.iter().filter_map(|item| Some(item.put()?.content.as_ref()?.len() as u64)).sum();
        self.received_bytes.fetch_add(inline, std::sync::atomic::Ordering::Relaxed);
        let (epoch, pin) = (epoch.clone(), pin.clone());
        items.into_iter().map(move |item| Task { epoch: epoch.clone(), pin: pin.clone(), item })
    }
}
