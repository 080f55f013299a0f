//! One row of the journal.

use anyhow::Result;
use sqlx::{Row, sqlite::SqliteRow};
use towpath_disk::{Kind, Stamp, Stat};
use towpath_wire::{Hash, INLINE_LIMIT, RelPath, ShareId, Version};

#[derive(Debug, Clone)]
pub(crate) struct JournalEntry {
    pub(crate) seq: u64,
    pub(crate) path: RelPath,
    /// False for a tombstone.
    pub(crate) live: bool,
    pub(crate) hash: Hash,
    pub(crate) stat: Stat,
    pub(crate) renamed: bool,
    /// The file was unfinished when this version was read.
    pub(crate) growing: bool,
}

/// An entry with all that subscribers are told of it.
#[derive(Debug, Clone)]
pub(crate) struct ListedChange {
    pub(crate) entry: JournalEntry,
    /// False for a former version, which is known only because it is held.
    pub(crate) current: bool,
    /// Its name in the spool, if it is held.
    pub(crate) copy: Option<String>,
    pub(crate) follows: Option<u64>,
    pub(crate) initial: bool,
    /// It begins with the version before it.
    pub(crate) appended: bool,
    /// When it entered the journal, in milliseconds since 1970.
    changed_at: i64,
    pub(crate) trail: Vec<ShareId>,
}

impl JournalEntry {
    pub(crate) fn version(&self) -> Version {
        self.stat.version(self.hash)
    }

    pub(super) fn from_row(row: &SqliteRow) -> Result<Self> {
        let stamp = Stamp {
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
            stat: Stat {
                kind: Kind::File,
                stamp,
            },
            renamed: row.try_get("renamed")?,
            growing: row.try_get("growing")?,
        })
    }
}

impl ListedChange {
    /// For how many seconds it has been in the journal.
    pub(crate) fn age(&self) -> u64 {
        (towpath_store::now() - self.changed_at).max(0) as u64 / 1000
    }

    /// How many bytes its content would add to a message, if it is small enough to ride in one.
    pub(crate) fn inline_weight(&self) -> Option<usize> {
        let size = self.entry.stat.stamp.size;
        (self.entry.live && size <= INLINE_LIMIT).then_some(size as usize / 3 * 4)
    }

    pub(super) fn from_row(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            entry: JournalEntry::from_row(row)?,
            current: row.try_get("current")?,
            copy: row.try_get("copy")?,
            follows: row.try_get("follows")?,
            initial: row.try_get("initial")?,
            appended: row.try_get("appended")?,
            changed_at: row.try_get("changed_at")?,
            trail: serde_json::from_str(row.try_get("trail")?)?,
        })
    }
}
