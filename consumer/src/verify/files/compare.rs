//! One comparison of a feed's destination with its producer's journal, and the repair.
//!
//! Both sides sum their files into 256 buckets, and only the buckets that differ are listed. The
//! feed goes on meanwhile, so changes after the offset at which the comparison began are left out.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;
use towpath_config::SubscriptionMode;
use towpath_runtime::time::sleep;
use towpath_store::now;
use towpath_wire::command::{Difference, DifferenceKind, DifferenceSubject};
use towpath_wire::{DigestBuckets, Hash, Item, JournalOffset, ListRequest, RelPath};

use super::source::SourceReader;
use crate::files::input::FileFeedInput;
use crate::files::settings::FileFeedSettings;
use crate::files::view::SharedFileView;
use crate::sink::file_sink::{FileSink, FileToInspect};
use crate::state::file_records::FileRecord;
use crate::state::file_state::FileState;
use crate::verify::differences::DifferenceSample;
use crate::verify::subscription_restarted;

/// The paths of about this many files are held in memory at once.
const MAX_PATHS_IN_MEMORY: u64 = 500_000;
/// Progress is shown after each group of this many files.
const FILES_PER_STEP: usize = 50;

#[derive(Clone, Copy)]
pub(crate) struct FileComparison<'a> {
    pub(crate) settings: &'a FileFeedSettings,
    pub(crate) state: &'a FileState,
    pub(crate) sink: &'a dyn FileSink,
    pub(crate) view: &'a SharedFileView,
    pub(crate) source: SourceReader<'a>,
    /// Files are read even if their stamps are as they were saved.
    pub(crate) reads_all: bool,
    /// These files are read in any case.
    pub(crate) suspects: &'a HashSet<RelPath>,
    pub(crate) repair: bool,
}

#[derive(Default)]
pub(crate) struct FileTally {
    /// How many files the producer has.
    pub(crate) files: u64,
    pub(crate) found: u64,
    /// How many differences are left after the repair.
    pub(crate) remaining: u64,
    pub(crate) differences: DifferenceSample,
}

/// The paths that a listing has named. Only their hashes are kept, to save memory.
#[derive(Default)]
struct ListedPaths {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl ListedPaths {
    fn insert(&mut self, path: &RelPath) {
        self.hashes.insert(self.hasher.hash_one(path));
    }

    fn contains(&self, path: &RelPath) -> bool {
        self.hashes.contains(&self.hasher.hash_one(path))
    }
}

/// The item that would put one difference right, and the kind of that difference.
type FileDifference = (Item, DifferenceKind);

impl FileComparison<'_> {
    pub(crate) fn is_on_request(self) -> bool {
        self.source.replies.is_some()
    }

    /// Compares, and after a repair compares again to count what is left.
    pub(crate) async fn run(self) -> Result<FileTally> {
        let mut tally = self.compare().await?;
        tally.remaining = tally.found;
        if self.repair && tally.found > 0 {
            let recheck = Self {
                reads_all: false,
                repair: false,
                ..self
            };
            tally.remaining = recheck.compare().await?.found;
        }
        Ok(tally)
    }

    async fn compare(self) -> Result<FileTally> {
        self.sink.check_available().await?;
        let offset = self.source.catch_up().await?;
        self.wait_for_downloads().await?;
        let group_backlog = self.view.lock().group_backlog;
        // No member of a group knows what the others have, but the producer knows what the group
        // has not finished.
        if let Some(found) = group_backlog {
            let files = self.source.digests(None).await?.files;
            return Ok(FileTally {
                files,
                found,
                ..FileTally::default()
            });
        }
        let ours = self.sum_buckets().await?;
        let theirs = self.source.digests(None).await?;
        let mut tally = FileTally {
            files: theirs.files,
            ..FileTally::default()
        };
        let differing = Vec::from_iter(ours.differing(&theirs.buckets));
        let buckets_at_once = (MAX_PATHS_IN_MEMORY * 256 / theirs.files.max(1)).max(1);
        for buckets in differing.chunks(buckets_at_once as usize) {
            let buckets = BTreeSet::from_iter(buckets.iter().copied());
            let listed = self.compare_listed(&offset, &buckets, &mut tally).await?;
            if let Some(listed) = listed
                && self.settings.mode() == SubscriptionMode::Mirror
            {
                self.find_extra(&offset, &buckets, &listed, &mut tally)
                    .await?;
            }
        }
        Ok(tally)
    }

    /// A file that is on its way is no difference, unless its download fails.
    async fn wait_for_downloads(self) -> Result<()> {
        let began = now();
        let mut total = 0;
        loop {
            let backlog = self.state.downloads.backlog().await?;
            if backlog.oldest_untried.is_none_or(|oldest| oldest > began) {
                return Ok(());
            }
            total = total.max(backlog.jobs);
            self.source
                .show_progress("fetching", total - backlog.jobs, total);
            sleep(Duration::from_millis(100 + backlog.jobs / 100)).await;
        }
    }

    async fn sum_buckets(self) -> Result<DigestBuckets> {
        let total = self.state.records.count().await?;
        let mut buckets = DigestBuckets::default();
        let mut done = 0;
        let mut after = None;
        loop {
            let records = self.state.records.page(after.as_ref()).await?;
            let Some(last) = records.last() else {
                return Ok(buckets);
            };
            after = Some(last.path.clone());
            for group in records.chunks(FILES_PER_STEP) {
                for (record, hash) in group.iter().zip(self.delivered_hashes(group).await) {
                    if let Some(hash) = hash {
                        buckets.add(&record.path, &hash);
                    }
                }
                done += group.len() as u64;
                self.source.show_progress("reading", done, total);
            }
        }
    }

    /// For each record in order, the content that counts as delivered at its path.
    async fn delivered_hashes(self, records: &[FileRecord]) -> Vec<Option<Hash>> {
        let mut hashes = vec![None; records.len()];
        let mut to_inspect = Vec::new();
        let mut indexes = Vec::new();
        for (index, record) in records.iter().enumerate() {
            if !self.settings.into.selector.selects(&record.path) {
                continue;
            }
            if record.skipped {
                hashes[index] = record.listed;
                continue;
            }
            let Some(saved) = record.saved else { continue };
            if self.settings.mode() == SubscriptionMode::Collect || saved.expired {
                // Such a file may rightly be gone from the destination. Having saved it is enough.
                hashes[index] = record.listed.and(Some(saved.version.hash));
            } else {
                indexes.push(index);
                to_inspect.push(FileToInspect {
                    path: record.path.clone(),
                    saved,
                    must_read: self.reads_all || self.suspects.contains(&record.path),
                });
            }
        }
        for (index, hash) in indexes.into_iter().zip(self.sink.inspect(to_inspect).await) {
            hashes[index] = hash;
        }
        hashes
    }

    /// Lists these buckets, and handles the files that are missing or different. Returns the listed
    /// paths, or `None` if the producer says that its listing is not complete.
    async fn compare_listed(
        self,
        offset: &JournalOffset,
        buckets: &BTreeSet<u8>,
        tally: &mut FileTally,
    ) -> Result<Option<ListedPaths>> {
        let FileFeedSettings { share, into, .. } = self.settings;
        let mut list = ListRequest {
            after: Some(JournalOffset {
                seq: 0,
                listing_start_seq: offset.seq,
                ..offset.clone()
            }),
            buckets: Some(buckets.clone()),
            growing: Some(into.growing),
            ..ListRequest::new(share.share.clone(), into.selector.filter().clone())
        };
        let mut listed = ListedPaths::default();
        loop {
            let page = self.source.page(&list, &offset.epoch).await?;
            for item in &page.items.valid {
                listed.insert(&item.path);
            }
            let differences = self.compare_items(offset, page.items.valid).await?;
            self.count_and_repair(offset, differences, tally).await?;
            self.source
                .show_progress("comparing", page.next.seq, page.head);
            if !page.has_more {
                return Ok(page.scan_complete.then_some(listed));
            }
            list.after = Some(page.next);
        }
    }

    async fn compare_items(
        self,
        offset: &JournalOffset,
        mut items: Vec<Item>,
    ) -> Result<Vec<FileDifference>> {
        items.retain(|item| item.seq <= offset.seq);
        let records = self
            .state
            .records
            .get(items.iter().map(|item| &item.path))
            .await?;
        items.retain(|item| {
            let is_unwanted =
                !self.settings.into.growing && item.put().is_some_and(|put| put.growing);
            let record = records.get(&item.path);
            !is_unwanted && !record.is_some_and(|record| has_changed_after(record, offset))
        });
        let records = Vec::from_iter(records.into_values());
        let hashes = self.delivered_hashes(&records).await;
        let delivered: HashMap<_, _> = records
            .iter()
            .map(|record| &record.path)
            .zip(hashes)
            .collect();
        let mut differences = Vec::new();
        for item in items {
            let Some(version) = item.version() else {
                continue;
            };
            match delivered.get(&item.path).copied().flatten() {
                None => differences.push((item, DifferenceKind::Missing)),
                Some(hash) if hash != version.hash => {
                    differences.push((item, DifferenceKind::Different))
                }
                Some(_) => {}
            }
        }
        self.without_busy(differences, &records).await
    }

    /// Handles the files in these buckets that the mirror has saved and the producer has not
    /// listed.
    async fn find_extra(
        self,
        offset: &JournalOffset,
        buckets: &BTreeSet<u8>,
        listed: &ListedPaths,
        tally: &mut FileTally,
    ) -> Result<()> {
        let removal = Self {
            repair: self.repair && self.may_delete(tally.files).await?,
            ..self
        };
        let is_extra = |record: &&FileRecord| {
            record.saved.is_some_and(|saved| !saved.expired)
                && buckets.contains(&DigestBuckets::bucket_of(&record.path))
                && !listed.contains(&record.path)
                && self.settings.into.selector.selects(&record.path)
                && !has_changed_after(record, offset)
        };
        let mut after = None;
        loop {
            let records = self.state.records.page(after.as_ref()).await?;
            let Some(last) = records.last() else {
                return Ok(());
            };
            after = Some(last.path.clone());
            let extra = records
                .iter()
                .filter(is_extra)
                .map(|record| (record.removal(offset.seq), DifferenceKind::Extra))
                .collect();
            let extra = self.without_busy(extra, &records).await?;
            removal.count_and_repair(offset, extra, tally).await?;
        }
    }

    /// Nothing is deleted while the producer has no files at all. Most of a mirror is deleted only
    /// on an operator's request.
    async fn may_delete(self, files_at_source: u64) -> Result<bool> {
        if files_at_source == 0 {
            return Ok(false);
        }
        if self.is_on_request() {
            return Ok(true);
        }
        let deletes_withheld = self.view.lock().checkpoint.deletes_withheld;
        Ok(!deletes_withheld && !self.state.records.are_mostly_unlisted().await?)
    }

    /// Leaves out the files that the feed has changed since `records` were read. Unless a user has
    /// requested the verification, it also leaves out those that the feed is still trying to save,
    /// since `towpath status` shows them anyway.
    async fn without_busy(
        self,
        mut differences: Vec<FileDifference>,
        records: &[FileRecord],
    ) -> Result<Vec<FileDifference>> {
        if differences.is_empty() {
            return Ok(differences);
        }
        // The jobs are read before the records, so a job that ends in between shows in its record.
        let keys = Vec::from_iter(differences.iter().map(|(item, _)| item.path.to_key()));
        let jobs = self.state.downloads.with_keys(keys).await?;
        let being_saved: HashSet<_> = jobs
            .iter()
            .filter(|job| !job.parked && !self.is_on_request())
            .map(|job| job.payload.path())
            .collect();
        let current = self
            .state
            .records
            .get(differences.iter().map(|(item, _)| &item.path))
            .await?;
        let earlier: HashMap<_, _> = records
            .iter()
            .map(|record| (&record.path, record))
            .collect();
        differences.retain(|(Item { path, .. }, _)| {
            !being_saved.contains(path) && current.get(path) == earlier.get(path).copied()
        });
        Ok(differences)
    }

    /// A repair is the run loop's work. This waits until the loop has accepted it.
    async fn count_and_repair(
        self,
        offset: &JournalOffset,
        differences: Vec<FileDifference>,
        tally: &mut FileTally,
    ) -> Result<()> {
        tally.found += differences.len() as u64;
        tally
            .differences
            .add(differences.iter().map(|(item, kind)| Difference {
                subject: DifferenceSubject::File(item.path.clone()),
                kind: *kind,
            }));
        if !self.repair || differences.is_empty() {
            return Ok(());
        }
        let (accepted, confirmation) = oneshot::channel();
        let repair = FileFeedInput::Repair {
            epoch: offset.epoch.clone(),
            items: differences.into_iter().map(|(item, _)| item).collect(),
            accepted,
        };
        self.source.inbox.send(repair).await;
        confirmation.await.with_context(subscription_restarted)
    }
}

fn has_changed_after(record: &FileRecord, offset: &JournalOffset) -> bool {
    record.epoch == offset.epoch && record.seq > offset.seq
}
