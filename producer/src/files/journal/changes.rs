//! A set of changes that enter the journal together, and the SQL that writes them.
//!
//! Each statement takes all its rows as one JSON array, so a set of any size needs five statements.

use towpath_platform::{FileStamp, FileStat};
use towpath_store::{Batch, json_rows, now};
use towpath_wire::{FileSummary, Hash, MAX_INLINE_BYTES, RelPath, ShareId, Upstream};

use super::share_store::ShareStore;

/// Inserts new versions. Only a file that is too large to be inline (?5) is indexed by its content
/// at once. A version counts as renamed if another path has its inode, hash and mtime.
const INSERT_VERSIONS: &str = "
    INSERT OR REPLACE INTO shared_files (share, seq, changed_at, live, path, hash, mode, size,
        mtime, ctime, inode, initial, trail, growing, appended, sought_by, renamed)
    SELECT ?1, ?2 + 1 + key, ?3, 1, value->>0, value->>1, value->>2, value->>3,
        value->>4, value->>5, value->>6, value->>7, value->8, value->>9, value->>10,
        iif(value->>3 > ?5, substr(value->>1, 1, 16), ''),
        EXISTS (SELECT 1 FROM shared_files AS old INDEXED BY shared_files_by_content
            WHERE share = ?1 AND sought_by IN ('', substr(value->>1, 1, 16)) AND live IN (0, 1)
            AND inode = value->>6 AND hash = value->>1 AND mtime = value->>4
            AND old.path != value->>0)
    FROM jsonb_each(?4)";

/// Lists the versions that were just inserted as held. ?2 pairs paths with names in the spool.
const INSERT_HELD: &str = "INSERT INTO held_files (share, seq, path, hash, mode, size, mtime,
         initial, trail, changed_at, copy)
     SELECT share, seq, file.path, hash, mode, size, mtime, initial, trail,
         changed_at, value->>1
     FROM jsonb_each(?2)
     CROSS JOIN shared_files AS file ON share = ?1 AND file.path = value->>0";

const UPDATE_STAMPS: &str = "UPDATE shared_files SET ctime = value->>1, inode = value->>2
    FROM jsonb_each(?2)
    WHERE share = ?1 AND shared_files.path = value->>0
        AND shared_files.path IN (SELECT value->>0 FROM jsonb_each(?2))";

/// A tombstone keeps what the file last was.
const INSERT_TOMBSTONES: &str = "INSERT OR REPLACE INTO shared_files (share, seq, changed_at, live,
        path, hash, mode, size, mtime, ctime, inode, initial, trail,
        sought_by, renamed)
    SELECT ?1, ?2 + 1 + key, ?3, 0, old.path, hash, mode, size, mtime,
        ctime, inode, 0, '[]', '', 0
    FROM jsonb_each(?4)
    CROSS JOIN shared_files AS old ON share = ?1 AND old.path = value";

/// What one round of the detector has found.
///
/// Removals get their numbers after the puts. So a subscriber still has a renamed file when it
/// learns the new name.
#[derive(Default)]
pub(in crate::files) struct FileChanges {
    pub(in crate::files) put: Vec<NewVersion>,
    /// Files that are the same version with a new ctime or inode. They are not announced.
    pub(in crate::files) restamped: Vec<(RelPath, FileStamp)>,
    pub(in crate::files) removed: Vec<RelPath>,
}

/// A version of a file that is about to enter the journal.
pub(in crate::files) struct NewVersion {
    pub(in crate::files) path: RelPath,
    pub(in crate::files) stat: FileStat,
    pub(in crate::files) hash: Hash,
    /// The file was unfinished when this version was read.
    pub(in crate::files) growing: bool,
    /// This version begins with the one before it.
    pub(in crate::files) appended: bool,
    /// On a relay: the shares that the file passed on its way here.
    pub(in crate::files) trail: Vec<ShareId>,
    /// On a relay: the change that brought the file here.
    pub(in crate::files) upstream: Option<Upstream>,
    /// The name of its copy in the spool, if it is held.
    pub(in crate::files) copy: Option<String>,
}

impl FileChanges {
    pub(in crate::files) fn needs_announcing(&self) -> bool {
        !self.put.is_empty() || !self.removed.is_empty()
    }

    /// Returns where the journal ends after these changes, if it ends at `start` now.
    pub(super) fn last_seq(&self, start: u64) -> u64 {
        start + (self.put.len() + self.removed.len()) as u64
    }

    /// Returns the statements that append these changes after `start`.
    pub(super) fn statements(
        &self,
        db: &ShareStore,
        start: u64,
        is_initial: impl Fn(&FileStamp) -> bool,
    ) -> Batch {
        // The order of the values is that of `value->>N` in the statements.
        let versions = self.put.iter().map(|version| {
            let stamp = &version.stat.stamp;
            (
                version.path.to_key(),
                &version.hash,
                stamp.mode,
                stamp.size,
                stamp.mtime,
                stamp.ctime,
                stamp.inode as i64,
                is_initial(stamp),
                &version.trail,
                version.growing,
                version.appended,
            )
        });
        let held = self
            .put
            .iter()
            .filter_map(|version| Some((version.path.to_key(), version.copy.as_ref()?)));
        let stamps = self
            .restamped
            .iter()
            .map(|(path, stamp)| (path.to_key(), stamp.ctime, stamp.inode as i64));
        let removed = self.removed.iter().map(RelPath::to_key);

        let now = now();
        let last_put_seq = start + self.put.len() as u64;
        Batch::from([
            db.query(INSERT_VERSIONS)
                .bind(start as i64)
                .bind(now)
                .bind(json_rows(versions))
                .bind(MAX_INLINE_BYTES as i64),
            db.query(INSERT_HELD).bind(json_rows(held)),
            db.query(UPDATE_STAMPS).bind(json_rows(stamps)),
            db.query(INSERT_TOMBSTONES)
                .bind(last_put_seq as i64)
                .bind(now)
                .bind(json_rows(removed)),
            db.query("UPDATE shares SET seq = ?2 WHERE id = ?1")
                .bind(self.last_seq(start) as i64),
        ])
    }

    /// Describes the changes for the ledger, numbered from after `start`.
    pub(super) fn summaries(&self, start: u64) -> impl Iterator<Item = FileSummary> {
        let puts = (start + 1..).zip(&self.put).map(|(seq, put)| FileSummary {
            upstream: put.upstream.clone(),
            ..FileSummary::new(seq, put.path.clone(), Some(put.stat.version(put.hash)))
        });
        let first_removal = start + self.put.len() as u64 + 1;
        let removals = (first_removal..)
            .zip(&self.removed)
            .map(|(seq, path)| FileSummary::new(seq, path.clone(), None));
        puts.chain(removals)
    }
}
