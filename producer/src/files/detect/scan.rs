//! Finds what events have missed, a piece at a time.
//!
//! A walk reads the disk and names the files that differ from the journal. A sweep reads the
//! journal and names the files that are gone; it is needed only if the walk met too few.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use towpath_disk::{Found, Hint, Kind, Settler, Stat, Walk};
use towpath_node::Hints;
use towpath_wire::RelPath;

use super::{
    hashing::LargeFileQueue,
    rules::PathRules,
    skips::{SkipReason, SkippedPaths},
};
use crate::files::FolderShare;

const STEP: u32 = 2000;
/// Events miss writes through a mapping or another link. Scans for those take at most 0.5% of the time, within these pauses.
const WITH_EVENTS: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(600)];
const WITHOUT_EVENTS: Duration = Duration::from_secs(2);

pub(super) struct Scanner {
    share: Arc<FolderShare>,
    rules: Arc<PathRules>,
    to_walk: BTreeSet<RelPath>,
    /// The front one takes the next step, then goes to the back.
    walking: VecDeque<FolderWalk>,
    /// Each with the last path that it has checked.
    sweeps: VecDeque<(RelPath, Option<RelPath>)>,
    /// When the last walk of the whole folder ended, and how long it took.
    last_full_scan: Option<(Instant, Duration)>,
    first_ended: Option<Instant>,
}

struct FolderWalk {
    folder: RelPath,
    walk: Walk,
    /// The files of the last step. They are compared with the journal while the next is taken.
    found: Vec<(RelPath, Stat)>,
    began: Instant,
    /// The journal's end at the start.
    seq: u64,
    /// How many of the files that the journal had then are not yet met.
    unseen_files: i64,
}

impl Scanner {
    pub(super) fn new(share: &Arc<FolderShare>, rules: &Arc<PathRules>) -> Self {
        let (to_walk, (walking, sweeps)) = ([RelPath::root()].into(), Default::default());
        Self {
            share: share.clone(),
            rules: rules.clone(),
            to_walk,
            walking,
            sweeps,
            last_full_scan: None,
            first_ended: None,
        }
    }

    pub(super) fn walk(&mut self, folder: RelPath) {
        let mut above = std::iter::successors(Some(folder.clone()), |path| {
            (!path.is_root()).then(|| path.folder())
        });
        if !above.any(|path| self.to_walk.contains(&path)) {
            self.to_walk.insert(folder);
        }
    }

    pub(super) fn sweep(&mut self, folder: RelPath) {
        self.sweeps.push_back((folder, None));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.to_walk.is_empty() && self.walking.is_empty() && self.sweeps.is_empty()
    }

    pub(super) fn first_ended(&self) -> Option<Instant> {
        self.first_ended
    }

    /// Unless the interval is set by hand, scanning takes at most a fifth of the time.
    pub(super) fn next_periodic(&self, polling: bool) -> Option<Instant> {
        let (ended, took) = self.last_full_scan.filter(|_| self.is_idle())?;
        let usual = if polling {
            WITHOUT_EVENTS
        } else {
            (took * 200).clamp(WITH_EVENTS[0], WITH_EVENTS[1])
        };
        Some(
            ended
                + self
                    .share
                    .settings
                    .scan_every
                    .unwrap_or(usual.max(took * 4)),
        )
    }

    pub(super) fn plan_periodic(&mut self, polling: bool) {
        if self
            .next_periodic(polling)
            .is_some_and(|due| due <= Instant::now())
        {
            self.walk(RelPath::root());
        }
    }

    /// Returns how many paths it has named.
    ///
    /// Sweeps come last, so that the files of a renamed folder are announced before they are withdrawn.
    pub(super) async fn step(
        &mut self,
        source: &mut Hints,
        settler: &mut Settler,
        skips: &mut SkippedPaths,
        hashing: &LargeFileQueue,
    ) -> Result<usize> {
        if self.walking.len() < 4
            && let Some(folder) = self.to_walk.pop_first()
        {
            source.catch_up().await;
            if folder.is_root() {
                skips.begin_recount();
            }
            let (seq, unmet) = (
                self.share.journal.end(),
                self.share.journal.count_below(&folder).await? as i64,
            );
            self.walking.push_front(FolderWalk {
                walk: Walk::below(folder.clone()),
                found: Vec::new(),
                folder,
                began: Instant::now(),
                seq,
                unseen_files: unmet,
            });
        }
        let (paths, hint) = match self.walking.pop_front() {
            Some(walking) => (self.walk_on(walking, skips, hashing).await?, Hint::Touched),
            // There, the new name of a renamed file must settle first.
            None if settler.rules.is_remote => (self.sweep_on().await?, Hint::Gone),
            None => (self.sweep_on().await?, Hint::Touched),
        };
        let now = Instant::now();
        let named = paths.len();
        for path in paths {
            if settler.get(&path).is_none() || hint == Hint::Touched {
                settler.hint(path, hint, now);
            }
        }
        Ok(named)
    }

    async fn walk_on(
        &mut self,
        mut walking: FolderWalk,
        skips: &mut SkippedPaths,
        hashing: &LargeFileQueue,
    ) -> Result<Vec<RelPath>> {
        let (rules, mut walk, mut files) = (self.rules.clone(), walking.walk, walking.found);
        let advanced = self.share.with_tree(move |_, tree| {
            let found = walk.advance(tree, STEP as usize, |folder| {
                rules.skip_reason(folder, Kind::Folder).is_none()
            });
            (walk, found)
        });
        let (advanced, compared) =
            tokio::join!(advanced, self.share.journal.compare(&files, walking.seq));
        let ((walk, found), (differing, met)) = (advanced?, compared?);
        files.retain(|(path, stat)| {
            !differing.is_empty() && differing.contains(&path.key()) && !hashing.has(path, stat)
        });
        walking = FolderWalk {
            walk,
            found: Vec::new(),
            unseen_files: walking.unseen_files - met,
            ..walking
        };
        for found in found {
            match found {
                Found::Unreadable(path, error) => skips.record(
                    &path,
                    Some(SkipReason::Unreadable {
                        why: error.into(),
                        is_folder: true,
                    }),
                ),
                Found::Entry(path, stat) => match self.rules.skip_reason(&path, stat.kind) {
                    Some(skip) => skips.record(&path, Some(SkipReason::ByRule(skip))),
                    None => walking.found.push((path, stat)),
                },
            }
        }

        if !walking.walk.is_done() || !walking.found.is_empty() {
            self.walking.push_back(walking);
        } else {
            if walking.folder.is_root() {
                skips.end_recount();
                self.last_full_scan = Some((Instant::now(), walking.began.elapsed()));
                self.first_ended.get_or_insert_with(Instant::now);
            }
            if walking.unseen_files != 0 {
                self.sweep(walking.folder);
            }
        }
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }

    async fn sweep_on(&mut self) -> Result<Vec<RelPath>> {
        let Some((folder, after)) = self.sweeps.pop_front() else {
            return Ok(Vec::new());
        };
        let entries = self
            .share
            .journal
            .files_below(&folder, after.as_ref(), STEP)
            .await?;
        if entries.len() == STEP as usize {
            self.sweeps
                .push_back((folder, entries.last().map(|entry| entry.path.clone())));
        }
        let rules = self.rules.clone();
        let gone = self.share.with_tree(move |_, tree| {
            entries
                .into_iter()
                .map(|entry| entry.path)
                .filter(|path| rules.is_gone(tree, path))
                .collect()
        });
        Ok(gone.await?)
    }
}
