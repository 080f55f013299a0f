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
    Feed, Input, Task,
    accept::accept,
    catch_up::{CatchUp, Pages},
    commit::Round,
    expire::expire,
    fetch,
    lag::Untold,
    place::Act,
    plan::Origin,
    report::{Reporter, Server},
    standing::{Standing, Terms},
};
use streak::Streak;

/// After this long without a head, the producer is asked what has become of the share.
const NO_HEADS: Duration = Duration::from_secs(15);
/// While notices come, or a head says that something is delayed, the producer is asked this often what is overdue.
const PROBE_EVERY: Duration = Duration::from_secs(10);
/// And this often while something is.
const REPROBE_EVERY: Duration = Duration::from_secs(2);
/// For more small files than this, it is quicker to have their page sent again with their content.
const FEW_DOWNLOADS: usize = 100;

struct Runner {
    feed: Arc<Feed>,
    standing: Standing,
    downloads: Scheduler<Task, Act>,
    catch_up: Option<CatchUp>,
    streak: Streak,
    asked_at: Instant,
    /// The catch-up asks for no changes, and only for what is overdue.
    is_probing: bool,
    /// Since the producer was last asked, a notice has come, or a head that tells of a delay.
    may_be_behind: bool,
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
    let mut ticks = interval(Duration::from_millis(250));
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
            pages = pages => runner.take_pages(pages).await?,
            ended = runner.downloads.finished() => if !ended.is_empty() {
                crash::point("fetched");
                // The next downloads run while these are flushed.
                runner.downloads.start_due().await?;
                runner.commit(Round::after(&runner.feed, ended).await?).await?;
            },
            _ = ticks.tick(), if !runner.standing.retired => runner.tick().await?,
        }
    }
}

impl Runner {
    async fn resume(feed: Arc<Feed>) -> Result<Self> {
        feed.store().settled().await?;
        Round::recovering(&feed).await?.commit(&feed).await?;
        let terms = Terms::of(&feed.into);
        let standing = match feed.records.feed.standing::<Standing>().await? {
            Some(standing) if standing.terms == terms => standing,
            Some(earlier) => {
                if earlier.terms.start != terms.start {
                    feed.store().commit([feed.records.forget_passed()]).await?;
                }
                Standing {
                    doubts: terms.group.is_none(),
                    terms,
                    ..Standing::default()
                }
            }
            None => Standing {
                terms,
                ..Standing::default()
            },
        };
        lock(&feed.view).first_sync = !standing.started;
        Ok(Self {
            downloads: fetch::scheduler(&feed),
            feed,
            standing,
            catch_up: None,
            streak: Streak::default(),
            asked_at: Instant::now(),
            is_probing: false,
            may_be_behind: false,
            head: None,
            last_head_epoch: None,
            stranger: None,
            waiting: Vec::new(),
            reporter: Reporter::default(),
        })
    }

    async fn commit(&mut self, round: Round) -> Result<()> {
        self.downloads.cancel(&round.finished);
        if round.deferred && (self.catch_up.is_none() || self.is_probing) {
            self.ask(None);
        }
        self.feed.stir();
        round.commit(&self.feed).await
    }

    async fn tick(&mut self) -> Result<()> {
        let is_due = match &self.feed.into.group {
            // Asking is how a group's member renews its lease.
            Some(group) => self.asked_at.elapsed() > group.lease / 8,
            None => {
                self.asked_at
                    .max(self.feed.line.heard_at().unwrap_or(self.asked_at))
                    .elapsed()
                    > NO_HEADS
            }
        };
        if is_due && self.catch_up.is_none() {
            self.ask(None);
        }
        self.probe_if_due();
        self.reporter
            .tick(&self.feed, &self.standing, self.downloads.is_idle())
            .await
    }

    /// Notices and heads wait in one queue, so only an answer can tell how far behind that is.
    fn probe_if_due(&mut self) {
        let is_due = match lock(&self.feed.view).untold {
            Some(_) => self.asked_at.elapsed() >= REPROBE_EVERY,
            None => self.may_be_behind && self.asked_at.elapsed() >= PROBE_EVERY,
        };
        let may_ask = self.catch_up.is_none() && self.standing.started && !self.standing.doubts;
        if let Some(position) = self
            .standing
            .position
            .as_ref()
            .filter(|_| is_due && may_ask)
        {
            self.ask(Some(position.seq));
            self.is_probing = true;
        }
    }

    fn ask(&mut self, upto: Option<u64>) {
        self.is_probing = false;
        self.may_be_behind = false;
        self.asked_at = Instant::now();
        self.catch_up = Some(CatchUp::start(&self.feed, &self.standing, upto, false));
    }

    fn show(&self) {
        let mut view = lock(&self.feed.view);
        (view.standing, view.asking) = (
            self.standing.clone(),
            self.catch_up.is_some() && !self.is_probing && self.standing.terms.group.is_none(),
        );
    }

    async fn take_inputs(&mut self, inputs: Vec<Input>) -> Result<()> {
        let mut notices = Vec::new();
        for input in inputs {
            match input {
                Input::Notice(notice, ack) => notices.push((notice, ack)),
                Input::Head(head) => {
                    if std::mem::take(&mut self.standing.retired) {
                        self.save_standing().await?;
                        self.ask(None);
                    }
                    self.take_head(head);
                }
                Input::Retire => {
                    (self.standing.retired, self.catch_up, self.head) = (true, None, None);
                    self.save_standing().await?;
                }
                Input::Expire(paths, horizon, done) => {
                    drop(done.send(expire(&self.feed, &paths, horizon).await?))
                }
                Input::CatchUp(_) if self.standing.retired => {}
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
        if notices.is_empty() {
            Ok(())
        } else {
            self.take_notices(notices).await
        }
    }

    async fn take_notices(&mut self, notices: Vec<(Notice, Ack)>) -> Result<()> {
        let (mut tasks, mut acks, before) = (Vec::new(), Vec::new(), self.standing.clone());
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
            if self.standing.has_adopted(&epoch) {
                self.standing.heard = items
                    .good
                    .iter()
                    .map(|item| item.seq)
                    .fold(self.standing.heard, u64::max);
            } else {
                self.stranger = Some((epoch.clone(), Instant::now()));
            }
            tasks.extend(self.feed.receive(&epoch, &pin, items.good));
            acks.push(ack);
        }
        self.may_be_behind = true;
        let ours = tasks
            .iter()
            .filter(|task| self.standing.has_adopted(&task.epoch));
        let seqs = Vec::from_iter(ours.map(|task| task.item.seq));
        let mut round = accept(&self.feed, &self.standing, tasks, Origin::Notice).await?;
        if let Some(position) = before.position.as_ref().filter(|_| !round.deferred) {
            self.streak.note(&position.epoch, seqs);
        }
        if self.catch_up.is_none() {
            self.streak.advance(&mut self.standing);
        }
        if self.standing != before {
            round
                .batch
                .push(self.feed.records.feed.set_standing(&self.standing)?);
        }
        self.commit(round).await?;
        crash::point("committed");
        acks.into_iter().for_each(Ack::done);
        Ok(())
    }

    fn take_head(&mut self, head: Head) {
        let mut view = lock(&self.feed.view);
        self.feed.line.hear();
        self.feed.line.note_head(&head);
        view.halted = head.halted.clone();
        if self.standing.has_adopted(&head.epoch) {
            view.head = view.head.max(head.seq);
        }
        // The producer is there now, though it may not have been when it was asked.
        let restarted =
            self.last_head_epoch.replace(head.epoch.clone()).as_ref() != Some(&head.epoch);
        if restarted && !self.standing.has_adopted(&head.epoch) {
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
        let Standing {
            started, doubts, ..
        } = self.standing;
        if !started || doubts || !self.waiting.is_empty() || !self.standing.has_adopted(&head.epoch)
        {
            self.ask(None);
        } else if !self.standing.covers(&head.epoch, head.seq) {
            self.ask(Some(head.seq));
        }
    }

    async fn take_pages(
        &mut self,
        Pages {
            asked_at,
            is_bare,
            pages,
        }: Pages,
    ) -> Result<()> {
        // A page counts as newer than any other epoch's word, which it is not if the producer has
        // restarted, and announced something, since it was asked for.
        let overtaken = |page: &Page| {
            self.stranger
                .as_ref()
                .is_some_and(|(epoch, at)| *at > asked_at && *epoch != page.next.epoch)
        };
        if pages.iter().any(overtaken) {
            self.ask(None);
            return Ok(());
        }
        let (before, mut tasks, mut batch, mut last) =
            (self.standing.clone(), Vec::new(), Batch::default(), None);
        for mut page in pages {
            let (epoch, items) = (page.next.epoch.clone(), std::mem::take(&mut page.items));
            self.feed
                .common
                .malformed
                .park_items(&self.feed.share, &epoch, &items.rejected)
                .await?;
            if page.reset || (self.standing.doubts && self.standing.position.is_none()) {
                tracing::info!(
                    "{}: comparing all files with the producer's list",
                    self.feed.name()
                );
                // What earlier pages said is in doubt too, and is about to be listed again.
                tasks.clear();
                batch.push(self.feed.records.doubt(&epoch, page.next.began));
                self.standing.doubts = true;
            }
            if self.standing.doubts {
                batch.push(
                    self.feed
                        .records
                        .confirm(items.good.iter().map(|item| &item.path)),
                );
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
        let mut round = Round {
            batch,
            ..accept(&self.feed, &self.standing, tasks, Origin::Answer).await?
        };
        if let Some(catch_up) = &self.catch_up {
            let is_small = |task: &&Task| {
                task.item
                    .version()
                    .is_some_and(|version| version.size <= INLINE_LIMIT)
            };
            if is_bare
                && round.downloads.iter().filter(is_small).count() > FEW_DOWNLOADS.max(listed / 2)
            {
                self.catch_up = Some(CatchUp::start(&self.feed, &before, catch_up.upto, true));
                self.standing = before;
                return Ok(());
            }
            let unlinked = round
                .steps
                .iter()
                .filter(|(_, act)| !matches!(act, Act::Link(_)))
                .count();
            catch_up.want_content((unlinked + round.downloads.len()) * 2 > listed);
        }
        self.standing.started |= !last.more;
        if self.standing != before {
            round
                .batch
                .push(self.feed.records.feed.set_standing(&self.standing)?);
        }
        {
            let mut view = lock(&self.feed.view);
            let server = Server {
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
            view.untold = last.overdue.map(|change| Untold {
                change,
                heard_at: Instant::now(),
            });
            view.head = last.head;
        }
        self.commit(round).await?;
        if !last.more {
            if self.standing.doubts && last.whole {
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
            .commit([self.feed.records.feed.set_standing(&self.standing)?])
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
            .map(|item| Task {
                epoch: epoch.clone(),
                pin: pin.clone(),
                item,
                foreign: None,
                overtakes: false,
            })
            .collect();
        self.commit(accept(&self.feed, &self.standing, tasks, Origin::Repair).await?)
            .await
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
        self.line.hear();
        let (epoch, pin) = (epoch.clone(), pin.clone());
        items.into_iter().map(move |item| Task {
            epoch: epoch.clone(),
            pin: pin.clone(),
            item,
            foreign: None,
            overtakes: false,
        })
    }
}
