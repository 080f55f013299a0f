//! How a file enters IN, BAK or ERR exactly once, and replaces none.
//!
//! It is staged and flushed; then its name is committed, with whatever else its arrival means; then it is
//! renamed. A work name is never used twice, so after a crash a staged file that is missing has been placed,
//! even if the user's program has taken it away since.

use std::{
    fs::File,
    io::{self, Write},
};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};
use towpath_disk::{Staging, Stat, Tree};
use towpath_node::{Scope, crash};
use towpath_store::{Batch, Store, json_rows};
use towpath_wire::{Address, RelPath, cause, mail::FileName};

use crate::folder::GuardedFolder;

/// Work files whose names start with this outlive a crash, and are their owners' to remove.
pub(crate) const KEPT_PREFIX: &str = "kept-";

pub(crate) struct MailFolder {
    pub(crate) folder: GuardedFolder,
    name: &'static str,
    mailbox: Address,
    store: Store,
    scope: Scope,
    /// Whether all that was committed is known to be in place.
    is_level: Mutex<bool>,
}

/// Where a file was put, as far as that can be known beforehand.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FilePlacement {
    #[serde(flatten)]
    pub(crate) name: FileName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folder: Option<RelPath>,
    /// In microseconds. It rises from file to file.
    pub(crate) at: i64,
    /// In nanoseconds. It tells the file from others that have had its name.
    pub(crate) mtime: i64,
}

impl FilePlacement {
    /// Its own name; if that is taken, one with its time; and one that any filesystem allows.
    pub(crate) fn names(&self) -> impl Iterator<Item = FileName> {
        let tag = || {
            DateTime::from_timestamp_micros(self.at)
                .unwrap_or_default()
                .format("%Y%m%d-%H%M%S-%6f")
        };
        let others = [true, false].into_iter().map(move |is_own| match is_own {
            true => self.name.tagged(&tag().to_string()),
            false => {
                let plain = self
                    .name
                    .extension()
                    .iter()
                    .filter(|byte| byte.is_ascii_alphanumeric() || **byte == b'.');
                FileName::new(&Vec::from_iter(
                    tag().to_string().bytes().chain(plain.copied()),
                ))
            }
        });
        [self.name.clone()].into_iter().chain(others)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = RelPath> {
        let folder = self.folder.clone().unwrap_or_else(RelPath::root);
        self.names()
            .filter_map(move |name| folder.join(name.as_bytes()).ok())
    }

    /// `None` if the file has been taken away.
    pub(crate) fn find(&self, tray: &mut Tree) -> io::Result<Option<(RelPath, Stat)>> {
        // The names with its time are nobody else's, so they are tried first.
        for path in Vec::from_iter(self.paths()).into_iter().rev() {
            if let Some(stat) = tray
                .stat(&path)?
                .filter(|stat| stat.stamp.mtime == self.mtime)
            {
                return Ok(Some((path, stat)));
            }
        }
        Ok(None)
    }
}

/// The files of one round, on their way into a tray.
pub(crate) struct StagedBatch {
    pub(crate) staging: Staging,
    /// The tray's folder for the files that are added from now on.
    pub(crate) folder: Option<RelPath>,
    /// It is committed with them.
    pub(crate) batch: Batch,
    staged: Vec<(String, FilePlacement)>,
    last: i64,
}

impl StagedBatch {
    pub(crate) fn put(&mut self, name: FileName, bytes: &[u8]) -> io::Result<FilePlacement> {
        let place = self.place(name);
        self.fill(place, |mut file| file.write_all(bytes))
    }

    pub(crate) fn fill(
        &mut self,
        place: FilePlacement,
        write: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<FilePlacement> {
        let work = uuid::Uuid::new_v4().simple().to_string();
        let file = self.staging.plain_file(&work)?;
        write(&file).inspect_err(|_| _ = self.staging.discard(&work))?;
        self.finish(work, place, file)
    }

    /// The mtimes of these files tell their order, which the filesystem's own clock is too coarse for.
    pub(crate) fn finish(
        &mut self,
        work: String,
        place: FilePlacement,
        file: File,
    ) -> io::Result<FilePlacement> {
        file.set_modified(
            DateTime::from_timestamp_micros(place.at)
                .unwrap_or_default()
                .into(),
        )?;
        let mtime = Stat::of(&file)?.stamp.mtime;
        self.staging.flush_later(file)?;
        Ok(self.add(work, FilePlacement { mtime, ..place }))
    }

    /// For a work file that stays as it is.
    pub(crate) fn adopt(
        &mut self,
        work: String,
        place: FilePlacement,
    ) -> io::Result<FilePlacement> {
        let mtime = self.staging.stat(&work)?.stamp.mtime;
        if let Ok((file, _)) = self.staging.read(&work) {
            self.staging.flush_later(file)?;
        }
        Ok(self.add(work, FilePlacement { mtime, ..place }))
    }

    /// One that no other file of this round has. Its mtime is known once it is staged.
    pub(crate) fn place(&mut self, name: FileName) -> FilePlacement {
        self.last = Utc::now().timestamp_micros().max(self.last + 1);
        FilePlacement {
            name,
            folder: self.folder.clone(),
            at: self.last,
            mtime: 0,
        }
    }

    /// Whether a file has this name, or is about to.
    pub(crate) fn has(&mut self, name: &FileName) -> bool {
        self.staged.iter().any(|(_, place)| place.name == *name)
            || !matches!(self.staging.tree.stat(name.as_path()), Ok(None))
    }

    fn add(&mut self, work: String, place: FilePlacement) -> FilePlacement {
        self.staged.push((work, place.clone()));
        place
    }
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
            is_level: Mutex::new(false),
        }
    }

    /// Makes the tray if need be, and runs blocking work on it.
    pub(crate) async fn with_staging<T: Send + 'static>(
        &self,
        work: impl FnOnce(Staging) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.folder.clone();
        let label = self.name.to_lowercase();
        let done = self.scope.writing(move || {
            let _held = folder.open()?;
            work(Staging::beside(&folder.path, &label)?)
        });
        done.await.with_context(|| {
            cause!(
                "cannot-write-in",
                "cannot write in {path}",
                path = self.folder.path.display()
            )
        })
    }

    /// Places what a crash or a failure has left staged. No file arrives while the guard is held.
    pub(crate) async fn lock_recovered(&self) -> Result<MutexGuard<'_, bool>> {
        let mut is_level = self.is_level.lock().await;
        if !*is_level {
            self.store.settled().await?;
            let query =
                sqlx::query_scalar("SELECT files FROM mail_staged WHERE mailbox = ? AND tray = ?");
            let query = query.bind(self.mailbox.as_str()).bind(self.name);
            let files: Option<String> = query.fetch_optional(self.store.reader()).await?;
            let staged = serde_json::from_str(files.as_deref().unwrap_or("[]"))?;
            self.with_staging(|mut staging| {
                place(&mut staging, staged)?;
                staging.retain(|work, _| work.starts_with(KEPT_PREFIX))
            })
            .await?;
            *is_level = true;
        }
        Ok(is_level)
    }

    /// When this returns, the files that `stage` has put on the desk are in the tray.
    pub(crate) async fn add_files<T: Send + 'static>(
        &self,
        stage: impl FnOnce(&mut StagedBatch) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut is_level = self.lock_recovered().await?;
        *is_level = false;
        let staging = self.with_staging(|staging| {
            let mut desk = StagedBatch {
                staging,
                folder: None,
                batch: Batch::default(),
                staged: Vec::new(),
                last: 0,
            };
            let made = stage(&mut desk)?;
            desk.staging.flush_files()?;
            desk.staging.flush_work_folder()?;
            Ok((desk, made))
        });
        let (
            StagedBatch {
                mut batch, staged, ..
            },
            made,
        ) = staging.await?;
        crash::point(&format!("{}-staged", self.name));
        let record = sqlx::query("REPLACE INTO mail_staged VALUES (?, ?, ?)");
        batch.push(
            record
                .bind(self.mailbox.to_string())
                .bind(self.name)
                .bind(json_rows(&staged)),
        );
        self.store.commit(batch).await?;
        crash::point(&format!("{}-committed", self.name));
        self.with_staging(|mut staging| place(&mut staging, staged))
            .await?;
        crash::point(&format!("{}-placed", self.name));
        *is_level = true;
        Ok(made)
    }
}

fn place(staging: &mut Staging, staged: Vec<(String, FilePlacement)>) -> io::Result<()> {
    staged
        .iter()
        .try_for_each(|(work, place)| staging.place_new(work, place.paths()))?;
    staging.flush_folders()
}
