//! Puts files into IN, BAK or ERR exactly once, and never replaces a file there.
//!
//! 1. Each file is *staged*: written under a unique work name, and flushed.
//! 2. The work names and final names are committed, together with whatever the arrival means.
//! 3. Each file is renamed to its final name.
//!
//! No work name is used twice. So if a committed work file is missing after a crash, it was
//! renamed, even if the user's program has taken it away since.

use std::io;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, MutexGuard};
use towpath_fs::Staging;
use towpath_runtime::{Scope, crash};
use towpath_store::{Store, json_rows};
use towpath_wire::{Address, cause};

use super::guarded::GuardedFolder;
use super::staged_batch::{StagedBatch, StagedFile};

/// Recovery removes all uncommitted work files except those whose names start with this. The code
/// that creates such a file must remove it.
pub(crate) const KEPT_PREFIX: &str = "kept-";

/// IN, BAK or ERR of one mailbox.
pub(crate) struct MailFolder {
    pub(crate) folder: GuardedFolder,
    /// "IN", "BAK" or "ERR". The table `mail_staged` and the crash points use this name.
    name: &'static str,
    mailbox: Address,
    store: Store,
    scope: Scope,
    /// Whether every committed file is known to have its final name. The lock also lets only one
    /// batch through at a time.
    is_recovered: Mutex<bool>,
}

impl MailFolder {
    pub(crate) fn new(
        store: &Store,
        scope: &Scope,
        mailbox: &Address,
        name: &'static str,
        folder: GuardedFolder,
    ) -> Self {
        Self {
            folder,
            name,
            mailbox: mailbox.clone(),
            store: store.clone(),
            scope: scope.clone(),
            is_recovered: Mutex::new(false),
        }
    }

    /// Adds the files that `stage` puts into the batch, and commits the batch's queries with them.
    /// `stage` runs on a blocking thread. On success the files have their final names.
    pub(crate) async fn add_files<T: Send + 'static>(
        &self,
        stage: impl FnOnce(&mut StagedBatch) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut is_recovered = self.lock_recovered().await?;
        // If this call fails or is cancelled, the next caller finishes or undoes its work.
        *is_recovered = false;
        let staging = self.with_staging(|staging| {
            let mut staged = StagedBatch::new(staging);
            let output = stage(&mut staged)?;
            staged.staging.flush_files()?;
            staged.staging.flush_work_folder()?;
            Ok((staged, output))
        });
        let (staged, output) = staging.await?;
        let (mut batch, files) = staged.into_parts();
        crash::point(&format!("{}-staged", self.name));

        batch.push(
            sqlx::query("REPLACE INTO mail_staged VALUES (?, ?, ?)")
                .bind(self.mailbox.to_string())
                .bind(self.name)
                .bind(json_rows(&files)),
        );
        self.store.commit(batch).await?;
        crash::point(&format!("{}-committed", self.name));

        self.with_staging(|mut staging| rename_into_place(&mut staging, files))
            .await?;
        crash::point(&format!("{}-placed", self.name));
        *is_recovered = true;
        Ok(output)
    }

    /// Locks the folder, after finishing any batch that a crash or a failure has interrupted. No
    /// file arrives while the guard is held.
    pub(crate) async fn lock_recovered(&self) -> Result<MutexGuard<'_, bool>> {
        let mut is_recovered = self.is_recovered.lock().await;
        if !*is_recovered {
            // A cancelled caller's commit may still be on its way.
            self.store.wait_for_commits().await?;
            let files = self.last_committed_files().await?;
            self.with_staging(|mut staging| {
                rename_into_place(&mut staging, files)?;
                staging.retain(|work_name, _| work_name.starts_with(KEPT_PREFIX))
            })
            .await?;
            *is_recovered = true;
        }
        Ok(is_recovered)
    }

    /// Runs blocking work on the folder and its work files. Creates the folder if it is missing.
    pub(crate) async fn with_staging<T: Send + 'static>(
        &self,
        work: impl FnOnce(Staging) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.folder.clone();
        let label = self.name.to_lowercase();
        let working = self.scope.blocking_write(move || {
            let _mounted = folder.open()?;
            work(Staging::beside(&folder.path, &label)?)
        });
        working.await.with_context(|| {
            cause!(
                "cannot-write-in",
                "cannot write in {path}",
                path = self.folder.path.display()
            )
        })
    }

    async fn last_committed_files(&self) -> Result<Vec<StagedFile>> {
        let sql = "SELECT files FROM mail_staged WHERE mailbox = ? AND tray = ?";
        let query = sqlx::query_scalar(sql)
            .bind(self.mailbox.as_str())
            .bind(self.name);
        let json: Option<String> = query.fetch_optional(self.store.reader()).await?;
        Ok(serde_json::from_str(json.as_deref().unwrap_or("[]"))?)
    }
}

/// Gives each work file that still exists the first of its names that is free.
fn rename_into_place(staging: &mut Staging, files: Vec<StagedFile>) -> io::Result<()> {
    for (work_name, placement) in &files {
        staging.place_without_replacing(work_name, placement.candidate_paths())?;
    }
    staging.flush_folders()
}
