//! The task of a feed that follows Sarracenia. It takes the place of `run`, and shares all else with that.
//!
//! There is no journal to ask, so the feed numbers the notices itself as they come, and knows only what they tell.

mod translate;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::StreamExt;
use tokio::{
    sync::{Mutex, mpsc},
    time::{MissedTickBehavior, interval, sleep},
};
use towpath_bus::{Ack, Delivery};
use towpath_config::{Mode, Sr3Feed};
use towpath_node::{crash, lock};
use towpath_store::Scheduler;
use towpath_wire::{
    Epoch, Position, Rejected, RelPath,
    sr3::{self, Event},
    topic,
};

use super::{
    Feed, Input, Task, accept::accept, commit::Round, expire::expire, fetch, place::Act, plan::Origin,
    report::Reporter, standing::Standing,
};
pub(super) use translate::Foreign;
use translate::Translator;

const ROUND: usize = 64;
const PAUSE: Duration = Duration::from_secs(2);

struct Runner {
    feed: Arc<Feed>,
    settings: Sr3Feed,
    position: Position,
    downloads: Scheduler<Task, Act>,
    /// It is yet to tell of `base_dir`, at the first rename.
    owes_advice: bool,
}

pub(super) async fn run(
    feed: Arc<Feed>,
    settings: Sr3Feed,
    inbox: Arc<Mutex<mpsc::Receiver<Input>>>,
) -> Result<()> {
    let (mut inbox, mut reporter) = (inbox.lock().await, Reporter::default());
    let (sender, mut deliveries) = mpsc::channel(1);
    let listening = listen(feed.clone(), settings.clone(), sender);
    let (mut runner, mut ticks) =
        (Runner::resume(feed.clone(), settings).await?, interval(Duration::from_millis(250)));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let working = async {
        loop {
            runner.downloads.start_due().await?;
            lock(&feed.view).standing = runner.standing();
            tokio::select! {
                Some(some) = deliveries.recv() => runner.take(some).await?,
                Some(Input::Expire(paths, horizon, done)) = inbox.recv() => {
                    drop(done.send(expire(&feed, &paths, horizon).await?))
                }
                ended = runner.downloads.finished() => if !ended.is_empty() {
                    runner.commit(Round::after(&feed, ended).await?).await?;
                },
                _ = ticks.tick() => reporter.tick(&feed, &runner.standing(), runner.downloads.is_idle()).await?,
            }
        }
    };
    tokio::select! {
        never = listening => match never {},
        failure = working => failure,
    }
}

/// Keeps reading the queue, and says in the feed's status why it cannot.
async fn listen(feed: Arc<Feed>, settings: Sr3Feed, runner: mpsc::Sender<Vec<Delivery>>) -> Infallible {
    let (node, Sr3Feed { exchange, topics, queue_expires, .. }) = (&feed.common.node, &settings);
    let (broker, queue) =
        (node.guest(&exchange.broker), settings.queue(&node.name, &feed.common.settings.id()));
    loop {
        let consuming = async {
            broker.connected().await?;
            broker.consume(&exchange.name, topics, &queue, *queue_expires).await
        };
        let why = match consuming.await {
            Ok(deliveries) => {
                feed.line.set_unanswered(None);
                let mut groups = deliveries.ready_chunks(ROUND);
                while let Some(group) = groups.next().await {
                    runner.send(group).await.ok();
                }
                "its queue was closed".to_owned()
            }
            Err(error) => error.to_string(),
        };
        feed.line.note_unanswered(format!("cannot follow the exchange {}: {why}", exchange.name));
        sleep(towpath_wire::jitter(PAUSE)).await;
    }
}

impl Runner {
    async fn resume(feed: Arc<Feed>, settings: Sr3Feed) -> Result<Self> {
        feed.line.set_unanswered(Some("it is connecting to its broker".into()));
        feed.store().settled().await?;
        Round::recovering(&feed).await?.commit(&feed).await?;
        let known = feed.records.feed.standing::<Standing>().await?.and_then(|standing| standing.position);
        let position = known.unwrap_or_else(|| Position { epoch: Epoch::random(), seq: 0, began: 0 });
        let owes_advice = settings.base_dir.is_none() && feed.common.settings.mode == Mode::Mirror;
        Ok(Self { downloads: fetch::scheduler(&feed), feed, settings, position, owes_advice })
    }

    fn standing(&self) -> Standing {
        Standing { position: Some(self.position.clone()), started: true, ..Standing::default() }
    }

    async fn commit(&mut self, round: Round) -> Result<()> {
        self.downloads.cancel(&round.finished);
        self.feed.stir();
        round.commit(&self.feed).await
    }

    async fn take(&mut self, deliveries: Vec<Delivery>) -> Result<()> {
        let (feed, mut events, mut rejected, mut acks) =
            (self.feed.clone(), Vec::new(), Vec::new(), Vec::new());
        for Delivery { frame, ack } in deliveries {
            acks.push(ack);
            // The queue keeps the bindings of an earlier config.
            if self.settings.topics.iter().any(|pattern| topic::matches(pattern, &frame.key)) {
                match sr3::decode(&frame.body) {
                    Ok(event) => events.push(event),
                    Err(reason) => rejected.push(Rejected { seq: 0, path: frame.key, reason }),
                }
            }
        }
        feed.common.malformed.park_items(&feed.share, &self.position.epoch, &rejected).await?;
        let folders = Vec::from_iter(
            events.extract_if(.., |(_, event)| matches!(event, Event::MakeFolder | Event::RemoveFolder)),
        );
        if let Some(former) = events.iter().find_map(|(_, event)| event.file()?.renamed_from.as_ref())
            && std::mem::take(&mut self.owes_advice)
        {
            let advice =
                "for old names to be removed, set `base_dir` to the part before the feed's own paths";
            tracing::warn!(
                "{}: {:.300} was renamed; {advice}",
                feed.name(),
                former.escape_debug().to_string()
            );
        }
        let (before, base_dir) = (self.standing(), self.settings.base_dir.as_deref().unwrap_or("/"));
        let tasks = Translator::new(&feed, &mut self.position, base_dir, &events).await?.tasks(events);
        let mut round = accept(&feed, &before, tasks, Origin::Notice).await?;
        round.batch.push(feed.records.feed.set_standing(&self.standing())?);
        self.commit(round).await?;
        change_folders(&feed, folders).await;
        crash::point("committed");
        acks.into_iter().for_each(Ack::done);
        Ok(())
    }
}

/// Only a mirror removes a folder, and only an empty one.
async fn change_folders(feed: &Arc<Feed>, mut events: Vec<(RelPath, Event)>) {
    events.retain(|(path, _)| !feed.into.selector.excludes(path));
    if events.is_empty() {
        return;
    }
    let changer = feed.clone();
    let changed = feed.common.scope.writing(move || {
        let (mut staging, mut outcome) = (changer.staging()?, Ok(()));
        for (path, event) in events {
            match event {
                Event::MakeFolder => outcome = outcome.and(staging.make_folder(&path)),
                _ if changer.common.settings.mode == Mode::Mirror => staging.prune_from(path),
                _ => {}
            }
        }
        outcome.and(staging.flush_folders())
    });
    // A file that needs the folder makes it too, and is retried until that works.
    if let Err(error) = changed.await {
        tracing::warn!("{}: {}", feed.name(), feed.cannot_write(&error).reason());
    }
}
