//! Brings a feed's tables forward: by the stream, by pages of a first load, and by rows that are read again.
//!
//! What the source has read at a mark is written only while the feed stands at exactly that mark.
//! So nothing older can overwrite something newer.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, Weak, atomic::Ordering::Relaxed},
};

use anyhow::{Result, ensure};
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;
use towpath_config::Mode;
use towpath_node::{crash, lock};
use towpath_sql::{
    Cell,
    target::{Applied, Edits, Order, Reached, Target, Touched},
};
use towpath_wire::{Extract, Mark, Want};

use super::{Feed, inbox::Run};

/// The most bytes of keys in one request.
const KEYS: usize = 512 << 10;

type Answering = AbortOnDropHandle<Result<(Extract, Bytes)>>;

pub(super) struct Writer {
    pub(super) feed: Arc<Feed>,
    pub(super) target: Target,
    /// The page that has been asked for while the one before is written.
    ahead: Option<(Want, Answering)>,
    pub(super) touched: Weak<Mutex<Touched>>,
}

impl Writer {
    pub(super) async fn open(feed: &Arc<Feed>) -> Result<Self> {
        let (Extract { mark, .. }, tables) = feed.insist(Want::Tables).await?;
        let (common, subscription) = (&feed.line.common, feed.line.common.settings.id());
        let running = crate::feed::running(&common.node.store).await?;
        let order = Order {
            node: &common.node.name,
            subscription: &subscription,
            share: &feed.line.share,
            into: &feed.into,
            is_mirror: common.settings.mode == Mode::Mirror,
            born: feed.record.created_at,
            running: &running,
        };
        let (_alone, mut lease) = (feed.pool.preparing.lock().await, feed.lease().await?);
        let target = Target::open(&mut lease.db, order, &tables, &mark).await?;
        lease.release();
        lock(&feed.view).must_ask = true;
        Ok(Self { feed: feed.clone(), target, ahead: None, touched: Weak::new() })
    }

    /// Does the next thing. Returns whether there was one.
    pub(super) async fn step(&mut self) -> Result<bool> {
        let (feed, loading) = (self.feed.clone(), self.target.loading());
        feed.show(&self.target);
        lock(&feed.inbox).set_open(loading.is_none());
        match loading {
            Some((table, from)) => self.load(table, from).await?,
            None if self.target.is_unrolled() => {
                let mut lease = feed.lease().await?;
                self.target.roll_up(&mut lease.db, false).await?;
                lease.release();
            }
            None if feed.is_behind() => self.advance(None).await?,
            None => return Ok(false),
        }
        feed.show(&self.target);
        Ok(true)
    }

    /// Writes some of the batches that follow the position.
    async fn advance(&mut self, upto: Option<u64>) -> Result<()> {
        let (feed, after) = (self.feed.clone(), self.target.position().clone());
        let waiting = lock(&feed.inbox).take(&after, upto.unwrap_or(u64::MAX));
        let Run { batches, mark, acks } = match waiting {
            Some(run) => run,
            None if upto.is_none() && !feed.is_behind() => return Ok(()),
            None => {
                {
                    let mut view = lock(&feed.view);
                    (view.must_ask, view.is_asking) = (false, true);
                }
                let gap = lock(&feed.inbox).gap_ends();
                let upto = upto.into_iter().chain(gap).min();
                let (Extract { mark, reset, .. }, tables) =
                    feed.insist(Want::Changes { after: after.clone(), upto }).await?;
                if gap.is_some() && mark == after {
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
                }
                if *self.target.position() == mark {
                    return Ok(());
                }
                ensure!(
                    mark.seq > after.seq,
                    "{} answers with a position that cannot be",
                    feed.line.share.source
                );
                Run { batches: vec![(mark.seq, tables)], mark, acks: Vec::new() }
            }
        };
        let mut edits = Edits::default();
        batches.into_iter().try_for_each(|(seq, tables)| self.target.read(&mut edits, &tables, seq))?;
        if let Some(touched) = self.touched.upgrade() {
            self.target.note_touched(&edits, &mut lock(&touched));
        }
        self.write(&edits, Reached::Batch(&mark)).await?;
        crash::point("rows-committed");
        acks.into_iter().for_each(|ack| ack.done());
        Ok(())
    }

    /// Follows the stream to a mark. Returns false if that mark is not on its way.
    async fn reach(&mut self, mark: &Mark) -> Result<bool> {
        while self.target.position() != mark {
            let before = self.target.position().clone();
            self.advance(Some(mark.seq)).await?;
            if before.seq >= mark.seq || *self.target.position() == before {
                break;
            }
        }
        Ok(self.target.position() == mark)
    }

    async fn load(&mut self, table: String, from: Option<String>) -> Result<()> {
        let page = |from| Want::Page { table: table.clone(), from };
        let (extract, tables) = match self.ahead.take().filter(|(want, _)| *want == page(from.clone())) {
            Some((_, answer)) => answer.await??,
            None => self.feed.insist(page(from.clone())).await?,
        };
        self.ahead = extract.next.clone().map(|next| {
            let (feed, want) = (self.feed.clone(), page(Some(next)));
            (want.clone(), AbortOnDropHandle::new(tokio::spawn(async move { feed.insist(want).await })))
        });
        if self.reach(&extract.mark).await? && self.target.loading() == Some((table.clone(), from)) {
            let mut edits = Edits::default();
            self.target.read(&mut edits, &tables, u64::MAX)?;
            drop(tables);
            self.write(&edits, Reached::Page(&table, extract.next)).await?;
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
        let count = sizes.take_while(|total| *total < KEYS).count().max(1).min(keys.len());
        loop {
            let (extract, tables) = self
                .feed
                .insist(Want::Keys { table: table.to_owned(), keys: keys[..count].to_vec() })
                .await?;
            let is_there = self.reach(&extract.mark).await?;
            self.feed.show(&self.target);
            if is_there {
                let mut edits = Edits::default();
                self.target.read(&mut edits, &tables, u64::MAX)?;
                let answered: HashSet<Cell> =
                    self.target.rows(&edits).map(|(row, _)| row.key.into()).collect();
                let (mut asked, rest) = (Vec::from_iter(keys.drain(..count)), std::mem::take(keys));
                asked.retain(|key| extract.next.is_some() && !answered.contains(key));
                ensure!(asked.len() < count.max(1), "the source answers with rows that were not asked for");
                *keys = [asked, rest].concat();
                return Ok(edits);
            }
        }
    }

    /// Writes edits, parks what is refused, and sends receipts.
    pub(super) async fn write(&mut self, edits: &Edits, reached: Reached<'_>) -> Result<Applied> {
        let feed = self.feed.clone();
        let mut lease = feed.lease().await?;
        let applied = self.target.apply(&mut lease.db, edits, reached, |refused| feed.park(refused)).await?;
        lease.release();
        feed.unpark(&self.target, edits, &applied.refused).await?;
        self.acknowledge(&applied);
        Ok(applied)
    }

    pub(super) fn acknowledge(&self, applied: &Applied) {
        self.feed.commits.fetch_add(1, Relaxed);
        self.feed.saved.fetch_add(applied.written, Relaxed);
        self.feed.send_receipts(self.target.position(), applied);
        self.feed.show(&self.target);
    }
}
