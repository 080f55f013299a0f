//! Runs a watcher on temporary folders, with real events and a paused clock.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;
use towpath_config::WatchMode;
use towpath_platform::FileStat;
use towpath_runtime::time::Instant;
use towpath_runtime::{Periodic, blocking};
use towpath_wire::RelPath;

use super::*;
use crate::{Hint, HintSource, SettleQueue, SettleRules, Tree, WalkEntry, is_temporary};

const MOMENT: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct PlainFolder {
    path: PathBuf,
    mode: WatchMode,
}

impl WatchedFolder for PlainFolder {
    async fn with_tree<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tree) -> T + Send + 'static,
    ) -> Result<T> {
        let path = self.path.clone();
        blocking(move || Ok(work(&mut Tree::open(&path)?))).await
    }

    async fn open_hints(&self) -> Result<HintSource> {
        HintSource::start(&self.path, None, self.mode, true)
    }

    fn enters(&self, folder: &RelPath) -> bool {
        !is_temporary(folder)
    }
}

/// Skips temporary names and the files that it has, and notes each scan.
#[derive(Default)]
struct RecordingClient {
    taken: Vec<RelPath>,
    held: usize,
    forbids_rescans: bool,
    ended_scans: Vec<(String, ScanReason)>,
}

impl WatchClient for RecordingClient {
    type Folder = PlainFolder;
    type Scan = ScanReason;

    fn held_count(&self) -> usize {
        self.held
    }

    fn may_rescan(&self) -> bool {
        !self.forbids_rescans
    }

    fn filter_hint(&mut self, path: &RelPath, hint: Hint, _: &SettleQueue) -> Option<Hint> {
        (!is_temporary(path)).then_some(hint)
    }

    async fn begin_scan(&mut self, _: &RelPath, reason: ScanReason) -> Result<ScanReason> {
        Ok(reason)
    }

    fn select_files(
        &mut self,
        _: &ScanReason,
        entries: Vec<WalkEntry>,
        _: &SettleQueue,
    ) -> Vec<(RelPath, FileStat)> {
        let select = |entry| match entry {
            WalkEntry::Entry(path, stat) if !is_temporary(&path) => Some((path, stat)),
            _ => None,
        };
        entries.into_iter().filter_map(select).collect()
    }

    async fn retain_changed(
        &self,
        _: &mut ScanReason,
        files: &mut Vec<(RelPath, FileStat)>,
    ) -> Result<()> {
        files.retain(|(path, _)| !self.taken.contains(path));
        Ok(())
    }

    fn end_scan(&mut self, folder: RelPath, reason: ScanReason) {
        let folder = String::from_utf8_lossy(folder.as_bytes()).into_owned();
        self.ended_scans.push((folder, reason));
    }
}

/// A watcher of the folder `in`. Files beside that folder are out of its sight.
struct WatchFixture {
    top: TempDir,
    watcher: FolderWatcher<RecordingClient>,
    client: RecordingClient,
}

impl WatchFixture {
    /// Starts the watcher. Its first scan has not begun when this returns.
    async fn start(mode: WatchMode, existing: &[String]) -> Self {
        let top = tempfile::tempdir().unwrap();
        let path = top.path().join("in");
        fs::create_dir(&path).unwrap();
        for name in existing {
            write(path.join(name));
        }
        let settings = WatchSettings {
            rules: SettleRules::new(None),
            max_pending: 10_000,
            paths_per_round: 500,
            scans: ScanSettings {
                with_events: Periodic::every(SECOND * 60),
                polled: Periodic::every(SECOND * 5),
                max_pending: 5000,
                max_ahead: 1000,
                catches_up_at_each_step: false,
            },
        };
        let starting = FolderWatcher::start(PlainFolder { path, mode }, settings);
        Self {
            top,
            watcher: starting.await.unwrap(),
            client: RecordingClient::default(),
        }
    }

    /// Starts the watcher on an empty folder, and lets its first scan end.
    async fn scanned(mode: WatchMode) -> Self {
        let mut fixture = Self::start(mode, &[]).await;
        fixture.run(MOMENT).await;
        fixture.client.ended_scans.clear();
        fixture
    }

    fn at(&self, path: &str) -> PathBuf {
        self.top.path().join(path)
    }

    /// Runs the owner's loop for this long. Returns the files that were finished, sorted by name.
    async fn run(&mut self, duration: Duration) -> Vec<String> {
        let deadline = Instant::now() + duration;
        let mut finished = Vec::new();
        // The paused clock does not wait for the system's events.
        self.watcher.catch_up().await;
        while Instant::now() < deadline {
            self.watcher.collect(&mut self.client).await.unwrap();
            for file in self.watcher.examine_due(Instant::now()).await.unwrap() {
                if let ExaminedFile::Finished { path, .. } = file {
                    finished.push(path.to_string());
                    self.client.taken.push(path);
                }
            }
            self.watcher.wait(&self.client, deadline).await;
        }
        finished.sort();
        finished
    }
}

fn write(path: PathBuf) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, "content").unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_closed_or_renamed_in_is_finished_at_once() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    write(watch.at("in/closed"));
    write(watch.at("in/renamed.part"));
    assert_eq!(watch.run(MOMENT).await, ["closed"]);
    fs::rename(watch.at("in/renamed.part"), watch.at("in/renamed")).unwrap();
    assert_eq!(watch.run(MOMENT).await, ["renamed"]);
    assert_eq!(watch.client.ended_scans, []);
}

#[tokio::test(start_paused = true)]
async fn an_event_ends_a_wait_and_is_not_lost_by_it() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    write(watch.at("beside"));
    fs::rename(watch.at("beside"), watch.at("in/a")).unwrap();
    watch.watcher.catch_up().await;
    let began = Instant::now();
    for _ in 0..2 {
        watch.watcher.wait(&watch.client, began + SECOND).await;
    }
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!(watch.run(MOMENT).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn an_open_file_waits_for_its_close_and_holds_up_no_other() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    let mut writer = File::create(watch.at("in/open")).unwrap();
    writer.write_all(b"half").unwrap();
    write(watch.at("in/other"));
    assert_eq!(watch.run(SECOND * 100).await, ["other"]);
    drop(writer);
    assert_eq!(watch.run(MOMENT).await, ["open"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_folder_is_scanned_and_then_watched() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    write(watch.at("batch/deep/a"));
    write(watch.at("batch/skipped.tmp/b"));
    fs::rename(watch.at("batch"), watch.at("in/batch")).unwrap();
    assert_eq!(watch.run(SECOND * 3).await, ["batch/deep/a"]);
    write(watch.at("in/batch/deep/c"));
    assert_eq!(watch.run(MOMENT).await, ["batch/deep/c"]);
    let scan = ("batch".to_owned(), ScanReason::Unseen);
    assert_eq!(watch.client.ended_scans, [scan]);
}

#[tokio::test(start_paused = true)]
async fn a_first_scan_of_several_steps_yields_each_file_once() {
    let names = Vec::from_iter((0..4500).map(|number| format!("{}/{number:04}", number / 1000)));
    let mut watch = WatchFixture::start(WatchMode::Events, &names).await;
    while watch.watcher.can_scan(&watch.client) {
        watch.watcher.collect(&mut watch.client).await.unwrap();
    }
    // The scan has paused, since it is too far ahead of the examinations.
    assert!(watch.watcher.is_scanning());
    assert!(watch.watcher.queue().count() <= 2000);
    assert_eq!(watch.run(SECOND * 3).await, names);
    assert_eq!(watch.client.ended_scans.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_polled_folder_is_scanned_on_its_schedule() {
    let mut watch = WatchFixture::scanned(WatchMode::Poll).await;
    assert!(watch.watcher.polling_reason().is_some());
    write(watch.at("in/a"));
    assert_eq!(watch.run(SECOND * 4).await, [""; 0]);
    assert_eq!(watch.run(SECOND * 4).await, ["a"]);
    assert_eq!(watch.run(SECOND * 4).await, [""; 0]);
    let scan = (String::new(), ScanReason::Scheduled);
    assert_eq!(watch.client.ended_scans, [scan.clone(), scan]);
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_is_replaced_is_watched_and_scanned_anew() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    fs::rename(watch.at("in"), watch.at("former")).unwrap();
    write(watch.at("in/unannounced"));
    assert_eq!(watch.run(SECOND * 3).await, ["unannounced"]);
    write(watch.at("in/announced"));
    assert_eq!(watch.run(MOMENT).await, ["announced"]);
    let scan = (String::new(), ScanReason::LostHints);
    assert_eq!(watch.client.ended_scans, [scan]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_waits_for_the_client_and_for_its_cooldown() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    watch.client.forbids_rescans = true;
    watch.watcher.request_restart();
    watch.run(SECOND * 100).await;
    assert_eq!(watch.client.ended_scans, []);

    watch.client.forbids_rescans = false;
    watch.run(MOMENT).await;
    watch.watcher.request_restart();
    watch.run(MOMENT).await;
    let scan = (String::new(), ScanReason::LostHints);
    assert_eq!(watch.client.ended_scans, std::slice::from_ref(&scan));
    watch.run(SECOND * 2).await;
    assert_eq!(watch.client.ended_scans, [scan.clone(), scan]);
}

#[tokio::test(start_paused = true)]
async fn events_wait_in_their_channel_while_the_client_holds_too_much() {
    let mut watch = WatchFixture::scanned(WatchMode::Events).await;
    watch.client.held = 10_000;
    write(watch.at("in/a"));
    assert_eq!(watch.run(SECOND * 3).await, [""; 0]);
    watch.client.held = 0;
    assert_eq!(watch.run(MOMENT).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_is_out_of_sight_is_an_error_and_not_empty() {
    let mut watch = WatchFixture::start(WatchMode::Poll, &["a".to_owned()]).await;
    fs::rename(watch.at("in"), watch.at("away")).unwrap();
    assert!(watch.watcher.collect(&mut watch.client).await.is_err());
    assert_eq!(watch.client.ended_scans, []);
}
