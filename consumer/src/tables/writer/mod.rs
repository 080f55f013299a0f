//! Brings a feed's tables up to date: by the stream of batches, by the pages of a first load, and
//! by rows that are read again.
//!
//! What the source has read at an offset is written only while the target is at exactly that
//! offset. So nothing older can overwrite something newer. A *round* is the batches from one
//! snapshot of the source. It is written in one transaction, so no transaction shows in part.
//!
//! [`RowWriter`] decides what comes next, and writes it into a [`RowSink`](crate::sink::row_sink).
//!
//! | Module | Job |
//! | --- | --- |
//! | [`parts`] | what a writer works with, and the choice of its sink |
//! | [`batches`] | gets the next batches, from the inbox or from the producer |
//! | [`first_load`] | reads pages ahead, and decides when a load may skip the stream |
//! | [`keys`] | divides the keys of rows that are read again into queries |
//! | [`commit`] | the order of effects in one write: intent, rows, receipts |
//! | [`reviews`] | when the writer checks that its destination is as it was |

mod batches;
mod commit;
mod first_load;
mod keys;
mod parts;
mod reviews;

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use towpath_runtime::time::Instant;
use towpath_runtime::{crash, lock};
use towpath_sql::JsonCell;
use towpath_wire::{RowQuery, StreamOffset, cause};

use self::batches::NextBatches;
use self::first_load::FirstLoadReader;
use self::keys::{group_by_table, keys_per_query};
pub(crate) use self::parts::RowWriterParts;
use self::reviews::ReviewSchedule;
use crate::sink::database::target::ConcurrentWrites;
use crate::sink::row_sink::{
    AppliedEdits, BoxedRowSink, EditsOrigin, REQUESTED_ROWS_SEQ, RowEdits, RowId, TableAltered,
    TransactionSpill,
};
use crate::state::feed_record::active_feeds;

/// Rows that are read again, to be written together, take at most about this much memory.
const MAX_GATHERED_BYTES: usize = 64 << 20;

/// A feed's writer, which the run loop and verifications take turns to use. It is `None` while the
/// tables are not ready.
pub(crate) type RowWriterSlot = tokio::sync::Mutex<Option<RowWriter>>;

pub(crate) struct RowWriter {
    parts: Arc<RowWriterParts>,
    pub(crate) target: BoxedRowSink,
    first_load: FirstLoadReader,
    reviews: ReviewSchedule,
    /// While a comparison runs: where it collects the rows that the stream changes.
    pub(crate) touched: Weak<Mutex<ConcurrentWrites>>,
    /// During [`Self::gather`]: the rows so far, which the stream keeps up to date.
    gathered: Option<RowEdits>,
    /// The tables have changed, so a new writer must be opened.
    pub(crate) is_outdated: bool,
}

impl RowWriter {
    /// Learns the source's tables, opens the sink for them, and recovers the last write's receipts.
    pub(crate) async fn open(parts: Arc<RowWriterParts>) -> Result<Self> {
        let session = &parts.session;
        let (description, tables) = parts.queries.query_until_answered(RowQuery::Tables).await?;
        let running = active_feeds(&session.node.store).await?;
        let target = parts
            .open_sink(&running, &tables, &description.offset)
            .await?;
        parts.receipts.recover(&*target).await?;
        parts.view.lock().must_query = true;
        let subscription = session.subscription.id();
        let feed_count = running
            .iter()
            .filter(|(owner, _)| *owner == subscription)
            .count();
        Ok(Self {
            first_load: FirstLoadReader::new(&*target, session.subscription.mode),
            reviews: ReviewSchedule::new(feed_count),
            parts,
            target,
            touched: Weak::new(),
            gathered: None,
            is_outdated: false,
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
            self.target.require_database_mut()?.build_rollups().await?;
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
        self.reviews.next_at(self.parts.view.lock().has_refused)
    }

    /// Fails if the destination has gone back to an earlier offset, or if its tables were altered.
    pub(crate) async fn review_target(&mut self) -> Result<()> {
        self.check_offset().await?;
        let took = self.target.review().await?;
        self.reviews.record(took);
        Ok(())
    }

    /// Fails if the destination has gone back to an earlier offset, as after a restore.
    pub(crate) async fn check_offset(&self) -> Result<()> {
        self.target.check_offset().await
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
            let is_mid_round = !spill.is_empty();
            let run = match batches::next(&self.parts, &after, is_mid_round, upto).await? {
                NextBatches::Run(run) => run,
                NextBatches::Gap(offset) => {
                    self.reset_to(&offset).await?;
                    break;
                }
                NextBatches::UpToDate => break,
            };
            let edits = self.decode(&run.batches)?;
            bytes += run
                .batches
                .iter()
                .map(|(_, tables)| tables.len())
                .sum::<usize>();
            if run.is_partial {
                let folder = &self.parts.session.node.state_dir;
                spill.add_part(folder, &run.batches, &edits, self.target.unmapped(&edits))?;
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
            self.target
                .require_database()?
                .record_writes(&edits, &mut lock(&touched));
        }
        if let Some(gathered) = &mut self.gathered {
            gathered.update(&edits);
        }
        Ok(edits)
    }

    /// Jumps to an offset that no batches lead to. That leaves all tables unconfirmed.
    async fn reset_to(&mut self, offset: &StreamOffset) -> Result<()> {
        tracing::warn!(
            "{}: the producer's journal does not go on from its position, so its tables are compared",
            self.parts.session.feed_name
        );
        self.target.reset(offset).await?;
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
        self.first_load.note_skip(&self.parts.session.feed_name);
        self.target.require_database_mut()?.skip_to(offset).await
    }

    /// Writes the next page of the first load, if the stream leads to the offset of that page.
    async fn load_page(&mut self, table: String, from: Option<String>) -> Result<()> {
        let queries = &self.parts.queries;
        let (page, tables) = self
            .first_load
            .read_page(queries, &table, from.clone())
            .await?;
        let lag = self.parts.view.lock().lag();
        let is_at_page = self
            .reach(&page.offset, self.first_load.stream_budget(lag))
            .await?;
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
            // The box keeps a comparison's future within the compiler's limit on nesting.
            let is_at_result = Box::pin(self.reach(&result.offset, usize::MAX)).await?;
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
        origin: EditsOrigin<'_>,
    ) -> Result<AppliedEdits> {
        let applied = commit::write(&self.parts, &mut *self.target, edits, origin).await?;
        self.count_commit(&applied);
        Ok(applied)
    }

    /// Writes rows that were refused before. Those that are refused again keep their jobs
    /// unchanged.
    pub(crate) async fn write_refused(&mut self, edits: &RowEdits) -> Result<AppliedEdits> {
        let applied = commit::write_refused(&self.parts, &mut *self.target, edits).await?;
        self.count_commit(&applied);
        Ok(applied)
    }

    fn count_commit(&self, applied: &AppliedEdits) {
        let view = &self.parts.view;
        view.commits.fetch_add(1, Relaxed);
        view.saved_rows.fetch_add(applied.written, Relaxed);
        self.update_view();
    }
}
