//! Turns items into a round, by what [`plan`] says of each and by what is pending for its path.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::Result;
use towpath_config::SubscriptionMode;
use towpath_store::{Job, now};
use towpath_wire::{Receipt, ReceiptOutcome, RelPath};

use super::renames::link_renamed;
use super::round::FileRound;
use super::settings::FileFeedSettings;
use crate::fetch::content_locks::ContentLocks;
use crate::notices::capabilities::NoticeOrder;
use crate::plan::{FileAction, ItemOrigin, PlanContext, plan};
use crate::sink::file_sink::{AbandonedDownload, SinkCapabilities, SinkChange, SinkOperation};
use crate::state::checkpoint::FileCheckpoint;
use crate::state::file_records::{FileRecord, SavedFile};
use crate::state::file_state::FileState;
use crate::state::file_task::FileTask;

#[derive(Clone, Copy)]
pub(crate) struct FileAcceptor<'a> {
    pub(crate) settings: &'a FileFeedSettings,
    pub(crate) state: &'a FileState,
    /// Shows which downloads have begun.
    pub(crate) content_locks: &'a ContentLocks,
    pub(crate) capabilities: SinkCapabilities,
}

impl FileAcceptor<'_> {
    /// Builds the round for these tasks, which are in the order of their arrival. The round must be
    /// committed or dropped before another one is built.
    pub(crate) async fn accept(
        self,
        checkpoint: &FileCheckpoint,
        mut tasks: Vec<FileTask>,
        origin: ItemOrigin,
    ) -> Result<FileRound> {
        let settings = self.settings;
        tasks.retain(|task| settings.into.selector.selects(task.path()));
        if tasks.is_empty() {
            return Ok(FileRound::default());
        }
        let checkpoint = &*checkpoint_for_planning(checkpoint, settings.source.order);
        let mut builder = RoundBuilder {
            acceptor: self,
            origin,
            context: PlanContext {
                mode: settings.mode(),
                follows_growing: settings.into.growing,
                // For a group, the producer applies `start`.
                since: settings.since.filter(|_| !settings.is_in_group()),
                checkpoint,
                relays: &settings.relays,
            },
            stored: HashMap::new(),
            pending: HashMap::new(),
            accepted_paths: Vec::new(),
            round: FileRound::default(),
        };
        builder.load(&tasks).await?;
        for task in tasks {
            builder.add(task);
        }
        let mut round = builder.finish();
        // A repair trusts no file here, and only a Towpath producer states a hash to search by.
        if self.capabilities.local_reuse
            && settings.mode() == SubscriptionMode::Mirror
            && settings.source.is_towpath
            && origin != ItemOrigin::Repair
        {
            link_renamed(self.state, &mut round).await?;
        }
        Ok(round)
    }
}

/// A source that orders by time has already left out the late notices. With an offset of 0, the
/// planner takes none of its tasks for a change that the feed has passed.
fn checkpoint_for_planning(
    checkpoint: &FileCheckpoint,
    order: NoticeOrder,
) -> Cow<'_, FileCheckpoint> {
    let mut checkpoint = Cow::Borrowed(checkpoint);
    if order == NoticeOrder::PublishTime
        && let Some(offset) = &mut checkpoint.to_mut().offset
    {
        offset.seq = 0;
    }
    checkpoint
}

struct RoundBuilder<'a> {
    acceptor: FileAcceptor<'a>,
    origin: ItemOrigin,
    context: PlanContext<'a>,
    /// The records as they were before the round.
    stored: HashMap<RelPath, FileRecord>,
    pending: HashMap<RelPath, PendingChanges>,
    /// The path of each task that was accepted, in order.
    accepted_paths: Vec<RelPath>,
    round: FileRound,
}

impl RoundBuilder<'_> {
    /// Reads the records and the jobs of the tasks' paths.
    async fn load(&mut self, tasks: &[FileTask]) -> Result<()> {
        let FileAcceptor {
            settings, state, ..
        } = self.acceptor;
        let paths = || tasks.iter().map(|task| task.path());
        let (stored, jobs) = tokio::try_join!(
            state.records.get(paths()),
            state.downloads.with_keys(paths().map(RelPath::to_key))
        )?;
        self.stored = stored;
        for job in jobs {
            let path = job.payload.path().clone();
            self.pending.entry(path).or_default().jobs.push(job);
        }
        if settings.into.on_saved.is_none() {
            return Ok(());
        }
        for call in state
            .hook_calls
            .with_keys(paths().map(RelPath::to_key))
            .await?
        {
            let path = call.payload.path().clone();
            if call.attempts > 0 && !settings.is_in_group() {
                self.round.failing_calls.insert(path.clone());
            }
            self.pending.entry(path).or_default().calls.push(call);
        }
        Ok(())
    }

    fn add(&mut self, mut task: FileTask) {
        let origin = self.origin;
        let checkpoint = self.context.checkpoint;
        let round = &mut self.round;
        let path = task.path().clone();
        let record = round.records.get(&path).or(self.stored.get(&path));
        let pending = self.pending.entry(path.clone()).or_default();
        let is_pending = !pending.tasks.is_empty() || !pending.jobs.is_empty();
        let action = match plan(record, &task, origin, &self.context) {
            // A listing without the content has overtaken this notice, which spares the download.
            FileAction::Repeat if task.has_content() && pending.needs_download() => {
                FileAction::Save
            }
            action => action,
        };
        let is_in_effect = is_in_effect(&task, record.and_then(|record| record.saved));
        match action {
            FileAction::Defer => round.has_deferred = true,
            FileAction::AwaitFinished => {}
            FileAction::Repeat if is_pending || !pending.calls.is_empty() => {
                if self.acceptor.settings.is_in_group()
                    && let Some(receipt) = pending.decline(&task)
                {
                    round.receipts.push((Some(task.epoch), receipt));
                }
            }
            // A listing repeats what notices have brought, and those have had their receipts.
            FileAction::Outdated | FileAction::Repeat if origin == ItemOrigin::Listing => {}
            FileAction::Outdated => round.add_receipt(&task, ReceiptOutcome::Superseded, None),
            FileAction::Repeat => round.add_unchanged_receipt(&task, is_in_effect, None),
            FileAction::Unlist => {
                if let Some(record) = record.cloned() {
                    round.records.insert(
                        path,
                        FileRecord {
                            listed: None,
                            ..record
                        },
                    );
                }
                // What was removed before the first listing does not concern this feed.
                let is_later_listing =
                    origin == ItemOrigin::Listing && checkpoint.first_listing_done;
                if origin == ItemOrigin::Notice || is_later_listing {
                    round.add_unchanged_receipt(&task, is_in_effect, None);
                }
            }
            FileAction::RecordOnly
            | FileAction::Skip
            | FileAction::Save
            | FileAction::SetAttributes
            | FileAction::Remove => {
                let mut new_record = FileRecord::announced(&task, record);
                new_record.skipped = action == FileAction::Skip;
                task.overtakes = is_pending;
                pending.supersede(self.acceptor, &task, action, round);
                // A listing from the beginning and a repair bring old files, which are not late.
                if checkpoint.is_fully_listed()
                    && origin != ItemOrigin::Repair
                    && let Some(age_seconds) = task.item.put().and_then(|put| put.age_seconds)
                {
                    let age_ms = age_seconds.min(u32::MAX.into()) as i64 * 1000;
                    round.backdate(&path, now().saturating_sub(age_ms));
                }
                pending.tasks.push((task, action));
                round.records.insert(path.clone(), new_record);
                self.accepted_paths.push(path);
            }
        }
    }

    /// Makes changes, downloads or receipts of the tasks that no later one has superseded.
    fn finish(mut self) -> FileRound {
        for path in &self.accepted_paths {
            let Some(pending) = self.pending.remove(path) else {
                continue;
            };
            let must_queue = pending.must_queue(self.context.mode);
            for (task, action) in pending.tasks {
                if must_queue {
                    self.round.downloads.push(task);
                } else {
                    add_to_round(task, action, self.origin, &mut self.round);
                }
            }
        }
        self.round
    }
}

fn add_to_round(task: FileTask, action: FileAction, origin: ItemOrigin, round: &mut FileRound) {
    let saved = round.saved_at(task.path());
    let operation = match action {
        FileAction::Save if task.has_content() => SinkOperation::Write,
        FileAction::Save => return round.downloads.push(task),
        FileAction::SetAttributes => SinkOperation::SetAttributes,
        FileAction::Remove => SinkOperation::Remove,
        FileAction::Skip if origin != ItemOrigin::Notice => return,
        _ => return round.add_unchanged_receipt(&task, is_in_effect(&task, saved), None),
    };
    round
        .changes
        .push((SinkChange::new(task, None, saved), operation));
}

/// Whether what was last saved at the path is what the task announces. For a removal that is
/// nothing.
fn is_in_effect(task: &FileTask, saved: Option<SavedFile>) -> bool {
    saved.map(|saved| saved.version.hash) == task.hash()
}

/// The unfinished work on one path. Each list has the oldest first.
#[derive(Default)]
struct PendingChanges {
    jobs: Vec<Job<FileTask>>,
    /// The calls of `on_saved`.
    calls: Vec<Job<FileTask>>,
    /// The tasks of the round that is being built.
    tasks: Vec<(FileTask, FileAction)>,
}

impl PendingChanges {
    /// Whether the latest pending change came without its content.
    fn needs_download(&self) -> bool {
        let latest_task = self.tasks.last().map(|(task, _)| task);
        let latest_job = self.jobs.last().map(|job| &job.payload);
        latest_task
            .or(latest_job)
            .is_some_and(|latest| !latest.has_content())
    }

    /// Whether the tasks must wait their turn as jobs. Several versions are saved one after
    /// another, and a collector replaces no file that `on_saved` is busy with.
    fn must_queue(&self, mode: SubscriptionMode) -> bool {
        let is_hook_busy =
            mode == SubscriptionMode::Collect && self.calls.iter().any(|call| !call.parked);
        let saves = self
            .tasks
            .iter()
            .any(|(_, action)| *action == FileAction::Save);
        self.jobs.len() + self.tasks.len() > 1 || (is_hook_busy && saves)
    }

    /// The receipt that hands an offer back to the group, if this member has already failed with
    /// it.
    fn decline(&self, task: &FileTask) -> Option<Receipt> {
        let failed = self
            .jobs
            .iter()
            .chain(&self.calls)
            .rfind(|job| job.attempts > 0 && job.payload.item.seq == task.item.seq)?;
        let outcome = if failed.parked {
            ReceiptOutcome::Parked
        } else {
            ReceiptOutcome::Retrying
        };
        Some(Receipt {
            reason: failed.reason.clone(),
            declined: true,
            ..Receipt::new(&task.item, outcome)
        })
    }

    /// Drops the changes that `newer` makes needless. Two kinds stay: the held versions that a
    /// collector must still save, and the running download of a file that changes all the time.
    fn supersede(
        &mut self,
        acceptor: FileAcceptor,
        newer: &FileTask,
        action: FileAction,
        round: &mut FileRound,
    ) {
        let is_collecting =
            acceptor.settings.mode() == SubscriptionMode::Collect && action != FileAction::Skip;
        let differs = |older: &FileTask| older.item.version() != newer.item.version();
        let must_be_saved = |older: &FileTask| is_collecting && older.is_held() && differs(older);
        let is_being_fetched = |older: &FileTask| {
            older
                .hash()
                .is_some_and(|hash| acceptor.content_locks.is_fetching(&hash, older.path()))
        };
        // If each version cancelled the download of the one before, none would ever arrive.
        let must_finish = |older: &FileTask| {
            action == FileAction::Save
                && older.overtakes
                && differs(older)
                && is_being_fetched(older)
        };

        let is_needless = |job: &mut Job<FileTask>| {
            job.parked || !(must_be_saved(&job.payload) || must_finish(&job.payload))
        };
        let dropped_jobs = Vec::from_iter(self.jobs.extract_if(.., is_needless));
        let dropped_tasks = self.tasks.extract_if(.., |(task, action)| {
            *action != FileAction::Save || !must_be_saved(task)
        });
        for (older, _) in dropped_tasks.filter(|(older, _)| differs(older)) {
            round.add_receipt(&older, ReceiptOutcome::Superseded, None);
        }
        for job in dropped_jobs {
            round.finished_jobs.push(job.id);
            if !job.parked {
                round.backdate(newer.path(), job.created_at);
            }
            let older = job.payload;
            if !differs(&older) {
                continue;
            }
            round.add_receipt(&older, ReceiptOutcome::Superseded, None);
            // With the same content, coming the same way, the newer task takes over the work file.
            let is_taken_over = older.hash().unwrap_or_default()
                == newer.hash().unwrap_or_default()
                && older.has_content() == newer.has_content();
            if !is_taken_over {
                round.abandoned.push(AbandonedDownload {
                    task: older,
                    is_replaced: newer.item.put().is_some(),
                });
            }
        }
    }
}
