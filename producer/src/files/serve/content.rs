//! Finds the bytes of a version by their hash, wherever they are now, and reads them.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use towpath_fs::{Tree, for_each_chunk};
use towpath_platform::{FileStat, PositionedIo};
use towpath_runtime::blocking;
use towpath_wire::{Cause, Chunk, Hash, cause};

use crate::files::hold::spool::HoldSpool;
use crate::files::journal::entry::{JournalEntry, ListedChange};
use crate::files::recent_versions::{RecentVersions, VersionFile};
use crate::files::root::{ShareHalted, ShareRoot};

/// The bytes that a file's first list of chunks covers. It is short, because the subscriber waits
/// for it. Later lists cover more, up to [`MAX_CHUNK_LIST_SPAN`].
const MIN_CHUNK_LIST_SPAN: u64 = 16 << 20;
const MAX_CHUNK_LIST_SPAN: u64 = 128 << 20;
/// A request waits while a contended file up to this size is copied.
const MAX_COPY_ON_REQUEST_BYTES: u64 = 1 << 30;

/// All content of one share: in its folder, in its spool, and among its recent versions.
pub(crate) struct ContentStore {
    root: Arc<ShareRoot>,
    spool: Arc<HoldSpool>,
    recent: Arc<RecentVersions>,
    sent_bytes: AtomicU64,
}

/// The content of one version, opened for reading.
pub(crate) struct OpenContent {
    store: Arc<ContentStore>,
    file: Arc<File>,
    hash: Hash,
    pub(super) size: u64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ContentUnavailable {
    /// The share no longer has this content. A retry will not help.
    #[error("{}", cause!("file-gone", "the file was deleted or replaced"))]
    Gone,
    /// The journal has this content, but it cannot be read at the moment.
    #[error("{0}")]
    NotNow(Cause),
}

impl ContentStore {
    pub(in crate::files) fn new(
        root: Arc<ShareRoot>,
        spool: Arc<HoldSpool>,
        recent: Arc<RecentVersions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            root,
            spool,
            recent,
            sent_bytes: AtomicU64::new(0),
        })
    }

    pub(crate) async fn open(
        self: &Arc<Self>,
        hash: &Hash,
    ) -> Result<OpenContent, ContentUnavailable> {
        let VersionFile { file, size } = self.find(hash).await?;
        Ok(OpenContent {
            store: self.clone(),
            file,
            hash: *hash,
            size,
        })
    }

    /// How many bytes of content were sent since the share started.
    pub(in crate::files) fn sent_bytes(&self) -> u64 {
        self.sent_bytes.load(Relaxed)
    }

    /// Reads a small file whole, to be sent inside a notice or a page. Returns `None` if the file
    /// no longer has the journalled content. This call blocks.
    pub(super) fn read_inline(
        &self,
        tree: Option<&mut Tree>,
        change: &ListedChange,
    ) -> Option<Bytes> {
        let entry = &change.entry;
        let file = match (&change.copy, self.recent.copy_of(&entry.hash)) {
            (Some(held), _) => Arc::new(self.spool.open_copy(held).ok()?.0),
            (None, Some(recent)) => recent.file,
            (None, None) => Arc::new(tree?.open_file(&entry.path).ok()?.0),
        };
        let mut content = vec![0; entry.stat.stamp.size as usize];
        file.read_exact_at(&mut content, 0).ok()?;
        if Hash::of(&content) != entry.hash {
            return None;
        }
        self.sent_bytes.fetch_add(content.len() as u64, Relaxed);
        Some(content.into())
    }

    /// Tries the places in turn. Copies come first, because they cannot change during a download.
    async fn find(self: &Arc<Self>, hash: &Hash) -> Result<VersionFile, ContentUnavailable> {
        if let Some(copy) = self.recent.copy_of(hash) {
            return Ok(copy);
        }
        if let Some(copy) = self.find_held(hash).await? {
            return Ok(copy);
        }
        if let Some(grown) = self.find_as_prefix(hash).await? {
            return Ok(grown);
        }
        let entries = self
            .root
            .journal
            .files_with_content(hash)
            .await
            .map_err(journal_failed)?;
        if entries.is_empty() {
            return Err(ContentUnavailable::Gone);
        }
        let store = self.clone();
        let opened = self
            .root
            .with_tree(move |_, tree| store.open_first_unchanged(tree, entries));
        opened
            .await
            .map_err(share_halted)?
            .map_err(ContentUnavailable::NotNow)
    }

    async fn find_held(&self, hash: &Hash) -> Result<Option<VersionFile>, ContentUnavailable> {
        if self.root.config.hold.is_none() {
            return Ok(None);
        }
        let name = self.root.journal.held.copy_with_content(hash).await;
        let Some(name) = name.map_err(journal_failed)? else {
            return Ok(None);
        };
        let spool = self.spool.clone();
        let opened = blocking(move || spool.open_copy(&name)).await;
        Ok(opened.ok().map(|(file, stat)| VersionFile {
            file: Arc::new(file),
            size: stat.stamp.size,
        }))
    }

    /// Finds a file that has grown since this version, and still begins with it.
    async fn find_as_prefix(&self, hash: &Hash) -> Result<Option<VersionFile>, ContentUnavailable> {
        let Some((path, prefix)) = self.recent.prefix_of(hash) else {
            return Ok(None);
        };
        let grown = self.root.with_tree(move |_, tree| {
            let (file, _) = tree.open_file(&path).ok()?;
            prefix.is_start_of(&file).ok()?.then(|| VersionFile {
                file: Arc::new(file),
                size: prefix.stamp.size,
            })
        });
        grown.await.map_err(share_halted)
    }

    /// Opens the first of these files that has not been written since it was journalled. This call
    /// blocks.
    fn open_first_unchanged(
        &self,
        tree: &mut Tree,
        entries: Vec<JournalEntry>,
    ) -> Result<VersionFile, Cause> {
        let mut why = cause!("file-changing", "the file is changing");
        for entry in entries {
            match tree.open_file(&entry.path) {
                Ok((file, stat)) if stat.stamp.unwritten_since(&entry.stat.stamp) => {
                    let copy = self.copy_if_contended(&entry, &file);
                    return Ok(copy.unwrap_or_else(|| VersionFile {
                        file: Arc::new(file),
                        size: stat.stamp.size,
                    }));
                }
                Err(error) if !towpath_fs::is_absent(&error) => {
                    why = cause!(
                        "cannot-read-file-because",
                        "cannot read the file: {why}",
                        why = error
                    );
                }
                _ => {}
            }
        }
        Err(why)
    }

    /// Copies a file that is likely to be replaced during its download. This call blocks, so a very
    /// large file is not copied here: the detector copies its next version.
    fn copy_if_contended(&self, entry: &JournalEntry, file: &File) -> Option<VersionFile> {
        let stamp = entry.stat.stamp;
        if entry.growing
            || stamp.size > MAX_COPY_ON_REQUEST_BYTES
            || !self.recent.is_contended(&entry.path)
        {
            return None;
        }
        let copy = VersionFile {
            file: Arc::new(self.recent.copy(file, stamp.size)?),
            size: stamp.size,
        };
        if !FileStat::of(file).ok()?.stamp.unwritten_since(&stamp) {
            return None;
        }
        self.recent.insert_copy(entry.hash, copy.clone());
        Some(copy)
    }
}

fn journal_failed(error: anyhow::Error) -> ContentUnavailable {
    ContentUnavailable::NotNow(Cause::from_display(&error))
}

fn share_halted(_: ShareHalted) -> ContentUnavailable {
    ContentUnavailable::NotNow(cause!("share-halted", "the share is halted"))
}

impl OpenContent {
    /// Reads a range and passes it to `encode`, both on a thread that may block. The file may
    /// change while it is read, so the receiver must check the hash.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        range: Range<u64>,
        encode: impl FnOnce(Bytes) -> T + Send + 'static,
    ) -> io::Result<T> {
        // A download that is interrupted must find its version again when it resumes.
        self.store.recent.renew(&self.hash);
        let file = self.file.clone();
        let mut piece = vec![0; (range.end - range.start) as usize];
        blocking(move || {
            file.read_exact_at(&mut piece, range.start)?;
            Ok(encode(piece.into()))
        })
        .await
    }

    /// Returns the encoded list of up to `limit` chunks from `offset` on, for a delta download. The
    /// list covers no more bytes than can be read in a moment.
    pub(super) async fn list_chunks(&self, offset: u64, limit: usize) -> io::Result<Bytes> {
        let file = self.file.clone();
        let size = self.size;
        let max_chunks = limit.min(Chunk::MAX_PER_LIST);
        let span = offset
            .saturating_mul(8)
            .clamp(MIN_CHUNK_LIST_SPAN, MAX_CHUNK_LIST_SPAN);
        blocking(move || {
            let mut chunks = Vec::new();
            for_each_chunk(
                &file,
                offset..size,
                Chunk::size_bounds(size),
                |start, chunk| {
                    chunks.push(chunk);
                    chunks.len() < max_chunks && start - offset < span
                },
            )?;
            Ok(Chunk::encode_list(&chunks))
        })
        .await
    }

    /// Runs `work` with a reader of the whole content, on a thread that may block.
    pub(crate) async fn with_reader<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Read) -> T + Send + 'static,
    ) -> T {
        let reader = PositionalReader {
            file: self.file.clone(),
            offset: 0,
        };
        let mut reader = reader.take(self.size);
        blocking(move || work(&mut reader)).await
    }

    pub(super) fn count_sent(&self, bytes: usize) {
        self.store.sent_bytes.fetch_add(bytes as u64, Relaxed);
    }
}

/// Reads a file without moving its position, which other readers may share.
struct PositionalReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for PositionalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
