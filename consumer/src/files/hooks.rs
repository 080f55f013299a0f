//! Runs the `on_saved` program for each saved file.
//!
//! A call's job is made in the transaction that records its file, so the program runs at least
//! once. The file's receipt reports how the call went.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_config::HookConfig;
use towpath_fs::is_disk_away;
use towpath_platform::LocalPath;
use towpath_runtime::time::sleep;
use towpath_runtime::{Failure, UserProgram, crash};
use towpath_store::{Batch, Job, JobLane, JobScheduler};
use towpath_wire::{Cause, ReceiptOutcome, RelPath, cause};

use super::jobs::{HOOK_LANE, retry_or_park};
use super::orphans;
use super::settings::FileFeedSettings;
use super::view::SharedFileView;
use crate::feed::session::ProducerSession;
use crate::sink::folder::kept_versions;
use crate::sink::folder::root::FolderRoot;
use crate::state::file_state::{FileState, state_read_failure};
use crate::state::file_task::FileTask;

pub(crate) struct HookRunner {
    pub(crate) settings: Arc<FileFeedSettings>,
    pub(crate) state: Arc<FileState>,
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) view: Arc<SharedFileView>,
    pub(crate) folder: Arc<FolderRoot>,
}

impl HookRunner {
    pub(crate) async fn run(self: Arc<Self>) -> Result<()> {
        orphans::kill_orphans(&self.state, &self.folder.node).await?;
        let Some(hook) = self.settings.into.on_saved.clone().map(Arc::new) else {
            return self.drop_calls().await;
        };
        let runner = self.clone();
        let lanes = vec![JobLane::new(HOOK_LANE, self.settings.into.parallel)];
        let mut calls = JobScheduler::new(self.state.hook_calls.clone(), lanes, move |job| {
            runner.clone().call(hook.clone(), job.clone())
        });
        loop {
            calls.start_due().await?;
            self.commit(calls.finished().await).await?;
        }
    }

    /// Records how these calls have ended, together with their receipts.
    async fn commit(
        &self,
        ended: Vec<(Job<FileTask>, Result<ReceiptOutcome, Failure>)>,
    ) -> Result<()> {
        let jobs = &self.state.hook_calls;
        let mut batch = Batch::default();
        let mut done = Vec::new();
        let mut receipts = Vec::new();
        for (job, result) in ended {
            crash::point("called");
            match result {
                Ok(outcome) => {
                    done.push(job.id);
                    receipts.push(job.payload.receipt(outcome, None));
                }
                Err(failure) => {
                    let outcome = retry_or_park(&self.settings, jobs, &mut batch, &job, &failure);
                    receipts.push(job.payload.receipt(outcome, Some(failure.reason().clone())));
                }
            }
        }
        jobs.finish(&mut batch, &done);
        self.session.add_receipts(&mut batch, receipts);
        self.state.store.commit(batch).await?;
        self.view.request_report();
        Ok(())
    }

    /// The subscription no longer has `on_saved`, so the files that waited for it count as saved.
    async fn drop_calls(&self) -> Result<()> {
        let jobs = &self.state.hook_calls;
        let backlog = jobs.backlog().await?;
        let count = backlog.jobs + backlog.parked;
        if count > 0 {
            tracing::warn!(
                "{}: it has no on_saved any more, so {} calls are dropped",
                self.settings.name,
                count
            );
        }
        loop {
            let tasks = jobs.latest_payloads(1000).await?;
            if tasks.is_empty() {
                return Ok(());
            }
            let calls = jobs
                .with_keys(tasks.iter().map(|task| task.path().to_key()))
                .await?;
            let ids = Vec::from_iter(calls.iter().map(|call| call.id));
            let receipts = calls
                .iter()
                .map(|call| call.payload.receipt(ReceiptOutcome::Saved, None))
                .collect();
            let mut batch = Batch::default();
            jobs.finish(&mut batch, &ids);
            self.session.add_receipts(&mut batch, receipts);
            self.state.store.commit(batch).await?;
        }
    }

    async fn call(
        self: Arc<Self>,
        hook: Arc<HookConfig>,
        job: Job<FileTask>,
    ) -> Result<ReceiptOutcome, Failure> {
        let state = &self.state;
        let path = job.payload.path();
        let file = self.locate(path).await?;
        let (calls, records) = tokio::try_join!(
            state.hook_calls.with_keys([job.key.clone()]),
            state.records.get([path])
        )
        .map_err(state_read_failure)?;
        let saved = records.get(path).and_then(|record| record.saved);
        // If the file has been replaced since, the new one has its own call, or will have one when
        // it has finished growing.
        if saved.is_some_and(|saved| saved.growing) || calls.iter().any(|later| later.id > job.id) {
            return Ok(ReceiptOutcome::Superseded);
        }
        let hash = saved.map(|saved| saved.version.hash).or(job.payload.hash());
        let call_name = orphans::call_name(&self.folder.node, &state.feed, job.id);
        let mut program = UserProgram::new(&hook, "on_saved_timeout");
        program
            .command
            .args(hook.arguments(&file))
            .env("TOWPATH_FILE", &file)
            .env(orphans::PATH_VARIABLE, path.as_path())
            .env(orphans::CALL_VARIABLE, call_name)
            .env("TOWPATH_SHARE", self.settings.share.to_string())
            .envs(hash.map(|hash| ("TOWPATH_BLAKE3", hash.to_string())));
        let was_gone = is_gone(&file).await;
        let Err(why) = program.run().await else {
            return Ok(ReceiptOutcome::Saved);
        };
        let reason = cause!(
            "on-saved-failed",
            "on_saved: {program} {why}",
            program = hook.program.display(),
            why
        );
        self.classify_failure(&job, &file, was_gone, reason).await
    }

    /// Decides what a failed call means. `was_gone` says that its file was missing before it ran.
    async fn classify_failure(
        &self,
        job: &Job<FileTask>,
        file: &Path,
        was_gone: bool,
        reason: Cause,
    ) -> Result<ReceiptOutcome, Failure> {
        if self
            .folder
            .check_disks()
            .await
            .is_err_and(|error| is_disk_away(&error))
        {
            return Err(Failure::Blocked(reason));
        }
        if was_gone && job.attempts == 0 {
            // A mirror has removed the file, or a call that a crash interrupted has moved it.
            let path = job.payload.path();
            tracing::warn!("{}: {path} had gone before {reason}", self.settings.name);
            return Ok(ReceiptOutcome::Saved);
        }
        if is_gone(file).await {
            return Err(Failure::Persistent(cause!(
                "file-no-longer-there",
                "{reason}; the file is no longer there",
                reason
            )));
        }
        Err(Failure::Transient(reason))
    }

    /// Finds the file on disk. Waits while its disk is not mounted, when it would seem to be gone.
    async fn locate(&self, path: &RelPath) -> Result<PathBuf, Failure> {
        loop {
            let path = path.clone();
            match self
                .folder
                .writing(move |root| kept_versions::locate(root, &path))
                .await
            {
                Err(error) if is_disk_away(&error) => sleep(Duration::from_secs(1)).await,
                located => return located.map_err(|error| self.folder.write_failure(&error)),
            }
        }
    }
}

/// Lets the program finish with the file at `path`, before a download replaces that file. If the
/// program is failing, only a held version is worth waiting for.
pub(crate) async fn wait_for_calls(state: &FileState, path: &RelPath) -> Result<(), Failure> {
    loop {
        let calls = state
            .hook_calls
            .with_keys([path.to_key()])
            .await
            .map_err(state_read_failure)?;
        match calls.iter().rfind(|call| !call.parked) {
            Some(call) if call.attempts == 0 => sleep(Duration::from_millis(20)).await,
            Some(call) if call.payload.is_held() => {
                return Err(Failure::Blocked(cause!(
                    "waits-for-on-saved",
                    "it waits until on_saved has taken the version before it"
                )));
            }
            _ => return Ok(()),
        }
    }
}

async fn is_gone(file: &Path) -> bool {
    tokio::fs::try_exists(file)
        .await
        .is_ok_and(|exists| !exists)
}
