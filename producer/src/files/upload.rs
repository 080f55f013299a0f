//! Writes and deletes files in a share's folder for clients of the HTTP API.
//!
//! An upload only changes the folder. The detector journals that change like any other, and the
//! response waits for it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bytesize::ByteSize;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, MutexGuard, mpsc};
use towpath_fs::{Hint, Staging, Tree};
use towpath_http::api::{ApiError, ApiResult, Upload};
use towpath_platform::{FileKind, FileStamp, FileStat};
use towpath_runtime::time::timeout;
use towpath_runtime::{blocking, lock};
use towpath_wire::{Hash, RelPath};

use super::journal::entry::JournalEntry;
use super::root::ShareRoot;

/// The name of the work folder in which uploads are received.
const WORK_FOLDER: &str = "uploads";
/// How long a response waits for the change to enter the journal.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(15);

/// Carries out the writes and deletes of one share.
pub(crate) struct Uploads {
    root: Arc<ShareRoot>,
    detector_hints: mpsc::Sender<(RelPath, Hint)>,
    /// Locks by the hash of a path. Changes of one path take turns, so that each is journalled, and
    /// held, before the next replaces it.
    path_locks: [Mutex<()>; 64],
    /// Held while a file is moved into place. Files that go onto another disk all pass through one
    /// temporary name there.
    placing_lock: Arc<std::sync::Mutex<()>>,
}

/// The outcome of a write or a delete.
pub(crate) struct FileWriteOutcome {
    /// False if the path had this content already.
    pub(crate) is_change: bool,
    /// The change's `seq`, or the journal's end for a delete. `None` if the journal lacks the
    /// change.
    pub(crate) seq: Option<u64>,
    pub(crate) hash: Option<Hash>,
}

impl Uploads {
    pub(super) fn new(root: Arc<ShareRoot>, detector_hints: mpsc::Sender<(RelPath, Hint)>) -> Self {
        Self {
            root,
            detector_hints,
            path_locks: std::array::from_fn(|_| Mutex::default()),
            placing_lock: Arc::default(),
        }
    }

    /// Writes a file, whole or not at all, and waits for the journal.
    pub(crate) async fn put(&self, path: RelPath, body: Upload) -> ApiResult<FileWriteOutcome> {
        self.require_shared(&path)?;
        self.require_size_allowed(body.declared_length)?;
        let (upload, hash) = self.receive(body).await?;

        let _path_guard = self.lock_path(&path).await;
        let identical = self.entry(&path).await?.filter(|entry| entry.hash == hash);
        let identical_stat = identical.as_ref().map(|entry| entry.stat);
        let Some(stamp) = self.place(upload, path.clone(), identical_stat).await? else {
            return Ok(FileWriteOutcome {
                is_change: false,
                seq: identical.map(|entry| entry.seq),
                hash: Some(hash),
            });
        };

        let seq_of_upload = |entry: Option<JournalEntry>| {
            let entry = entry?;
            let is_this_upload = entry.stat.stamp.inode == stamp.inode && entry.hash == hash;
            is_this_upload.then_some(entry.seq)
        };
        Ok(FileWriteOutcome {
            is_change: true,
            seq: self
                .wait_for_journal(&path, Hint::Renamed, seq_of_upload)
                .await?,
            hash: Some(hash),
        })
    }

    /// Deletes a file, if it exists, and waits for the journal.
    pub(crate) async fn delete(&self, path: RelPath) -> ApiResult<FileWriteOutcome> {
        self.require_shared(&path)?;
        let _path_guard = self.lock_path(&path).await;
        let target = path.clone();
        self.change_folder(move |_, tree| {
            if stat_replaceable(tree, &target)?.is_some_and(|stat| stat.kind == FileKind::Folder) {
                return Err(io::Error::other(
                    "it is a folder; delete its files one by one",
                ));
            }
            tree.remove(&target)?;
            tree.flush_folder_of(&target)
        })
        .await?;

        let end_if_gone =
            |entry: Option<JournalEntry>| entry.is_none().then(|| self.root.journal.end());
        Ok(FileWriteOutcome {
            is_change: true,
            seq: self
                .wait_for_journal(&path, Hint::Gone, end_if_gone)
                .await?,
            hash: None,
        })
    }

    /// Removes the uploads that a crash has cut short.
    pub(super) async fn remove_leftovers(&self) {
        let folder = self.root.config.path.clone();
        // A file that cannot be removed is not shared, and is tried again at the next start.
        let _ = blocking(move || Staging::clean_up(&folder, WORK_FOLDER, true, |_, _| false)).await;
    }

    fn require_shared(&self, path: &RelPath) -> ApiResult<()> {
        let rules = &self.root.rules;
        let mut parents =
            std::iter::successors(Some(path.parent()), |folder| Some(folder.parent()))
                .take_while(|folder| !folder.is_root());
        if rules.skip_reason(path, FileKind::File).is_none()
            && parents.all(|folder| rules.enters(&folder))
        {
            return Ok(());
        }
        let why = format!(
            "the share leaves {path} out; see its `include`, `exclude`, `recursive` \
             and `skip_temporary`"
        );
        Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, why))
    }

    fn require_size_allowed(&self, size: u64) -> ApiResult<()> {
        let limit = self.root.config.max_upload;
        if size <= limit {
            return Ok(());
        }
        let why = format!(
            "it is larger than {}; raise the share's `max_upload`",
            ByteSize(limit)
        );
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, why))
    }

    async fn lock_path(&self, path: &RelPath) -> MutexGuard<'_, ()> {
        let index = usize::from(Hash::of(path.as_bytes()).0[0]) % self.path_locks.len();
        self.path_locks[index].lock().await
    }

    /// Streams the body into a work file, and flushes that.
    async fn receive(&self, mut body: Upload) -> ApiResult<(PartialUpload, Hash)> {
        let created = self.change_folder(|root, _| {
            let upload = PartialUpload {
                staging: Staging::open(&root.config.path, WORK_FOLDER)?,
                name: uuid::Uuid::new_v4().simple().to_string(),
            };
            let file = upload.staging.open_public_work_file(&upload.name)?;
            Ok((tokio::fs::File::from_std(file), upload))
        });
        let (mut file, upload) = created.await?;
        let mut hasher = blake3::Hasher::new();
        while let Some(piece) = body.next().await? {
            hasher.update(&piece);
            self.require_size_allowed(hasher.count())?;
            file.write_all(&piece).await.map_err(write_refusal)?;
        }
        file.flush().await.map_err(write_refusal)?;
        file.sync_all().await.map_err(write_refusal)?;
        Ok((upload, hasher.finalize().into()))
    }

    /// Gives the upload its name, and returns its stamp. Returns `None`, and changes nothing, if
    /// the file at `path` still has `identical_stat`.
    async fn place(
        &self,
        mut upload: PartialUpload,
        path: RelPath,
        identical_stat: Option<FileStat>,
    ) -> ApiResult<Option<FileStamp>> {
        let placing_lock = self.placing_lock.clone();
        self.change_folder(move |_, tree| {
            match stat_replaceable(tree, &path)? {
                Some(stat) if Some(stat) == identical_stat => return Ok(None),
                Some(stat) if stat.kind == FileKind::File => upload.set_mode(stat.stamp.mode)?,
                _ => {}
            }
            let placing_guard = lock(&placing_lock);
            let stamp = upload.staging.place(&upload.name, &path)?;
            drop(placing_guard);
            upload.staging.flush_folders()?;
            Ok(Some(stamp))
        })
        .await
    }

    /// Runs blocking `work` in the share's folder, and turns its failure into a refusal.
    async fn change_folder<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ShareRoot, &mut Tree) -> io::Result<T> + Send + 'static,
    ) -> ApiResult<T> {
        // At the first start, a request may come before the detector has adopted the folder.
        if self.root.journal.folder.identity().is_empty() {
            // If this fails, `with_tree` fails too, and reports the reason.
            let _ = self.root.verify_identity().await;
        }
        match self.root.with_tree(work).await {
            Ok(result) => result.map_err(write_refusal),
            Err(why) => Err(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the share is halted: {why}"),
            )),
        }
    }

    async fn entry(&self, path: &RelPath) -> ApiResult<Option<JournalEntry>> {
        Ok(self.root.journal.live_entry(path).await?)
    }

    /// Waits until `seq_of` returns a number for the journal's entry of `path`. Returns `None`
    /// after [`JOURNAL_TIMEOUT`].
    async fn wait_for_journal(
        &self,
        path: &RelPath,
        hint: Hint,
        seq_of: impl Fn(Option<JournalEntry>) -> Option<u64>,
    ) -> ApiResult<Option<u64>> {
        let mut end = self.root.journal.watch_end();
        let journalled = async {
            // A polled folder has no events, so the detector needs this hint.
            let _ = self.detector_hints.send((path.clone(), hint)).await;
            loop {
                if let Some(seq) = seq_of(self.entry(path).await?) {
                    return Ok(seq);
                }
                end.changed().await?;
            }
        };
        timeout(JOURNAL_TIMEOUT, journalled).await.ok().transpose()
    }
}

/// A work file. Dropping this removes the file, unless it has been placed.
struct PartialUpload {
    staging: Staging,
    name: String,
}

impl PartialUpload {
    /// Sets the file's permissions durably, so that it keeps those of the file that it replaces.
    fn set_mode(&self, mode: u32) -> io::Result<()> {
        let (file, stat) = self.staging.read(&self.name)?;
        if stat.stamp.mode != mode {
            towpath_platform::file::set_mode(&file, mode)?;
            file.sync_all()?;
        }
        Ok(())
    }
}

impl Drop for PartialUpload {
    fn drop(&mut self) {
        let _ = self.staging.discard(&self.name);
    }
}

/// Returns what is at `path`. Fails for a symlink or a special file: those are never shared, so a
/// client may not replace or remove them.
fn stat_replaceable(tree: &mut Tree, path: &RelPath) -> io::Result<Option<FileStat>> {
    match tree.stat(path)? {
        Some(stat) if !matches!(stat.kind, FileKind::File | FileKind::Folder) => Err(
            io::Error::other("a symlink or special file is in the way; move it"),
        ),
        stat => Ok(stat),
    }
}

/// Chooses the HTTP status and the advice for an error from the disk.
fn write_refusal(error: io::Error) -> ApiError {
    let (status, advice) = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            (StatusCode::INSUFFICIENT_STORAGE, "; make room on its disk")
        }
        ErrorKind::InvalidFilename => (
            StatusCode::BAD_REQUEST,
            "; its filesystem does not take that name",
        ),
        ErrorKind::IsADirectory | ErrorKind::NotADirectory | ErrorKind::Other => {
            (StatusCode::CONFLICT, ", or use another path")
        }
        _ => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "; the node's user must be able to write there",
        ),
    };
    ApiError::new(
        status,
        format!("cannot change the share's folder: {error}{advice}"),
    )
}
