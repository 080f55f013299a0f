//! The sender's own copy of each letter. The file in OUT or BAK is the user's, and may change or go.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::PathBuf,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use anyhow::Result;
use bytes::Bytes;
use tempfile::NamedTempFile;
use towpath_cargo::LARGEST;
use towpath_disk::Tree;
use towpath_node::{Node, backup::Spooled};
use towpath_wire::Hash;

/// A letter up to this size is kept in the database, where many share one flush.
pub(super) const MAX_INLINE_SIZE: u64 = 256 << 10;

/// For a backup: the open letters whose bytes were read, and are not in the database.
pub const SPOOLED_LETTERS: Spooled = Spooled {
    table: "mail_letters",
    files: "SELECT CAST(seq AS TEXT) AS key, 'mail/' || seq AS path FROM mail_letters
        WHERE forget_at IS NULL AND letter->>'hash' IS NOT NULL AND seq NOT IN (SELECT letter FROM mail_contents)",
    forget: &[
        "DELETE FROM mail_threads WHERE copy IN
            (SELECT seq FROM mail_copies WHERE letter IN (SELECT CAST(value AS INTEGER) FROM jsonb_each(?)))",
        "DELETE FROM mail_letters WHERE seq IN (SELECT CAST(value AS INTEGER) FROM jsonb_each(?))",
    ],
};

pub(crate) struct LetterSpool {
    folder: PathBuf,
    last_seq: AtomicI64,
}

/// A letter's bytes, before it is entered.
pub(crate) struct LetterContent {
    pub(crate) size: u64,
    pub(crate) hash: Hash,
    /// All of them, if they could be a cargo message.
    pub(super) bytes: Option<Bytes>,
    /// A flushed copy, if it is not small.
    pub(super) file: Option<NamedTempFile>,
}

impl LetterSpool {
    /// Removes what a crash has left behind.
    pub(crate) async fn open(node: &Node) -> Result<Self> {
        let (folder, reader) = (node.state_dir.join("mail"), node.store.reader());
        let last = "SELECT max(coalesce((SELECT max(seq) FROM mail_letters), 0), coalesce((SELECT max(seq) FROM mail_copies), 0))";
        let last_seq = AtomicI64::new(sqlx::query_scalar(last).fetch_one(reader).await?);
        if folder.exists() {
            let open = sqlx::query_scalar(
                "SELECT seq FROM mail_letters WHERE forget_at IS NULL AND letter->>'size' > ?",
            );
            let open: HashSet<i64> =
                HashSet::from_iter(open.bind(MAX_INLINE_SIZE as i64).fetch_all(reader).await?);
            for entry in fs::read_dir(&folder)? {
                let entry = entry?;
                if !entry
                    .file_name()
                    .to_string_lossy()
                    .parse()
                    .is_ok_and(|seq| open.contains(&seq))
                {
                    fs::remove_file(entry.path())?;
                }
            }
        }
        Ok(Self { folder, last_seq })
    }

    /// For a letter or a copy.
    pub(super) fn next_seq(&self) -> i64 {
        self.last_seq.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn path(&self, letter: i64) -> PathBuf {
        self.folder.join(letter.to_string())
    }

    /// The rest of these calls block.
    pub(crate) fn blank(&self) -> io::Result<NamedTempFile> {
        Tree::create(&self.folder).and_then(|_| NamedTempFile::new_in(&self.folder))
    }

    /// Up to `size` bytes of a file.
    pub(super) fn copy(&self, from: &File, size: u64) -> io::Result<LetterContent> {
        if size <= MAX_INLINE_SIZE {
            let mut bytes = Vec::with_capacity(size as usize);
            return from
                .take(size)
                .read_to_end(&mut bytes)
                .map(|_| LetterContent::of(bytes, None));
        }
        let copy = self.blank()?;
        towpath_disk::copy(from, copy.as_file(), size)?;
        LetterContent::filled(copy)
    }

    /// Some bytes that are in memory.
    pub(super) fn hold(&self, bytes: &[u8]) -> io::Result<LetterContent> {
        if bytes.len() as u64 <= MAX_INLINE_SIZE {
            return Ok(LetterContent::of(bytes.to_vec(), None));
        }
        let mut copy = self.blank()?;
        copy.write_all(bytes)?;
        LetterContent::filled(copy)
    }

    /// Gives these letters' files their lasting names.
    pub(super) fn keep(&self, files: Vec<(i64, NamedTempFile)>) -> io::Result<()> {
        for (letter, file) in files {
            file.persist(self.path(letter))?;
        }
        File::open(&self.folder)?.sync_all()
    }
}

impl LetterContent {
    fn of(bytes: Vec<u8>, file: Option<NamedTempFile>) -> Self {
        Self {
            size: bytes.len() as u64,
            hash: Hash::of(&bytes),
            bytes: Some(bytes.into()),
            file,
        }
    }

    /// What was written into a [`LetterSpool::blank`].
    pub(crate) fn filled(mut file: NamedTempFile) -> io::Result<Self> {
        let size = file.as_file().metadata()?.len();
        file.rewind()?;
        if size > MAX_INLINE_SIZE {
            file.as_file().sync_all()?;
        }
        if size > LARGEST as u64 {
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
        Ok(Self::of(bytes, (size > MAX_INLINE_SIZE).then_some(file)))
    }
}
