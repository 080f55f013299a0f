//! The sender's private copy of each letter's bytes, kept until the letter ends.
//!
//! The file in OUT or BAK belongs to the user, and may change or disappear. So a large letter is
//! copied to `mail/` in the state folder, and a small one into the table `mail_contents`.

use std::collections::HashSet;
use std::fs::{
    File, {self},
};
use std::io::{
    Read, Seek, Write, {self},
};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use bytes::Bytes;
use tempfile::NamedTempFile;
use towpath_cargo::MAX_CARGO_BYTES;
use towpath_fs::Tree;
use towpath_node::Node;
use towpath_node::backup::SpooledFiles;
use towpath_store::Store;
use towpath_wire::Hash;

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
    folder: PathBuf,
    last_seq: AtomicI64,
}

impl LetterSpool {
    /// Opens the spool, and removes the files that a crash has left behind.
    pub(crate) async fn open(node: &Node) -> Result<Self> {
        let folder = node.state_dir.join("mail");
        let sql = "SELECT max(coalesce((SELECT max(seq) FROM mail_letters), 0),
            coalesce((SELECT max(seq) FROM mail_copies), 0))";
        let last_seq = sqlx::query_scalar(sql)
            .fetch_one(node.store.reader())
            .await?;
        if folder.exists() {
            remove_orphans(&folder, &node.store).await?;
        }
        Ok(Self {
            folder,
            last_seq: AtomicI64::new(last_seq),
        })
    }

    /// Allocates a sequence number. Letters and deliveries share one series.
    pub(crate) fn next_seq(&self) -> i64 {
        self.last_seq.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn path(&self, letter_seq: i64) -> PathBuf {
        self.folder.join(letter_seq.to_string())
    }

    /// Makes an empty file, which is removed on drop unless it is passed to [`Self::persist`].
    pub(crate) fn temp_file(&self) -> io::Result<NamedTempFile> {
        Tree::create(&self.folder).and_then(|_| NamedTempFile::new_in(&self.folder))
    }

    /// Copies up to `size` bytes of a file.
    pub(crate) fn copy_file(&self, from: &File, size: u64) -> io::Result<LetterContent> {
        if size <= MAX_INLINE_SIZE {
            let mut bytes = Vec::with_capacity(size as usize);
            from.take(size).read_to_end(&mut bytes)?;
            return Ok(LetterContent::new(bytes, None));
        }
        let copy = self.temp_file()?;
        towpath_fs::copy_contents(from, copy.as_file(), size)?;
        LetterContent::from_temp_file(copy)
    }

    pub(crate) fn copy_bytes(&self, bytes: &[u8]) -> io::Result<LetterContent> {
        if bytes.len() as u64 <= MAX_INLINE_SIZE {
            return Ok(LetterContent::new(bytes.to_vec(), None));
        }
        let mut copy = self.temp_file()?;
        copy.write_all(bytes)?;
        LetterContent::from_temp_file(copy)
    }

    /// Renames temporary files to their letters' sequence numbers, and flushes the folder.
    pub(crate) fn persist(&self, files: Vec<(i64, NamedTempFile)>) -> io::Result<()> {
        for (letter_seq, file) in files {
            file.persist(self.path(letter_seq))?;
        }
        File::open(&self.folder)?.sync_all()
    }
}

/// Removes every file that does not belong to an open letter.
async fn remove_orphans(folder: &Path, store: &Store) -> Result<()> {
    let sql = "SELECT seq FROM mail_letters WHERE forget_at IS NULL AND letter->>'size' > ?";
    let query = sqlx::query_scalar(sql).bind(MAX_INLINE_SIZE as i64);
    let open: HashSet<i64> = HashSet::from_iter(query.fetch_all(store.reader()).await?);
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let seq = entry.file_name().to_string_lossy().parse();
        if !seq.is_ok_and(|seq| open.contains(&seq)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// The bytes of a letter that is not yet recorded. `bytes`, `file` or both are present.
pub(crate) struct LetterContent {
    pub(crate) size: u64,
    pub(crate) hash: Hash,
    /// The whole letter, unless it is too large to be a cargo message.
    pub(crate) bytes: Option<Bytes>,
    /// A flushed copy, if the letter is over [`MAX_INLINE_SIZE`].
    pub(crate) file: Option<NamedTempFile>,
}

impl LetterContent {
    fn new(bytes: Vec<u8>, file: Option<NamedTempFile>) -> Self {
        Self {
            size: bytes.len() as u64,
            hash: Hash::of(&bytes),
            bytes: Some(bytes.into()),
            file,
        }
    }

    /// Reads back what was written into a [`LetterSpool::temp_file`]. This call blocks.
    pub(crate) fn from_temp_file(mut file: NamedTempFile) -> io::Result<Self> {
        let size = file.as_file().metadata()?.len();
        let keeps_file = size > MAX_INLINE_SIZE;
        file.rewind()?;
        if keeps_file {
            file.as_file().sync_all()?;
        }
        if size > MAX_CARGO_BYTES as u64 {
            let hash = blake3::Hasher::new()
                .update_reader(&file)?
                .finalize()
                .into();
            return Ok(Self {
                size,
                hash,
                bytes: None,
                file: Some(file),
            });
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Self::new(bytes, keeps_file.then_some(file)))
    }
}
