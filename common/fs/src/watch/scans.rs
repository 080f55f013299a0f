//! The scans of one folder: those that wait, those that run, and when the next whole one is due.
//!
//! A scan runs a step at a time, between other work. A few scans take turns, so that a new
//! subfolder need not wait for the end of a whole scan.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Result;
use towpath_platform::FileStat;
use towpath_runtime::time::Instant;
use towpath_wire::RelPath;

use super::client::{ScanReason, WatchClient, WatchedFolder};
use super::settings::ScanSettings;
use crate::settle::SettleQueue;
use crate::walk::{Walk, WalkEntry};

const NAMES_PER_STEP: usize = 2000;
const MAX_RUNNING_SCANS: usize = 4;

pub(super) struct ScanQueue<C: WatchClient> {
    requested: BTreeMap<RelPath, ScanReason>,
    /// The scan at the front takes the next step, and then goes to the back.
    running: VecDeque<RunningScan<C>>,
    last_whole_scan: Option<EndedScan>,
}

struct EndedScan {
    ended_at: Instant,
    took: Duration,
}

impl<C: WatchClient> ScanQueue<C> {
    /// Makes a queue that begins with a scan of the whole folder.
    pub(super) fn new() -> Self {
        Self {
            requested: BTreeMap::from([(RelPath::root(), ScanReason::Unseen)]),
            running: VecDeque::new(),
            last_whole_scan: None,
        }
    }

    /// Requests a scan, unless one of this folder or of a folder above it is waiting to start.
    pub(super) fn request(&mut self, folder: RelPath, reason: ScanReason) {
        let parent = |path: &RelPath| (!path.is_root()).then(|| path.parent());
        let mut ancestors = std::iter::successors(Some(folder.clone()), parent);
        if !ancestors.any(|path| self.requested.contains_key(&path)) {
            self.requested.insert(folder, reason);
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requested.is_empty() && self.running.is_empty()
    }

    /// When the next whole scan is due, or `None` while any scan waits or runs.
    pub(super) fn next_whole_scan(
        &self,
        settings: &ScanSettings,
        is_polled: bool,
    ) -> Option<Instant> {
        let last = self.last_whole_scan.as_ref().filter(|_| self.is_idle())?;
        Some(last.ended_at + settings.pause_after(last.took, is_polled))
    }

    /// Whether the next step is the first of a scan.
    pub(super) fn is_about_to_begin(&self) -> bool {
        !self.requested.is_empty() && self.running.len() < MAX_RUNNING_SCANS
    }

    /// Takes out the scan whose turn it is. A requested one comes first, if there is room for it.
    pub(super) async fn take_next(&mut self, client: &mut C) -> Result<Option<RunningScan<C>>> {
        if self.is_about_to_begin()
            && let Some((folder, reason)) = self.requested.pop_first()
        {
            return Ok(Some(RunningScan {
                state: client.begin_scan(&folder, reason).await?,
                walk: Some(Walk::below(folder.clone())),
                folder,
                selected: Vec::new(),
                took: Duration::ZERO,
            }));
        }
        Ok(self.running.pop_front())
    }

    /// Takes back a scan after a step of this length, and ends the scan if it is done.
    pub(super) fn put_back(&mut self, mut scan: RunningScan<C>, step: Duration, client: &mut C) {
        scan.took += step;
        if scan.walk.is_some() {
            self.running.push_back(scan);
            return;
        }
        if scan.folder.is_root() {
            self.last_whole_scan = Some(EndedScan {
                ended_at: Instant::now(),
                took: scan.took,
            });
        }
        client.end_scan(scan.folder, scan.state);
    }
}

/// One scan that has begun. Each of its steps is [`Self::list`], and then [`Self::select`].
pub(super) struct RunningScan<C: WatchClient> {
    folder: RelPath,
    /// This is `None` once the whole folder is listed.
    walk: Option<Walk>,
    state: C::Scan,
    /// The files of the last listing, which the client has yet to compare with what it has.
    selected: Vec<(RelPath, FileStat)>,
    /// The time of the steps so far, without the pauses between them.
    took: Duration,
}

impl<C: WatchClient> RunningScan<C> {
    /// Lists the next entries. Meanwhile it adds the changed files of the last listing to
    /// `changed`.
    pub(super) async fn list(
        &mut self,
        folder: &C::Folder,
        client: &C,
        changed: &mut Vec<RelPath>,
    ) -> Result<Vec<WalkEntry>> {
        let Some(mut walk) = self.walk.take() else {
            return Ok(Vec::new());
        };
        let rules = folder.clone();
        let listing = folder.with_tree(move |tree| {
            let entries = walk.advance(tree, NAMES_PER_STEP, |path| rules.enters(path));
            (walk, entries)
        });
        let (listed, compared) = tokio::join!(listing, self.compare(client, changed));
        let (walk, entries) = listed?;
        compared?;
        self.walk = Some(walk).filter(|walk| !walk.is_done());
        Ok(entries)
    }

    /// Has the client pick its files from a listing. If no other listing follows, this adds the
    /// changed ones to `changed` at once.
    pub(super) async fn select(
        &mut self,
        entries: Vec<WalkEntry>,
        client: &mut C,
        queue: &SettleQueue,
        changed: &mut Vec<RelPath>,
    ) -> Result<()> {
        self.selected = client.select_files(&self.state, entries, queue);
        if self.walk.is_none() {
            self.compare(client, changed).await?;
        }
        Ok(())
    }

    async fn compare(&mut self, client: &C, changed: &mut Vec<RelPath>) -> Result<()> {
        let mut files = std::mem::take(&mut self.selected);
        if !files.is_empty() {
            client.retain_changed(&mut self.state, &mut files).await?;
        }
        changed.extend(files.into_iter().map(|(path, _)| path));
        Ok(())
    }
}
