//! The one task that reads a share's database in order: for the journal, and for those who ask.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::{sleep, timeout},
};
use towpath_node::{crash, lock};
use towpath_sql::{
    Stalled,
    source::{self, EncodedRows, Source},
};
use towpath_wire::{Cause, Mark, Want, jitter};

use super::TableShare;

const HALTED_RETRY_DELAY: Duration = Duration::from_secs(2);

/// The answer comes with the journal's end at that moment.
pub(super) type QueuedQuery = (Want, oneshot::Sender<Result<(Mark, Option<EncodedRows>)>>);

pub(super) async fn run(
    share: Arc<TableShare>,
    questions: Arc<Mutex<mpsc::Receiver<QueuedQuery>>>,
) -> Result<()> {
    let mut questions = questions.lock().await;
    let mut source = None;
    let mut question = None::<QueuedQuery>;
    loop {
        let want = question.as_ref().map(|(want, _)| want);
        let was_open = source.is_some();
        let mut outcome = share.round(&mut source, want).await;
        if was_open
            && let Err(error) = &outcome
            && !error.is::<Stalled>()
        {
            // A table was altered, or the connection is old.
            tracing::debug!("{}: {error:#}", share.id);
            outcome = share.round(&mut source, want).await;
        }
        let halted = outcome.as_ref().err().map(Cause::of);
        let has_stalled = outcome.as_ref().is_err_and(|error| error.is::<Stalled>());
        let may_be_the_question = halted.is_some() && question.is_some() && !has_stalled;
        if !may_be_the_question {
            share.note(halted.clone(), source.as_ref());
        }
        if let Some((_, asker)) = question.take() {
            let _ = asker.send(outcome.map(|answer| (share.journal.end(), answer)));
        }
        if may_be_the_question {
            // A round without a question tells whether the share is well, however many more questions wait.
            continue;
        }
        if let Some(why) = halted.as_ref().filter(|_| has_stalled) {
            // Each of these would stall for as long, one after the other.
            while let Ok((_, asker)) = questions.try_recv() {
                let _ = asker.send(Err(anyhow!(why.clone())));
            }
        }
        let pause = if halted.is_some() {
            jitter(HALTED_RETRY_DELAY)
        } else {
            share.settings.poll_every
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = share.bell.notified(), if source.is_some() => {}
            asked = questions.recv() => question = asked.filter(|(_, asker)| !asker.is_closed()),
        }
    }
}

impl TableShare {
    /// A source that has failed is not put back.
    async fn round(
        &self,
        slot: &mut Option<Source>,
        want: Option<&Want>,
    ) -> Result<Option<EncodedRows>> {
        let mut source = match slot.take() {
            Some(source) => source,
            None => {
                let memory = self.journal.capture_state();
                let source = Source::open_watched(
                    &self.settings,
                    &self.id,
                    &self.node.state_dir,
                    memory.as_deref(),
                    &self.watchdog,
                )
                .await?;
                let columns = source.columns();
                self.node.columns.send_if_modified(|all| {
                    all.insert(self.id.share.clone(), columns.clone()) != Some(columns)
                });
                source
            }
        };
        let before = self.journal.end();
        let answer = if source.is_due().await? || want.is_some() {
            source.round(&self.journal, want).await?
        } else {
            None
        };
        if self.journal.end() != before {
            crash::point("rows-cleared");
        }
        if source.take_key_check_request() {
            self.keys_doubted.notify_one();
        }
        *slot = Some(source);
        Ok(answer)
    }

    fn note(&self, halted: Option<Cause>, source: Option<&Source>) {
        let mut condition = lock(&self.condition);
        match &halted {
            Some(why) if condition.halted != halted => {
                tracing::error!("{} is halted: {why}", self.id)
            }
            None if condition.halted.is_some() => tracing::info!("{} goes on", self.id),
            _ => {}
        }
        (condition.halted, condition.has_begun) = (halted, true);
        condition.skipped_rows = source.map(Source::problems).unwrap_or_default();
        condition.notes = source.map(Source::notes).unwrap_or_default();
    }

    /// Rows without a proper key are in no page and no comparison, so they are looked for.
    pub(super) async fn inspect_keys(self: Arc<Self>) -> Result<()> {
        loop {
            let began = tokio::time::Instant::now();
            // If the database cannot be read, the capture says so.
            let faults = source::key_faults(&self.settings).await;
            let is_well = faults.as_ref().is_ok_and(Vec::is_empty);
            lock(&self.condition).key_problems = faults.unwrap_or_default();
            sleep(Duration::from_secs(2).max(began.elapsed() * 50)).await;
            let _ = timeout(
                Duration::from_secs(if is_well { 86_400 } else { 8 }),
                self.keys_doubted.notified(),
            )
            .await;
        }
    }
}
