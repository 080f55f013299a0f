//! Runs `on_saved` for each file. Its job is made in the commit that records the file, so it runs
//! at least once.

use std::{path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, Command},
    time::{sleep, timeout},
};
use towpath_config::Hook;
use towpath_node::crash;
use towpath_store::{Batch, Fault, Job, Lane, NewJob, Scheduler};
use towpath_wire::{Outcome, Receipt};

use super::{Feed, Task, unread};

const LANE: &str = "on_saved";
/// How much of the end of a program's standard error is kept for the reason.
const LAST_WORDS: usize = 300;

impl Task {
    pub(super) fn into_hook(self) -> NewJob<Self> {
        let path = &self.item.path;
        NewJob { lane: LANE, key: path.key(), label: path.to_string(), priority: 0, bytes: 0, payload: self }
    }
}

pub(super) async fn run(feed: Arc<Feed>) -> Result<()> {
    let Some(hook) = feed.into.on_saved.clone().map(Arc::new) else {
        let mut batch = Batch::default();
        feed.hooks.clear(&mut batch);
        return feed.store().commit(batch).await.map(drop);
    };
    let (caller, lanes) = (feed.clone(), vec![Lane::new(LANE, feed.into.parallel)]);
    let mut calls =
        Scheduler::new(feed.hooks.clone(), lanes, move |job| call(caller.clone(), hook.clone(), job.clone()));
    loop {
        calls.start_due().await?;
        let (mut batch, mut done, mut receipts) = (Batch::default(), Vec::new(), Vec::new());
        for (job, result) in calls.finished().await {
            crash::point("called");
            let (outcome, reason) = match result {
                Ok(()) => (Outcome::Saved, None),
                Err(fault) => {
                    (feed.put_off(&feed.hooks, &mut batch, &job, &fault), Some(fault.reason().to_owned()))
                }
            };
            done.extend(reason.is_none().then_some(job.id));
            receipts.push((
                Some(job.payload.epoch),
                Receipt { reason, ..Receipt::new(&job.payload.item, outcome) },
            ));
        }
        feed.hooks.finish(&mut batch, &done);
        feed.store().commit(batch).await?;
        feed.stir();
        if feed.into.group.is_some() {
            feed.line.send_receipts(receipts);
        }
    }
}

/// Lets the program finish with what the task's path now holds, before that is replaced. If it is
/// failing, only a held version is worth the wait.
pub(super) async fn await_calls(feed: &Feed, task: &Task) -> Result<(), Fault> {
    loop {
        let calls = feed.hooks.with_keys([task.item.path.key()]).await.map_err(unread)?;
        match calls.iter().rfind(|call| !call.parked) {
            Some(call) if call.attempts == 0 => sleep(Duration::from_millis(20)).await,
            Some(call) if call.payload.is_held() => {
                return Err(Fault::Blocked("it waits until on_saved has taken the version before it".into()));
            }
            _ => return Ok(()),
        }
    }
}

async fn call(
    feed: Arc<Feed>,
    hook: Arc<Hook>,
    Job { id, key, attempts, payload: task, .. }: Job<Task>,
) -> Result<(), Fault> {
    let path = &task.item.path;
    let (calls, records) =
        tokio::try_join!(feed.hooks.with_keys([key]), feed.records.get([path])).map_err(unread)?;
    // The file has been replaced since, and has a call of its own.
    if calls.iter().any(|later| later.id > id) {
        return Ok(());
    }
    let version = records.get(path).and_then(|record| Some(record.saved?.version)).or(task.item.version());
    let file = feed.folder.join(path.as_path());
    let mut command = Command::new(&hook.program);
    command
        .args(hook.arguments(&file))
        .current_dir(&hook.folder)
        .env("TOWPATH_FILE", &file)
        .env("TOWPATH_PATH", path.as_path())
        .env("TOWPATH_SHARE", feed.share.to_string())
        .envs(version.map(|version| ("TOWPATH_BLAKE3", version.hash.to_string())));
    let was_gone = is_gone(&file).await;
    let Err(why) = execute(command, hook.timeout).await else { return Ok(()) };
    let reason = format!("on_saved: {} {why}", hook.program.display());
    if was_gone && attempts == 0 {
        // A mirror has removed it, or a call that a crash cut short has moved it.
        tracing::warn!("{}: {path} had gone before {reason}", feed.name());
        Ok(())
    } else if is_gone(&file).await {
        Err(Fault::Unlikely(format!("{reason}; the file is no longer there")))
    } else {
        Err(Fault::Retry(reason))
    }
}

async fn is_gone(file: &Path) -> bool {
    tokio::fs::try_exists(file).await.is_ok_and(|exists| !exists)
}

async fn execute(mut command: Command, limit: Duration) -> Result<(), String> {
    let started =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0).spawn();
    let mut child = started.map_err(|error| format!("cannot be started: {error}"))?;
    let (mut group, mut said) = (Group(child.id().and_then(|id| Pid::from_raw(id as i32))), Vec::new());
    let ended = {
        let mut listening = std::pin::pin!(listen(child.stderr.take(), &mut said));
        let ended = tokio::select! {
            ended = timeout(limit, child.wait()) => ended,
            never = &mut listening => match never {},
        };
        if ended.as_ref().is_ok_and(|status| !status.as_ref().is_ok_and(|status| status.success())) {
            let _ = timeout(Duration::from_millis(50), listening).await;
        }
        ended
    };
    let status = ended
        .map_err(|_| format!("was stopped after {limit:?}; raise `on_saved_timeout` if it needs longer"))?;
    group.0 = None;
    match status.map_err(|error| error.to_string())? {
        status if status.success() => Ok(()),
        status => {
            Err(format!("ended with {status}: {}", String::from_utf8_lossy(&said).trim().escape_debug()))
        }
    }
}

/// The pipe's end says nothing: the program may close it early, or leave it to a daemon.
async fn listen(mut pipe: Option<ChildStderr>, said: &mut Vec<u8>) -> std::convert::Infallible {
    while let Some(pipe) = &mut pipe
        && pipe.take(8192).read_buf(said).await.is_ok_and(|count| count > 0)
    {
        said.drain(..said.len().saturating_sub(LAST_WORDS));
    }
    std::future::pending().await
}

/// A program that is given up goes together with all that it has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
