//! One look at one path.

use std::{io, sync::atomic::Ordering::Relaxed, time::Duration};

use chrono::Utc;
use towpath_disk::{Kind, Stamp, Stat, Tree, Waited, hash_file, is_absent};
use towpath_wire::{Hash, RelPath, status::Skip};

use super::{rules::Rules, skips::Skipped};
use crate::files::{FolderShare, journal::Entry};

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
    Read(Stat, Hash),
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

pub(super) fn look(
    share: &FolderShare,
    tree: &mut Tree,
    rules: &Rules,
    path: &RelPath,
    waited: Waited,
    known: Option<&Entry>,
) -> Seen {
    let stat = match tree.stat(path) {
        Ok(Some(stat)) => stat,
        Ok(None) => return Seen::Absent,
        Err(error) => return Seen::of(error),
    };
    if let Some(skip) = rules.skip(path, stat.kind).filter(|_| !path.is_root()) {
        Seen::Skipped(skip)
    } else if stat.kind == Kind::Folder {
        tree.is_listable(path).map_or_else(Seen::of, |()| Seen::Folder)
    } else if !waited.was_written() && known.is_some_and(|known| known.stat == stat) {
        Seen::Same
    } else if let Some(wait) = waited.wait(&stat.stamp, Utc::now()) {
        Seen::Unsettled(stat.stamp, wait)
    } else if stat.stamp.size > LARGE {
        tree.open_file(path).map_or_else(Seen::of, |_| Seen::Large(stat))
    } else {
        read(share, tree, path, stat)
    }
}

/// Hashes a file, provided that it is and stays the finished one that `stat` describes.
pub(super) fn read(share: &FolderShare, tree: &mut Tree, path: &RelPath, stat: Stat) -> Seen {
    let hashed = tree.open_file(path).and_then(|(file, opened)| {
        let same = opened.stamp.inode == stat.stamp.inode && opened.stamp.unwritten_since(&stat.stamp);
        Ok(if same { hash_file(&file, &opened)?.map(|hash| (opened, hash)) } else { None })
    });
    share.hashed.fetch_add(u64::from(hashed.is_ok()), Relaxed);
    match hashed {
        Ok(Some((stat, hash))) => Seen::Read(stat, hash),
        Ok(None) => Seen::Unsettled(Stamp::default(), Duration::from_millis(100)),
        Err(error) => Seen::of(error),
    }
}
