//! The tables into which one feed saves one share. [`DatabaseTarget`] is all that a feed needs; start
//! there.
//!
//! - Opening: [`open`] takes the [`settings`] and has [`prepare`] create or alter each table, so
//!   that it can [`evolve`] with its source. The result is the set of [`tables`], each of which is
//!   [`mapped`].
//! - Writing: [`decode`] turns messages into edits, and [`spill`] holds those of a large
//!   transaction. [`apply`] commits them together with the [`checkpoint`], which has the
//!   [`progress`] of each table. It reports [`counts`] and each [`refusal`].
//! - Verifying: [`compare`] finds the [`suspects`], and [`repair`] makes edits of them.
//!   [`storage_watch`] notices a table that was emptied or restored.
//! - [`preflight`] is what `towpath check` does with a target.

mod apply;
mod checkpoint;
mod compare;
mod counts;
mod decode;
mod evolve;
mod mapped;
mod open;
mod preflight;
mod prepare;
mod progress;
mod refusal;
mod repair;
mod settings;
mod spill;
mod storage_watch;
mod suspects;
mod tables;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use towpath_sql::Database;
use towpath_sql::message::section::{ComparisonReason, TableSection};
use towpath_sql::table::TableName;
use towpath_wire::StreamOffset;
use towpath_wire::command::Difference;

use self::apply::CommittedWrite;
pub use self::apply::{AppliedEdits, EditsOrigin};
use self::checkpoint::FeedCheckpoint;
pub use self::compare::BucketComparison;
use self::decode::SectionDecoder;
pub use self::decode::{REQUESTED_ROWS_SEQ, TableAltered};
pub use self::mapped::MappedTable;
use self::open::open_tables;
pub use self::preflight::{CheckedSubscription, check};
use self::progress::TableProgress;
pub use self::refusal::{RowId, RowRefusal};
pub use self::repair::ConcurrentWrites;
pub use self::settings::TargetSettings;
pub use self::spill::TransactionSpill;
use self::spill::WholeTransaction;
pub use self::suspects::{ExtraRow, SuspectRow, SuspectRows};
use self::tables::FollowedTables;
pub use super::rollup::RollupReview;
pub use super::write::{BatchRowCounts, RowCount, RowEdits};
use crate::sink::database::rollup;
use crate::sink::database::write::{RowAction, TableRules};

/// After this many rows that were all new, the next are inserted without a lookup. It is high
/// because a wrong guess leaves an error in the server's log.
const APPEND_THRESHOLD: u64 = 10_000;

/// One feed's tables in a database, and its checkpoint there.
///
/// A target holds no connection. Each call is given one to the same database.
pub struct DatabaseTarget {
    tables: FollowedTables,
    /// The checkpoint as it was last committed.
    checkpoint: FeedCheckpoint,
    /// The folder for temporary files.
    folder: PathBuf,
    /// How many rows were added since a write last met a stored row, or refused one.
    appended: u64,
}

/// A table that must be compared with its source.
#[derive(Clone)]
pub struct PendingComparison {
    pub table: String,
    /// The state of the table's requests for a comparison. Give it back to [`DatabaseTarget::finish_comparison`].
    pub requests: u32,
    /// The rows that the source lacks were deleted there on purpose, however many they are.
    pub is_deliberate: bool,
}

/// Opening, and noticing changes of the tables.
impl DatabaseTarget {
    /// Creates or alters the target tables for `tables`, which is the source's description of its
    /// tables at `offset`. A new feed starts at that offset.
    pub async fn open(
        db: &mut Database,
        settings: TargetSettings<'_>,
        tables: &[u8],
        offset: &StreamOffset,
    ) -> Result<Self> {
        let offered = TableSection::parse(tables)?;
        let (tables, mut checkpoint) = open_tables(db, &settings, offered, offset).await?;
        storage_watch::check(db, &tables, &mut checkpoint).await?;
        Ok(Self {
            tables,
            checkpoint,
            folder: settings.folder.to_owned(),
            appended: 0,
        })
    }

    /// The tables that are followed, with parents before their children.
    pub fn tables(&self) -> &[Arc<MappedTable>] {
        &self.tables.mapped
    }

    /// Whether this description of the source's tables is the one that the target was opened for.
    pub fn is_ready_for(&self, tables: &[u8]) -> Result<bool> {
        Ok(self.tables.were_offered(&TableSection::parse(tables)?))
    }

    /// Fails with [`TableAltered`] if a target table has changed since the target was opened. Schedules
    /// a comparison of each table that was emptied or restored.
    pub async fn check_tables(&mut self, db: &mut Database) -> Result<()> {
        let other_targets = self.checkpoint.other_feeds(db).await?.targets;
        let subjects = Vec::from_iter(self.tables().iter().map(|table| table.subject()));
        let (rules, _) = TableRules::read(db, &subjects, &other_targets).await?;
        let altered = |table: &TableName| TableAltered(table.to_string().into());
        for (table, rules) in self.tables().iter().zip(rules) {
            ensure!(table.rules == rules, altered(&table.plan.target));
            for rollup in &table.rollups {
                let totals = &rollup.plan.target;
                ensure!(db.describe(totals).await? == rollup.table, altered(totals));
            }
        }
        storage_watch::check(db, &self.tables, &mut self.checkpoint).await
    }

    /// Notes for the operator. None of them means that rows fail to arrive.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (mapped, progress) in self.progress() {
            let table = &mapped.plan.target;
            for column in &progress.stale_columns {
                notes.push(format!(
                    "{table}.{column} is no longer written, and keeps its last values; drop it if they are not needed"
                ));
            }
        }
        for (mapped, progress) in self.progress() {
            if progress.has_lossy_keys {
                notes.push(format!(
                    "several keys of the source could become one key of {}, as 007 and 7 do in a number, so it is compared after updates \
                     and deletes; a key column that takes the source's values as they are needs none of that",
                    mapped.plan.target
                ));
            }
        }
        notes
    }
}

/// Decoding and applying rows.
impl DatabaseTarget {
    /// Adds the rows of a message's `tables` to the edits. `seq` is that of the message's offset,
    /// or [`REQUESTED_ROWS_SEQ`].
    pub fn decode(&self, edits: &mut RowEdits, tables: &[u8], seq: u64) -> Result<()> {
        self.decoder().decode(edits, tables, seq)
    }

    fn decoder(&self) -> SectionDecoder<'_> {
        SectionDecoder {
            tables: &self.tables,
            checkpoint: &self.checkpoint,
        }
    }

    /// Adds a part to a spill: some batches, each with its `seq`, and the edits that were read from
    /// them.
    pub fn spill(
        &self,
        spill: &mut TransactionSpill,
        batches: &[(u64, impl AsRef<[u8]>)],
        edits: &RowEdits,
    ) -> Result<()> {
        spill.add_part(&self.tables, &self.folder, batches, edits)
    }

    /// The edits of each part of a spill, one part at a time.
    pub fn unspill<'a>(
        &'a self,
        spill: &'a TransactionSpill,
    ) -> impl Iterator<Item = Result<RowEdits>> + 'a {
        spill.read_parts(self.decoder())
    }

    /// Writes edits and the new checkpoint in one transaction.
    ///
    /// `before_commit` is given what is about to be committed, and is called again if the commit is
    /// retried. It must save the refused rows: once the checkpoint has passed them, nothing else
    /// knows of them. After an error, the connection must be dropped.
    pub async fn apply<F: Future<Output = Result<()>>>(
        &mut self,
        db: &mut Database,
        edits: &RowEdits,
        reached: EditsOrigin<'_>,
        before_commit: impl Fn(AppliedEdits) -> F,
    ) -> Result<AppliedEdits> {
        let no_spill = TransactionSpill::default();
        let spilled = match reached {
            EditsOrigin::Batch(_, spill) => spill,
            _ => &no_spill,
        };
        let transaction = WholeTransaction {
            decoder: self.decoder(),
            spilled,
            last: edits,
        };
        let assumes_new = self.appended >= APPEND_THRESHOLD;
        let CommittedWrite {
            applied,
            outcome,
            checkpoint,
        } = apply::commit(
            db,
            &transaction,
            &reached,
            &self.folder,
            assumes_new,
            before_commit,
        )
        .await?;
        let has_only_added = outcome.changed + outcome.unchanged == 0 && applied.refused.is_empty();
        if has_only_added {
            self.appended += outcome.added;
        } else {
            self.appended = 0;
        }
        self.checkpoint = checkpoint;
        Ok(applied)
    }

    /// Whether a row can still be requested: its table is followed, and its key fits the source's
    /// key columns.
    pub fn can_request(&self, row: &RowId) -> bool {
        self.tables.has_valid_key(row)
    }

    /// Cancels the removals from all tables but these.
    pub fn limit_removals(&self, edits: &mut RowEdits, tables: &HashSet<&str>) {
        for edit in &mut edits.list {
            let table = self.tables()[edit.table].name();
            if matches!(edit.action, RowAction::Remove(_)) && !tables.contains(table) {
                edit.action = RowAction::Keep;
            }
        }
    }

    /// Each row that the edits decide about, with whether they store it. A row that is only kept,
    /// though its source has deleted it, is left out.
    pub fn decided_rows<'a>(
        &'a self,
        edits: &'a RowEdits,
    ) -> impl Iterator<Item = (RowId, bool)> + 'a {
        edits
            .list
            .iter()
            .filter(|edit| !matches!(edit.action, RowAction::Keep))
            .map(|edit| {
                let is_stored = matches!(edit.action, RowAction::Put(_));
                (self.tables.row_id(edit.table, &edit.key), is_stored)
            })
    }

    /// Each row of the edits, with whether it is only kept. Of such a row, nothing is known but
    /// that its source has deleted it.
    pub fn rows<'a>(&'a self, edits: &'a RowEdits) -> impl Iterator<Item = (RowId, bool)> + 'a {
        edits.list.iter().map(|edit| {
            let is_kept = matches!(edit.action, RowAction::Keep);
            (self.tables.row_id(edit.table, &edit.key), is_kept)
        })
    }
}

/// The checkpoint, and first loads.
impl DatabaseTarget {
    /// The offset up to which all batches are applied.
    pub fn offset(&self) -> &StreamOffset {
        &self.checkpoint.offset
    }

    /// How many commits of [`EditsOrigin::Compared`] there have been.
    pub fn compared_writes(&self) -> u64 {
        self.checkpoint.compared_writes
    }

    /// Fails if the database has another offset than [`Self::offset`], as after a restore.
    pub async fn check_offset(&self, db: &mut Database) -> Result<()> {
        self.checkpoint.check(db).await
    }

    /// The table whose first load comes next, and the bookmark at which that goes on.
    pub fn next_load(&self) -> Option<(String, Option<String>)> {
        let (table, progress) = self.progress().find(|(_, progress)| progress.is_loading)?;
        Some((table.name().to_owned(), progress.bookmark.clone()))
    }

    /// Whether the first load of some table has ended.
    pub fn has_loaded_table(&self) -> bool {
        self.progress().any(|(_, progress)| !progress.is_loading)
    }

    /// Moves to an offset that no batches lead to. Every table is then compared, or loaded if it is
    /// empty.
    pub async fn reset(&mut self, db: &mut Database, offset: &StreamOffset) -> Result<()> {
        let mut next = self.checkpoint.clone();
        next.offset = offset.clone();
        for table in &self.tables.mapped {
            let progress = next.tables.entry(table.name().to_owned()).or_default();
            table.schedule_resync(db, progress).await?;
        }
        self.checkpoint.advance(db, next).await
    }

    /// Moves to a later offset without applying the batches up to it. Every table whose first load
    /// has begun is then compared.
    pub async fn skip_to(&mut self, db: &mut Database, offset: &StreamOffset) -> Result<()> {
        let mut next = self.checkpoint.clone();
        next.offset = offset.clone();
        for progress in next.tables.values_mut() {
            if !progress.awaits_first_page() {
                progress.request_comparison(ComparisonReason::Unexplained);
            }
        }
        self.checkpoint.advance(db, next).await
    }

    fn progress(&self) -> impl Iterator<Item = (&Arc<MappedTable>, &TableProgress)> {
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
impl DatabaseTarget {
    /// The tables that must be compared with their source.
    pub fn pending_comparisons(&self) -> Vec<PendingComparison> {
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
    pub fn differing(&self) -> BTreeMap<String, u64> {
        self.progress()
            .filter(|(_, progress)| progress.differing > 0)
            .map(|(table, progress)| (table.name().to_owned(), progress.differing))
            .collect()
    }

    /// Records the end of a comparison.
    ///
    /// `requests` is the table's [`PendingComparison::requests`] from when it began. `remaining` is how many
    /// differences it has left, and `has_extra` whether some of those are rows that only the target
    /// has.
    pub async fn finish_comparison(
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

    /// Whether the rows that only the target has must be kept, since they could be another
    /// writer's.
    pub async fn withholds_deletes(&self, db: &mut Database, table: &str) -> Result<bool> {
        let mapped = self.tables.named(table)?;
        let progress = self.checkpoint.tables.get(table);
        if progress.is_some_and(|progress| progress.withholds_deletes) || mapped.is_shared_again() {
            return Ok(true);
        }
        self.checkpoint.has_other_writer(db, &mapped.scope()).await
    }

    /// Adds the rows of these edits to those that were written during a comparison.
    pub fn record_writes(&self, edits: &RowEdits, touched: &mut ConcurrentWrites) {
        touched.add(&self.tables, edits);
    }

    /// By how many rows the writes during a comparison may have changed a table's count.
    pub fn count_tolerance(&self, table: &str, touched: &ConcurrentWrites) -> Result<u64> {
        Ok(touched.edit_count(self.tables.index_of(table)?))
    }

    /// Edits that remove these rows of a table, except those that were stored during the
    /// comparison.
    pub fn removal_edits(
        &self,
        table: &str,
        rows: Vec<ExtraRow>,
        touched: &ConcurrentWrites,
    ) -> Result<RowEdits> {
        repair::removals(&self.tables, table, rows, touched)
    }

    /// The differences that applying these edits of one table would fix. Nothing is written.
    pub async fn differences(
        &self,
        db: &mut Database,
        table: &str,
        edits: &RowEdits,
    ) -> Result<Vec<Difference>> {
        repair::differences(db, &self.tables, table, edits).await
    }
}

/// Roll-ups.
impl DatabaseTarget {
    /// Whether some roll-ups wait for [`Self::build_rollups`].
    pub fn has_pending_rollups(&self) -> bool {
        self.progress()
            .any(|(_, progress)| progress.has_pending_rollups)
    }

    /// Builds the roll-ups that are new, or were postponed during a load.
    pub async fn build_rollups(&mut self, db: &mut Database) -> Result<()> {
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
        Ok(())
    }

    /// Checks the next page of the table's roll-up with this index. Returns the totals that were
    /// wrong.
    pub async fn review_rollup(
        &self,
        db: &mut Database,
        table: &str,
        rollup: usize,
        review: &mut RollupReview,
    ) -> Result<Vec<Difference>> {
        let table = self.tables.named(table)?;
        let rollup = &table.rollups[rollup];
        review.next_page(db, rollup, &table.plan).await
    }
}
