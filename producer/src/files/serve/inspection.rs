//! One inspection: compares the folder itself with the journal, for a subscriber's `verify`.
//!
//! The inspection walks the folder and hashes the files by itself, so it shares no blind spot with
//! events or stamps. Each path that differs becomes a *suspect*, and the detector gets a hint about
//! it. A suspect that the journal still lacks after a short wait is reported.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, vec};

use anyhow::{Result, ensure};
use chrono::{DateTime, Utc};
use tokio::sync::mpsc;
use towpath_fs::{Hint, SettleRules, Tree, Walk, WalkEntry, hash_file, is_absent};
use towpath_platform::{FileKind, FileStat};
use towpath_runtime::lock;
use towpath_runtime::time::{Instant, sleep};
use towpath_wire::{Cause, InspectionResult, OverdueItem, RelPath, Selector, cause};

use crate::files::health::FolderHealthCell;
use crate::files::journal::entry::JournalEntry;
use crate::files::root::ShareRoot;

const PATHS_PER_WALK_STEP: usize = 200;
const ENTRIES_PER_QUERY: u32 = 2000;
/// How many paths, and how many notes, a report holds.
const MAX_NAMED: usize = 100;
/// If more files differ, the detector is far behind, and the inspection fails.
const MAX_SUSPECTS: usize = 100_000;
/// An inspection is cancelled when nobody has polled it for this long.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(150);
/// How long the detector gets for the suspects, in addition to `settle` and to hashing large files.
const DETECTOR_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the inspection waits for the detector to hash large files.
const HASHING_TIMEOUT: Duration = Duration::from_secs(600);

/// The task that carries out one inspection.
pub(super) struct FolderInspector {
    pub(super) root: Arc<ShareRoot>,
    pub(super) health: Arc<FolderHealthCell>,
    pub(super) detector_hints: mpsc::Sender<(RelPath, Hint)>,
    pub(super) selector: Selector,
    pub(super) follows_growing: bool,
    pub(super) progress: Arc<Mutex<InspectionProgress>>,
    pub(super) report: InspectionResult,
    pub(super) suspects: Vec<SuspectPath>,
}

/// A path at which the disk and the journal differ.
pub(super) struct SuspectPath {
    path: RelPath,
    /// The `seq` of the journal's version, if that has the right stamp but the wrong content.
    wrong_seq: Option<u64>,
}

/// The state that an inspection shares with the subscriber who polls it.
pub(super) struct InspectionProgress {
    polled_at: Instant,
    pub(super) result: Result<InspectionResult, Cause>,
}

impl InspectionProgress {
    pub(super) fn new() -> Self {
        Self {
            polled_at: Instant::now(),
            result: Ok(InspectionResult::default()),
        }
    }

    pub(super) fn poll(&mut self) -> Result<InspectionResult, Cause> {
        self.polled_at = Instant::now();
        self.result.clone()
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.polled_at.elapsed() >= ABANDON_TIMEOUT
    }
}

impl FolderInspector {
    pub(super) async fn run(mut self) -> Result<InspectionResult> {
        self.compare_disk_with_journal().await?;
        self.find_missing_files().await?;
        self.wait_for_detector().await?;
        self.report_suspects().await?;
        Ok(InspectionResult {
            done: true,
            ..self.report
        })
    }

    /// Walks the folder, and compares each selected file with its journal entry.
    async fn compare_disk_with_journal(&mut self) -> Result<()> {
        let mut walk = Walk::below(RelPath::root());
        while !walk.is_done() {
            let step = self.root.with_tree(move |root, tree| {
                let found = walk.advance(tree, PATHS_PER_WALK_STEP, |folder| {
                    root.rules.enters(folder)
                });
                (found, walk)
            });
            let found;
            (found, walk) = step.await?;
            let files = self.shared_files(found);
            self.compare_files(files).await?;
        }
        Ok(())
    }

    /// Returns the selected, shared files among what a walk has found. Unreadable and skipped paths
    /// go into the report.
    fn shared_files(&mut self, found: impl IntoIterator<Item = WalkEntry>) -> Vec<RelPath> {
        let mut files = Vec::new();
        for found in found {
            match found {
                WalkEntry::Unreadable(path, _) if self.selector.excludes(&path) => {}
                WalkEntry::Unreadable(path, error) => {
                    self.report_unannounced(path, unreadable(error))
                }
                WalkEntry::Entry(path, stat) if !self.is_selected(&path, stat.kind) => {}
                WalkEntry::Entry(path, stat) => match self.root.rules.skip_reason(&path, stat.kind)
                {
                    None => files.push(path),
                    Some(skip) => {
                        if let Some(why) = skip.explanation() {
                            self.add_note(cause!("file-is", "{path} {why}", path, why));
                        }
                    }
                },
            }
        }
        files
    }

    /// Returns whether both the subscriber and the share select this path.
    fn is_selected(&self, path: &RelPath, kind: FileKind) -> bool {
        let is_wanted = if kind == FileKind::Folder {
            !self.selector.excludes(path)
        } else {
            self.selector.selects(path)
        };
        is_wanted && self.root.rules.is_selected(path, kind)
    }

    async fn compare_files(&mut self, paths: Vec<RelPath>) -> Result<()> {
        let mut entries = self.root.journal.live_entries(paths.iter()).await?;
        entries.retain(|_, entry| self.follows_growing || !entry.growing);
        let mut remaining = UncomparedFiles {
            paths: paths.into_iter(),
            entries,
        };
        while remaining.paths.len() > 0 {
            let step = self.root.with_tree(move |_, tree| {
                let results = remaining.compare_some(tree);
                (results, remaining)
            });
            let results;
            (results, remaining) = step.await?;
            for difference in results {
                match difference {
                    None => self.report.files_read += 1,
                    Some(suspect) => self.add_suspect(suspect).await?,
                }
            }
            self.publish_progress()?;
        }
        Ok(())
    }

    /// Finds the files that the journal has, and the disk does not.
    async fn find_missing_files(&mut self) -> Result<()> {
        let mut after = None;
        loop {
            let mut entries = self
                .root
                .journal
                .files_below(&RelPath::root(), after.as_ref(), ENTRIES_PER_QUERY)
                .await?;
            let Some(last) = entries.last() else {
                return Ok(());
            };
            after = Some(last.path.clone());
            entries.retain(|entry| self.selector.selects(&entry.path));
            let missing = self.root.with_tree(move |_, tree| {
                entries.retain(|entry| !is_file(tree, &entry.path));
                entries
            });
            for entry in missing.await? {
                self.add_suspect(SuspectPath {
                    path: entry.path,
                    wrong_seq: None,
                })
                .await?;
            }
        }
    }

    async fn add_suspect(&mut self, suspect: SuspectPath) -> Result<()> {
        ensure!(
            self.suspects.len() < MAX_SUSPECTS,
            cause!(
                "too-many-unannounced",
                "over {count} files at the source are not yet announced; see its \
                 `status`, and try again",
                count = MAX_SUSPECTS
            )
        );
        // The detector hashes a file with an unchanged stamp only if a hint reports a write.
        let hint = if suspect.wrong_seq.is_some() {
            Hint::Closed
        } else {
            Hint::Touched
        };
        self.detector_hints
            .send((suspect.path.clone(), hint))
            .await?;
        self.suspects.push(suspect);
        Ok(())
    }

    /// Gives the detector time to journal the suspects, and drops those that it has journalled.
    async fn wait_for_detector(&mut self) -> Result<()> {
        let settle = self
            .root
            .config
            .settle
            .unwrap_or(SettleRules::DEFAULT_SETTLE);
        let mut deadline =
            Instant::now() + settle.min(OverdueItem::REPORT_DELAY) + DETECTOR_TIMEOUT;
        let last_deadline = deadline + HASHING_TIMEOUT;
        while !self.suspects.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(100 + self.suspects.len() as u64 / 10)).await;
            self.publish_progress()?;
            self.drop_resolved_suspects().await?;
            if self.health.get().is_hashing {
                deadline = deadline
                    .max(Instant::now() + DETECTOR_TIMEOUT)
                    .min(last_deadline);
            }
        }
        Ok(())
    }

    async fn drop_resolved_suspects(&mut self) -> Result<()> {
        let mut suspects = std::mem::take(&mut self.suspects);
        let paths = suspects.iter().map(|suspect| &suspect.path);
        let entries = self.root.journal.live_entries(paths).await?;
        let follows_growing = self.follows_growing;
        let unresolved = self.root.with_tree(move |_, tree| {
            suspects.retain(|SuspectPath { path, wrong_seq }| {
                match (entries.get(path), tree.stat(path)) {
                    (Some(entry), Ok(Some(stat))) => {
                        entry.stat != stat
                            || Some(entry.seq) == *wrong_seq
                            || (entry.growing && !follows_growing)
                    }
                    (None, Ok(None)) => false,
                    _ => true,
                }
            });
            suspects
        });
        self.suspects = unresolved.await?;
        Ok(())
    }

    /// Reports each remaining suspect. A file that has only just changed is about to be announced,
    /// so it gets a note and does not count as a difference.
    async fn report_suspects(&mut self) -> Result<()> {
        let health = self.health.get();
        for SuspectPath { path, .. } in std::mem::take(&mut self.suspects) {
            let target = path.clone();
            let opened = self
                .root
                .with_tree(move |_, tree| tree.open_file(&target).map(|(_, stat)| stat))
                .await?;
            let delay = health.delays.of_file(&path, self.follows_growing);
            match (opened, delay) {
                (Err(error), _) if is_absent(&error) && health.hidden.is_none() => {
                    self.add_note(cause!(
                        "file-being-removed",
                        "{path} is being removed, and was not compared",
                        path
                    ));
                }
                (Err(error), _) if is_absent(&error) => {
                    self.report_unannounced(
                        path,
                        cause!(
                            "file-out-of-sight",
                            "is out of sight, and not known to be removed"
                        ),
                    );
                }
                (Err(error), _) => self.report_unannounced(path, unreadable(error)),
                (Ok(_), Some((waited, why))) if waited >= OverdueItem::REPORT_DELAY => {
                    self.report_unannounced(path, why);
                }
                (Ok(stat), None) if !has_changed_recently(&stat) => {
                    self.report_unannounced(path, cause!("file-not-announced", "is not announced"));
                }
                (Ok(_), _) => self.add_note(cause!(
                    "file-being-written",
                    "{path} is being written, and was not compared",
                    path
                )),
            }
        }
        Ok(())
    }

    /// Shows the subscriber how many files were read. Fails if it has stopped polling.
    fn publish_progress(&self) -> Result<()> {
        let mut progress = lock(&self.progress);
        ensure!(
            !progress.is_abandoned(),
            cause!("verification-abandoned", "nobody waits for it")
        );
        progress.result = Ok(InspectionResult {
            files_read: self.report.files_read,
            ..InspectionResult::default()
        });
        Ok(())
    }

    fn report_unannounced(&mut self, path: RelPath, why: Cause) {
        self.report.unannounced += 1;
        self.add_note(cause!("file-is", "{path} {why}", path, why));
        if self.report.paths.len() < MAX_NAMED && !path.is_root() {
            self.report.paths.push(path);
        }
    }

    fn add_note(&mut self, note: Cause) {
        if self.report.notes.len() < MAX_NAMED {
            self.report.notes.push(note.truncated(300));
        } else {
            self.report.omitted_notes += 1;
        }
    }
}

/// Files that remain to be hashed, with the journal's entries for them.
struct UncomparedFiles {
    paths: vec::IntoIter<RelPath>,
    entries: HashMap<RelPath, JournalEntry>,
}

impl UncomparedFiles {
    /// Compares the next files, and returns `None` for each that matches. No file is begun after
    /// one second, so that a long series is not mistaken for a hung disk. This call blocks.
    fn compare_some(&mut self, tree: &mut Tree) -> Vec<Option<SuspectPath>> {
        let started = Instant::now();
        let mut results = Vec::new();
        while started.elapsed() < Duration::from_secs(1)
            && let Some(path) = self.paths.next()
        {
            let entry = self.entries.remove(&path);
            let matches = entry
                .as_ref()
                .and_then(|entry| content_matches(tree, entry).ok()?);
            results.push(match matches {
                Some(true) => None,
                Some(false) => Some(SuspectPath {
                    path,
                    wrong_seq: entry.map(|entry| entry.seq),
                }),
                None => Some(SuspectPath {
                    path,
                    wrong_seq: None,
                }),
            });
        }
        results
    }
}

/// Returns whether a file's bytes are the journalled ones, or `None` if its stamp has changed.
fn content_matches(tree: &mut Tree, entry: &JournalEntry) -> io::Result<Option<bool>> {
    let (file, stat) = tree.open_file(&entry.path)?;
    if stat != entry.stat {
        return Ok(None);
    }
    Ok(hash_file(&file, &stat)?.map(|hash| hash == entry.hash))
}

fn is_file(tree: &mut Tree, path: &RelPath) -> bool {
    matches!(tree.stat(path), Ok(Some(stat)) if stat.kind == FileKind::File)
}

fn has_changed_recently(stat: &FileStat) -> bool {
    let changed_at = DateTime::from_timestamp_nanos(stat.stamp.ctime);
    (Utc::now() - changed_at).to_std().unwrap_or_default() < OverdueItem::REPORT_DELAY
}

fn unreadable(why: io::Error) -> Cause {
    cause!("file-unreadable-because", "cannot be read: {why}", why)
}
