//! Compares one table with its source, and repairs its rows.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use towpath_runtime::time::{Instant, sleep};
use towpath_runtime::{blocking, lock};
use towpath_wire::RowQuery;
use towpath_wire::command::{Difference, DifferenceKind, DifferenceSubject};

use super::comparison::{ComparisonTrigger, RowComparison};
use super::tally::{RowCounts, RowTally};
use crate::sink::database::target::{BucketComparison, ExtraRow, MappedTable};
use crate::sink::row_sink::{EditsOrigin, RowEdits};
use crate::tables::writer::RowWriter;

const SUMS_TIMEOUT: Duration = Duration::from_secs(240);
/// Where two nodes send each other a table, a row may differ because this side has just changed it.
/// A comparison gives such a change this long to reach the other side, and leaves alone any row
/// that has changed again by then.
const OWN_CHANGE_DELAY: Duration = Duration::from_secs(3);
/// At most this many rows that could not be repaired one table at a time are tried together.
const MAX_REFUSED: usize = 100_000;

#[derive(Clone, Copy)]
pub(crate) struct TableComparison<'a> {
    pub(crate) comparison: RowComparison<'a>,
    pub(crate) table: &'a MappedTable,
}

/// A table whose rows are repaired, except for those that only this side has.
pub(crate) struct PendingRemovals<'a> {
    pub(crate) table: &'a MappedTable,
    pub(crate) extra: Box<dyn Iterator<Item = Result<Vec<ExtraRow>>> + Send>,
    /// The source has fewer than half of the rows that this side has.
    pub(crate) has_shrunk: bool,
    /// How many rows the source counts without using their keys.
    pub(crate) their_count: Option<u64>,
    pub(crate) found: u64,
    pub(crate) remaining: u64,
}

impl<'a> TableComparison<'a> {
    /// Compares the table, and handles the rows that are missing or different.
    pub(crate) async fn repair_rows(self, tally: &mut RowTally) -> Result<PendingRemovals<'a>> {
        let Self { comparison, table } = self;
        let found_before = tally.found;
        let remaining_before = tally.remaining;
        let began = Instant::now();
        let sums = self.compare_sums().await?;
        if comparison.trigger == ComparisonTrigger::Unconfirmed {
            lock(&comparison.context.cooldowns).charge(
                table.name(),
                began.elapsed(),
                Instant::now(),
            );
        }
        let has_shrunk = sums.target_rows > 100 && sums.source_rows < sums.target_rows / 2;
        let their_count = sums.source_count;
        tally.rows += sums.source_rows;
        let suspects = blocking(|| sums.suspects()).await?;
        let (repeated, first_repeated) = suspects.repeated;
        let example = first_repeated.map(|key| repeated_key_difference(table, &key));
        tally.add(repeated, repeated, example);

        let mut chunks = suspects.keys.peekable();
        if table.is_shared_again() && chunks.peek().is_some() {
            sleep(OWN_CHANGE_DELAY).await;
        }
        for chunk in chunks {
            let chunk = chunk?;
            let mut keys = Vec::from_iter(chunk.iter().map(|suspect| suspect.key.clone()));
            while !keys.is_empty() {
                let mut writer = comparison.writer().await?;
                let mut edits = writer.reread(table.name(), &mut keys).await?;
                if table.is_shared_again() {
                    let mut connection = comparison.context.connector.connect().await?;
                    table
                        .skip_changed(&mut connection.db, &mut edits, &chunk)
                        .await?;
                    connection.release();
                }
                self.count_and_repair(&mut writer, &edits, comparison.repair, tally)
                    .await?;
            }
        }
        Ok(PendingRemovals {
            table,
            extra: suspects.extra,
            has_shrunk,
            their_count,
            found: tally.found - found_before,
            remaining: tally.remaining - remaining_before,
        })
    }

    /// Handles the rows that only a mirror has. Unless their removal `is_plausible`, they are
    /// removed only on an operator's request.
    pub(crate) async fn remove_extra(
        self,
        extra: impl Iterator<Item = Result<Vec<ExtraRow>>>,
        is_plausible: bool,
        tally: &mut RowTally,
    ) -> Result<()> {
        let Self { comparison, table } = self;
        if !comparison.is_mirror() {
            return Ok(());
        }
        let mut decision = None;
        for chunk in extra {
            let rows = chunk?;
            let mut writer = comparison.writer().await?;
            let may_remove = match decision {
                Some(may_remove) => may_remove,
                None => {
                    // A removal that is still on its way is no difference.
                    writer.catch_up_with_source(table.name()).await?;
                    self.may_remove(&writer, is_plausible).await?
                }
            };
            decision = Some(may_remove);
            let edits = writer.target.require_database()?.removal_edits(
                table.name(),
                rows.clone(),
                &lock(comparison.touched),
            )?;
            let remaining_before = tally.remaining;
            self.count_and_repair(&mut writer, &edits, may_remove, tally)
                .await?;
            let was_refused = may_remove && tally.remaining > remaining_before;
            if was_refused && tally.refused_removals.len() < MAX_REFUSED {
                let rows = rows.into_iter().map(|row| (table.name().to_owned(), row));
                tally.refused_removals.extend(rows);
            }
        }
        Ok(())
    }

    async fn may_remove(self, writer: &RowWriter, is_plausible: bool) -> Result<bool> {
        let Self { comparison, table } = self;
        let database = writer.target.require_database()?;
        let is_safe = is_plausible && !database.withholds_deletes(table.name()).await?;
        Ok(comparison.repair && (is_safe || comparison.trigger == ComparisonTrigger::Request))
    }

    /// The two tables' own counts, if the changes since the source counted cannot explain the gap.
    pub(crate) async fn miscount(self, theirs: u64) -> Result<Option<RowCounts>> {
        let Self { comparison, table } = self;
        let mut connection = comparison.context.connector.connect().await?;
        let ours = table.count(&mut connection.db).await?;
        connection.release();
        // A collector keeps the rows that the source has removed, so it may have more.
        let gap = if comparison.is_mirror() {
            theirs.abs_diff(ours)
        } else {
            theirs.saturating_sub(ours)
        };
        if gap == 0 {
            return Ok(None);
        }
        let mut writer = comparison.writer().await?;
        writer.catch_up_with_source(table.name()).await?;
        let explained = writer
            .target
            .require_database()?
            .count_tolerance(table.name(), &lock(comparison.touched))?;
        Ok((gap > explained).then_some(RowCounts { theirs, ours }))
    }

    /// Sums both tables at once: first by bucket, and then by row within the buckets that differ.
    async fn compare_sums(self) -> Result<BucketComparison> {
        let Self { comparison, table } = self;
        let context = comparison.context;
        let projection = table.projection_json()?;
        let sums = Mutex::new(BucketComparison::new(&context.session.node.state_dir));
        loop {
            let buckets = sums.lock().await.buckets();
            let total = sums.lock().await.source_rows;
            let theirs = async {
                let doing = format!("comparing {}", table.name());
                let mut from = None;
                let mut done = 0;
                loop {
                    let query = RowQuery::Digests {
                        table: table.name().to_owned(),
                        from,
                        projection: projection.clone(),
                        buckets: buckets.clone(),
                    };
                    let (answer, page) = context.queries.query(query, SUMS_TIMEOUT).await?;
                    done += sums.lock().await.add_source_page(&page)?;
                    comparison.show_progress(&doing, done, total.max(done));
                    from = answer.next;
                    if from.is_none() {
                        return anyhow::Ok(());
                    }
                }
            };
            tokio::try_join!(theirs, self.sum_ours(&sums))?;
            if buckets.is_some() || !sums.lock().await.end_first_pass() {
                return Ok(sums.into_inner());
            }
        }
    }

    async fn sum_ours(self, sums: &Mutex<BucketComparison>) -> Result<()> {
        let mut from = None;
        loop {
            let mut connection = self.comparison.context.connector.connect().await?;
            from = sums
                .lock()
                .await
                .add_target_page(&mut connection.db, self.table, from.as_deref())
                .await?;
            connection.release();
            if from.is_none() {
                return Ok(());
            }
        }
    }

    /// Counts the rows that the edits would change. With `repair` it also writes them, and counts
    /// what still differs after that.
    async fn count_and_repair(
        self,
        writer: &mut RowWriter,
        edits: &RowEdits,
        repair: bool,
        tally: &mut RowTally,
    ) -> Result<()> {
        let Self { comparison, table } = self;
        let found = self.differences(writer, edits).await?;
        let mut remaining = found.len();
        if repair && remaining > 0 {
            // Rows that come in the stream's place are deliveries, and get receipts.
            let is_delivery =
                table.is_uncaptured() || comparison.trigger == ComparisonTrigger::Unconfirmed;
            let origin = if is_delivery {
                EditsOrigin::Comparison(table.name())
            } else {
                EditsOrigin::Repair
            };
            let refusals = writer.write(edits, origin).await?.refused;
            let refused = refusals
                .into_iter()
                .filter(|refusal| refusal.by_destination)
                .map(|refusal| refusal.row);
            let room = MAX_REFUSED - tally.refused_writes.len();
            tally.refused_writes.extend(refused.take(room));
            remaining = self.differences(writer, edits).await?.len();
        }
        if table.is_uncaptured() {
            tally.uncaptured += found.len() as u64;
        }
        tally.add(found.len() as u64, remaining as u64, found);
        let doing = format!("differences in {}", table.name());
        comparison.show_progress(&doing, tally.found, tally.found);
        Ok(())
    }

    async fn differences(self, writer: &RowWriter, edits: &RowEdits) -> Result<Vec<Difference>> {
        let database = writer.target.require_database()?;
        database.differences(self.table.name(), edits).await
    }
}

fn repeated_key_difference(table: &MappedTable, key: &str) -> Difference {
    let key = format!("{key:.200}, one of several rows of the source that have the same key here");
    Difference {
        subject: DifferenceSubject::Row {
            table: table.name().into(),
            key,
        },
        kind: DifferenceKind::Missing,
    }
}
