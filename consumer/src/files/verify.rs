//! Compares a feed's folder with its producer's journal, and mends what differs. By hand, it first has the
//! producer compare that journal with its disk.
//!
//! Both sides sum their files into buckets, and only the buckets that differ are listed.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use chrono::{SubsecRound, Utc};
use futures_util::StreamExt;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use towpath_config::Mode;
use towpath_disk::{Tree, hash_file};
use towpath_node::{blocking, commands::Replies, lock};
use towpath_store::{Job, now};
use towpath_wire::{
    Body, Buckets, Cause, Change, Digest, Digests, Epoch, Hash, Inspect, Inspection, Item, Kind,
    List, Position, RelPath, cause,
    command::{Checked, Difference, DifferenceKind, Reply, Step, Subject, Verification},
};

use super::{FileFeed, FileFeedInput, FileTask, records::FileRecord};
use crate::differences::{DifferenceSample, MAX_NAMED};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// The paths of about this many files are held in memory at once.
const MAX_PATHS_IN_MEMORY: u64 = 500_000;

impl FileFeed {
    pub(super) async fn verify_all(
        self: &Arc<Self>,
        repair: bool,
        replies: &Replies,
    ) -> Result<Verification> {
        self.verify(FileComparison {
            feed: self,
            reads_all: true,
            suspects: &[],
            repair,
            replies: Some(replies),
        })
        .await
    }

    pub(super) async fn verify_on_schedule(self: Arc<Self>) -> Result<()> {
        let Some(period) = self.common.settings.verify_every else {
            return Ok(());
        };
        let mut ticks = self.records.feed.verification_ticks(period).await?;
        while ticks.next().await.is_some() {
            self.verify_until_done(period.min(Duration::from_secs(300)))
                .await?;
        }
        Ok(())
    }

    /// Tries again after each `pause`, until it could be done.
    pub(super) async fn verify_until_done(self: &Arc<Self>, pause: Duration) -> Result<()> {
        // Damage that only a reading of the content has found must not pass for mended.
        let last = self
            .records
            .feed
            .verification()
            .await?
            .filter(|last| last.remaining > 0);
        let check = FileComparison {
            feed: self,
            reads_all: last
                .as_ref()
                .is_some_and(|last| last.remaining > MAX_NAMED as u64),
            suspects: last.as_ref().map_or(&[], |last| &last.differences),
            repair: self.common.settings.repair,
            replies: None,
        };
        while self.verify(check).await?.error.is_some() {
            sleep(pause).await;
        }
        Ok(())
    }

    async fn verify(&self, check: FileComparison<'_>) -> Result<Verification> {
        let _alone = self.verifying.lock().await;
        let checked = async {
            let is_by_hand = check.is_by_hand();
            let source = if is_by_hand {
                check.inspect_source().await?
            } else {
                Inspection::default()
            };
            let walks = is_by_hand && self.common.settings.mode == Mode::Mirror;
            let strays = if walks {
                check.feed.claim_strays().await?
            } else {
                None
            };
            anyhow::Ok((source, strays, check.run().await?))
        };
        let ((source, strays, tally), error) = match checked.await {
            Ok(found) => (found, None),
            Err(error) => (Default::default(), Some(error.into())),
        };
        let mut verification = Verification {
            subscription: self.common.settings.id(),
            share: self.share.clone(),
            at: Utc::now().trunc_subsecs(3),
            of: Kind::Files,
            compared: tally.files,
            found: tally.found,
            remaining: tally.remaining,
            uncaptured: 0,
            extra: Some(tally.differences.extra),
            differences: tally.differences.named,
            checked: match self.common.settings.mode {
                _ if self.into.group.is_some() => Checked::Group,
                Mode::Collect => Checked::Deliveries,
                Mode::Mirror => Checked::Contents,
            },
            notes: Vec::new(),
            error,
        };
        if tally.found > 0 {
            tracing::warn!(
                "{}: verification found {} different, and left {}",
                self.name(),
                tally.found,
                tally.remaining
            );
        }
        // A check that could not be made must not hide what the last real one found.
        if verification.error.is_none() && self.into.group.is_none() {
            self.records.feed.save_verification(&verification).await?;
        }
        // What the source holds back shows as lag for just as long as it does, so it is not stored.
        self.add_unannounced(&mut verification, source).await?;
        verification
            .notes
            .extend(strays.and_then(|strays| strays.note()));
        Ok(verification)
    }

    async fn add_unannounced(
        &self,
        verification: &mut Verification,
        source: Inspection,
    ) -> Result<()> {
        let Inspection {
            unannounced,
            mut paths,
            notes,
            further_notes,
            ..
        } = source;
        paths.truncate((MAX_NAMED - verification.differences.len()).min(unannounced as usize));
        let records = self.records.get(&paths).await?;
        verification.found = verification.found.saturating_add(unannounced);
        verification.remaining = verification.remaining.saturating_add(unannounced);
        verification
            .differences
            .extend(paths.into_iter().map(|path| {
                let is_saved = records
                    .get(&path)
                    .is_some_and(|record| record.saved.is_some());
                let kind = if is_saved {
                    DifferenceKind::Different
                } else {
                    DifferenceKind::Missing
                };
                Difference {
                    subject: Subject::File(path),
                    kind,
                }
            }));
        let notes = notes.into_iter().chain((further_notes > 0).then(|| {
            cause!(
                "more-not-named",
                "{count} more are not named",
                count = further_notes
            )
        }));
        let at_source = |note: Cause| {
            cause!(
                "at-node",
                "at {node}, {what}",
                node = self.share.source,
                what = note.on_one_line()
            )
        };
        verification.notes.extend(notes.map(at_source));
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct FileComparison<'a> {
    feed: &'a Arc<FileFeed>,
    /// Whether files are read even if their stamps are as they were.
    reads_all: bool,
    /// These are read in any case.
    suspects: &'a [Difference],
    repair: bool,
    replies: Option<&'a Replies>,
}

#[derive(Default)]
struct FileTally {
    files: u64,
    found: u64,
    remaining: u64,
    differences: DifferenceSample,
}

impl FileComparison<'_> {
    fn is_by_hand(self) -> bool {
        self.replies.is_some()
    }

    async fn run(self) -> Result<FileTally> {
        let mut tally = self.compare().await?;
        tally.remaining = match self.repair && tally.found > 0 {
            true => {
                Self {
                    reads_all: false,
                    repair: false,
                    ..self
                }
                .compare()
                .await?
                .found
            }
            false => tally.found,
        };
        Ok(tally)
    }

    async fn compare(self) -> Result<FileTally> {
        let feed = self.feed;
        feed.require_disk().await?;
        let position = self.catch_up().await?;
        self.await_downloads().await?;
        let outstanding = lock(&feed.view).outstanding;
        let ours = if outstanding.is_some() {
            Buckets::default()
        } else {
            self.sum().await?
        };
        let theirs = self.digests(None).await?;
        // No member knows what the others have, but the producer knows what the group has not finished.
        if let Some(found) = outstanding {
            return Ok(FileTally {
                files: theirs.files,
                found,
                ..FileTally::default()
            });
        }
        let differing = Vec::from_iter(ours.differing(&theirs.buckets));
        let mut tally = FileTally {
            files: theirs.files,
            ..FileTally::default()
        };
        for buckets in
            differing.chunks((MAX_PATHS_IN_MEMORY * 256 / theirs.files.max(1)).max(1) as usize)
        {
            self.compare_buckets(&position, buckets.iter().copied().collect(), &mut tally)
                .await?;
        }
        Ok(tally)
    }

    async fn digests(self, inspect: Option<Inspect>) -> Result<Digests> {
        let FileFeed {
            share,
            into,
            common,
            ..
        } = &**self.feed;
        let digest = Digest {
            share: share.share.clone(),
            filter: into.selector.filter().clone(),
            inspect,
        };
        match common
            .node
            .post
            .ask(&share.source, Body::Digest(digest), REQUEST_TIMEOUT)
            .await?
        {
            Body::Digests(digests) => Ok(digests),
            _ => bail!(cause!(
                "answer-not-digests",
                "{node} answers with something other than digests",
                node = share.source
            )),
        }
    }

    /// Has the producer read its folder, and announce what it had missed.
    async fn inspect_source(self) -> Result<Inspection> {
        // It fails sooner than a request would, if the producer is away.
        self.catch_up().await?;
        let request = Inspect {
            ticket: Epoch::random().to_string(),
            growing: self.feed.into.growing,
        };
        let began = Instant::now();
        loop {
            match self.digests(Some(request.clone())).await?.inspection {
                Some(inspection) if inspection.done => return Ok(inspection),
                Some(Inspection { read, .. }) => self.step("reading at the source", read, read),
                None => {
                    let note = cause!(
                        "only-journal-compared",
                        "only the journal was compared, as that release cannot read its disk for this"
                    );
                    return Ok(Inspection {
                        notes: vec![note],
                        ..Inspection::default()
                    });
                }
            }
            sleep((began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(2)))
                .await;
        }
    }

    async fn catch_up(self) -> Result<Position> {
        let (feed, (waiter, mut caught_up)) = (self.feed, oneshot::channel());
        if let Some(problem) = feed.common.node.post.bus().status().problem {
            bail!(problem);
        }
        feed.session.set_unanswered(None);
        feed.send(FileFeedInput::CatchUp(Some(waiter))).await;
        loop {
            if let Ok(position) =
                tokio::time::timeout(Duration::from_millis(250), &mut caught_up).await
            {
                return position.with_context(|| {
                    cause!(
                        "subscription-restarted",
                        "the subscription was restarted; try again"
                    )
                });
            }
            if let Some(why) = feed.session.unanswered() {
                bail!(why);
            }
        }
    }

    /// A file that is on its way is no difference, unless it fails.
    async fn await_downloads(self) -> Result<()> {
        let (began, mut total) = (now(), 0);
        loop {
            let backlog = self.feed.downloads.backlog().await?;
            if backlog.oldest_untried.is_none_or(|oldest| oldest > began) {
                return Ok(());
            }
            total = total.max(backlog.jobs);
            self.step("fetching", total - backlog.jobs, total);
            sleep(Duration::from_millis(100 + backlog.jobs / 100)).await;
        }
    }

    async fn sum(self) -> Result<Buckets> {
        let (mut buckets, mut after, mut done) = (Buckets::default(), None, 0);
        let total = self.feed.records.count().await?;
        while let records @ [.., last] = &self.feed.records.after(after.as_ref(), false).await?[..]
        {
            for few in records.chunks(50) {
                for (record, held) in few.iter().zip(self.held(few.to_vec()).await) {
                    held.inspect(|hash| buckets.add(&record.path, hash));
                }
                done += few.len() as u64;
                self.step("reading", done, total);
            }
            after = Some(last.path.clone());
        }
        Ok(buckets)
    }

    /// The content that the feed can vouch for at each record's path.
    async fn held(self, records: Vec<FileRecord>) -> Vec<Option<Hash>> {
        let (feed, reads_all) = (self.feed.clone(), self.reads_all);
        let suspects =
            HashSet::<RelPath>::from_iter(self.suspects.iter().filter_map(
                |one| match &one.subject {
                    Subject::File(path) => Some(path.clone()),
                    _ => None,
                },
            ));
        blocking(move || {
            let (settings, mut tree) = (&feed.common.settings, Tree::open(&feed.folder).ok());
            let held = |record: &FileRecord| match record.saved {
                _ if !feed.into.selector.selects(&record.path) => None,
                _ if record.skipped => record.listed,
                // Its owner may take files out of a collect folder, so having saved them is enough.
                saved if settings.mode == Mode::Collect => {
                    record.listed.and(saved).map(|saved| saved.version.hash)
                }
                Some(saved) if saved.expired => record.listed.map(|_| saved.version.hash),
                saved => {
                    let (saved, (file, stat)) =
                        (saved?, tree.as_mut()?.open_file(&record.path).ok()?);
                    match (stat.stamp, saved.stamp) {
                        (now, then)
                            if now == then && !reads_all && !suspects.contains(&record.path) =>
                        {
                            Some(saved.version.hash)
                        }
                        // No content has this hash, so the file counts as different.
                        (now, then) if (now.mtime, now.mode) != (then.mtime, then.mode) => {
                            Some(Hash::default())
                        }
                        _ => hash_file(&file, &stat).ok()?,
                    }
                }
            };
            records.iter().map(held).collect()
        })
        .await
    }

    /// Changes that follow `position` are left out: they came after the verification began.
    async fn compare_buckets(
        self,
        position: &Position,
        buckets: BTreeSet<u8>,
        tally: &mut FileTally,
    ) -> Result<()> {
        let feed = self.feed;
        let is_later =
            |record: &FileRecord| record.epoch == position.epoch && record.seq > position.seq;
        let (hasher, mut listed) = (RandomState::new(), HashSet::new());
        let mut list = List {
            after: Some(Position {
                seq: 0,
                began: position.seq,
                ..position.clone()
            }),
            buckets: Some(buckets.clone()),
            growing: Some(feed.into.growing),
            ..List::new(
                feed.share.share.clone(),
                feed.into.selector.filter().clone(),
            )
        };
        let whole = loop {
            let page = feed.list(&list, REQUEST_TIMEOUT).await?;
            if page.next.epoch != position.epoch {
                bail!(cause!(
                    "source-restarted",
                    "{node} restarted meanwhile; try again",
                    node = feed.share.source
                ));
            }
            listed.extend(
                page.items
                    .good
                    .iter()
                    .map(|item| hasher.hash_one(&item.path)),
            );
            let mut items: Vec<Item> = page
                .items
                .good
                .into_iter()
                .filter(|item| item.seq <= position.seq)
                .collect();
            let records = feed
                .records
                .get(items.iter().map(|item| &item.path))
                .await?;
            items.retain(|item| feed.into.growing || !item.put().is_some_and(|put| put.growing));
            items.retain(|item| !records.get(&item.path).is_some_and(is_later));
            let records: Vec<FileRecord> = records.into_values().collect();
            let held: HashMap<RelPath, _> = records
                .iter()
                .map(|record| record.path.clone())
                .zip(self.held(records.clone()).await)
                .collect();
            let differing = items.into_iter().filter_map(|item| {
                match (held.get(&item.path).copied().flatten(), item.version()?) {
                    (None, _) => Some((item, DifferenceKind::Missing)),
                    (Some(hash), version) => {
                        (hash != version.hash).then_some((item, DifferenceKind::Different))
                    }
                }
            });
            let differing = self.without_busy(differing.collect(), &records).await?;
            self.found(position, differing, tally).await?;
            self.step("comparing", page.next.seq, page.head);
            if !page.more {
                break page.whole;
            }
            list.after = Some(page.next);
        };

        // Most of a mirror goes only on an operator's word, and nothing while the producer has nothing at all.
        let is_spared = lock(&feed.view).checkpoint.spared;
        let trusted = tally.files > 0
            && (self.is_by_hand() || !(is_spared || feed.records.are_mostly_unlisted().await?));
        let mut after = None;
        while whole
            && feed.common.settings.mode == Mode::Mirror
            && let records @ [.., last] = &feed.records.after(after.as_ref(), false).await?[..]
        {
            let is_extra = |record: &&FileRecord| {
                record.saved.is_some_and(|saved| !saved.expired)
                    && buckets.contains(&Buckets::of(&record.path))
                    && !listed.contains(&hasher.hash_one(&record.path))
                    && feed.into.selector.selects(&record.path)
                    && !is_later(record)
            };
            let removal = |record: &FileRecord| Item {
                seq: position.seq,
                path: record.path.clone(),
                change: Change::Remove,
            };
            let extra = records
                .iter()
                .filter(is_extra)
                .map(|record| (removal(record), DifferenceKind::Extra));
            let extra = self.without_busy(extra.collect(), records).await?;
            Self {
                repair: self.repair && trusted,
                ..self
            }
            .found(position, extra, tally)
            .await?;
            after = Some(last.path.clone());
        }
        Ok(())
    }

    /// Leaves out the files that the feed has changed since these records of them were read. Unless a person is
    /// asking, it also leaves out those that it is still trying to save, since `status` tells of them anyway.
    async fn without_busy(
        self,
        mut differing: Vec<(Item, DifferenceKind)>,
        records: &[FileRecord],
    ) -> Result<Vec<(Item, DifferenceKind)>> {
        if differing.is_empty() {
            return Ok(differing);
        }
        // In this order, a job that ends meanwhile shows in its record.
        let jobs = self
            .feed
            .downloads
            .with_keys(differing.iter().map(|(item, _)| item.path.key()))
            .await?;
        let is_excused = |job: &&Job<FileTask>| !job.parked && !self.is_by_hand();
        let tried = HashSet::<&RelPath>::from_iter(
            jobs.iter()
                .filter(is_excused)
                .map(|job| &job.payload.item.path),
        );
        let now = self
            .feed
            .records
            .get(differing.iter().map(|(item, _)| &item.path))
            .await?;
        let before =
            HashMap::<_, _>::from_iter(records.iter().map(|record| (&record.path, record)));
        differing.retain(|(Item { path, .. }, _)| {
            !tried.contains(path) && now.get(path) == before.get(path).copied()
        });
        Ok(differing)
    }

    async fn found(
        self,
        position: &Position,
        differing: Vec<(Item, DifferenceKind)>,
        tally: &mut FileTally,
    ) -> Result<()> {
        tally.found += differing.len() as u64;
        let named = differing.iter().map(|(item, kind)| Difference {
            subject: Subject::File(item.path.clone()),
            kind: *kind,
        });
        tally.differences.add(named);
        if self.repair && !differing.is_empty() {
            let (items, (done, taken)) = (
                differing.into_iter().map(|(item, _)| item).collect(),
                oneshot::channel(),
            );
            self.feed
                .send(FileFeedInput::Repair(position.epoch.clone(), items, done))
                .await;
            taken.await.with_context(|| {
                cause!(
                    "subscription-restarted",
                    "the subscription was restarted; try again"
                )
            })?;
        }
        Ok(())
    }

    fn step(self, doing: &str, done: u64, total: u64) {
        if let Some(replies) = self.replies {
            replies.offer(Reply::Step(Step {
                doing: format!("{}: {doing}", self.feed.name()),
                done,
                total,
            }));
        }
    }
}
