//! Changes the folder for a program that cannot reach it. The detector then journals that like any change.

use std::{
    fs::Permissions,
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use bytesize::ByteSize;
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, MutexGuard},
    time::timeout,
};
use towpath_disk::{Hint, Kind, Staging, Stat, Tree};
use towpath_node::{
    api::{Answer, Refusal, Upload},
    lock,
};
use towpath_wire::{Hash, RelPath};

use super::{FolderShare, detect::PathRules, journal::JournalEntry};

const WORK_FOLDER: &str = "uploads";
/// How long a caller waits for the journal.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(15);

/// Changes of one path take turns, so each is in the journal, and held, before the next replaces it.
pub(super) struct UploadLocks {
    paths: [Mutex<()>; 64],
    /// Files that go onto another disk all pass through one name there.
    placing: std::sync::Mutex<()>,
}

pub(crate) struct WriteResult {
    pub(crate) is_change: bool,
    /// The change's, or the journal's end for a removal. `None` while the journal lacks it.
    pub(crate) seq: Option<u64>,
    pub(crate) hash: Option<Hash>,
}

/// A work file. It goes when this does, unless it has been placed.
struct PartialUpload {
    staging: Staging,
    name: String,
}

impl PartialUpload {
    fn take_mode(&self, mode: u32) -> io::Result<()> {
        match self.staging.read(&self.name)? {
            (_, stat) if stat.stamp.mode == mode => Ok(()),
            (file, _) => file
                .set_permissions(Permissions::from_mode(mode))
                .and_then(|()| file.sync_all()),
        }
    }
}

impl Drop for PartialUpload {
    fn drop(&mut self) {
        let _ = self.staging.discard(&self.name);
    }
}

impl FolderShare {
    pub(crate) async fn put(self: &Arc<Self>, path: RelPath, body: Upload) -> Answer<WriteResult> {
        self.check_shared(&path)?;
        self.check_size(body.stated)?;
        let (mut draft, hash) = self.receive(body).await?;
        let _turn = self.turns.take(&path).await;
        let (known, place) = (
            self.entry(&path).await?.filter(|known| known.hash == hash),
            path.clone(),
        );
        let (seq, same) = known.map(|known| (known.seq, known.stat)).unzip();
        let placed = self.change(move |share, tree| {
            match occupant(tree, &place)? {
                Some(stat) if Some(stat) == same => return Ok(None),
                Some(Stat {
                    kind: Kind::File,
                    stamp,
                }) => draft.take_mode(stamp.mode)?,
                _ => {}
            }
            let turn = lock(&share.turns.placing);
            let stamp = draft.staging.place(&draft.name, &place)?;
            drop(turn);
            draft.staging.flush_folders().map(|()| Some(stamp))
        });
        let Some(stamp) = placed.await? else {
            return Ok(WriteResult {
                is_change: false,
                seq,
                hash: Some(hash),
            });
        };
        let is_ours =
            |entry: &JournalEntry| entry.stat.stamp.inode == stamp.inode && entry.hash == hash;
        let seq = self
            .journalled(&path, Hint::Renamed, |entry| {
                Some(entry.filter(is_ours)?.seq)
            })
            .await?;
        Ok(WriteResult {
            is_change: true,
            seq,
            hash: Some(hash),
        })
    }

    pub(crate) async fn delete(self: &Arc<Self>, path: RelPath) -> Answer<WriteResult> {
        self.check_shared(&path)?;
        let (_turn, place) = (self.turns.take(&path).await, path.clone());
        self.change(move |_, tree| {
            if occupant(tree, &place)?.is_some_and(|stat| stat.kind == Kind::Folder) {
                return Err(io::Error::other(
                    "it is a folder; delete its files one by one",
                ));
            }
            tree.remove(&place)
                .and_then(|()| tree.flush_folder_of(&place))
        })
        .await?;
        let is_gone = |entry: Option<JournalEntry>| entry.is_none().then(|| self.journal.end());
        Ok(WriteResult {
            is_change: true,
            seq: self.journalled(&path, Hint::Gone, is_gone).await?,
            hash: None,
        })
    }

    /// Removes the uploads that a crash has cut short.
    pub(super) fn clear_uploads(&self) {
        // What stays is not shared, and goes at the next start.
        let _ = Staging::tidy(&self.settings.path, WORK_FOLDER, true, |_, _| false);
    }

    fn check_shared(&self, path: &RelPath) -> Answer<()> {
        let rules = PathRules::new(&self.settings);
        let folders = std::iter::successors(Some(path.folder()), |folder| Some(folder.folder()));
        let mut folders = folders.take_while(|folder| !folder.is_root());
        if rules.skip_reason(path, Kind::File).is_some()
            || folders.any(|folder| rules.skip_reason(&folder, Kind::Folder).is_some())
        {
            let why = format!(
                "the share leaves {path} out; see its `include`, `exclude`, `recursive` and `skip_temporary`"
            );
            return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        }
        Ok(())
    }

    fn check_size(&self, size: u64) -> Answer<()> {
        let most = self.settings.max_upload;
        let why = || {
            format!(
                "it is larger than {}; raise the share's `max_upload`",
                ByteSize(most)
            )
        };
        (size <= most)
            .then_some(())
            .ok_or_else(|| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why()))
    }

    async fn receive(self: &Arc<Self>, mut body: Upload) -> Answer<(PartialUpload, Hash)> {
        let begin = self.change(|share, _| {
            let name = uuid::Uuid::new_v4().simple().to_string();
            let draft = PartialUpload {
                staging: Staging::open(&share.settings.path, WORK_FOLDER)?,
                name,
            };
            Ok((
                tokio::fs::File::from_std(draft.staging.plain_file(&draft.name)?),
                draft,
            ))
        });
        let ((mut file, draft), mut hasher) = (begin.await?, blake3::Hasher::new());
        while let Some(piece) = body.next().await? {
            self.check_size(hasher.update(&piece).count())?;
            file.write_all(&piece).await.map_err(cannot_write)?;
        }
        file.flush().await.map_err(cannot_write)?;
        file.sync_all().await.map_err(cannot_write)?;
        Ok((draft, hasher.finalize().into()))
    }

    async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut Tree) -> io::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let halted = |why| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the share is halted: {why}"),
            )
        };
        // At a first start, a request may come before the detector has taken the folder on.
        if self.journal.root().is_empty() {
            // If this fails, so does the next step.
            let _ = self.verify_identity().await;
        }
        self.with_tree(work)
            .await
            .map_err(halted)?
            .map_err(cannot_write)
    }

    async fn entry(&self, path: &RelPath) -> Answer<Option<JournalEntry>> {
        Ok(self
            .journal
            .live_entries([path].into_iter())
            .await?
            .remove(path))
    }

    /// Waits until `seq_of` finds a change in what the journal has for its path.
    async fn journalled(
        &self,
        path: &RelPath,
        hint: Hint,
        seq_of: impl Fn(Option<JournalEntry>) -> Option<u64>,
    ) -> Answer<Option<u64>> {
        let mut ends = self.journal.watch_end();
        let waiting = async {
            // A folder that is polled has no events.
            let _ = self.hints.send((path.clone(), hint)).await;
            loop {
                if let Some(seq) = seq_of(self.entry(path).await?) {
                    return Ok(seq);
                }
                ends.changed().await?;
            }
        };
        timeout(JOURNAL_TIMEOUT, waiting).await.ok().transpose()
    }
}

/// What a share never has is not a caller's to replace or remove.
fn occupant(tree: &mut Tree, path: &RelPath) -> io::Result<Option<Stat>> {
    match tree.stat(path)? {
        Some(stat) if !matches!(stat.kind, Kind::File | Kind::Folder) => Err(io::Error::other(
            "a symlink or special file is in the way; move it",
        )),
        stat => Ok(stat),
    }
}

fn cannot_write(error: io::Error) -> Refusal {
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
    Refusal::new(
        status,
        format!("cannot change the share's folder: {error}{advice}"),
    )
}

impl Default for UploadLocks {
    fn default() -> Self {
        Self {
            paths: std::array::from_fn(|_| Mutex::default()),
            placing: Default::default(),
        }
    }
}

impl UploadLocks {
    async fn take(&self, path: &RelPath) -> MutexGuard<'_, ()> {
        self.paths[usize::from(Hash::of(path.as_bytes()).0[0]) % self.paths.len()]
            .lock()
            .await
    }
}
