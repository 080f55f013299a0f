//! Runs one comparison of a feed's tables: which tables, in what order, and how many passes.
//!
//! One pass is often not enough, because a constraint can make one difference block the repair of
//! another.

use std::collections::HashSet;

use anyhow::{Context, Result};
use towpath_runtime::lock;
use towpath_runtime::time::Instant;
use towpath_wire::cause;
use towpath_wire::command::{Difference, DifferenceKind, DifferenceSubject};

use super::comparison::{ComparisonTrigger, RowComparison};
use super::table::{PendingRemovals, TableComparison};
use super::tally::{RowCounts, RowTally, TableResult};
use crate::sink::database::target::{MappedTable, PendingComparison, RollupReview};
use crate::sink::row_sink::{RowId, TableAltered};
use crate::tables::writer::RowWriter;

/// This many of the feed's other refused rows, newest first, are written together with a repair.
const MAX_OTHER_REFUSED: u32 = 1000;
/// The stream may bring new conflicts all the time, so the number of further passes is limited.
const MAX_FURTHER_PASSES: usize = 3;

pub(crate) async fn run(comparison: RowComparison<'_>) -> Result<RowTally> {
    // The box keeps the callers' futures within the compiler's limit on nesting.
    let outcome = Box::pin(run_passes(comparison)).await;
    if outcome
        .as_ref()
        .is_err_and(|error| error.is::<TableAltered>())
    {
        comparison.writer().await?.mark_outdated();
    }
    outcome
}

async fn run_passes(comparison: RowComparison<'_>) -> Result<RowTally> {
    let mut tally = pass(comparison, None).await?;
    let mut tables = tally.tables_where(|_| true);
    // A refused row may be waiting for the repair of a table that was left out for its cooldown.
    let mut left_out = Vec::new();
    if tally.has_refusals() {
        left_out = comparison.context.view.unconfirmed_tables();
        left_out.retain(|table| !tables.contains(table));
    }
    let has_progressed = repair_together(comparison, &tally).await?;
    let is_partly_repaired = comparison.repair && (1..tally.found).contains(&tally.remaining);
    if has_progressed || is_partly_repaired || !left_out.is_empty() {
        tables.extend(left_out);
        further_passes(comparison, tables, &mut tally).await?;
    }
    confirm_miscounts(comparison, &mut tally).await?;
    if comparison.trigger.covers_all_tables() {
        review_rollups(comparison, &mut tally).await?;
    }
    Ok(tally)
}

/// Writes rows with parents first, and then removes rows with children first. `only` names the
/// tables. Without it, the trigger decides.
async fn pass(comparison: RowComparison<'_>, only: Option<&[String]>) -> Result<RowTally> {
    let context = comparison.context;
    let (all, unconfirmed) = comparison.begin_pass().await?;
    let unconfirmed =
        |table: &MappedTable| unconfirmed.iter().find(|entry| entry.table == table.name());
    let now = Instant::now();
    let is_included = |table: &MappedTable| match (only, comparison.trigger) {
        (Some(only), _) => only.iter().any(|name| name == table.name()),
        (_, ComparisonTrigger::Request | ComparisonTrigger::Schedule) => true,
        (_, ComparisonTrigger::Uncaptured) => table.is_uncaptured(),
        (_, ComparisonTrigger::Differing) => {
            context.view.lock().differing.contains_key(table.name())
        }
        (_, ComparisonTrigger::Unconfirmed) => {
            unconfirmed(table).is_some() && !lock(&context.cooldowns).is_active(table.name(), now)
        }
    };
    let tables = Vec::from_iter(all.iter().filter(|table| is_included(table)));
    let mut tally = RowTally {
        covers_all_tables: tables.len() == all.len(),
        ..RowTally::default()
    };
    let mut pending = Vec::new();
    for table in tables {
        let repaired = TableComparison { comparison, table }
            .repair_rows(&mut tally)
            .await;
        let in_table = || cause!("in-table", "table {table}", table = table.name());
        pending.push(repaired.with_context(in_table)?);
    }
    while let Some(removals) = pending.pop() {
        let unconfirmed = unconfirmed(removals.table);
        let result = finish_table(comparison, removals, unconfirmed, &mut tally).await?;
        tally.tables.push(result);
    }
    Ok(tally)
}

/// Removes a table's extra rows, and then compares the counts of its rows.
async fn finish_table(
    comparison: RowComparison<'_>,
    pending: PendingRemovals<'_>,
    unconfirmed: Option<&PendingComparison>,
    tally: &mut RowTally,
) -> Result<TableResult> {
    let table = TableComparison {
        comparison,
        table: pending.table,
    };
    let found_before = tally.found;
    let remaining_before = tally.remaining;
    // A source that has been emptied by accident must not empty its copies.
    let is_deliberate = unconfirmed.is_some_and(|entry| entry.is_deliberate);
    let is_plausible =
        is_deliberate || (comparison.context.session.subscription.repair && !pending.has_shrunk);
    table
        .remove_extra(pending.extra, is_plausible, tally)
        .await?;
    let remaining = pending.remaining + tally.remaining - remaining_before;
    let miscount = match pending.their_count {
        Some(theirs) if remaining == 0 => table.miscount(theirs).await?,
        _ => None,
    };
    let cleared_requests = match unconfirmed {
        Some(entry) if comparison.repair => entry.requests,
        _ => 0,
    };
    Ok(TableResult {
        table: pending.table.name().to_owned(),
        cleared_requests,
        has_extra: tally.remaining > remaining_before,
        found: pending.found + tally.found - found_before,
        remaining,
        miscount,
    })
}

/// Compares these tables, and then those that still differ, for as long as more can be repaired.
/// The tally is left with each table's last result.
async fn further_passes(
    comparison: RowComparison<'_>,
    mut tables: Vec<String>,
    tally: &mut RowTally,
) -> Result<()> {
    for number in 1..=MAX_FURTHER_PASSES {
        let again = pass(comparison, Some(&tables)).await?;
        let has_progressed =
            number < MAX_FURTHER_PASSES && repair_together(comparison, &again).await?;
        tally.remaining = again.remaining.min(tally.found);
        tally
            .tables
            .retain(|result| !tables.contains(&result.table));
        tables = again.tables_where(|result| result.remaining > 0);
        tally.tables.extend(again.tables);
        if !has_progressed {
            break;
        }
    }
    Ok(())
}

/// Writes all refused rows in one transaction, since they may only be valid together. Returns
/// whether any was written.
async fn repair_together(comparison: RowComparison<'_>, tally: &RowTally) -> Result<bool> {
    if !tally.has_refusals() {
        return Ok(false);
    }
    let mut writer = comparison.writer().await?;
    let mut rows = tally.refused_writes.clone();
    rows.extend(other_refused(comparison, &writer, &tally.refused_writes).await?);
    if rows.len() + tally.refused_removals.len() < 2 {
        return Ok(false);
    }
    let mut edits = writer.gather(&mut rows).await?;
    // Only for these tables has the comparison decided that they may lose rows.
    let may_shrink = HashSet::from_iter(
        tally
            .refused_removals
            .iter()
            .map(|(table, _)| table.as_str()),
    );
    let database = writer.target.require_database()?;
    database.limit_removals(&mut edits, &may_shrink);
    for of_one_table in tally.refused_removals.chunk_by(|a, b| a.0 == b.0) {
        let (table, _) = &of_one_table[0];
        let extra = of_one_table.iter().map(|(_, row)| row.clone()).collect();
        edits.append(database.removal_edits(table, extra, &lock(comparison.touched))?);
    }
    Ok(writer.write_refused(&edits).await?.written > 0)
}

/// The rows of any table that the stream has brought and the database has refused. They may be what
/// blocks the repair.
async fn other_refused(
    comparison: RowComparison<'_>,
    writer: &RowWriter,
    known: &[RowId],
) -> Result<Vec<RowId>> {
    let database = writer.target.require_database()?;
    let known: HashSet<_> = known.iter().map(RowId::fingerprint).collect();
    // In a table that this node shares on, such a row may have been changed here since.
    let is_shared_again = |row: &RowId| {
        database
            .tables()
            .iter()
            .any(|table| table.name() == row.table && table.is_shared_again())
    };
    let mut rows = comparison
        .context
        .refused
        .jobs
        .latest_payloads(MAX_OTHER_REFUSED)
        .await?;
    rows.retain(|row| {
        database.can_request(row) && !is_shared_again(row) && !known.contains(&row.fingerprint())
    });
    Ok(rows)
}

/// Counts may differ only because a row has just arrived. If a second pass finds no difference and
/// they still differ, then there are rows that no key finds.
async fn confirm_miscounts(comparison: RowComparison<'_>, tally: &mut RowTally) -> Result<()> {
    let suspects = tally.tables_where(|result| result.miscount.is_some());
    if suspects.is_empty() {
        return Ok(());
    }
    let second = pass(comparison, Some(&suspects)).await?;
    tally.add(second.found, second.remaining, []);
    tally.differences.merge(second.differences);
    for mut result in second.tables {
        if let Some(counts) = result.miscount
            && result.found == 0
        {
            result.remaining = counts.theirs.abs_diff(counts.ours);
            let difference = miscount_difference(&result.table, counts);
            tally.add(result.remaining, result.remaining, [difference]);
        }
        tally.tables.retain(|earlier| earlier.table != result.table);
        tally.tables.push(result);
    }
    Ok(())
}

fn miscount_difference(table: &str, RowCounts { theirs, ours }: RowCounts) -> Difference {
    let key = format!("rows that no key finds: the source counts {theirs}, and this table {ours}");
    Difference {
        subject: DifferenceSubject::Row {
            table: table.to_owned(),
            key,
        },
        kind: if theirs > ours {
            DifferenceKind::Missing
        } else {
            DifferenceKind::Extra
        },
    }
}

/// Compares each roll-up with the totals of the table that it is made from.
async fn review_rollups(comparison: RowComparison<'_>, tally: &mut RowTally) -> Result<()> {
    let tables = comparison.writer().await?.target.tables().to_vec();
    let keeps_history = !comparison.is_mirror();
    for table in &tables {
        for rollup in 0..table.rollup_count() {
            let mut review = RollupReview::new(comparison.repair, keeps_history);
            while !review.is_over() {
                let writer = comparison.writer().await?;
                let database = writer.target.require_database()?;
                let differences = database
                    .review_rollup(table.name(), rollup, &mut review)
                    .await?;
                let found = differences.len() as u64;
                let remaining = if comparison.repair { 0 } else { found };
                tally.add(found, remaining, differences);
                let doing = format!("totals of {}", table.name());
                comparison.show_progress(&doing, tally.found, tally.found);
            }
        }
    }
    Ok(())
}
