//! The sender's private copy of each letter's bytes, kept until the letter ends.
//!
//! The file in OUT or BAK belongs to the user, and may change or disappear. So a large letter is
//! copied to `mail/` in the state folder, and a small one into the table `mail_contents`.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use bytes::Bytes;
use towpath_cargo::MAX_CARGO_BYTES;
use towpath_fs::blobs::{BlobDraft, BlobFolder, BlobStore};
use towpath_node::Node;
use towpath_node::backup::SpooledFiles;
use towpath_runtime::blocking;
use towpath_store::Store;
use towpath_wire::Hash;

const SPOOL_FOLDER: &str = "mail";
/// A letter up to this size is kept in the database, where many letters share one flush.
pub(crate) const MAX_INLINE_SIZE: u64 = 256 << 10;

/// Tells a backup which spool files it needs: those of the open letters that were readable and are
/// not in the database.
pub const SPOOLED_LETTERS: SpooledFiles = SpooledFiles {
    table: "mail_letters",
    files: "SELECT CAST(seq AS TEXT) AS key, 'mail/' || seq AS path FROM mail_letters
        WHERE forget_at IS NULL AND letter->>'hash' IS NOT NULL
        AND seq NOT IN (SELECT letter FROM mail_contents)",
    forget: &[
        "DELETE FROM mail_threads WHERE copy IN (SELECT seq FROM mail_copies
            WHERE letter IN (SELECT CAST(value AS INTEGER) FROM jsonb_each(?)))",
        "DELETE FROM mail_letters WHERE seq IN (SELECT CAST(value AS INTEGER) FROM jsonb_each(?))",
    ],
};

/// The folder of large letters, each named by its sequence number. All mailboxes of a node share
/// it. The methods that read or write files block.
pub(crate) struct LetterSpool {
    blobs: Arc<BlobStore>,
    last_seq: AtomicI64,
}

impl LetterSpool {
    /// Opens the spool, and removes the files that a crash has left behind.
    pub(crate) async fn open(node: &Node) -> Result<Self> {
        let folder = BlobFolder::lasting(node.state_dir.clone(), SPOOL_FOLDER.into());
        let blobs = Arc::new(BlobStore::new(folder, None));
        let sql = "SELECT max(coalesce((SELECT max(seq) FROM mail_letters), 0),
            coalesce((SELECT max(seq) FROM mail_copies), 0))";
        let last_seq = sqlx::query_scalar(sql)
            .fetch_one(node.store.reader())
            .await?;
        // Most nodes never spool a letter, and are spared the query for the open ones.
        if node.state_dir.join(SPOOL_FOLDER).exists() {
            remove_orphans(blobs.clone(), &node.store).await?;
        }
        Ok(Self {
            blobs,
            last_seq: AtomicI64::new(last_seq),
        })
    }

    /// Allocates a sequence number. Letters and deliveries share one series.
    pub(crate) fn next_seq(&self) -> i64 {
        self.last_seq.fetch_add(1, Relaxed) + 1
    }

    /// Makes an empty file, which is removed on drop unless it is passed to [`Self::commit`].
    pub(crate) fn draft(&self) -> io::Result<SpoolDraft> {
        let (blob, file) = self.blobs.draft_with_random_name()?;
        Ok(SpoolDraft { blob, file })
    }

    /// Copies up to `size` bytes of a file.
    pub(crate) fn copy_file(&self, from: &File, size: u64) -> io::Result<LetterContent> {
        if size <= MAX_INLINE_SIZE {
            let mut bytes = Vec::with_capacity(size as usize);
            from.take(size).read_to_end(&mut bytes)?;
            return Ok(LetterContent::new(bytes, None));
        }
        let copy = self.draft()?;
        towpath_fs::copy_contents(from, &copy.file, size)?;
        LetterContent::from_draft(copy)
    }

    pub(crate) fn copy_bytes(&self, bytes: &[u8]) -> io::Result<LetterContent> {
        if bytes.len() as u64 <= MAX_INLINE_SIZE {
            return Ok(LetterContent::new(bytes.to_vec(), None));
        }
        let mut copy = self.draft()?;
        copy.file.write_all(bytes)?;
        LetterContent::from_draft(copy)
    }

    /// Makes drafts durable under their letters' sequence numbers.
    pub(crate) fn commit(&self, drafts: Vec<(i64, SpoolDraft)>) -> io::Result<()> {
        let mut blobs = Vec::with_capacity(drafts.len());
        for (letter_seq, SpoolDraft { mut blob, .. }) in drafts {
            blob.rename_at_commit(letter_seq.to_string());
            blobs.push(blob);
        }
        self.blobs.commit(blobs)
    }

    /// Opens the copy of a letter that is over [`MAX_INLINE_SIZE`].
    pub(crate) fn open_copy(&self, letter_seq: i64) -> io::Result<File> {
        let (file, _) = self.blobs.open(&letter_seq.to_string())?;
        Ok(file)
    }

    /// Removes the copies of letters whose end has been committed.
    pub(crate) async fn remove(&self, letters: Vec<SpooledLetter>) {
        if letters.is_empty() {
            return;
        }
        let blobs = self.blobs.clone();
        blocking(move || {
            for letter in letters {
                blobs.remove(&letter.seq.to_string(), letter.size);
            }
        })
        .await;
    }
}

/// A letter that has a file in the spool.
pub(crate) struct SpooledLetter {
    pub(crate) seq: i64,
    pub(crate) size: u64,
}

/// A file in the spool that belongs to no letter yet. Dropping this removes the file.
pub(crate) struct SpoolDraft {
    blob: BlobDraft,
    pub(crate) file: File,
}

/// Removes every file that does not belong to an open letter.
async fn remove_orphans(blobs: Arc<BlobStore>, store: &Store) -> Result<()> {
    let sql = "SELECT seq FROM mail_letters WHERE forget_at IS NULL AND letter->>'size' > ?";
    let query = sqlx::query_scalar(sql).bind(MAX_INLINE_SIZE as i64);
    let open: HashSet<i64> = HashSet::from_iter(query.fetch_all(store.reader()).await?);
    let is_open = move |name: &str| name.parse().is_ok_and(|seq| open.contains(&seq));
    Ok(blocking(move || blobs.sweep(is_open)).await?)
}

/// The bytes of a letter that is not yet recorded. `bytes`, `draft` or both are present.
pub(crate) struct LetterContent {
    pub(crate) size: u64,
    pub(crate) hash: Hash,
    /// The whole letter, unless it is too large to be a cargo message.
    pub(crate) bytes: Option<Bytes>,
    /// A flushed copy, if the letter is over [`MAX_INLINE_SIZE`].
    pub(crate) draft: Option<SpoolDraft>,
}

impl LetterContent {
    fn new(bytes: Vec<u8>, draft: Option<SpoolDraft>) -> Self {
        Self {
            size: bytes.len() as u64,
            hash: Hash::of(&bytes),
            bytes: Some(bytes.into()),
            draft,
        }
    }

    /// Reads back what was written into a [`LetterSpool::draft`]. This call blocks.
    pub(crate) fn from_draft(mut draft: SpoolDraft) -> io::Result<Self> {
        let size = draft.file.metadata()?.len();
        let keeps_file = size > MAX_INLINE_SIZE;
        draft.file.rewind()?;
        if keeps_file {
            // The commit runs under the intake lock, where a long flush would hold up all letters.
            draft.blob.flush(&draft.file)?;
        }
        if size > MAX_CARGO_BYTES as u64 {
            let hash = blake3::Hasher::new()
                .update_reader(&draft.file)?
                .finalize()
                .into();
            return Ok(Self {
                size,
                hash,
                bytes: None,
                draft: Some(draft),
            });
        }
        let mut bytes = Vec::new();
        draft.file.read_to_end(&mut bytes)?;
        Ok(Self::new(bytes, keeps_file.then_some(draft)))
    }
}
