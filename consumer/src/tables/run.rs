//! A feed's task: it keeps the writer going, and opens it anew after any failure.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep, sleep_until};
use towpath_node::{AskError, lock};
use towpath_sql::{Denied, Stalled, target::Altered};
use towpath_wire::{Cause, Refusal, cause, jitter};

use super::{RowFeed, park, writer::RowWriter};

/// An idle feed makes sure this often that it has missed nothing.
const LOOK_EVERY: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) async fn run(feed: Arc<RowFeed>) -> Result<()> {
    let mut failures = 0;
    loop {
        if lock(&feed.view).is_retired {
            feed.save_retired(true).await?;
            while lock(&feed.view).is_retired {
                feed.wake.notified().await;
            }
            feed.save_retired(false).await?;
        }
        let ended = tokio::select! {
            Err(error) = work(&feed, &mut failures) => Some(error),
            () = feed.retiring.notified() => None,
        };
        *feed.writer.lock().await = None;
        lock(&feed.inbox).set_open(false);
        lock(&feed.view).is_open = false;
        if let Some(error) = ended {
            feed.fail(&error, failures);
            sleep(jitter(
                LONGEST_PAUSE.min(Duration::from_millis(200) * failures),
            ))
            .await;
            failures += 1;
        }
    }
}

async fn work(feed: &Arc<RowFeed>, failures: &mut u32) -> Result<Infallible> {
    let writer = RowWriter::open(feed).await?;
    *feed.writer.lock().await = Some(writer);
    let (mut scheduler, mut look_at) = (park::scheduler(feed), Instant::now() + LOOK_EVERY);
    loop {
        let before = feed.commits.load(Relaxed);
        let (is_busy, review_at) = {
            let mut writer = feed.writer.lock().await;
            let writer = writer
                .as_mut()
                .with_context(|| cause!("writer-closed", "it is closed"))?;
            (writer.step().await?, writer.review_at())
        };
        if !is_busy || feed.commits.load(Relaxed) != before {
            *failures = 0;
            if lock(&feed.view).halted.take().is_some() {
                tracing::info!("{} goes on", feed.name());
            }
        }
        // A refused row may be waiting for one that is yet to come.
        if is_busy && (lock(&feed.view).is_loading() || feed.is_behind()) {
            continue;
        }
        scheduler.start_due().await?;
        let due = tokio::select! {
            biased;
            due = scheduler.finished() => due,
            () = std::future::ready(()), if is_busy => continue,
            () = feed.wake.notified() => continue,
            () = sleep_until(look_at.min(review_at)) => Vec::new(),
        };
        let mut writer = feed.writer.lock().await;
        let writer = writer
            .as_mut()
            .with_context(|| cause!("writer-closed", "it is closed"))?;
        if !due.is_empty() {
            writer
                .retry(due.into_iter().map(|(job, _)| job).collect())
                .await?;
        } else if look_at <= Instant::now() {
            writer.check_position().await?;
            lock(&feed.view).must_ask |= feed
                .session
                .last_message_at()
                .is_none_or(|at| at.elapsed() > LOOK_EVERY);
            look_at = Instant::now() + LOOK_EVERY;
        }
    }
}

impl RowFeed {
    /// `failures` counts those since it last got anywhere. The first may only be an old connection.
    fn fail(&self, error: &anyhow::Error, failures: u32) {
        let why = if error.is::<Denied>() {
            cause!(
                "advice-grant",
                "{why}; `towpath check` gives the GRANT",
                why = error
            )
        } else {
            Cause::of(error)
        };
        match error.downcast_ref() {
            Some(AskError::Refused(_, Refusal { gone: true, .. }))
                if self.session.common.settings.from.exact().is_none() =>
            {
                lock(&self.view).is_retired = true;
            }
            Some(_) => self.session.note_unanswered(Cause::shown(error)),
            None if (failures == 0 && !error.is::<Stalled>())
                || (failures < 3 && error.is::<Altered>()) =>
            {
                self.pool.clear();
                tracing::info!("{}: {why}", self.name());
            }
            None => {
                self.pool.clear();
                if lock(&self.view).halted.replace(why.clone()).as_ref() != Some(&why) {
                    tracing::error!("{} is halted: {why}", self.name());
                }
            }
        }
    }

    async fn save_retired(&self, retired: bool) -> Result<()> {
        self.session
            .common
            .node
            .store
            .commit([self
                .record
                .set_checkpoint(&super::RowCheckpoint { retired })?])
            .await
            .map(drop)
    }
}
