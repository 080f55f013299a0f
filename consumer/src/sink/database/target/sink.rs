//! [`DatabaseSink`]: the [`RowSink`] for a database, and what it can do beyond that trait.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use towpath_runtime::time::Instant;
use towpath_sql::Database;
use towpath_sql::message::section::{ComparisonReason, TableSection};
use towpath_wire::StreamOffset;
use towpath_wire::command::Difference;

use super::checkpoint::FeedCheckpoint;
use super::decode::SectionDecoder;
use super::mapped::MappedTable;
use super::open::open_tables;
use super::progress::{PendingComparison, TableProgress};
use super::repair::ConcurrentWrites;
use super::settings::TargetSettings;
use super::suspects::ExtraRow;
use super::tables::FollowedTables;
use super::transaction::WholeTransaction;
use super::{apply, notes, repair, storage_watch};
use crate::sink::database::pool::TargetConnector;
use crate::sink::database::rollup::{self, RollupReview};
use crate::sink::row_sink::{
    AppliedEdits, BeforeCommit, EditsOrigin, RowAction, RowEdits, RowId, RowRefusal, RowSink,
    TransactionSpill,
};

/// After this many rows that were all new, the next are inserted without a lookup. It is high
/// because a wrong guess leaves an error in the server's log.
const APPEND_THRESHOLD: u64 = 10_000;

/// One feed's tables in a database, and its checkpoint there.
///
/// It holds no connection between calls, and takes one from its pool for each.
pub(crate) struct DatabaseSink {
    connector: Arc<TargetConnector>,
    tables: FollowedTables,
    /// The checkpoint as it was last committed.
    checkpoint: FeedCheckpoint,
    /// The folder for temporary files.
    folder: PathBuf,
    /// How many rows were added since a write last met a stored row, or refused one.
    appended: u64,
}

#[async_trait]
impl RowSink for DatabaseSink {
    fn offset(&self) -> &StreamOffset {
        &self.checkpoint.offset
    }

    fn next_load(&self) -> Option<(String, Option<String>)> {
        let (table, progress) = self.progress().find(|(_, progress)| progress.is_loading)?;
        Some((table.name().to_owned(), progress.bookmark.clone()))
    }

    fn table_names(&self) -> Vec<&str> {
        self.tables().iter().map(|table| table.name()).collect()
    }

    fn is_ready_for(&self, tables: &[u8]) -> Result<bool> {
        Ok(self.tables.were_offered(&TableSection::parse(tables)?))
    }

    fn decode(&self, edits: &mut RowEdits, tables: &[u8], seq: u64) -> Result<()> {
        self.decoder().decode(edits, tables, seq)
    }

    fn unmapped(&self, edits: &RowEdits) -> Vec<RowRefusal> {
        self.tables.unmapped(edits).collect()
    }

    async fn apply(
        &mut self,
        edits: &RowEdits,
        origin: EditsOrigin<'_>,
        before_commit: BeforeCommit<'_>,
    ) -> Result<AppliedEdits> {
        let no_spill = TransactionSpill::default();
        let transaction = WholeTransaction {
            decoder: self.decoder(),
            spilled: origin.spill().unwrap_or(&no_spill),
            last: edits,
        };
        let assumes_new = self.appended >= APPEND_THRESHOLD;
        let mut connection = self.connector.connect().await?;
        let db = &mut connection.db;
        let committed = apply::commit(
            db,
            &transaction,
            &origin,
            &self.folder,
            assumes_new,
            before_commit,
        )
        .await?;
        connection.release();
        if committed.has_only_added() {
            self.appended += committed.outcome.added;
        } else {
            self.appended = 0;
        }
        self.checkpoint = committed.checkpoint;
        Ok(committed.applied)
    }

    /// Every table is compared after this, or loaded if it is empty.
    async fn reset(&mut self, offset: &StreamOffset) -> Result<()> {
        let mut connection = self.connector.connect().await?;
        let mut next = self.checkpoint.clone();
        next.offset = offset.clone();
        for table in &self.tables.mapped {
            let progress = next.tables.entry(table.name().to_owned()).or_default();
            table.schedule_resync(&mut connection.db, progress).await?;
        }
        self.checkpoint.advance(&mut connection.db, next).await?;
        connection.release();
        Ok(())
    }

    async fn check_offset(&self) -> Result<()> {
        let mut connection = self.connector.connect().await?;
        self.checkpoint.check(&mut connection.db).await?;
        connection.release();
        Ok(())
    }

    /// This also schedules a comparison of each table that was emptied or restored.
    async fn review(&mut self) -> Result<Duration> {
        let mut connection = self.connector.connect().await?;
        let db = &mut connection.db;
        let began = Instant::now();
        let other_targets = self.checkpoint.other_feeds(db).await?.targets;
        self.tables.require_unaltered(db, &other_targets).await?;
        storage_watch::check(db, &self.tables, &mut self.checkpoint).await?;
        connection.release();
        Ok(began.elapsed())
    }

    fn database(&self) -> Option<&DatabaseSink> {
        Some(self)
    }

    fn database_mut(&mut self) -> Option<&mut DatabaseSink> {
        Some(self)
    }
}

/// Opening, and the state of the tables.
impl DatabaseSink {
    /// Creates or alters the target tables for `tables`, which is the source's description of its
    /// tables at `offset`. A new feed starts at that offset.
    pub(crate) async fn open(
        connector: Arc<TargetConnector>,
        settings: TargetSettings<'_>,
        tables: &[u8],
        offset: &StreamOffset,
    ) -> Result<Self> {
        let _preparing = connector.pool.preparing.lock().await;
        let mut connection = connector.connect().await?;
        let db = &mut connection.db;
        let offered = TableSection::parse(tables)?;
        let (tables, mut checkpoint) = open_tables(db, &settings, offered, offset).await?;
        storage_watch::check(db, &tables, &mut checkpoint).await?;
        connection.release();
        Ok(Self {
            connector: connector.clone(),
            tables,
            checkpoint,
            folder: settings.folder.to_owned(),
            appended: 0,
        })
    }

    /// The tables that are followed, with parents before their children.
    pub(crate) fn tables(&self) -> &[Arc<MappedTable>] {
        &self.tables.mapped
    }

    /// Notes for the operator. None of them means that rows fail to arrive.
    pub(crate) fn notes(&self) -> Vec<String> {
        notes::for_tables(self.progress())
    }

    fn decoder(&self) -> SectionDecoder<'_> {
        SectionDecoder {
            tables: &self.tables,
            checkpoint: &self.checkpoint,
        }
    }

    /// How many commits of [`EditsOrigin::Comparison`] there have been.
    pub(crate) fn compared_writes(&self) -> u64 {
        self.checkpoint.compared_writes
    }

    /// Whether the first load of some table has ended.
    pub(crate) fn has_loaded_table(&self) -> bool {
        self.progress().any(|(_, progress)| !progress.is_loading)
    }

    /// Moves to a later offset without applying the batches up to it. Every table whose first load
    /// has begun is then compared.
    pub(crate) async fn skip_to(&mut self, offset: &StreamOffset) -> Result<()> {
        let mut next = self.checkpoint.clone();
        next.offset = offset.clone();
        for progress in next.tables.values_mut() {
            if !progress.awaits_first_page() {
                progress.request_comparison(ComparisonReason::Unexplained);
            }
        }
        let mut connection = self.connector.connect().await?;
        self.checkpoint.advance(&mut connection.db, next).await?;
        connection.release();
        Ok(())
    }

    fn progress(&self) -> impl Iterator<Item = (&Arc<MappedTable>, &TableProgress)> + Clone {
        self.tables()
            .iter()
            .filter_map(|table| Some((table, self.checkpoint.tables.get(table.name())?)))
    }

    /// Changes one table's progress, and stores the checkpoint if that has made a difference.
    async fn change_progress(
        &mut self,
        db: &mut Database,
        table: &str,
        change: impl FnOnce(&mut TableProgress),
    ) -> Result<()> {
        let mut next = self.checkpoint.clone();
        if let Some(progress) = next.tables.get_mut(table) {
            change(progress);
        }
        if next != self.checkpoint {
            self.checkpoint.advance(db, next).await?;
        }
        Ok(())
    }
}

/// Comparisons and repairs.
impl DatabaseSink {
    /// The tables that must be compared with their source.
    pub(crate) fn pending_comparisons(&self) -> Vec<PendingComparison> {
        self.progress()
            .filter(|(_, progress)| progress.comparison_requests > 0)
            .map(|(table, progress)| PendingComparison {
                table: table.name().to_owned(),
                requests: progress.comparison_requests,
                is_deliberate: progress.is_deliberate,
            })
            .collect()
    }

    /// The tables in which the last comparison has left differences, each with their number.
    pub(crate) fn differing(&self) -> BTreeMap<String, u64> {
        self.progress()
            .filter(|(_, progress)| progress.differing > 0)
            .map(|(table, progress)| (table.name().to_owned(), progress.differing))
            .collect()
    }

    /// Records the end of a comparison.
    ///
    /// `requests` is the table's [`PendingComparison::requests`] from when it began. `remaining` is
    /// how many differences it has left, and `has_extra` whether some of those are rows that only
    /// the target has.
    pub(crate) async fn finish_comparison(
        &mut self,
        db: &mut Database,
        table: &str,
        requests: u32,
        remaining: u64,
        has_extra: bool,
    ) -> Result<()> {
        let record = |progress: &mut TableProgress| {
            if progress.comparison_requests == requests {
                progress.comparison_requests = 0;
            }
            progress.differing = remaining;
            progress.withholds_deletes &= has_extra;
        };
        self.change_progress(db, table, record).await
    }

    /// Whether a row can still be requested: its table is followed, and its key fits the source's
    /// key columns.
    pub(crate) fn can_request(&self, row: &RowId) -> bool {
        self.tables.has_valid_key(row)
    }

    /// Cancels the removals from all tables but these.
    pub(crate) fn limit_removals(&self, edits: &mut RowEdits, tables: &HashSet<&str>) {
        for edit in &mut edits.list {
            let table = self.tables()[edit.table].name();
            if matches!(edit.action, RowAction::Remove(_)) && !tables.contains(table) {
                edit.action = RowAction::Keep;
            }
        }
    }

    /// Whether the rows that only the target has must be kept, since they could be another
    /// writer's.
    pub(crate) async fn withholds_deletes(&self, table: &str) -> Result<bool> {
        let mapped = self.tables.named(table)?;
        let progress = self.checkpoint.tables.get(table);
        if progress.is_some_and(|progress| progress.withholds_deletes) || mapped.is_shared_again() {
            return Ok(true);
        }
        let scope = mapped.scope();
        let mut connection = self.connector.connect().await?;
        let has_other_writer = self
            .checkpoint
            .has_other_writer(&mut connection.db, &scope)
            .await?;
        connection.release();
        Ok(has_other_writer)
    }

    /// Adds the rows of these edits to those that were written during a comparison.
    pub(crate) fn record_writes(&self, edits: &RowEdits, touched: &mut ConcurrentWrites) {
        touched.add(&self.tables, edits);
    }

    /// By how many rows the writes during a comparison may have changed a table's count.
    pub(crate) fn count_tolerance(&self, table: &str, touched: &ConcurrentWrites) -> Result<u64> {
        Ok(touched.edit_count(self.tables.index_of(table)?))
    }

    /// Edits that remove these rows of a table, except those that were stored during the
    /// comparison.
    pub(crate) fn removal_edits(
        &self,
        table: &str,
        rows: Vec<ExtraRow>,
        touched: &ConcurrentWrites,
    ) -> Result<RowEdits> {
        repair::removals(&self.tables, table, rows, touched)
    }

    /// The differences that applying these edits of one table would fix. Nothing is written.
    pub(crate) async fn differences(
        &self,
        table: &str,
        edits: &RowEdits,
    ) -> Result<Vec<Difference>> {
        let mut connection = self.connector.connect().await?;
        let found = repair::differences(&mut connection.db, &self.tables, table, edits).await?;
        connection.release();
        Ok(found)
    }
}

/// Roll-ups.
impl DatabaseSink {
    /// Whether some roll-ups wait for [`Self::build_rollups`].
    pub(crate) fn has_pending_rollups(&self) -> bool {
        self.progress()
            .any(|(_, progress)| progress.has_pending_rollups)
    }

    /// Builds the roll-ups that are new, or were postponed during a load.
    pub(crate) async fn build_rollups(&mut self) -> Result<()> {
        let connector = self.connector.clone();
        let mut connection = connector.connect().await?;
        let db = &mut connection.db;
        let pending: Vec<_> = self
            .progress()
            .filter(|(_, progress)| progress.has_pending_rollups)
            .map(|(table, _)| table.clone())
            .collect();
        for table in pending {
            for rollup in &table.rollups {
                rollup::rebuild(db, rollup, &table.plan).await?;
            }
            let finish = |progress: &mut TableProgress| progress.has_pending_rollups = false;
            self.change_progress(db, table.name(), finish).await?;
        }
        connection.release();
        Ok(())
    }

    /// Checks the next page of the table's roll-up with this index. Returns the totals that were
    /// wrong.
    pub(crate) async fn review_rollup(
        &self,
        table: &str,
        rollup: usize,
        review: &mut RollupReview,
    ) -> Result<Vec<Difference>> {
        let table = self.tables.named(table)?;
        let rollup = &table.rollups[rollup];
        let mut connection = self.connector.connect().await?;
        let wrong = review
            .next_page(&mut connection.db, rollup, &table.plan)
            .await?;
        connection.release();
        Ok(wrong)
    }
}
