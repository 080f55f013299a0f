//! The task of a feed that follows Sarracenia. It takes the place of `run`, and shares all else with that.
//!
//! There is no journal to ask, so the feed numbers the notices itself, and knows only what they tell.
//! Its `history` keeps out those that a later one has overtaken.

mod folders;
mod former;
mod history;
mod translate;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use tokio::{
    sync::{Mutex, mpsc},
    time::{MissedTickBehavior, interval, sleep},
};
use towpath_bus::{Ack, Delivery};
use towpath_config::{Mode, Sr3Feed};
use towpath_node::{crash, every, lock};
use towpath_store::{Fault, Job, Scheduler};
use towpath_wire::{
    Cause, Change, Epoch, Outcome, Position, Rejected, RelPath, cause,
    sr3::{self, Event, File, Notice},
    topic,
};

use super::{
    FileFeed, FileFeedInput, FileTask, accept::accept, commit::FileRound, expire::expire, fetch,
    place::SinkOperation, plan::ItemOrigin, report::FileReporter, standing::FileCheckpoint,
};
use history::{RenameTarget, Sr3History, Sr3Time};
pub(super) use translate::Sr3Content;
use translate::{Sr3Translation, Sr3Translator, Sr3Update};

const MAX_NOTICES_PER_ROUND: usize = 64;
const RECONNECT_DELAY: Duration = Duration::from_secs(2);
/// A feed may announce a file a moment before all its web servers have it. So many tries take half a minute.
const TRIES_WHILE_MISSING: u32 = 7;

struct Sr3Runner {
    feed: Arc<FileFeed>,
    settings: Sr3Feed,
    position: Position,
    downloads: Scheduler<FileTask, SinkOperation>,
}

pub(super) async fn run(
    feed: Arc<FileFeed>,
    settings: Sr3Feed,
    inbox: Arc<Mutex<mpsc::Receiver<FileFeedInput>>>,
) -> Result<()> {
    let (mut inbox, mut reporter) = (inbox.lock().await, FileReporter::default());
    let (sender, mut deliveries) = mpsc::channel(1);
    let listening = listen(feed.clone(), settings.clone(), sender);
    let (mut runner, mut ticks) = (
        Sr3Runner::resume(feed.clone(), settings).await?,
        interval(Duration::from_millis(250)),
    );
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
    let working = async {
        loop {
            runner.downloads.start_due().await?;
            lock(&feed.view).checkpoint = runner.standing();
            tokio::select! {
                Some(some) = deliveries.recv() => runner.take(some).await?,
                Some(FileFeedInput::Expire(paths, horizon, done)) = inbox.recv() => {
                    drop(done.send(expire(&feed, &paths, horizon).await?))
                }
                ended = runner.downloads.finished() => if !ended.is_empty() {
                    runner.commit(FileRound::after(&feed, ended.into_iter().map(with_more_tries).collect()).await?).await?;
                },
                Some(()) = days.next() => drop(feed.store().commit([history::trim(&feed)]).await?),
                _ = ticks.tick() => reporter.tick(&feed, &runner.standing(), runner.downloads.is_idle()).await?,
            }
        }
    };
    tokio::select! {
        never = listening => match never {},
        failure = working => failure,
    }
}

fn with_more_tries(
    (job, result): (Job<FileTask>, Result<SinkOperation, Fault>),
) -> (Job<FileTask>, Result<SinkOperation, Fault>) {
    match result {
        Err(Fault::Unlikely(why)) if job.attempts + 1 < TRIES_WHILE_MISSING => {
            (job, Err(Fault::Retry(why)))
        }
        result => (job, result),
    }
}

/// Keeps reading the queue, and says in the feed's status why it cannot.
async fn listen(
    feed: Arc<FileFeed>,
    settings: Sr3Feed,
    runner: mpsc::Sender<Vec<Delivery>>,
) -> Infallible {
    let (
        node,
        Sr3Feed {
            exchange,
            topics,
            queue_expires,
            ..
        },
    ) = (&feed.common.node, &settings);
    let (broker, queue) = (
        node.guest(&exchange.broker),
        settings.queue(&node.name, &feed.common.settings.id()),
    );
    loop {
        let consuming = async {
            broker.connected().await?;
            broker
                .consume(&exchange.name, topics, &queue, *queue_expires)
                .await
        };
        let why = match consuming.await {
            Ok(deliveries) => {
                feed.session.set_unanswered(None);
                let mut groups = deliveries.ready_chunks(MAX_NOTICES_PER_ROUND);
                while let Some(group) = groups.next().await {
                    runner.send(group).await.ok();
                }
                cause!("queue-closed", "its queue was closed")
            }
            Err(error) => Cause::shown(&error),
        };
        feed.session.note_unanswered(cause!(
            "cannot-follow-exchange",
            "cannot follow the exchange {exchange}: {why}",
            exchange = exchange.name,
            why
        ));
        sleep(towpath_wire::jitter(RECONNECT_DELAY)).await;
    }
}

impl Sr3Runner {
    async fn resume(feed: Arc<FileFeed>, settings: Sr3Feed) -> Result<Self> {
        feed.session.set_unanswered(Some(cause!(
            "sr3-connecting",
            "it is connecting to its broker"
        )));
        feed.store().settled().await?;
        FileRound::recovering(&feed).await?.commit(&feed).await?;
        let known = feed
            .records
            .feed
            .checkpoint::<FileCheckpoint>()
            .await?
            .and_then(|standing| standing.position);
        let position = known.unwrap_or_else(|| Position {
            epoch: Epoch::random(),
            seq: 0,
            began: 0,
        });
        Ok(Self {
            downloads: fetch::scheduler(&feed),
            feed,
            settings,
            position,
        })
    }

    fn standing(&self) -> FileCheckpoint {
        FileCheckpoint {
            position: Some(self.position.clone()),
            started: true,
            ..FileCheckpoint::default()
        }
    }

    async fn commit(&mut self, round: FileRound) -> Result<()> {
        self.downloads.cancel(&round.finished);
        self.feed.request_report();
        round.commit(&self.feed).await
    }

    async fn take(&mut self, deliveries: Vec<Delivery>) -> Result<()> {
        let mut notices = Vec::new();
        let mut rejected = Vec::new();
        let mut acks = Vec::new();
        for Delivery { frame, ack } in deliveries {
            acks.push(ack);
            // The queue keeps the bindings of an earlier config.
            if self
                .settings
                .topics
                .iter()
                .any(|pattern| topic::matches(pattern, &frame.key))
            {
                match sr3::decode(&frame.body) {
                    Ok(notice) => notices.push(notice),
                    Err(reason) => rejected.push(Rejected {
                        seq: 0,
                        path: frame.key,
                        reason,
                    }),
                }
            }
        }
        self.feed
            .common
            .malformed
            .park_items(&self.feed.share, &self.position.epoch, &rejected)
            .await?;

        let mut files = Vec::new();
        let mut new_folders = Vec::new();
        for notice in notices {
            let order = Sr3Time::at(notice.published);
            let (folder, new_name) = match &notice.event {
                Event::RemoveFolder => (notice.path, None),
                Event::MakeFolder { url } => {
                    // What the folder had before may be among the notices that came with this one.
                    if notice.renamed_from.is_some() {
                        self.take_files(std::mem::take(&mut files)).await?;
                    }
                    let former = match self.settings.base_dir {
                        Some(_) => self.former(&notice),
                        None => self.find_former_folder(&notice, url).await?,
                    };
                    match former.filter(|former| !notice.path.is_within(former)) {
                        Some(former) => (
                            former,
                            Some(RenameTarget {
                                path: notice.path,
                                url: url.clone(),
                            }),
                        ),
                        None => {
                            new_folders.push((notice.path, order));
                            continue;
                        }
                    }
                }
                Event::File(file) if self.must_find_former(&notice) => {
                    let candidates = former::candidates(&notice);
                    if files
                        .iter()
                        .any(|earlier: &Notice| candidates.contains(&earlier.path))
                    {
                        self.take_files(std::mem::take(&mut files)).await?;
                    }
                    let former = self.find_former_file(&notice, &file.url).await?;
                    let renamed_from =
                        former.map(|path| path.as_path().to_string_lossy().into_owned());
                    files.push(Notice {
                        renamed_from: renamed_from.or(notice.renamed_from),
                        ..notice
                    });
                    continue;
                }
                _ => {
                    files.push(notice);
                    continue;
                }
            };
            // The folder's change goes by the records, so those must have all that came before it.
            self.take_files(std::mem::take(&mut files)).await?;
            self.make_folders(std::mem::take(&mut new_folders)).await?;
            self.vacate_folder(folder, order, new_name).await?;
        }
        self.take_files(files).await?;
        self.make_folders(new_folders).await?;
        crash::point("committed");
        acks.into_iter().for_each(Ack::done);
        Ok(())
    }

    /// Whether a mirror is told of a rename, and not of how much of the old path to leave out.
    fn must_find_former(&self, notice: &Notice) -> bool {
        notice.renamed_from.is_some()
            && self.settings.base_dir.is_none()
            && self.feed.common.settings.mode == Mode::Mirror
    }

    fn former(&self, notice: &Notice) -> Option<RelPath> {
        notice.former(self.settings.base_dir.as_deref().unwrap_or("/"))
    }

    async fn take_files(&mut self, mut notices: Vec<Notice>) -> Result<()> {
        let feed = self.feed.clone();
        let selects = |path: &RelPath| feed.into.selector.selects(path);
        notices.retain(|notice| {
            selects(&notice.path) || self.former(notice).as_ref().is_some_and(selects)
        });
        if notices.is_empty() {
            return Ok(());
        }
        let paths = notices
            .iter()
            .flat_map(|notice| [notice.path.clone()].into_iter().chain(self.former(notice)));
        let mut history = Sr3History::of(&feed, &Vec::from_iter(paths)).await?;
        let mut updates = Vec::new();
        for notice in notices {
            updates.extend(self.updates(notice, &mut history).await?);
        }
        let paths = Vec::from_iter(updates.iter().flat_map(Sr3Update::paths));
        let mut translator = Sr3Translator::new(&feed, &mut self.position, &paths).await?;
        updates
            .into_iter()
            .for_each(|update| translator.update(update));
        let translation = translator.finish();
        self.take_on(translation, history).await
    }

    /// What is left to do of a notice, given the later ones that have overtaken it.
    async fn updates(
        &self,
        notice: Notice,
        history: &mut Sr3History<'_>,
    ) -> Result<Vec<Sr3Update>> {
        let order = Sr3Time::at(notice.published);
        let former = self.former(&notice);
        let mut updates = Vec::new();
        match notice.event {
            Event::Remove => {
                let removed = self
                    .locate_removal(Some(notice.path.clone()), order, history)
                    .await?;
                updates.push(removed.map_or(
                    Sr3Update::Outdated(notice.path, Change::Remove),
                    Sr3Update::Remove,
                ));
            }
            Event::File(file) => {
                let place = history.locate(notice.path.clone(), order).await?;
                let former = self.locate_removal(former, order, history).await?;
                let Some(place) = place else {
                    updates.push(Sr3Update::Outdated(
                        notice.path,
                        Change::Put(file.version.into()),
                    ));
                    updates.extend(former.map(Sr3Update::Remove));
                    return Ok(updates);
                };
                history.note_file(&place.path, place.order);
                let file = match &place.renamed {
                    Some(renamed) => File {
                        url: renamed.url_for(file.url),
                        ..file
                    },
                    None => file,
                };
                let former = former.filter(|former| *former != place.path);
                updates.push(Sr3Update::File {
                    path: place.path,
                    file,
                    former,
                });
            }
            _ => tracing::debug!("{} is a symlink, and those do not travel", notice.path),
        }
        Ok(updates)
    }

    /// Where the removal of a path applies, unless a later change has overtaken it.
    async fn locate_removal(
        &self,
        path: Option<RelPath>,
        order: Sr3Time,
        history: &mut Sr3History<'_>,
    ) -> Result<Option<RelPath>> {
        let Some(path) = path else { return Ok(None) };
        let Some(place) = history.locate(path, order).await? else {
            return Ok(None);
        };
        // A collector still wants a file whose notice was overtaken by its removal.
        if self.feed.common.settings.mode == Mode::Mirror {
            history.note_file(&place.path, place.order);
        }
        Ok(Some(place.path))
    }

    /// Commits the tasks together with the history that they make.
    async fn take_on(
        &mut self,
        Sr3Translation { tasks, outdated }: Sr3Translation,
        history: Sr3History<'_>,
    ) -> Result<()> {
        // No task is to count as one that the position has passed. The history has judged which are late.
        let position = Some(Position {
            seq: 0,
            ..self.position.clone()
        });
        let standing = FileCheckpoint {
            position,
            ..self.standing()
        };
        let mut round = accept(&self.feed, &standing, tasks, ItemOrigin::Notice).await?;
        outdated
            .iter()
            .for_each(|task| round.receipt(task, Outcome::Superseded, None));
        round.batch.push(history.save());
        round
            .batch
            .push(self.feed.records.feed.set_checkpoint(&self.standing())?);
        self.commit(round).await
    }
}
