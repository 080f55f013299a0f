//! Finds the bytes of a version, wherever in the share they now lie.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use towpath_disk::{Stat, cut};
use towpath_node::blocking;
use towpath_wire::{Cause, Chunk, Hash, Name, cause, sr3::Identity};

use super::{FolderShare, journal::JournalEntry};

/// The least and the most bytes that one list of chunks covers. The first is short, since the subscriber waits for it.
const LISTED: (u64, u64) = (16 << 20, 128 << 20);
/// A request waits for the copy of a file up to this size.
const COPIED_AT_ONCE: u64 = 1 << 30;

pub(super) struct OpenContent {
    share: Arc<FolderShare>,
    file: Arc<File>,
    hash: Hash,
    pub(super) size: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ContentUnavailable {
    #[error("{}", cause!("file-gone", "the file was deleted or replaced"))]
    Gone,
    #[error("{0}")]
    NotNow(Cause),
}

impl FolderShare {
    /// The last part of a download URL: the hash, and proof that a notice named it.
    pub(super) fn ticket(&self, hash: &Hash) -> String {
        format!(
            "{hash}-{}",
            Hash::from(blake3::keyed_hash(&self.journal.secret, &hash.0)).short()
        )
    }

    pub(super) fn redeem(&self, ticket: &str) -> Option<Hash> {
        let hash = ticket.split_once('-')?.0.parse().ok()?;
        aws_lc_rs::constant_time::verify_slices_are_equal(
            ticket.as_bytes(),
            self.ticket(&hash).as_bytes(),
        )
        .ok()?;
        Some(hash)
    }

    pub(super) async fn content(
        self: &Arc<Self>,
        hash: &Hash,
    ) -> Result<OpenContent, ContentUnavailable> {
        let (file, size) = self.find(hash).await?;
        Ok(OpenContent {
            share: self.clone(),
            file,
            hash: *hash,
            size,
        })
    }

    /// A file that begins with the content, and the content's size.
    async fn find(self: &Arc<Self>, hash: &Hash) -> Result<(Arc<File>, u64), ContentUnavailable> {
        let failed = |error: anyhow::Error| ContentUnavailable::NotNow(Cause::shown(&error));
        let halted = |_| ContentUnavailable::NotNow(cause!("share-halted", "the share is halted"));
        if let Some(copy) = self.formers.copy_of(hash) {
            return Ok(copy);
        }
        let spool = self.spool.clone();
        if self.settings.hold.is_some()
            && let Some(copy) = self.journal.held_copy(hash).await.map_err(failed)?
            && let Ok((file, stat)) = blocking(move || spool.read(&copy)).await
        {
            return Ok((Arc::new(file), stat.stamp.size));
        }
        if let Some((path, prefix)) = self.formers.prefix_of(hash) {
            let grown = self.with_tree(move |_, tree| {
                let (file, _) = tree.open_file(&path).ok()?;
                prefix.begins(&file).ok()?.then_some(file)
            });
            if let Some(file) = grown.await.map_err(halted)? {
                return Ok((Arc::new(file), prefix.stamp.size));
            }
        }
        let holders = self
            .journal
            .files_with_content(hash)
            .await
            .map_err(failed)?;
        if holders.is_empty() {
            return Err(ContentUnavailable::Gone);
        }
        let opened = self.with_tree(move |share, tree| {
            let mut why = cause!("file-changing", "the file is changing");
            for entry in holders {
                match tree.open_file(&entry.path) {
                    Ok((file, stat)) if stat.stamp.unwritten_since(&entry.stat.stamp) => {
                        return Ok((
                            share
                                .copy_if_contended(&entry, &file)
                                .unwrap_or(Arc::new(file)),
                            stat.stamp.size,
                        ));
                    }
                    Err(error) if !towpath_disk::is_absent(&error) => {
                        why = cause!(
                            "cannot-read-file-because",
                            "cannot read the file: {why}",
                            why = error
                        )
                    }
                    _ => {}
                }
            }
            Err(why)
        });
        opened
            .await
            .map_err(halted)?
            .map_err(ContentUnavailable::NotNow)
    }

    /// It blocks, so a file that would take long to copy is left to the detector, with its next version.
    fn copy_if_contended(&self, entry: &JournalEntry, file: &File) -> Option<Arc<File>> {
        let stamp = entry.stat.stamp;
        if entry.growing || stamp.size > COPIED_AT_ONCE || !self.formers.is_contended(&entry.path) {
            return None;
        }
        let copy = Arc::new(self.formers.copy(file, stamp.size)?);
        Stat::of(file)
            .ok()
            .filter(|now| now.stamp.unwritten_since(&stamp))?;
        self.formers.keep_copy(entry.hash, copy.clone(), stamp.size);
        Some(copy)
    }
}

impl OpenContent {
    /// Reads a piece, and has `encode` make of it what is sent, on a thread that may block. The
    /// file may change while it is read; whoever receives it checks the hash.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        range: Range<u64>,
        encode: impl FnOnce(Bytes) -> T + Send + 'static,
    ) -> io::Result<T> {
        // A download that breaks off must find its version again.
        self.share.formers.renew(&self.hash);
        let (file, mut piece) = (
            self.file.clone(),
            vec![0; (range.end - range.start) as usize],
        );
        blocking(move || {
            file.read_exact_at(&mut piece, range.start)
                .map(|()| encode(piece.into()))
        })
        .await
    }

    /// The list of up to `limit` chunks from `offset` on. It covers no more than can be read in a moment.
    pub(super) async fn chunks(&self, offset: u64, limit: usize) -> io::Result<Bytes> {
        let (file, size, mut chunks) = (self.file.clone(), self.size, Vec::new());
        blocking(move || {
            cut(&file, offset..size, Chunk::sizes(size), |start, chunk| {
                chunks.push(chunk);
                chunks.len() < limit.min(Chunk::PER_LIST)
                    && start - offset < (offset * 8).clamp(LISTED.0, LISTED.1)
            })?;
            Ok(Chunk::write_list(&chunks))
        })
        .await
    }

    /// `None` if it cannot be read. One of a file that is changing is wrong, and its next version is on the way.
    pub(super) async fn identity(&self) -> Option<Identity> {
        let (file, size) = (self.file.clone(), self.size);
        // Other readers may share the file, so its position is left alone.
        blocking(move || {
            Identity::of(
                ReadAt {
                    file: &file,
                    offset: 0,
                }
                .take(size),
            )
            .ok()
        })
        .await
    }

    pub(super) fn is_for(&self, node: Option<&Name>) -> bool {
        let (trust, share) = (&self.share.node.trust, &self.share.id.share);
        trust.withholds(share).is_none()
            && node.map_or(!trust.protects(share), |node| trust.admits(share, node))
    }

    pub(super) fn count_sent(&self, bytes: usize) {
        self.share.sent_bytes.fetch_add(bytes as u64, Relaxed);
    }
}

struct ReadAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file
            .read_at(buffer, self.offset)
            .inspect(|read| self.offset += *read as u64)
    }
}
