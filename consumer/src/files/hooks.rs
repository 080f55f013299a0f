//! Runs `on_saved` for each file. Its job is made in the commit that records the file, so it runs
//! at least once. The file's receipt tells how the call went.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::time::sleep;
use towpath_config::Hook;
use towpath_disk::is_disk_away;
use towpath_node::{Program, crash};
use towpath_store::{Backlog, Batch, Fault, Job, Lane, NewJob, Scheduler};
use towpath_wire::{Outcome, RelPath, cause};

use super::{FileFeed, FileTask, orphans, state_read_fault};

const LANE: &str = "on_saved";

impl FileTask {
    pub(super) fn into_hook(self) -> NewJob<Self> {
        let path = &self.item.path;
        NewJob {
            lane: LANE,
            key: path.key(),
            label: path.to_string(),
            head_start: Default::default(),
            bytes: 0,
            payload: self,
        }
    }
}

pub(super) async fn run(feed: Arc<FileFeed>) -> Result<()> {
    orphans::kill_orphans(&feed).await?;
    let Some(hook) = feed.into.on_saved.clone().map(Arc::new) else {
        return drop_calls(&feed).await;
    };
    let (caller, lanes) = (feed.clone(), vec![Lane::new(LANE, feed.into.parallel)]);
    let mut calls = Scheduler::new(feed.hook_calls.clone(), lanes, move |job| {
        call(caller.clone(), hook.clone(), job.clone())
    });
    loop {
        calls.start_due().await?;
        let (mut batch, mut done, mut receipts) = (Batch::default(), Vec::new(), Vec::new());
        for (job, result) in calls.finished().await {
            crash::point("called");
            let (outcome, reason) = match result {
                Ok(outcome) => (outcome, None),
                Err(fault) => (
                    feed.retry_or_park(&feed.hook_calls, &mut batch, &job, &fault),
                    Some(fault.reason().clone()),
                ),
            };
            done.extend(reason.is_none().then_some(job.id));
            receipts.push(job.payload.receipt(outcome, reason));
        }
        feed.hook_calls.finish(&mut batch, &done);
        feed.session.add_receipts(&mut batch, receipts);
        feed.store().commit(batch).await?;
        feed.request_report();
    }
}

/// The subscription has no `on_saved` any more, so the files that waited for it are done.
async fn drop_calls(feed: &FileFeed) -> Result<()> {
    let Backlog { jobs, parked, .. } = feed.hook_calls.backlog().await?;
    if jobs + parked > 0 {
        tracing::warn!(
            "{}: it has no on_saved any more, so {} calls are dropped",
            feed.name(),
            jobs + parked
        );
    }
    while let tasks @ [_, ..] = &feed.hook_calls.latest(1000).await?[..] {
        let calls = feed
            .hook_calls
            .with_keys(tasks.iter().map(|task| task.item.path.key()))
            .await?;
        let mut batch = Batch::default();
        feed.hook_calls.finish(
            &mut batch,
            &Vec::from_iter(calls.iter().map(|call| call.id)),
        );
        feed.session.add_receipts(
            &mut batch,
            calls
                .iter()
                .map(|call| call.payload.receipt(Outcome::Saved, None))
                .collect(),
        );
        feed.store().commit(batch).await?;
    }
    Ok(())
}

/// Lets the program finish with what the task's path now holds, before that is replaced. If it is
/// failing, only a held version is worth the wait.
pub(super) async fn await_calls(feed: &FileFeed, task: &FileTask) -> Result<(), Fault> {
    loop {
        let calls = feed
            .hook_calls
            .with_keys([task.item.path.key()])
            .await
            .map_err(state_read_fault)?;
        match calls.iter().rfind(|call| !call.parked) {
            Some(call) if call.attempts == 0 => sleep(Duration::from_millis(20)).await,
            Some(call) if call.payload.is_held() => {
                return Err(Fault::Blocked(cause!(
                    "waits-for-on-saved",
                    "it waits until on_saved has taken the version before it"
                )));
            }
            _ => return Ok(()),
        }
    }
}

async fn call(
    feed: Arc<FileFeed>,
    hook: Arc<Hook>,
    Job {
        id,
        key,
        attempts,
        payload: task,
        ..
    }: Job<FileTask>,
) -> Result<Outcome, Fault> {
    let path = &task.item.path;
    let file = locate(&feed, path).await?;
    let (calls, records) =
        tokio::try_join!(feed.hook_calls.with_keys([key]), feed.records.get([path]))
            .map_err(state_read_fault)?;
    // The file has been replaced since, and has a call of its own, or will have when it is finished.
    let is_growing = records
        .get(path)
        .and_then(|record| record.saved)
        .is_some_and(|saved| saved.growing);
    if is_growing || calls.iter().any(|later| later.id > id) {
        return Ok(Outcome::Superseded);
    }
    let version = records
        .get(path)
        .and_then(|record| Some(record.saved?.version))
        .or(task.item.version());
    let mut program = Program::new(&hook, "on_saved_timeout");
    program
        .command
        .args(hook.arguments(&file))
        .env("TOWPATH_FILE", &file)
        .env(orphans::PATH, path.as_path())
        .env(orphans::CALL, orphans::call_name(&feed, id))
        .env("TOWPATH_SHARE", feed.share.to_string())
        .envs(version.map(|version| ("TOWPATH_BLAKE3", version.hash.to_string())));
    let was_gone = is_gone(&file).await;
    let Err(why) = program.run().await else {
        return Ok(Outcome::Saved);
    };
    let reason = cause!(
        "on-saved-failed",
        "on_saved: {program} {why}",
        program = hook.program.display(),
        why
    );
    if feed
        .require_disk()
        .await
        .is_err_and(|error| is_disk_away(&error))
    {
        return Err(Fault::Blocked(reason));
    }
    if was_gone && attempts == 0 {
        // A mirror has removed it, or a call that a crash cut short has moved it.
        tracing::warn!("{}: {path} had gone before {reason}", feed.name());
        Ok(Outcome::Saved)
    } else if is_gone(&file).await {
        Err(Fault::Unlikely(cause!(
            "file-no-longer-there",
            "{reason}; the file is no longer there",
            reason
        )))
    } else {
        Err(Fault::Retry(reason))
    }
}

/// Waits while the file's disk is away, where the file would seem to be gone.
async fn locate(feed: &Arc<FileFeed>, path: &RelPath) -> Result<PathBuf, Fault> {
    loop {
        let looker = feed.clone();
        let path = path.clone();
        match feed
            .common
            .scope
            .writing(move || looker.locate(&path))
            .await
        {
            Err(error) if is_disk_away(&error) => sleep(Duration::from_secs(1)).await,
            file => return file.map_err(|error| feed.cannot_write(&error)),
        }
    }
}

async fn is_gone(file: &Path) -> bool {
    tokio::fs::try_exists(file)
        .await
        .is_ok_and(|exists| !exists)
}
