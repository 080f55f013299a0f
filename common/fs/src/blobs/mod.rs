//! Keeps bytes in the state folder for as long as a table refers to them.
//!
//! [`BlobStore`] has the contract. `draft` is a blob that no table refers to yet, and `folder` and
//! `quota` say where a store's blobs are and how much room they may take.

mod draft;
mod folder;
mod quota;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub use draft::BlobDraft;
pub use folder::BlobFolder;
pub use quota::BlobQuota;
use towpath_platform::{Creation, FileStat};

/// A folder of private files, called *blobs*, each of which a row in the state refers to by name.
///
/// # Contract
///
/// The caller keeps to this order:
///
/// 1. Write the bytes into a draft. A draft that is dropped is removed.
/// 2. [Commit](Self::commit) the drafts, and only then the rows that refer to them.
/// 3. Delete a row first, and only then [remove](Self::remove) its blob.
/// 4. At a start, [sweep](Self::sweep) before making any draft.
///
/// Then every row has its whole blob, also after a crash or a power cut. A crash can leave only
/// files that no row refers to, and the sweep removes those. A blob never changes after its commit,
/// and stays readable through an open file after it is removed.
///
/// All calls but [`Self::new`] block, and so does dropping a draft. Any number of threads may use a
/// store at once, but a folder must have only one store.
pub struct BlobStore {
    folder: Arc<BlobFolder>,
    quota: Option<Arc<BlobQuota>>,
}

/// Why [`BlobStore::draft`] has made no draft.
#[derive(Debug)]
pub enum DraftError {
    /// The blob does not fit into what is left of the quota, which is `limit` bytes in all.
    OverQuota {
        limit: u64,
    },
    Disk(io::Error),
}

impl BlobStore {
    /// The disk is not touched. The folder is made with the first draft.
    pub fn new(folder: BlobFolder, quota: Option<BlobQuota>) -> Self {
        Self {
            folder: Arc::new(folder),
            quota: quota.map(Arc::new),
        }
    }

    /// Makes a blob that belongs to no store and has no name. It is gone when the file is closed or
    /// the process ends, so it needs no flush and no sweep.
    pub fn temporary(state_dir: &Path) -> io::Result<File> {
        tempfile::tempfile_in(state_dir)
    }

    /// Makes an empty draft under a name that is free, and opens it for reading and writing. `size`
    /// bytes of the quota are taken until the draft or its blob is removed.
    pub fn draft(&self, name: &str, size: u64) -> Result<(BlobDraft, File), DraftError> {
        let reservation = match &self.quota {
            Some(quota) => Some(quota.reserve(size).ok_or(DraftError::OverQuota {
                limit: quota.limit(),
            })?),
            None => None,
        };
        let file = self
            .folder
            .create()
            .and_then(|folder| folder.create_file(name, Creation::NewPrivate))
            .map_err(DraftError::Disk)?;
        let draft = BlobDraft::new(self.folder.clone(), name.to_owned(), reservation);
        Ok((draft, file))
    }

    /// Like [`Self::draft`], for bytes whose name and size are not known yet. The draft has a
    /// random name until [`BlobDraft::rename_at_commit`] gives it another. This is only for a store
    /// without a quota.
    pub fn draft_with_random_name(&self) -> io::Result<(BlobDraft, File)> {
        debug_assert!(self.quota.is_none(), "the quota would not count this draft");
        self.folder.create()?;
        let (file, path) = tempfile::NamedTempFile::new_in(self.folder.path())?.keep()?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let draft = BlobDraft::new(self.folder.clone(), name.into_owned(), None);
        Ok((draft, file))
    }

    /// Makes the bytes and the names of these drafts durable, with flushes that they share. After
    /// an error, all of them are removed.
    pub fn commit(&self, mut drafts: Vec<BlobDraft>) -> io::Result<()> {
        if drafts.is_empty() {
            return Ok(());
        }
        let mut staging = self.folder.open()?;
        for draft in drafts.iter().filter(|draft| !draft.is_flushed()) {
            let (file, _) = staging.read(draft.name())?;
            staging.flush_later(file)?;
        }
        staging.flush_files()?;
        for draft in &mut drafts {
            draft.take_final_name(&staging)?;
        }
        self.folder.flush_names(&staging)?;
        drafts.into_iter().for_each(BlobDraft::keep);
        Ok(())
    }

    /// Opens a blob for reading.
    pub fn open(&self, name: &str) -> io::Result<(File, FileStat)> {
        self.folder.open_file(name)
    }

    /// Removes a blob, and gives its `size` back to the quota. A file that cannot be removed now is
    /// left to the next sweep.
    pub fn remove(&self, name: &str, size: u64) {
        self.folder.remove_file(name);
        if let Some(quota) = &self.quota {
            quota.release(size);
        }
    }

    /// Removes every file whose name no row refers to. That includes drafts, so none may exist.
    pub fn sweep(&self, is_referred_to: impl Fn(&str) -> bool) -> io::Result<()> {
        self.folder.retain(is_referred_to)
    }
}
