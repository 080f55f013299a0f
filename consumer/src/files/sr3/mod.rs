//! The run loop of a feed that follows Sarracenia (sr3). It takes the place of `files::run`.
//!
//! Sarracenia has no journal to request from. So the feed numbers the notices itself, and knows
//! only what they say. Notices go from [`listen`] through [`notices`], where [`history`] keeps out
//! those that a later one has overtaken, to [`translate`], which makes ordinary tasks of them.
//! [`folders`] and [`old_name`] handle renames. [`intake`] commits the result.

mod folders;
mod history;
mod intake;
mod listen;
mod notices;
mod old_name;
mod translate;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use chrono::DateTime;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use towpath_bus::Delivery;
use towpath_config::Sr3FeedConfig;
use towpath_runtime::{Failure, every};
use towpath_wire::cause;

use self::intake::Sr3Intake;
use super::commit::EndedDownload;
use super::feed::FileFeed;
use super::input::FileFeedInput;

const TICK_INTERVAL: Duration = Duration::from_millis(250);
/// A producer may announce a file a moment before all its web servers have it. This many tries take
/// half a minute.
const TRIES_WHILE_MISSING: u32 = 7;

pub(crate) async fn run(
    feed: Arc<FileFeed>,
    settings: Sr3FeedConfig,
    inbox: &mut mpsc::Receiver<FileFeedInput>,
) -> Result<()> {
    let connecting = cause!("sr3-connecting", "it is connecting to its broker");
    feed.session.set_unanswered(Some(connecting));
    let intake = Sr3Intake::resume(feed.clone()).await?;
    let (sender, deliveries) = mpsc::channel(1);
    tokio::select! {
        never = listen::listen(&feed.session, &settings, sender) => match never {},
        failure = work(intake, &settings, deliveries, inbox) => failure,
    }
}

async fn work(
    mut intake: Sr3Intake,
    settings: &Sr3FeedConfig,
    mut deliveries: mpsc::Receiver<Vec<Delivery>>,
    inbox: &mut mpsc::Receiver<FileFeedInput>,
) -> Result<()> {
    let feed = intake.pipeline.feed.clone();
    let mut reporter = feed.progress_reporter();
    let mut ticks = interval(TICK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut days = every(Duration::from_secs(86_400), DateTime::UNIX_EPOCH);
    loop {
        intake.pipeline.downloads.start_due().await?;
        feed.view.lock().checkpoint = intake.checkpoint();
        tokio::select! {
            Some(group) = deliveries.recv() => {
                notices::handle_deliveries(&mut intake, settings, group).await?;
            }
            Some(FileFeedInput::Expire { paths, horizon, done }) = inbox.recv() => {
                let _ = done.send(feed.expirer.expire(&paths, horizon).await?);
            }
            ended = intake.pipeline.downloads.finished() => if !ended.is_empty() {
                let ended = ended.into_iter().map(with_more_tries).collect();
                let round = feed.committer().download_round(ended).await?;
                intake.pipeline.commit(round).await?;
            },
            Some(()) = days.next() => {
                feed.state.store.commit([history::trim(feed.state.feed.id)]).await?;
            }
            _ = ticks.tick() => {
                let no_download_runs = intake.pipeline.downloads.is_idle();
                reporter.tick(&intake.checkpoint(), no_download_runs).await?;
            }
        }
    }
}

/// Treats the first failures of a download as temporary, even if they look permanent.
fn with_more_tries((job, result): EndedDownload) -> EndedDownload {
    match result {
        Err(Failure::Persistent(why)) if job.attempts + 1 < TRIES_WHILE_MISSING => {
            (job, Err(Failure::Transient(why)))
        }
        result => (job, result),
    }
}
