//! Reads one version of a file for its hash, and copies it if it must outlive the file.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use towpath_disk::{Kind, Prefix, RunningHash, Stat, hash_file};
use towpath_wire::{Hash, RelPath};

use super::look::{PathExaminer, PathObservation};
use crate::files::{journal::JournalEntry, spool::UncommittedCopy};

/// To read more than this would hold up other files.
pub(super) const LARGE_FILE_BYTES: u64 = 1 << 20;

/// The plan for reading one version.
#[derive(Clone)]
pub(super) struct ReadPlan {
    pub(super) path: RelPath,
    pub(super) stat: Stat,
    pub(super) known: Option<JournalEntry>,
    /// No writer had the file open when it had this stat.
    pub(super) is_closed: bool,
    /// The version will be for those alone who follow growing files.
    pub(super) is_growing: bool,
    must_extend: bool,
    may_be_append: bool,
    /// The hash of the journal's version, if only what follows that is read.
    resumed: Option<RunningHash>,
    /// For `hold`: the file itself, in case it loses its name while it waits to be read.
    pub(super) pinned: Option<Arc<File>>,
}

pub(super) struct HashedVersion {
    pub(super) stat: Stat,
    pub(super) hash: Hash,
    pub(super) copy: Option<UncommittedCopy>,
    pub(super) is_growing: bool,
    /// A subscription of this node has saved it as growing, and tells when it is finished.
    pub(super) arrived_growing: bool,
    /// It begins with the journal's version.
    pub(super) is_appended: bool,
    /// A write that came during the reading cannot have spoilt it.
    pub(super) survives_writes: bool,
    /// Its path has something else by now.
    pub(super) is_gone: bool,
}

impl ReadPlan {
    /// For a finished file. `has_grown` says that it was seen to be appended to.
    pub(super) fn new(
        path: &RelPath,
        stat: Stat,
        known: Option<JournalEntry>,
        has_grown: bool,
    ) -> Self {
        let is_longer = |known: &JournalEntry| {
            known.stat.stamp.inode == stat.stamp.inode && known.stat.stamp.size < stat.stamp.size
        };
        Self {
            path: path.clone(),
            stat,
            is_closed: true,
            is_growing: false,
            must_extend: false,
            may_be_append: has_grown || known.as_ref().is_some_and(is_longer),
            resumed: None,
            pinned: None,
            known,
        }
    }

    /// Makes it the reading of an unfinished file.
    pub(super) fn follow(&mut self, must_extend: bool) {
        self.is_closed = false;
        self.is_growing = true;
        self.may_be_append = true;
        self.must_extend = must_extend && self.known.as_ref().is_some_and(|known| !known.growing);
    }

    /// Has only the new bytes read. That the earlier ones are unchanged is likely and not certain, so the
    /// version does not count as finished.
    pub(super) fn resume(&mut self, hash: RunningHash) {
        self.is_growing = true;
        self.resumed = Some(hash);
    }

    pub(super) fn is_large(&self) -> bool {
        self.stat.stamp.size - self.resumed.as_ref().map_or(0, RunningHash::length)
            > LARGE_FILE_BYTES
    }

    /// It blocks.
    pub(super) fn read(&self, looker: &PathExaminer, file: &File) -> PathObservation {
        let began = Instant::now();
        looker.share.hashed.fetch_add(1, Relaxed);
        match self.try_read(looker, file) {
            Ok(Some(read)) => PathObservation::Read(read),
            Ok(None) => PathObservation::Changed(began.elapsed()),
            Err(error) => PathObservation::from_error(error, Kind::File),
        }
    }

    /// `None` if the file is not, or does not stay, what was planned for.
    fn try_read(&self, looker: &PathExaminer, file: &File) -> io::Result<Option<HashedVersion>> {
        let share = &looker.share;
        let stamp = self.stat.stamp;
        let prefix = if self.may_be_append {
            Prefix::of(file, stamp)?
        } else {
            None
        };
        let opened = Stat::of(file)?;
        let is_as_planned =
            opened.stamp.unwritten_since(&stamp) || (self.is_growing && prefix.is_some());
        if opened.stamp.inode != stamp.inode || !is_as_planned {
            return Ok(None);
        }
        // A small file is read in a moment, so its next version may as well be waited for.
        let survives_writes =
            prefix.is_some() && (self.is_growing || stamp.size > LARGE_FILE_BYTES);
        let is_intact = || match prefix.filter(|_| survives_writes) {
            Some(prefix) => prefix.begins(file),
            None => Ok(Stat::of(file)?.stamp.unwritten_since(&stamp)),
        };

        let held = if self.is_growing {
            None
        } else {
            share.spool.copy(file, stamp.size)
        };
        let (copy, held_file) = held.unzip();
        let is_contended = !self.is_growing && share.formers.is_contended(&self.path);
        let copied = match held_file {
            None if is_contended && !survives_writes => share.formers.copy(file, stamp.size),
            held_file => held_file,
        };
        // Once it is copied, nothing that happens to the file can spoil this version.
        if copied.is_some() && !is_intact()? {
            return Ok(None);
        }
        let source = copied.as_ref().unwrap_or(file);
        let (hash, running, is_appended) = if self.may_be_append {
            let Some((running, is_appended)) = self.hash_in_order(source)? else {
                return Ok(None);
            };
            (running.hash(), Some(running), is_appended)
        } else {
            let stat = if copied.is_some() {
                Stat::of(source)?
            } else {
                opened
            };
            let Some(hash) = hash_file(source, &stat)? else {
                return Ok(None);
            };
            (hash, None, false)
        };
        if (copied.is_none() && !is_intact()?) || (self.must_extend && !is_appended) {
            return Ok(None);
        }

        if copy.is_some() && stamp.size > LARGE_FILE_BYTES {
            source.sync_all()?;
        }
        match (prefix, running) {
            (Some(prefix), Some(running)) => {
                self.remember_prefixes(looker, file, prefix, hash, is_appended)?;
                looker.appends.record_read(
                    self,
                    prefix,
                    running,
                    self.resumed.is_none(),
                    Instant::now(),
                );
            }
            _ => looker.appends.forget(&self.path),
        }
        if let Some(copied) = copied.filter(|_| is_contended) {
            share.formers.keep_copy(hash, Arc::new(copied), stamp.size);
        }
        // Whatever is written under its name is another file.
        let is_gone = self.pinned.is_some() && file.metadata()?.nlink() == 0;
        let stat = if opened.stamp.unwritten_since(&stamp) {
            opened
        } else {
            self.stat
        };
        Ok(Some(HashedVersion {
            stat,
            hash,
            copy,
            is_growing: self.is_growing,
            arrived_growing: false,
            is_appended,
            survives_writes: survives_writes || is_gone,
            is_gone,
        }))
    }

    /// Also tells whether the version begins with the journal's.
    fn hash_in_order(&self, source: &File) -> io::Result<Option<(RunningHash, bool)>> {
        let size = self.stat.stamp.size;
        let mut running = self.resumed.clone().unwrap_or_default();
        let mut is_appended = false;
        if let Some(known) = self
            .known
            .as_ref()
            .filter(|known| known.stat.stamp.size <= size)
        {
            is_appended =
                running.read_to(source, known.stat.stamp.size)? && running.hash() == known.hash;
        }
        let goes_on = is_appended || !self.must_extend;
        Ok((goes_on && running.read_to(source, size)?).then_some((running, is_appended)))
    }

    /// Lets this version and the one before be served from the file while that grows on.
    fn remember_prefixes(
        &self,
        looker: &PathExaminer,
        file: &File,
        prefix: Prefix,
        hash: Hash,
        is_appended: bool,
    ) -> io::Result<()> {
        let formers = &looker.share.formers;
        if let Some(known) = self.known.as_ref().filter(|_| is_appended)
            && let Some(earlier) = Prefix::of(file, known.stat.stamp)?
        {
            formers.keep_prefix(known.hash, &self.path, earlier);
        }
        if is_appended || self.is_growing || !Stat::of(file)?.stamp.unwritten_since(&prefix.stamp) {
            formers.keep_prefix(hash, &self.path, prefix);
        }
        Ok(())
    }
}
