//! Brings a feed's tables forward: by the stream, by pages of a first load, and by rows that are read again.
//!
//! What the source has read at a mark is written only while the feed stands at exactly that mark.
//! So nothing older can overwrite something newer. A round of the source is written whole, so no transaction shows in part.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use towpath_config::Mode;
use towpath_node::{crash, lock};
use towpath_sql::{
    Cell,
    source::MOST_KEYS,
    target::{ASKED_FOR, Altered, Applied, Edits, Order, Reached, RowId, Spill, Target, Touched},
};
use towpath_wire::{Extract, Mark, Overdue, RowSource, Want, cause};

use super::{RowFeed, inbox::BatchRun, receipts::PlannedWrite};

/// The most bytes of keys in one request.
const KEYS: usize = 512 << 10;
/// Rows that are read again to be written together take at most about so much memory.
const GATHERED: usize = 64 << 20;
/// A mirror's first load follows the stream for at most so many bytes before a page. A stream that needs more may never end.
const STREAM_FOR_A_PAGE: usize = 4 << 20;
/// How often it makes sure that the database still has its tables as they were, unless the reviews of all the subscription's
/// feeds would then take over a twentieth of the time.
const REVIEW_EVERY: Duration = Duration::from_secs(20);
/// The same while rows are refused, since somebody is likely to alter a table then.
const REVIEW_WHILE_REFUSING: Duration = Duration::from_secs(3);

type Answering = AbortOnDropHandle<Result<(Extract, Bytes)>>;

pub(super) struct RowWriter {
    pub(super) feed: Arc<RowFeed>,
    pub(super) target: Target,
    /// The page that has been asked for while the one before is written.
    ahead: Option<(Want, Answering)>,
    pub(super) touched: Weak<Mutex<Touched>>,
    /// Rows that were read again, while more are. The stream keeps them up to date.
    gathered: Option<Edits>,
    /// Its first load has left the stream behind, and does so from now on.
    has_skipped: bool,
    /// Some table was complete when it was opened. That is in use, so the stream is left behind only when it is overdue.
    is_in_use: bool,
    /// The tables have changed, so it must be opened anew.
    pub(super) is_outdated: bool,
    /// When the database was last reviewed, and how long that took.
    reviewed: (Instant, Duration),
    /// How many feeds the subscription had when it was opened.
    feeds: u32,
}

impl RowWriter {
    pub(super) async fn open(feed: &Arc<RowFeed>) -> Result<Self> {
        let (Extract { mark, .. }, tables) = feed.query_until_answered(Want::Tables).await?;
        let (common, subscription) = (&feed.session.common, feed.session.common.settings.id());
        let running = crate::feed::active_feeds(&common.node.store).await?;
        let order = Order {
            node: &common.node.name,
            subscription: &subscription,
            share: &feed.session.share,
            into: &feed.into,
            is_mirror: common.settings.mode == Mode::Mirror,
            born: feed.record.created_at,
            running: &running,
            folder: &common.node.state_dir,
        };
        let (_alone, mut lease) = (feed.pool.preparing.lock().await, feed.lease().await?);
        let target = Target::open(&mut lease.db, order, &tables, &mark).await?;
        lease.release();
        feed.recover_receipts(&target).await?;
        lock(&feed.view).must_ask = true;
        Ok(Self {
            feed: feed.clone(),
            is_in_use: target.has_loaded_table(),
            target,
            ahead: None,
            touched: Weak::new(),
            gathered: None,
            has_skipped: false,
            is_outdated: false,
            reviewed: (Instant::now(), Duration::ZERO),
            feeds: running
                .iter()
                .filter(|(whose, _)| *whose == subscription)
                .count()
                .max(1) as u32,
        })
    }

    pub(super) fn review_at(&self) -> Instant {
        let (at, took) = self.reviewed;
        let is_refusing = lock(&self.feed.view).has_refused;
        at + (took * 20 * self.feeds).max(if is_refusing {
            REVIEW_WHILE_REFUSING
        } else {
            REVIEW_EVERY
        })
    }

    /// Fails if the database has gone back to an earlier position, or its tables were altered.
    pub(super) async fn review_target(&mut self) -> Result<()> {
        self.check_position().await?;
        let mut lease = self.feed.lease().await?;
        let began = Instant::now();
        self.target.review(&mut lease.db).await?;
        lease.release();
        self.reviewed = (Instant::now(), began.elapsed());
        Ok(())
    }

    /// Fails if the database has gone back to an earlier position.
    pub(super) async fn check_position(&self) -> Result<()> {
        let mut lease = self.feed.lease().await?;
        self.target.check_position(&mut lease.db).await?;
        lease.release();
        Ok(())
    }

    /// Fails if the share has other tables or columns now.
    pub(super) async fn review_source(&mut self) -> Result<()> {
        let (_, tables) = self.feed.query_until_answered(Want::Tables).await?;
        if !self.target.is_ready_for(&tables)? {
            self.outdate();
            bail!(Altered::share());
        }
        Ok(())
    }

    /// Has the feed's task open another, whichever task has found that this one is no good.
    pub(super) fn outdate(&mut self) {
        self.is_outdated = true;
        self.feed.wake.notify_one();
    }

    /// Does the next thing. Returns whether there was one.
    pub(super) async fn step(&mut self) -> Result<bool> {
        ensure!(!self.is_outdated, Altered::share());
        if self.review_at() <= Instant::now() {
            self.review_target().await?;
        }
        let (feed, loading) = (self.feed.clone(), self.target.loading());
        feed.show(&self.target);
        lock(&feed.inbox).set_open(loading.is_none());
        match loading {
            Some((table, from)) => self.load(table, from).await?,
            None if self.target.is_unrolled() => {
                let mut lease = feed.lease().await?;
                self.target.roll_up(&mut lease.db).await?;
                lease.release();
            }
            None if feed.is_behind() => _ = self.advance(None, usize::MAX).await?,
            None => return Ok(false),
        }
        feed.show(&self.target);
        Ok(true)
    }

    /// Writes some of the rounds that follow the position. It gives up a round that has not ended after `budget` bytes.
    /// Returns how many it has read.
    async fn advance(&mut self, upto: Option<u64>, budget: usize) -> Result<usize> {
        let mut spill = Spill::default();
        let mut after = self.target.position().clone();
        let mut bytes = 0;
        while bytes <= budget
            && let Some(BatchRun {
                batches,
                offset: mark,
                is_partial,
                acks,
            }) = self.next_run(&after, !spill.is_empty(), upto).await?
        {
            let mut edits = Edits::default();
            for (seq, tables) in &batches {
                self.target.read(&mut edits, tables, *seq)?;
                bytes += tables.len();
            }
            if let Some(touched) = self.touched.upgrade() {
                self.target.note_touched(&edits, &mut lock(&touched));
            }
            self.gathered
                .iter_mut()
                .for_each(|gathered| gathered.update(&edits));
            if is_partial {
                self.target.spill(&mut spill, &batches, &edits)?;
                crash::point("rows-spilled");
            } else {
                drop(batches);
                self.write(&edits, Reached::Batch(&mark, &spill)).await?;
                crash::point("rows-committed");
            }
            // The journal keeps a part until the position has passed it.
            acks.into_iter().for_each(|ack| ack.done());
            if !is_partial {
                break;
            }
            after = mark;
        }
        Ok(bytes)
    }

    /// The batches that follow a mark, from the inbox or else from the producer. `is_within` says whether the mark lies within
    /// a round. `None` if there are none, or the journal does not go on from there.
    async fn next_run(
        &mut self,
        after: &Mark,
        is_within: bool,
        upto: Option<u64>,
    ) -> Result<Option<BatchRun>> {
        let feed = self.feed.clone();
        let waiting = lock(&feed.inbox).take(after, is_within, upto.unwrap_or(u64::MAX));
        if waiting.is_some() || (upto.is_none() && !is_within && !feed.is_behind()) {
            return Ok(waiting);
        }
        {
            let mut view = lock(&feed.view);
            (view.must_ask, view.is_asking) = (false, true);
        }
        let gap = lock(&feed.inbox).gap_ends();
        let upto = upto.into_iter().chain(gap).min();
        let (extract, tables) = feed
            .query_until_answered(Want::Changes {
                after: after.clone(),
                upto,
            })
            .await?;
        let batches = extract.batches(tables);
        let Extract {
            mark,
            reset,
            partial,
            ..
        } = extract;
        if gap.is_some() && mark == *after {
            // What waits is from a journal that is no more.
            lock(&feed.inbox).set_open(false);
        }
        if reset {
            tracing::warn!(
                "{}: the producer's journal does not go on from its position, so its tables are compared",
                feed.name()
            );
            let mut lease = feed.lease().await?;
            self.target.reset(&mut lease.db, &mark).await?;
            lease.release();
            // What was skipped may have changed the gathered rows, or told of new tables or columns.
            self.gathered = None;
            self.review_source().await?;
        }
        if reset || mark == *after {
            return Ok(None);
        }
        ensure!(
            mark.seq > after.seq,
            cause!(
                "impossible-position",
                "{node} answers with a position that cannot be",
                node = feed.session.share.source
            )
        );
        Ok(Some(BatchRun {
            batches,
            offset: mark,
            is_partial: partial,
            acks: Vec::new(),
        }))
    }

    /// Follows the stream to a mark, or leaves it behind once that has taken `budget` bytes. Returns false if that mark is not
    /// on its way.
    async fn reach(&mut self, mark: &Mark, budget: usize) -> Result<bool> {
        let mut spent = 0usize;
        while self.target.position() != mark {
            let before = self.target.position().clone();
            if spent >= budget && before.seq < mark.seq {
                self.skip_to(mark).await?;
                break;
            }
            spent += self
                .advance(Some(mark.seq), budget.saturating_sub(spent))
                .await?;
            if before.seq >= mark.seq || (*self.target.position() == before && spent < budget) {
                break;
            }
        }
        Ok(self.target.position() == mark)
    }

    async fn skip_to(&mut self, mark: &Mark) -> Result<()> {
        let feed = self.feed.clone();
        if !std::mem::replace(&mut self.has_skipped, true) {
            tracing::info!(
                "{}: the source changes faster than its first load goes on, so a comparison will follow that",
                feed.name()
            );
        }
        let mut lease = feed.lease().await?;
        self.target.skip_to(&mut lease.db, mark).await?;
        lease.release();
        Ok(())
    }

    async fn load(&mut self, table: String, from: Option<String>) -> Result<()> {
        let page = |from| Want::Page {
            table: table.clone(),
            from,
        };
        let (extract, tables) = match self
            .ahead
            .take()
            .filter(|(want, _)| *want == page(from.clone()))
        {
            Some((_, answer)) => answer.await??,
            None => self.feed.query_until_answered(page(from.clone())).await?,
        };
        self.ahead = extract.next.clone().map(|next| {
            let (feed, want) = (self.feed.clone(), page(Some(next)));
            (
                want.clone(),
                AbortOnDropHandle::new(tokio::spawn(async move {
                    feed.query_until_answered(want).await
                })),
            )
        });
        let budget = match self.feed.session.common.settings.mode {
            Mode::Mirror if self.has_skipped => 0,
            Mode::Mirror if self.is_in_use && lock(&self.feed.view).lag() < Overdue::LONG => {
                usize::MAX
            }
            Mode::Mirror => STREAM_FOR_A_PAGE,
            // No comparison could bring the rows that have come and gone.
            _ => usize::MAX,
        };
        if self.reach(&extract.mark, budget).await?
            && self.target.loading() == Some((table.clone(), from))
        {
            let mut edits = Edits::default();
            self.target.read(&mut edits, &tables, ASKED_FOR)?;
            drop(tables);
            self.write(&edits, Reached::Page(&table, extract.next))
                .await?;
            crash::point("page-committed");
        }
        Ok(())
    }

    /// What the source has for some of these keys, which are taken off the list. The feed then stands where they were read.
    pub(super) async fn reread(&mut self, table: &str, keys: &mut Vec<Cell>) -> Result<Edits> {
        let sizes = keys.iter().scan(0, |total, key| {
            *total += key.to_string().len();
            Some(*total)
        });
        let count = sizes
            .take(MOST_KEYS)
            .take_while(|total| *total < KEYS)
            .count()
            .max(1)
            .min(keys.len());
        loop {
            let (extract, tables) = self
                .feed
                .query_until_answered(Want::Keys {
                    table: table.to_owned(),
                    keys: keys[..count].to_vec(),
                })
                .await?;
            let is_there = self.reach(&extract.mark, usize::MAX).await?;
            self.feed.show(&self.target);
            if is_there {
                let mut edits = Edits::default();
                self.target.read(&mut edits, &tables, ASKED_FOR)?;
                let answered: HashSet<Cell> = self
                    .target
                    .rows(&edits)
                    .map(|(row, _)| row.key.into())
                    .collect();
                let (mut asked, rest) = (Vec::from_iter(keys.drain(..count)), std::mem::take(keys));
                asked.retain(|key| extract.next.is_some() && !answered.contains(key));
                ensure!(
                    asked.len() < count.max(1),
                    cause!(
                        "rows-not-asked-for",
                        "the source answers with rows that were not asked for"
                    )
                );
                *keys = [asked, rest].concat();
                return Ok(edits);
            }
        }
    }

    /// What the source has for as many of these rows as fit the memory, which are taken off the list. Tables are read in the
    /// order in which it names them. Rows that stand in each other's way can only be written together.
    pub(super) async fn gather(&mut self, rows: &mut Vec<RowId>) -> Result<Edits> {
        self.gathered = Some(Edits::default());
        let outcome = self.read_to_gather(rows).await;
        let gathered = self.gathered.take();
        outcome.and_then(|()| {
            gathered.with_context(|| {
                cause!(
                    "journal-began-anew",
                    "the producer's journal has begun anew meanwhile"
                )
            })
        })
    }

    async fn read_to_gather(&mut self, rows: &mut Vec<RowId>) -> Result<()> {
        let mut by_table: Vec<(String, Vec<Cell>)> = Vec::new();
        for row in rows.drain(..) {
            match by_table.iter_mut().find(|(table, _)| *table == row.table) {
                Some((_, keys)) => keys.push(row.key.into()),
                None => by_table.push((row.table, vec![row.key.into()])),
            }
        }
        let mut weight = 0;
        for (table, mut keys) in by_table {
            while !keys.is_empty() && weight < GATHERED {
                let edits = self.reread(&table, &mut keys).await?;
                weight += edits.weight();
                if let Some(gathered) = &mut self.gathered {
                    gathered.append(edits);
                }
            }
            let unread = keys
                .into_iter()
                .filter_map(|key| serde_json::from_value(key).ok());
            rows.extend(unread.map(|key| RowId {
                table: table.clone(),
                key,
            }));
        }
        Ok(())
    }

    /// Writes edits, parks what is refused, and sends receipts.
    pub(super) async fn write(&mut self, edits: &Edits, reached: Reached<'_>) -> Result<Applied> {
        let feed = self.feed.clone();
        let mut lease = feed.lease().await?;
        let spill = if let Reached::Batch(_, spill) = reached {
            Some(spill)
        } else {
            None
        };
        let write = PlannedWrite::new(&feed, &self.target, edits, &reached).await?;
        let before_commit = |applied| feed.prepare_commit(&write, applied);
        let applied = self
            .target
            .apply(&mut lease.db, edits, reached, before_commit)
            .await?;
        lease.release();
        crash::point("rows-unreceipted");
        feed.conclude(write.intent(&applied), &self.target).await?;
        feed.unpark(&self.target, spill, edits, &applied.refused, write.source)
            .await?;
        self.acknowledge(&applied);
        Ok(applied)
    }

    /// Writes rows that were refused before. Those that are refused again keep their jobs as they are.
    pub(super) async fn write_refused(&mut self, edits: &Edits) -> Result<Applied> {
        let feed = self.feed.clone();
        let mut lease = feed.lease().await?;
        let applied = self
            .target
            .apply(&mut lease.db, edits, Reached::Nothing, |_| async { Ok(()) })
            .await?;
        lease.release();
        feed.unpark(
            &self.target,
            None,
            edits,
            &applied.refused,
            RowSource::Reread,
        )
        .await?;
        self.acknowledge(&applied);
        Ok(applied)
    }

    fn acknowledge(&self, applied: &Applied) {
        self.feed.commits.fetch_add(1, Relaxed);
        self.feed.saved.fetch_add(applied.written, Relaxed);
        self.feed.show(&self.target);
    }
}
