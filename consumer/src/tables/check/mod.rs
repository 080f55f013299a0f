//! One comparison of a feed's tables with their source: which tables, in what order, and how many passes.

mod table;
mod tally;

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    sync::{MappedMutexGuard, MutexGuard},
    time::{Instant, sleep},
};
use towpath_config::Mode;
use towpath_node::{commands::Replies, lock};
use towpath_sql::target::{Altered, Doubted, Mapped, Review, RowId, Touched};
use towpath_wire::{
    Cause, cause,
    command::{Difference, DifferenceKind, Reply, Step, Subject},
};

pub(super) use self::tally::{RowTally, TableResult};
use self::{
    table::{PendingRemovals, TableComparison},
    tally::RowCounts,
};
use super::{RowFeed, writer::RowWriter};

/// So many of the feed's other refused rows are tried with them, the newest first.
const TAKEN_ALONG: u32 = 1000;
/// After some rows were mended, the tables are compared at most this many times more. The stream may bring new conflicts meanwhile.
const MAX_FURTHER_PASSES: usize = 3;
fn interrupted() -> Cause {
    cause!(
        "subscription-interrupted",
        "the subscription was interrupted meanwhile; try again"
    )
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ComparisonTrigger {
    ByHand,
    Schedule,
    /// These three concern only some tables.
    Uncaptured,
    Differing,
    Doubt,
}

#[derive(Clone, Copy)]
pub(super) struct RowComparison<'a> {
    pub(super) feed: &'a Arc<RowFeed>,
    pub(super) occasion: ComparisonTrigger,
    pub(super) repair: bool,
    pub(super) replies: Option<&'a Replies>,
    pub(super) touched: &'a Arc<Mutex<Touched>>,
}

impl<'a> RowComparison<'a> {
    pub(super) async fn run(self) -> Result<RowTally> {
        let outcome = self.run_passes().await;
        if outcome.as_ref().is_err_and(|error| error.is::<Altered>()) {
            self.writer().await?.outdate();
        }
        outcome
    }

    async fn run_passes(self) -> Result<RowTally> {
        let mut tally = self.pass(None).await?;
        let mut tables = Vec::from_iter(tally.compared.iter().map(|one| one.table.clone()));
        // A row that is refused may be waiting for the mending of a table that is in its cooldown.
        let is_stuck = tally.is_stuck();
        let doubted = Vec::from_iter(lock(&self.feed.view).unconfirmed.keys().cloned());
        let left_out = Vec::from_iter(
            doubted
                .into_iter()
                .filter(|table| is_stuck && !tables.contains(table)),
        );
        let is_waiting = !left_out.is_empty();
        tables.extend(left_out);
        // One difference may have stood in the way of mending another.
        let has_moved = self.repair_together(&tally).await?;
        if has_moved || is_waiting || (self.repair && (1..tally.found).contains(&tally.remaining)) {
            self.pass_again(tables, &mut tally).await?;
        }
        self.confirm_miscounts(&mut tally).await?;
        if matches!(
            self.occasion,
            ComparisonTrigger::ByHand | ComparisonTrigger::Schedule
        ) {
            self.review_rollups(&mut tally).await?;
        }
        Ok(tally)
    }

    /// Compares these tables, and then those that still differ for as long as more can be mended. The tally is left with each
    /// table's last result.
    async fn pass_again(self, mut tables: Vec<String>, tally: &mut RowTally) -> Result<()> {
        for pass in 1..=MAX_FURTHER_PASSES {
            let again = self.pass(Some(&tables)).await?;
            let has_moved = pass < MAX_FURTHER_PASSES && self.repair_together(&again).await?;
            tally.remaining = again.remaining.min(tally.found);
            tally.compared.retain(|one| !tables.contains(&one.table));
            let differing = again.compared.iter().filter(|one| one.remaining > 0);
            tables = differing.map(|one| one.table.clone()).collect();
            tally.compared.extend(again.compared);
            if !has_moved {
                break;
            }
        }
        Ok(())
    }

    /// Writes the rows that were refused in one transaction, as the source has. Returns whether any has landed.
    async fn repair_together(self, tally: &RowTally) -> Result<bool> {
        if !tally.is_stuck() {
            return Ok(false);
        }
        let mut writer = self.writer().await?;
        let mut rows = [
            tally.stuck.clone(),
            self.other_refused(&writer, &tally.stuck).await?,
        ]
        .concat();
        if rows.len() + tally.stuck_extra.len() < 2 {
            return Ok(false);
        }
        let mut edits = writer.gather(&mut rows).await?;
        // Only of these tables has the comparison decided that they may lose rows.
        let may_shrink =
            HashSet::from_iter(tally.stuck_extra.iter().map(|(table, _)| table.as_str()));
        writer.target.limit_removals(&mut edits, &may_shrink);
        for rows in tally.stuck_extra.chunk_by(|a, b| a.0 == b.0) {
            let extra = rows.iter().map(|(_, row)| row.clone()).collect();
            edits.append(
                writer
                    .target
                    .removing(&rows[0].0, extra, &lock(self.touched))?,
            );
        }
        Ok(writer.write_refused(&edits).await?.written > 0)
    }

    /// Rows that the stream has brought and the database has refused, in any table. They may be what is in the way.
    async fn other_refused(self, writer: &RowWriter, stuck: &[RowId]) -> Result<Vec<RowId>> {
        let known: HashSet<_> = stuck.iter().map(RowId::fingerprint).collect();
        // In a table that is shared again, such a row may have been changed here since.
        let is_shared_again = |row: &RowId| {
            writer
                .target
                .tables()
                .iter()
                .any(|table| table.name() == row.table && table.is_shared_again())
        };
        let mut rows = self.feed.jobs.latest(TAKEN_ALONG).await?;
        rows.retain(|row| {
            writer.target.can_ask_for(row)
                && !is_shared_again(row)
                && !known.contains(&row.fingerprint())
        });
        Ok(rows)
    }

    /// Counts may differ because a row has just come. If a second comparison finds nothing and they still do, it is blind to
    /// some rows.
    async fn confirm_miscounts(self, tally: &mut RowTally) -> Result<()> {
        let suspects = Vec::from_iter(
            tally
                .compared
                .iter()
                .filter(|one| one.miscount.is_some())
                .map(|one| one.table.clone()),
        );
        if suspects.is_empty() {
            return Ok(());
        }
        let second = self.pass(Some(&suspects)).await?;
        tally.add(second.found, second.remaining, []);
        tally.differences.merge(second.differences);
        for mut again in second.compared {
            if let Some(RowCounts { theirs, ours }) = again.miscount.filter(|_| again.found == 0) {
                let key = format!(
                    "rows that no key finds: the source counts {theirs}, and this table {ours}"
                );
                let kind = if theirs > ours {
                    DifferenceKind::Missing
                } else {
                    DifferenceKind::Extra
                };
                again.remaining = theirs.abs_diff(ours);
                let difference = Difference {
                    subject: Subject::Row {
                        table: again.table.clone(),
                        key,
                    },
                    kind,
                };
                tally.add(again.remaining, again.remaining, [difference]);
            }
            tally.compared.retain(|one| one.table != again.table);
            tally.compared.push(again);
        }
        Ok(())
    }

    async fn review_rollups(self, tally: &mut RowTally) -> Result<()> {
        let tables = self.writer().await?.target.tables().to_vec();
        let keeps_history = self.feed.session.common.settings.mode != Mode::Mirror;
        for table in &tables {
            for rollup in 0..table.rollup_count() {
                let mut review = Review::new(self.repair, keeps_history);
                while !review.is_over() {
                    let writer = self.writer().await?;
                    let mut lease = self.feed.lease().await?;
                    let found = writer
                        .target
                        .review_rollup(&mut lease.db, table.name(), rollup, &mut review)
                        .await?;
                    lease.release();
                    let remaining = if self.repair { 0 } else { found.len() as u64 };
                    tally.add(found.len() as u64, remaining, found);
                    self.step(
                        &format!("totals of {}", table.name()),
                        tally.found,
                        tally.found,
                    );
                }
            }
        }
        Ok(())
    }

    /// Rows are mended parents first, and then removed children first. `only` names the tables, unless the occasion decides.
    async fn pass(self, only: Option<&[String]>) -> Result<RowTally> {
        let (all, doubted) = self.begin().await?;
        let doubted = |table: &Mapped| doubted.iter().find(|doubted| doubted.table == table.name());
        let now = Instant::now();
        let tables = Vec::from_iter(all.iter().filter(|table| match (only, self.occasion) {
            (Some(only), _) => only.iter().any(|name| name == table.name()),
            (_, ComparisonTrigger::ByHand | ComparisonTrigger::Schedule) => true,
            (_, ComparisonTrigger::Uncaptured) => table.is_uncaptured(),
            (_, ComparisonTrigger::Differing) => {
                lock(&self.feed.view).differing.contains_key(table.name())
            }
            (_, ComparisonTrigger::Doubt) => {
                doubted(table).is_some() && !lock(&self.feed.cooldowns).is_on(table.name(), now)
            }
        }));
        let mut tally = RowTally {
            is_whole: tables.len() == all.len(),
            ..RowTally::default()
        };
        let mut half_done = Vec::new();
        for table in tables {
            let mended = TableComparison { check: self, table }
                .repair_rows(&mut tally)
                .await;
            half_done.push(
                mended
                    .with_context(|| cause!("in-table", "table {table}", table = table.name()))?,
            );
        }
        for PendingRemovals {
            table,
            extra,
            has_shrunk,
            their_count,
            found,
            remaining,
        } in half_done.into_iter().rev()
        {
            let (found_before, remaining_before) = (tally.found, tally.remaining);
            // So a source that has been emptied by a mishap does not empty its copies.
            let is_plausible = doubted(table).is_some_and(|doubted| doubted.is_deliberate)
                || (self.feed.session.common.settings.repair && !has_shrunk);
            let table_check = TableComparison { check: self, table };
            table_check
                .remove_extra(extra, is_plausible, &mut tally)
                .await?;
            let remaining = remaining + tally.remaining - remaining_before;
            let miscount = match their_count.filter(|_| remaining == 0) {
                Some(theirs) => table_check.miscount(theirs).await?,
                None => None,
            };
            tally.compared.push(TableResult {
                table: table.name().to_owned(),
                doubts: doubted(table)
                    .filter(|_| self.repair)
                    .map_or(0, |doubted| doubted.doubts),
                has_extra: tally.remaining > remaining_before,
                found: found + tally.found - found_before,
                remaining,
                miscount,
            });
        }
        Ok(tally)
    }

    /// Waits until the tables are ready and loaded. Returns them, and those that are doubted.
    async fn begin(self) -> Result<(Vec<Arc<Mapped>>, Vec<Doubted>)> {
        loop {
            let (view, line) = (lock(&self.feed.view).clone(), &self.feed.session);
            if let Some(why) = line
                .common
                .node
                .post
                .bus()
                .status()
                .problem
                .or(view.halted.clone())
                .or(line.unanswered())
            {
                bail!(why);
            }
            ensure!(
                !view.is_retired,
                cause!("share-not-expected", "the share is no longer expected")
            );
            if view.is_open
                && !view.is_loading()
                && let Ok(mut writer) = self.lock().await
                && !writer.is_outdated
            {
                match self.catch_up(&mut writer).await {
                    Err(error) if error.is::<Altered>() => {
                        tracing::info!("{}: {error}", self.feed.name());
                        writer.outdate();
                    }
                    Err(error) => return Err(error),
                    Ok(()) if writer.target.loading().is_some() || writer.target.is_unrolled() => {}
                    Ok(()) => {
                        *lock(self.touched) = Touched::default();
                        writer.touched = Arc::downgrade(self.touched);
                        return Ok((writer.target.tables().to_vec(), writer.target.doubted()));
                    }
                }
            }
            self.step("waiting for the first load", 0, 0);
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// A verification of the whole share first makes sure that the feed knows all its tables and columns.
    async fn catch_up(self, writer: &mut RowWriter) -> Result<()> {
        if matches!(
            self.occasion,
            ComparisonTrigger::ByHand | ComparisonTrigger::Schedule
        ) {
            writer.review_source().await?;
            writer.review_target().await?;
        }
        if let Some(table) = writer.target.tables().first().cloned() {
            writer.reread(table.name(), &mut Vec::new()).await?;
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

    async fn lock(self) -> Result<MappedMutexGuard<'a, RowWriter>> {
        MutexGuard::try_map(self.feed.writer.lock().await, Option::as_mut)
            .ok()
            .with_context(interrupted)
    }

    /// The writer that this pass began with.
    async fn writer(self) -> Result<MappedMutexGuard<'a, RowWriter>> {
        Some(self.lock().await?)
            .filter(|writer| writer.touched.ptr_eq(&Arc::downgrade(self.touched)))
            .with_context(interrupted)
    }
}
