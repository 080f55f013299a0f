//! One look at one path.

use std::{
    fs::File,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use towpath_disk::{
    Kind, Openness, Pending, Settling, Sighting, Stat, Tree, Verdict, is_absent, may_be_temporary,
};
use towpath_wire::{Cause, RelPath, status::Skip};

use super::{
    appends::{AppendShortcut, AppendTracker},
    pins::PinnedFiles,
    read::{HashedVersion, LARGE_FILE_BYTES, ReadPlan},
    rules::PathRules,
    skips::SkipReason,
};
use crate::files::{FolderShare, journal::JournalEntry};

const SECOND: Duration = Duration::from_secs(1);
/// With `hold`, every closed version up to this size is read whole and kept.
const ALWAYS_HELD: u64 = 64 << 20;

/// A path whose turn has come, and all that is known of it.
pub(super) struct DuePath {
    pub(super) path: RelPath,
    pub(super) pending: Pending,
    pub(super) known: Option<JournalEntry>,
    /// Only events can show that it is open, so those that are still on their way must be waited for.
    pub(super) needs_events: bool,
}

pub(super) enum PathObservation {
    Absent,
    Folder,
    Skipped(Skip),
    Unreadable {
        why: Cause,
        is_folder: bool,
    },
    /// It is as the journal says.
    Unchanged,
    /// It needs another look after so long.
    Unsettled(Duration),
    /// It changed while it was read, which had taken so long.
    Changed(Duration),
    /// It is to be read aside, so that it holds up no other.
    Large(Box<ReadPlan>),
    Read(HashedVersion),
}

impl PathObservation {
    pub(super) fn skip(&self) -> Option<SkipReason> {
        match self {
            Self::Skipped(skip) => Some(SkipReason::ByRule(*skip)),
            Self::Unreadable { why, is_folder } => Some(SkipReason::Unreadable {
                why: why.clone(),
                is_folder: *is_folder,
            }),
            _ => None,
        }
    }

    pub(super) fn from_error(error: io::Error, kind: Kind) -> Self {
        match is_absent(&error) {
            true => Self::Absent,
            false => Self::Unreadable {
                why: error.into(),
                is_folder: kind == Kind::Folder,
            },
        }
    }
}

pub(super) struct PathExaminer {
    pub(super) share: Arc<FolderShare>,
    pub(super) rules: Arc<PathRules>,
    pub(super) appends: AppendTracker,
    pub(super) pins: PinnedFiles,
}

impl PathExaminer {
    /// It blocks.
    pub(super) fn examine(
        &self,
        tree: &mut Tree,
        candidate: &mut DuePath,
        settling: &Settling,
    ) -> PathObservation {
        let path = &candidate.path;
        let found = match tree.stat(path) {
            Ok(found) => found,
            Err(error) => return PathObservation::from_error(error, Kind::Folder),
        };
        if let Some(read) = self.pins.read_if_gone(self, candidate, found) {
            return PathObservation::Read(read);
        }
        let Some(stat) = found else {
            return PathObservation::Absent;
        };
        if let Some(skip) = self
            .rules
            .skip_reason(path, stat.kind)
            .filter(|_| !path.is_root())
        {
            PathObservation::Skipped(skip)
        } else if stat.kind == Kind::Folder {
            tree.is_listable(path).map_or_else(
                |error| PathObservation::from_error(error, Kind::Folder),
                |()| PathObservation::Folder,
            )
        } else if !candidate.pending.was_written() && candidate.is_journalled(&stat) {
            PathObservation::Unchanged
        } else {
            let opened = tree.open_file(path);
            let seen =
                opened.and_then(|(file, stat)| self.look_into(file, stat, candidate, settling));
            seen.unwrap_or_else(|error| PathObservation::from_error(error, Kind::File))
        }
    }

    fn look_into(
        &self,
        file: File,
        stat: Stat,
        candidate: &mut DuePath,
        settling: &Settling,
    ) -> io::Result<PathObservation> {
        let openness = Openness::of(&file, candidate.path.name(), &stat);
        // The writer that holds it open has changed nothing yet. An event or a scan tells when it does.
        if openness == Openness::Open && candidate.is_journalled(&stat) && is_old(&stat) {
            return Ok(PathObservation::Unchanged);
        }
        candidate.needs_events = openness == Openness::Unknown;
        let DuePath {
            path,
            pending,
            known,
            ..
        } = candidate;
        // If it is rsync's or Python's, it is renamed as soon as it is closed.
        let settling = &match self.share.settings.skip_temporary && may_be_temporary(path) {
            true => Settling {
                after_close: true,
                follows_busy_files: false,
                ..*settling
            },
            false => *settling,
        };
        let sighting = Sighting::new(stat.stamp, openness, settling);
        let verdict = pending.look(
            &file,
            sighting,
            settling,
            stat.stamp.size > LARGE_FILE_BYTES,
        )?;
        let is_followed = known
            .as_ref()
            .is_some_and(|known| known.growing && known.stat == stat);
        if is_followed {
            pending.note_followed(stat.stamp);
        }
        let holds = self.share.settings.hold.is_some();
        let mut reading = ReadPlan::new(path, stat, known.clone(), pending.has_grown());
        match verdict {
            Verdict::Wait(wait) => {
                // Its close may have come before its folder was watched.
                let may_be_closed = openness != Openness::Open && !pending.was_written();
                let is_empty = openness == Openness::Closed && stat.stamp.size == 0;
                if holds && (may_be_closed || is_empty) && !settling.after_close {
                    self.pins.pin(path, file, stat);
                }
                return Ok(PathObservation::Unsettled(wait));
            }
            _ if self.may_be_stale(path, &stat) => return Ok(PathObservation::Unsettled(SECOND)),
            Verdict::Growing { .. } if is_followed => {
                return Ok(PathObservation::Unsettled(SECOND));
            }
            Verdict::Growing { must_extend } => reading.follow(must_extend),
            Verdict::Finished => {}
        }
        if !holds || !reading.is_closed || stat.stamp.size > ALWAYS_HELD {
            match self
                .appends
                .shortcut(&reading, &file, settling.settle, Instant::now())?
            {
                AppendShortcut::None => {}
                AppendShortcut::Wait => return Ok(PathObservation::Unsettled(SECOND)),
                AppendShortcut::From(hash) => reading.resume(hash),
            }
        }
        if holds && reading.is_closed && reading.is_growing {
            self.pins.pin(path, file.try_clone()?, stat);
        }
        if !reading.is_large() {
            return Ok(reading.read(self, &file));
        }
        if holds && !reading.is_growing && is_new(&stat) {
            reading.pinned = Some(Arc::new(file));
        }
        Ok(PathObservation::Large(Box::new(reading)))
    }

    fn may_be_stale(&self, path: &RelPath, stat: &Stat) -> bool {
        self.share.journal.is_initial(&stat.stamp)
            && self
                .share
                .unfilled()
                .any(|(_, folder)| path.as_path().starts_with(folder))
    }
}

/// Two writes within one tick of the clock leave the same stamp. No later one can hide behind an old stamp.
fn is_old(stat: &Stat) -> bool {
    (chrono::Utc::now() - stat.stamp.modified())
        .num_seconds()
        .abs()
        > 2
}

/// A file that has lain there for minutes is unlikely to be removed in the next moments.
fn is_new(stat: &Stat) -> bool {
    (chrono::Utc::now() - chrono::DateTime::from_timestamp_nanos(stat.stamp.ctime)).num_minutes()
        < 5
}

impl DuePath {
    /// Whether the journal has the file in this state, and as finished.
    fn is_journalled(&self, stat: &Stat) -> bool {
        self.known
            .as_ref()
            .is_some_and(|known| known.stat == *stat && !known.growing)
    }
}
