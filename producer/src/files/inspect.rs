//! Compares the folder itself with the journal, for a subscriber's `verify`.
//!
//! It walks and reads by itself, so it shares no blind spot with events or stamps. The detector is told of
//! what differs. Whatever the journal still lacks after that is reported.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use chrono::Utc;
use tokio::time::sleep;
use towpath_disk::{Found, Hint, Kind, Stat, Tree, Walk, hash_file};
use towpath_node::lock;
use towpath_wire::{Cause, Inspect, Inspection, Overdue, RelPath, Selector, cause};

use super::{FolderHealth, FolderShare, detect::PathRules, journal::JournalEntry};

const STEP: usize = 200;
/// So many paths of each kind are named.
const MAX_NAMED: usize = 100;
const MAX_AT_ONCE: usize = 64;
/// If more files differ, the detector is far behind, and no verdict can be given.
const MAX_SUSPECTS: usize = 100_000;
/// An inspection is given up when nobody has asked about it for this long.
const ABANDON_TIMEOUT: Duration = Duration::from_secs(150);
/// How long the detector gets, beyond `settle` and the reading of large files.
const GRACE: Duration = Duration::from_secs(2);
/// How long the reading of large files is waited for.
const LONGEST_READ: Duration = Duration::from_secs(600);

/// By ticket.
#[derive(Default)]
pub(super) struct Inspections(Mutex<HashMap<String, Arc<Mutex<InspectionProgress>>>>);

struct InspectionProgress {
    polled_at: Instant,
    result: Result<Inspection, Cause>,
}

struct Inspector {
    share: Arc<FolderShare>,
    selector: Selector,
    follows_growing: bool,
    progress: Arc<Mutex<InspectionProgress>>,
    found: Inspection,
    /// The paths that differ, each with the `seq` of the journal's version if that is wrong in content alone.
    suspects: Vec<(RelPath, Option<u64>)>,
}

impl FolderShare {
    /// Starts the inspection with this ticket if it is new, and tells how far it has come.
    pub(super) fn inspect(
        self: &Arc<Self>,
        request: &Inspect,
        selector: Selector,
    ) -> Result<Inspection> {
        let mut running = lock(&self.inspections.0);
        running.retain(|_, progress| lock(progress).polled_at.elapsed() < ABANDON_TIMEOUT);
        if !running.contains_key(&request.ticket) {
            ensure!(
                running.len() < MAX_AT_ONCE,
                cause!(
                    "too-many-verifications",
                    "too many verifications are reading the share; try again"
                )
            );
            let progress = InspectionProgress {
                polled_at: Instant::now(),
                result: Ok(Inspection::default()),
            };
            let progress = Arc::new(Mutex::new(progress));
            running.insert(request.ticket.clone(), progress.clone());
            let inspector = Inspector {
                share: self.clone(),
                selector,
                follows_growing: request.growing,
                progress: progress.clone(),
                found: Inspection::default(),
                suspects: Vec::new(),
            };
            self.scope.spawn(async move {
                let result = inspector.run().await;
                lock(&progress).result = result.map_err(Cause::from);
            });
        }
        let result = {
            let mut progress = lock(&running[&request.ticket]);
            progress.polled_at = Instant::now();
            progress.result.clone()
        };
        if !matches!(result, Ok(Inspection { done: false, .. })) {
            running.remove(&request.ticket);
        }
        result.map_err(anyhow::Error::msg)
    }
}

impl Inspector {
    async fn run(mut self) -> Result<Inspection> {
        self.read_disk().await?;
        self.read_journal().await?;
        let settle = self
            .share
            .settings
            .settle
            .unwrap_or(towpath_disk::Settling::DEFAULT_SETTLE);
        let mut deadline = Instant::now() + settle.min(Overdue::LONG) + GRACE;
        let latest = deadline + LONGEST_READ;
        while !self.suspects.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(100 + self.suspects.len() as u64 / 10)).await;
            self.report_progress()?;
            self.drop_resolved().await?;
            if self.share.condition().is_reading {
                deadline = deadline.max(Instant::now() + GRACE).min(latest);
            }
        }
        self.judge_suspects().await?;
        Ok(Inspection {
            done: true,
            ..self.found
        })
    }

    fn report_progress(&self) -> Result<()> {
        let mut progress = lock(&self.progress);
        ensure!(
            progress.polled_at.elapsed() < ABANDON_TIMEOUT,
            cause!("verification-abandoned", "nobody waits for it")
        );
        progress.result = Ok(Inspection {
            read: self.found.read,
            ..Inspection::default()
        });
        Ok(())
    }

    async fn read_disk(&mut self) -> Result<()> {
        let rules = Arc::new(PathRules::new(&self.share.settings));
        let mut walk = Walk::below(RelPath::root());
        while !walk.is_done() {
            let entering = rules.clone();
            let step = self.share.with_tree(move |_, tree| {
                (
                    walk.advance(tree, STEP, |folder| {
                        entering.skip_reason(folder, Kind::Folder).is_none()
                    }),
                    walk,
                )
            });
            let (found, advanced) = step.await?;
            walk = advanced;
            let mut files = Vec::new();
            for found in found {
                match found {
                    Found::Unreadable(path, _) if self.selector.excludes(&path) => {}
                    Found::Unreadable(path, error) => self.unannounced(
                        path,
                        cause!(
                            "file-unreadable-because",
                            "cannot be read: {why}",
                            why = error
                        ),
                    ),
                    Found::Entry(path, stat)
                        if !self.wants(&path, &stat) || !rules.is_selected(&path, stat.kind) => {}
                    Found::Entry(path, stat) => match rules.skip_reason(&path, stat.kind) {
                        Some(skip) => self.note(
                            skip.explanation()
                                .map(|why| cause!("file-is", "{path} {why}", path, why)),
                        ),
                        None => files.push(path),
                    },
                }
            }
            self.compare(files).await?;
        }
        Ok(())
    }

    fn wants(&self, path: &RelPath, stat: &Stat) -> bool {
        if stat.kind == Kind::Folder {
            !self.selector.excludes(path)
        } else {
            self.selector.selects(path)
        }
    }

    async fn compare(&mut self, files: Vec<RelPath>) -> Result<()> {
        let mut known = self.share.journal.live_entries(files.iter()).await?;
        known.retain(|_, entry| self.follows_growing || !entry.growing);
        let mut files = files.into_iter();
        while files.len() > 0 {
            // A call that ends within a second or one file is not taken for a hung disk.
            let some = self.share.with_tree(move |_, tree| {
                let began = Instant::now();
                let mut compared = Vec::new();
                while let Some(path) = (began.elapsed().as_secs() == 0)
                    .then(|| files.next())
                    .flatten()
                {
                    let entry = known.remove(&path);
                    let same = entry
                        .as_ref()
                        .and_then(|entry| has_content(tree, entry).ok()?);
                    compared.push((path, entry.map(|entry| entry.seq), same));
                }
                (compared, files, known)
            });
            let compared;
            (compared, files, known) = some.await?;
            for (path, seq, same) in compared {
                match same {
                    Some(true) => self.found.read += 1,
                    Some(false) => self.suspect(path, seq).await?,
                    None => self.suspect(path, None).await?,
                }
            }
            self.report_progress()?;
        }
        Ok(())
    }

    /// Finds the files that the journal has, and the disk has not.
    async fn read_journal(&mut self) -> Result<()> {
        let mut after = None;
        loop {
            let mut entries = self
                .share
                .journal
                .files_below(&RelPath::root(), after.as_ref(), 2000)
                .await?;
            let Some(last) = entries.last() else {
                return Ok(());
            };
            after = Some(last.path.clone());
            entries.retain(|entry| self.selector.selects(&entry.path));
            let gone = self.share.with_tree(move |_, tree| {
                entries.retain(|entry| {
                    !matches!(
                        tree.stat(&entry.path),
                        Ok(Some(Stat {
                            kind: Kind::File,
                            ..
                        }))
                    )
                });
                entries
            });
            for entry in gone.await? {
                self.suspect(entry.path, None).await?;
            }
        }
    }

    async fn suspect(&mut self, path: RelPath, wrong_seq: Option<u64>) -> Result<()> {
        if self.suspects.len() >= MAX_SUSPECTS {
            bail!(cause!(
                "too-many-unannounced",
                "over {count} files at the source are not yet announced; see its `status`, and try again",
                count = MAX_SUSPECTS
            ));
        }
        // Only word of a write has a file read whose stamp is unchanged.
        let hint = if wrong_seq.is_some() {
            Hint::Closed
        } else {
            Hint::Touched
        };
        self.share.hints.send((path.clone(), hint)).await?;
        self.suspects.push((path, wrong_seq));
        Ok(())
    }

    async fn drop_resolved(&mut self) -> Result<()> {
        let mut suspects = std::mem::take(&mut self.suspects);
        let known = self
            .share
            .journal
            .live_entries(suspects.iter().map(|(path, _)| path))
            .await?;
        let follows_growing = self.follows_growing;
        let unresolved = self.share.with_tree(move |_, tree| {
            suspects.retain(
                |(path, wrong_seq)| match (known.get(path), tree.stat(path)) {
                    (Some(entry), Ok(Some(stat))) => {
                        entry.stat != stat
                            || Some(entry.seq) == *wrong_seq
                            || (entry.growing && !follows_growing)
                    }
                    (None, Ok(None)) => false,
                    _ => true,
                },
            );
            suspects
        });
        self.suspects = unresolved.await?;
        Ok(())
    }

    /// A file that has only just changed is on its way, and no difference.
    async fn judge_suspects(&mut self) -> Result<()> {
        let FolderHealth { delays, hidden, .. } = self.share.condition();
        for (path, _) in std::mem::take(&mut self.suspects) {
            let looked_at = path.clone();
            let opened = self
                .share
                .with_tree(move |_, tree| tree.open_file(&looked_at).map(|(_, stat)| stat));
            match (opened.await?, delays.of_file(&path, self.follows_growing)) {
                (Err(error), _) if towpath_disk::is_absent(&error) && hidden.is_none() => self
                    .note(Some(cause!(
                        "file-being-removed",
                        "{path} is being removed, and was not compared",
                        path
                    ))),
                (Err(error), _) if towpath_disk::is_absent(&error) => self.unannounced(
                    path,
                    cause!(
                        "file-out-of-sight",
                        "is out of sight, and not known to be removed"
                    ),
                ),
                (Err(error), _) => self.unannounced(
                    path,
                    cause!(
                        "file-unreadable-because",
                        "cannot be read: {why}",
                        why = error
                    ),
                ),
                (_, Some((waited, why))) if waited >= Overdue::LONG => self.unannounced(path, why),
                (Ok(stat), None) if !is_recent(&stat) => {
                    self.unannounced(path, cause!("file-not-announced", "is not announced"))
                }
                _ => self.note(Some(cause!(
                    "file-being-written",
                    "{path} is being written, and was not compared",
                    path
                ))),
            }
        }
        Ok(())
    }

    fn unannounced(&mut self, path: RelPath, why: Cause) {
        self.found.unannounced += 1;
        self.note(Some(cause!("file-is", "{path} {why}", path, why)));
        if self.found.paths.len() < MAX_NAMED && !path.is_root() {
            self.found.paths.push(path);
        }
    }

    fn note(&mut self, note: Option<Cause>) {
        match note {
            Some(note) if self.found.notes.len() < MAX_NAMED => {
                self.found.notes.push(note.shortened(300))
            }
            Some(_) => self.found.further_notes += 1,
            None => {}
        }
    }
}

/// Whether the file's bytes are those of the journal. `None` if its stamp is not.
fn has_content(tree: &mut Tree, entry: &JournalEntry) -> std::io::Result<Option<bool>> {
    let (file, stat) = tree.open_file(&entry.path)?;
    Ok(if stat == entry.stat {
        hash_file(&file, &stat)?.map(|hash| hash == entry.hash)
    } else {
        None
    })
}

fn is_recent(stat: &Stat) -> bool {
    let changed = chrono::DateTime::from_timestamp_nanos(stat.stamp.ctime);
    (Utc::now() - changed).to_std().unwrap_or_default() < Overdue::LONG
}
