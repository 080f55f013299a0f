//! Brings a feed's tables up to date: by the stream of batches, by the pages of a first load, and
//! by rows that are read again.
//!
//! What the source has read at an offset is written only while the target is at exactly that
//! offset. So nothing older can overwrite something newer. A *round* is the batches from one
//! snapshot of the source. It is written in one transaction, so no transaction shows in part.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use tokio_util::task::AbortOnDropHandle;
use towpath_config::SubscriptionMode;
use towpath_runtime::time::Instant;
use towpath_runtime::{crash, lock};
use towpath_sql::JsonCell;
use towpath_store::Batch;
use towpath_wire::{
    MAX_KEYS_PER_QUERY, OverdueItem, RowQuery, RowResult, RowSource, StreamOffset, cause,
};

use super::inbox::BatchRun;
use super::pool::TargetConnector;
use super::query::RowQueries;
use super::receipts::{PlannedWrite, RowReceipts};
use super::refused::RefusedRows;
use super::view::SharedRowView;
use crate::feed::session::ProducerSession;
use crate::sink::database::target::{
    AppliedEdits, ConcurrentWrites, DatabaseTarget, EditsOrigin, REQUESTED_ROWS_SEQ, RowEdits,
    RowId, TableAltered, TargetSettings, TransactionSpill,
};
use crate::state::feed_record::{FeedRecord, active_feeds};

/// The most bytes of keys in one query.
const MAX_KEY_BYTES: usize = 512 << 10;
/// Rows that are read again, to be written together, take at most about this much memory.
const MAX_GATHERED_BYTES: usize = 64 << 20;
/// Before each page, a mirror's first load follows the stream for at most this many bytes. A stream
/// that needs more may never let the load end.
const MAX_STREAM_BYTES_PER_PAGE: usize = 4 << 20;
/// How often the writer makes sure that the database still has its tables as they were.
const REVIEW_INTERVAL: Duration = Duration::from_secs(20);
/// The same while rows are refused, since somebody is likely to alter a table then.
const REVIEW_INTERVAL_WHILE_REFUSED: Duration = Duration::from_secs(3);
/// The reviews of all a subscription's feeds together take at most about a twentieth of the time.
const REVIEW_IDLE_FACTOR: u32 = 20;

/// A feed's writer, which the run loop and verifications take turns to use. It is `None` while the
/// tables are not ready.
pub(crate) type RowWriterSlot = tokio::sync::Mutex<Option<RowWriter>>;

/// What a writer works with. These outlive it, and serve its successor.
pub(crate) struct RowWriterParts {
    pub(crate) session: Arc<ProducerSession>,
    pub(crate) record: FeedRecord,
    pub(crate) view: Arc<SharedRowView>,
    pub(crate) queries: RowQueries,
    pub(crate) connector: Arc<TargetConnector>,
    pub(crate) receipts: RowReceipts,
    pub(crate) refused: Arc<RefusedRows>,
}

pub(crate) struct RowWriter {
    parts: Arc<RowWriterParts>,
    pub(crate) target: DatabaseTarget,
    /// The next page of the first load, which is requested while the one before it is written.
    prefetched: Option<PrefetchedPage>,
    /// While a comparison runs: where it collects the rows that the stream changes.
    pub(crate) touched: Weak<Mutex<ConcurrentWrites>>,
    /// During [`Self::gather`]: the rows so far, which the stream keeps up to date.
    gathered: Option<RowEdits>,
    /// The first load has skipped part of the stream, and does so from now on.
    has_skipped: bool,
    /// Some table was complete when the writer was opened, and so may have readers. The stream is
    /// then skipped only when it is overdue.
    is_in_use: bool,
    /// The tables have changed, so a new writer must be opened.
    pub(crate) is_outdated: bool,
    reviewed_at: Instant,
    review_duration: Duration,
    /// How many feeds the subscription had when the writer was opened.
    feed_count: u32,
}

struct PrefetchedPage {
    query: RowQuery,
    answer: AbortOnDropHandle<Result<(RowResult, Bytes)>>,
}

impl RowWriter {
    /// Learns the source's tables, prepares the target's, and recovers the last write's receipts.
    pub(crate) async fn open(parts: Arc<RowWriterParts>) -> Result<Self> {
        let RowWriterParts {
            session, connector, ..
        } = &*parts;
        let (description, tables) = parts.queries.query_until_answered(RowQuery::Tables).await?;
        let subscription = session.subscription.id();
        let running = active_feeds(&session.node.store).await?;
        let order = TargetSettings {
            node: &session.node.name,
            subscription: &subscription,
            share: &session.share,
            into: &connector.settings,
            is_mirror: session.subscription.mode == SubscriptionMode::Mirror,
            state_created_at: parts.record.created_at,
            running: &running,
            folder: &session.node.state_dir,
        };
        let _preparing = connector.pool.preparing.lock().await;
        let mut connection = connector.connect().await?;
        let target =
            DatabaseTarget::open(&mut connection.db, order, &tables, &description.offset).await?;
        connection.release();
        parts.receipts.recover(&target).await?;
        parts.view.lock().must_query = true;
        let feed_count = running
            .iter()
            .filter(|(owner, _)| *owner == subscription)
            .count();
        Ok(Self {
            parts: parts.clone(),
            is_in_use: target.has_loaded_table(),
            target,
            prefetched: None,
            touched: Weak::new(),
            gathered: None,
            has_skipped: false,
            is_outdated: false,
            reviewed_at: Instant::now(),
            review_duration: Duration::ZERO,
            feed_count: feed_count.max(1) as u32,
        })
    }

    /// Does the next piece of work. Returns whether there was any.
    pub(crate) async fn step(&mut self) -> Result<bool> {
        ensure!(!self.is_outdated, TableAltered::share());
        if self.review_at() <= Instant::now() {
            self.review_target().await?;
        }
        let loading = self.target.next_load();
        self.update_view();
        self.parts.view.inbox().set_open(loading.is_none());
        if let Some((table, from)) = loading {
            self.load_page(table, from).await?;
        } else if self.target.has_pending_rollups() {
            let mut connection = self.parts.connector.connect().await?;
            self.target.build_rollups(&mut connection.db).await?;
            connection.release();
        } else if self.parts.view.is_behind() {
            self.advance(None, usize::MAX).await?;
        } else {
            return Ok(false);
        }
        self.update_view();
        Ok(true)
    }

    pub(crate) fn update_view(&self) {
        self.parts.view.update_from(&self.target);
    }

    /// Whether this is the writer that the comparison with these `touched` rows began with.
    pub(crate) fn reports_to(&self, touched: &Arc<Mutex<ConcurrentWrites>>) -> bool {
        self.touched.ptr_eq(&Arc::downgrade(touched))
    }

    /// Makes the run loop open a new writer, whichever task has found that this one is outdated.
    pub(crate) fn mark_outdated(&mut self) {
        self.is_outdated = true;
        self.parts.view.work_available.notify_one();
    }

    /// When [`Self::review_target`] is next due.
    pub(crate) fn review_at(&self) -> Instant {
        let interval = if self.parts.view.lock().has_refused {
            REVIEW_INTERVAL_WHILE_REFUSED
        } else {
            REVIEW_INTERVAL
        };
        let cooldown = self.review_duration * REVIEW_IDLE_FACTOR * self.feed_count;
        self.reviewed_at + interval.max(cooldown)
    }

    /// Fails if the database has gone back to an earlier offset, or if its tables were altered.
    pub(crate) async fn review_target(&mut self) -> Result<()> {
        self.check_offset().await?;
        let mut connection = self.parts.connector.connect().await?;
        let began = Instant::now();
        self.target.check_tables(&mut connection.db).await?;
        connection.release();
        self.reviewed_at = Instant::now();
        self.review_duration = began.elapsed();
        Ok(())
    }

    /// Fails if the database has gone back to an earlier offset, as it does when it is restored.
    pub(crate) async fn check_offset(&self) -> Result<()> {
        let mut connection = self.parts.connector.connect().await?;
        self.target.check_offset(&mut connection.db).await?;
        connection.release();
        Ok(())
    }

    /// Fails if the share has other tables or columns now.
    pub(crate) async fn review_source(&mut self) -> Result<()> {
        let (_, tables) = self
            .parts
            .queries
            .query_until_answered(RowQuery::Tables)
            .await?;
        if !self.target.is_ready_for(&tables)? {
            self.mark_outdated();
            bail!(TableAltered::share());
        }
        Ok(())
    }

    /// Writes some of the rounds that follow the offset, and returns how many bytes it has read. It
    /// abandons a round that has not ended after `budget` bytes.
    async fn advance(&mut self, upto: Option<u64>, budget: usize) -> Result<usize> {
        // The earlier parts of a large round wait on disk until its last part has come.
        let mut spill = TransactionSpill::default();
        let mut after = self.target.offset().clone();
        let mut bytes = 0;
        while bytes <= budget {
            let Some(run) = self.next_run(&after, !spill.is_empty(), upto).await? else {
                break;
            };
            let edits = self.decode(&run.batches)?;
            bytes += run
                .batches
                .iter()
                .map(|(_, tables)| tables.len())
                .sum::<usize>();
            if run.is_partial {
                self.target.spill(&mut spill, &run.batches, &edits)?;
                crash::point("rows-spilled");
            } else {
                drop(run.batches);
                self.write(&edits, EditsOrigin::Batch(&run.offset, &spill))
                    .await?;
                crash::point("rows-committed");
            }
            // A spilled part is acknowledged too. The journal keeps it until the offset has passed
            // it.
            for ack in run.acks {
                ack.done();
            }
            if !run.is_partial {
                break;
            }
            after = run.offset;
        }
        Ok(bytes)
    }

    /// Decodes batches of the stream, and shows their rows to a running comparison or gathering.
    fn decode(&mut self, batches: &[(u64, Bytes)]) -> Result<RowEdits> {
        let mut edits = RowEdits::default();
        for (seq, tables) in batches {
            self.target.decode(&mut edits, tables, *seq)?;
        }
        if let Some(touched) = self.touched.upgrade() {
            self.target.record_writes(&edits, &mut lock(&touched));
        }
        if let Some(gathered) = &mut self.gathered {
            gathered.update(&edits);
        }
        Ok(edits)
    }

    /// The batches that follow an offset, from the inbox or else from the producer. `None` if there
    /// are none, or if the journal does not go on from there.
    async fn next_run(
        &mut self,
        after: &StreamOffset,
        is_mid_round: bool,
        upto: Option<u64>,
    ) -> Result<Option<BatchRun>> {
        let view = &self.parts.view;
        let waiting = view
            .inbox()
            .take(after, is_mid_round, upto.unwrap_or(u64::MAX));
        if waiting.is_some() {
            return Ok(waiting);
        }
        if upto.is_none() && !is_mid_round && !view.is_behind() {
            return Ok(None);
        }
        self.query_changes(after, upto).await
    }

    async fn query_changes(
        &mut self,
        after: &StreamOffset,
        upto: Option<u64>,
    ) -> Result<Option<BatchRun>> {
        let RowWriterParts { view, queries, .. } = &*self.parts;
        {
            let mut view = view.lock();
            view.must_query = false;
            view.is_querying = true;
        }
        let gap_end = view.inbox().gap_end();
        let query = RowQuery::Changes {
            after: after.clone(),
            max_seq: upto.into_iter().chain(gap_end).min(),
        };
        let (result, tables) = queries.query_until_answered(query).await?;
        let batches = result.batches(tables);
        let has_nothing_new = result.offset == *after;
        if gap_end.is_some() && has_nothing_new {
            // The waiting notices are from a journal that no longer exists.
            view.inbox().set_open(false);
        }
        if result.reset {
            self.reset_to(&result.offset).await?;
            return Ok(None);
        }
        if has_nothing_new {
            return Ok(None);
        }
        ensure!(
            result.offset.seq > after.seq,
            self.parts.session.impossible_offset()
        );
        Ok(Some(BatchRun {
            batches,
            offset: result.offset,
            is_partial: result.partial,
            acks: Vec::new(),
        }))
    }

    /// Jumps to an offset that no batches lead to. That leaves all tables unconfirmed.
    async fn reset_to(&mut self, offset: &StreamOffset) -> Result<()> {
        tracing::warn!(
            "{}: the producer's journal does not go on from its position, so its tables are compared",
            self.parts.session.feed_name
        );
        let mut connection = self.parts.connector.connect().await?;
        self.target.reset(&mut connection.db, offset).await?;
        connection.release();
        // What was skipped may have changed the gathered rows, or brought new tables or columns.
        self.gathered = None;
        self.review_source().await
    }

    /// Follows the stream to `offset`, and skips the rest of the way once that has taken `budget`
    /// bytes. Returns false if the stream does not lead there.
    async fn reach(&mut self, offset: &StreamOffset, budget: usize) -> Result<bool> {
        let mut spent = 0usize;
        while self.target.offset() != offset {
            let before = self.target.offset().clone();
            if spent >= budget && before.seq < offset.seq {
                self.skip_to(offset).await?;
                break;
            }
            spent += self
                .advance(Some(offset.seq), budget.saturating_sub(spent))
                .await?;
            let is_stuck = *self.target.offset() == before && spent < budget;
            if before.seq >= offset.seq || is_stuck {
                break;
            }
        }
        Ok(self.target.offset() == offset)
    }

    async fn skip_to(&mut self, offset: &StreamOffset) -> Result<()> {
        if !self.has_skipped {
            self.has_skipped = true;
            tracing::info!(
                "{}: the source changes faster than its first load goes on, so a comparison will follow that",
                self.parts.session.feed_name
            );
        }
        let mut connection = self.parts.connector.connect().await?;
        self.target.skip_to(&mut connection.db, offset).await?;
        connection.release();
        Ok(())
    }

    /// Writes the next page of the first load, if the stream leads to the offset of that page.
    async fn load_page(&mut self, table: String, from: Option<String>) -> Result<()> {
        let page_from = |from| RowQuery::Page {
            table: table.clone(),
            from,
        };
        let query = page_from(from.clone());
        let (page, tables) = match self.prefetched.take().filter(|page| page.query == query) {
            Some(prefetched) => prefetched.answer.await??,
            None => self.parts.queries.query_until_answered(query).await?,
        };
        self.prefetched = page
            .next
            .clone()
            .map(|next| self.prefetch(page_from(Some(next))));
        let is_at_page = self.reach(&page.offset, self.stream_budget()).await?;
        if is_at_page && self.target.next_load() == Some((table.clone(), from)) {
            let mut edits = RowEdits::default();
            self.target
                .decode(&mut edits, &tables, REQUESTED_ROWS_SEQ)?;
            drop(tables);
            self.write(&edits, EditsOrigin::Page(&table, page.next))
                .await?;
            crash::point("page-committed");
        }
        Ok(())
    }

    fn prefetch(&self, query: RowQuery) -> PrefetchedPage {
        let queries = self.parts.queries.clone();
        let to_send = query.clone();
        let answer = tokio::spawn(async move { queries.query_until_answered(to_send).await });
        PrefetchedPage {
            query,
            answer: AbortOnDropHandle::new(answer),
        }
    }

    /// How many bytes of the stream the first load follows before a page, and then skips the rest.
    fn stream_budget(&self) -> usize {
        if self.parts.session.subscription.mode != SubscriptionMode::Mirror {
            // A collector never skips. No comparison could bring the rows that have come and gone.
            usize::MAX
        } else if self.has_skipped {
            0
        } else if self.is_in_use && self.parts.view.lock().lag() < OverdueItem::REPORT_DELAY {
            usize::MAX
        } else {
            MAX_STREAM_BYTES_PER_PAGE
        }
    }

    /// Follows the stream to the source's present state, by reading no rows of one of its tables.
    pub(crate) async fn catch_up_with_source(&mut self, table: &str) -> Result<()> {
        self.reread(table, &mut Vec::new()).await?;
        Ok(())
    }

    /// Reads what the source has for some of these keys, and takes those off the list. The target
    /// is then at the offset where they were read, so the edits may be written at once.
    pub(crate) async fn reread(
        &mut self,
        table: &str,
        keys: &mut Vec<JsonCell>,
    ) -> Result<RowEdits> {
        let count = keys_per_query(keys);
        let (result, tables) = loop {
            let query = RowQuery::Keys {
                table: table.to_owned(),
                keys: keys[..count].to_vec(),
            };
            let (result, tables) = self.parts.queries.query_until_answered(query).await?;
            let is_at_result = self.reach(&result.offset, usize::MAX).await?;
            self.update_view();
            if is_at_result {
                break (result, tables);
            }
        };
        let mut edits = RowEdits::default();
        self.target
            .decode(&mut edits, &tables, REQUESTED_ROWS_SEQ)?;
        let answered: HashSet<JsonCell> = self
            .target
            .rows(&edits)
            .map(|(row, _)| row.key.into())
            .collect();
        // If the result was cut short, the keys that it left out go back to the front of the list.
        let is_cut_short = result.next.is_some();
        let mut unanswered = Vec::from_iter(keys.drain(..count));
        unanswered.retain(|key| is_cut_short && !answered.contains(key));
        ensure!(
            unanswered.len() < count.max(1),
            cause!(
                "rows-not-asked-for",
                "the source answers with rows that were not asked for"
            )
        );
        keys.splice(..0, unanswered);
        Ok(edits)
    }

    /// Reads as many of these rows as fit in memory, and takes those off the list. Rows that block
    /// each other can only be written together. Tables are read in the order of their first rows.
    pub(crate) async fn gather(&mut self, rows: &mut Vec<RowId>) -> Result<RowEdits> {
        self.gathered = Some(RowEdits::default());
        let outcome = self.reread_into_gathered(rows).await;
        let gathered = self.gathered.take();
        outcome?;
        gathered.with_context(|| {
            cause!(
                "journal-began-anew",
                "the producer's journal has begun anew meanwhile"
            )
        })
    }

    async fn reread_into_gathered(&mut self, rows: &mut Vec<RowId>) -> Result<()> {
        let mut bytes = 0;
        for (table, mut keys) in group_by_table(std::mem::take(rows)) {
            while !keys.is_empty() && bytes < MAX_GATHERED_BYTES {
                let edits = self.reread(&table, &mut keys).await?;
                bytes += edits.memory_size();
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

    /// Writes edits in one transaction, keeps the refused rows as jobs, and sends the receipts.
    pub(crate) async fn write(
        &mut self,
        edits: &RowEdits,
        reached: EditsOrigin<'_>,
    ) -> Result<AppliedEdits> {
        let parts = &*self.parts;
        let mut connection = parts.connector.connect().await?;
        let spill = match reached {
            EditsOrigin::Batch(_, spill) => Some(spill),
            _ => None,
        };
        let write = PlannedWrite::new(&parts.refused.jobs, &self.target, edits, &reached).await?;
        let before_commit = |applied| commit_intent(parts, &write, applied);
        let applied = self
            .target
            .apply(&mut connection.db, edits, reached, before_commit)
            .await?;
        connection.release();
        crash::point("rows-unreceipted");
        parts
            .receipts
            .end_intent(write.intent(&applied), &self.target)
            .await?;
        parts
            .refused
            .end_written(&self.target, spill, edits, &applied.refused, write.source)
            .await?;
        self.count_commit(&applied);
        Ok(applied)
    }

    /// Writes rows that were refused before. Those that are refused again keep their jobs
    /// unchanged.
    pub(crate) async fn write_refused(&mut self, edits: &RowEdits) -> Result<AppliedEdits> {
        let mut connection = self.parts.connector.connect().await?;
        let applied = self
            .target
            .apply(&mut connection.db, edits, EditsOrigin::Repair, |_| async {
                Ok(())
            })
            .await?;
        connection.release();
        self.parts
            .refused
            .end_written(
                &self.target,
                None,
                edits,
                &applied.refused,
                RowSource::Reread,
            )
            .await?;
        self.count_commit(&applied);
        Ok(applied)
    }

    fn count_commit(&self, applied: &AppliedEdits) {
        self.parts.view.commits.fetch_add(1, Relaxed);
        self.parts
            .view
            .saved_rows
            .fetch_add(applied.written, Relaxed);
        self.update_view();
    }
}

/// Commits to the node's state what must be known before the target commits: the refused rows, and
/// the intent with the receipts of the others.
async fn commit_intent(
    parts: &RowWriterParts,
    write: &PlannedWrite,
    applied: AppliedEdits,
) -> Result<()> {
    let mut batch = Batch::default();
    parts
        .refused
        .add(&mut batch, write, &applied.refused)
        .await?;
    if let Some(intent) = write.intent(&applied) {
        batch.push(parts.record.set_intent(&intent)?);
    }
    parts.session.node.store.commit(batch).await?;
    crash::point("rows-written");
    Ok(())
}

/// How many of the first keys fit into one query. That is at least one, if there is one.
fn keys_per_query(keys: &[JsonCell]) -> usize {
    let running_sizes = keys.iter().scan(0, |total, key| {
        *total += key.to_string().len();
        Some(*total)
    });
    let fitting = running_sizes
        .take(MAX_KEYS_PER_QUERY)
        .take_while(|total| *total < MAX_KEY_BYTES)
        .count();
    fitting.max(1).min(keys.len())
}

fn group_by_table(rows: Vec<RowId>) -> Vec<(String, Vec<JsonCell>)> {
    let mut groups: Vec<(String, Vec<JsonCell>)> = Vec::new();
    for row in rows {
        match groups.iter_mut().find(|(table, _)| *table == row.table) {
            Some((_, keys)) => keys.push(row.key.into()),
            None => groups.push((row.table, vec![row.key.into()])),
        }
    }
    groups
}
