//! One row of a folder's journal, as it is read.

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;
use towpath_platform::{FileKind, FileStamp, FileStat};
use towpath_wire::{Hash, MAX_INLINE_BYTES, RelPath, ShareId, Version};

/// The latest state of one path.
#[derive(Debug, Clone)]
pub(crate) struct JournalEntry {
    pub(crate) seq: u64,
    pub(crate) path: RelPath,
    /// False for a tombstone.
    pub(crate) live: bool,
    pub(crate) hash: Hash,
    pub(crate) stat: FileStat,
    /// The same file was announced under another name before.
    pub(crate) renamed: bool,
    /// The file was unfinished when this version was read.
    pub(crate) growing: bool,
}

/// An entry with all the further facts that subscribers are sent about it.
#[derive(Debug, Clone)]
pub(crate) struct ListedChange {
    pub(crate) entry: JournalEntry,
    /// False for a replaced version, which is known only because it is held.
    pub(crate) is_current: bool,
    /// The name of its copy in the spool, if it is held.
    pub(crate) copy: Option<String>,
    /// The `seq` of the path's previous version that is still held.
    pub(crate) previous_held_seq: Option<u64>,
    /// The file was already in the folder when that was first shared.
    pub(crate) is_initial: bool,
    /// This version begins with the one before it.
    pub(crate) is_appended: bool,
    /// When the change entered the journal, in milliseconds since 1970.
    changed_at: i64,
    /// On a relay: the shares that the file passed on its way here.
    pub(crate) trail: Vec<ShareId>,
}

impl JournalEntry {
    pub(crate) fn version(&self) -> Version {
        self.stat.version(self.hash)
    }

    pub(super) fn from_row(row: &SqliteRow) -> Result<Self> {
        let stamp = FileStamp {
            size: row.try_get("size")?,
            mtime: row.try_get("mtime")?,
            ctime: row.try_get("ctime")?,
            inode: row.try_get::<i64, _>("inode")? as u64,
            mode: row.try_get("mode")?,
        };
        Ok(Self {
            seq: row.try_get("seq")?,
            path: RelPath::from_key(row.try_get("path")?)?,
            live: row.try_get("live")?,
            hash: row.try_get::<&str, _>("hash")?.parse()?,
            stat: FileStat {
                kind: FileKind::File,
                stamp,
            },
            renamed: row.try_get("renamed")?,
            growing: row.try_get("growing")?,
        })
    }
}

impl ListedChange {
    /// For how long the change has been in the journal.
    pub(crate) fn age_seconds(&self) -> u64 {
        (towpath_store::now() - self.changed_at).max(0) as u64 / 1000
    }

    /// Returns how many bytes the content would add to a message as Base64, if it is small enough
    /// to go inline.
    pub(crate) fn inline_weight(&self) -> Option<usize> {
        let size = self.entry.stat.stamp.size;
        (self.entry.live && size <= MAX_INLINE_BYTES).then_some(size as usize / 3 * 4)
    }

    pub(super) fn from_row(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            entry: JournalEntry::from_row(row)?,
            is_current: row.try_get("current")?,
            copy: row.try_get("copy")?,
            previous_held_seq: row.try_get("follows")?,
            is_initial: row.try_get("initial")?,
            is_appended: row.try_get("appended")?,
            changed_at: row.try_get("changed_at")?,
            trail: serde_json::from_str(row.try_get("trail")?)?,
        })
    }
}
