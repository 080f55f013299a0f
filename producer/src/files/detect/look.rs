//! One look at one path.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use chrono::Utc;
use towpath_disk::{Kind, Stamp, Stat, Tree, Waited, Writers, hash_file, is_absent};
use towpath_wire::{Hash, RelPath, status::Skip};

use super::{rules::Rules, skips::Skipped};
use crate::files::{FolderShare, journal::Entry, spool::Copy};

/// A larger file is hashed aside, so that it holds up no other.
const LARGE: u64 = 1 << 20;

pub(super) enum Seen {
    Absent,
    Folder,
    Skipped(Skip),
    Unreadable(String),
    /// It is as the journal says.
    Same,
    /// It must stay like this for so long.
    Unsettled(Stamp, Duration),
    Large(Stat),
    Read(Stat, Hash, Option<Copy>),
}

impl Seen {
    pub(super) fn skip(&self) -> Option<Skipped> {
        match self {
            Self::Skipped(skip) => Some(Skipped::ByRule(*skip)),
            Self::Unreadable(why) => Some(Skipped::Unreadable(why.clone())),
            _ => None,
        }
    }

    fn of(error: io::Error) -> Self {
        if is_absent(&error) { Self::Absent } else { Self::Unreadable(error.to_string()) }
    }
}

pub(super) struct Looker {
    pub(super) rules: Arc<Rules>,
    pub(super) writers: Writers,
}

impl Looker {
    pub(super) fn look(
        &self,
        share: &FolderShare,
        tree: &mut Tree,
        path: &RelPath,
        waited: Waited,
        known: Option<&Entry>,
    ) -> Seen {
        let stat = match tree.stat(path) {
            Ok(Some(stat)) => stat,
            Ok(None) => return Seen::Absent,
            Err(error) => return Seen::of(error),
        };
        let may_be_stale = || {
            share.journal.is_initial(&stat.stamp)
                && share.unfilled().any(|(_, folder)| path.as_path().starts_with(folder))
        };
        if let Some(skip) = self.rules.skip(path, stat.kind).filter(|_| !path.is_root()) {
            Seen::Skipped(skip)
        } else if stat.kind == Kind::Folder {
            tree.is_listable(path).map_or_else(Seen::of, |()| Seen::Folder)
        } else if !waited.was_written() && known.is_some_and(|known| known.stat == stat) {
            Seen::Same
        } else if let Some(wait) = waited.wait(&stat.stamp, Utc::now()) {
            Seen::Unsettled(stat.stamp, wait)
        } else if (waited.may_be_open(&stat.stamp, Utc::now()) && self.writers.hold(path.name(), &stat))
            || may_be_stale()
        {
            Seen::Unsettled(stat.stamp, Duration::from_secs(1))
        } else if stat.stamp.size > LARGE {
            tree.open_file(path).map_or_else(Seen::of, |_| Seen::Large(stat))
        } else {
            read(share, tree, path, stat)
        }
    }
}

/// Hashes a file, provided that it is and stays the finished one that `stat` describes.
pub(super) fn read(share: &FolderShare, tree: &mut Tree, path: &RelPath, stat: Stat) -> Seen {
    let hashed = tree.open_file(path).and_then(|(file, opened)| {
        if opened.stamp.inode != stat.stamp.inode || !opened.stamp.unwritten_since(&stat.stamp) {
            return Ok(None);
        }
        let Some((copy, copied)) = share.spool.copy(&file, stat.stamp.size) else {
            return Ok(hash_file(&file, &opened)?.map(|hash| Seen::Read(opened, hash, None)));
        };
        // From here on, nothing that happens to the file can spoil this version.
        let whole = Stat::of(&file)?.stamp.unwritten_since(&opened.stamp);
        let hash = if whole { hash_file(&copied, &Stat::of(&copied)?)? } else { None };
        if stat.stamp.size > LARGE && hash.is_some() {
            copied.sync_all()?;
        }
        Ok(hash.map(|hash| Seen::Read(opened, hash, Some(copy))))
    });
    share.hashed.fetch_add(u64::from(hashed.is_ok()), Relaxed);
    match hashed {
        Ok(Some(read)) => read,
        Ok(None) => Seen::Unsettled(Stamp::default(), Duration::from_millis(100)),
        Err(error) => Seen::of(error),
    }
}
