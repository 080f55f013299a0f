//! Maps and writes the batches of one copied table, and counts what becomes of their rows.

use std::collections::HashSet;

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::value::{Row, row_size};
use towpath_wire::Cause;

use super::planning::PlannedCopy;
use super::report::CopyReport;
use crate::sink::database::write::{TransactionWriter, WriteTable};
use crate::sink::row_sink::{RowAction, RowEdit, RowEdits};

/// Up to this many bytes of refused rows are kept for another try at the end, when their parents
/// may have been stored.
const MAX_RETRY_BYTES: usize = 32 << 20;

/// Writes the rows of one table, with one transaction for each batch.
pub(super) struct CopyWriter<'a> {
    db: &'a mut Database,
    planned: &'a PlannedCopy,
    dry_run: bool,
    report: CopyReport,
    /// The digests of the target keys so far, if two source keys could become the same.
    seen_keys: Option<HashSet<u128>>,
    /// The source rows that the database has refused and that are not reported yet, with the
    /// reasons.
    rejected: Vec<(Row, Cause)>,
}

impl<'a> CopyWriter<'a> {
    pub(super) fn new(
        db: &'a mut Database,
        planned: &'a PlannedCopy,
        dry_run: bool,
        report: CopyReport,
    ) -> Self {
        Self {
            db,
            planned,
            dry_run,
            report,
            seen_keys: planned.plan.may_merge_keys().then(HashSet::new),
            rejected: Vec::new(),
        }
    }

    pub(super) fn rows_read(&self) -> u64 {
        self.report.read
    }

    pub(super) async fn add_batch(&mut self, mut batch: Vec<Row>) -> Result<()> {
        let read = batch.len() as u64;
        batch.retain(|row| self.planned.plan.selects(row));
        self.report.read += read;
        self.report.left_out += read - batch.len() as u64;
        self.store(batch).await?;
        let kept_bytes: usize = self.rejected.iter().map(|(row, _)| row_size(row)).sum();
        if kept_bytes > MAX_RETRY_BYTES {
            self.report_rejected();
        }
        Ok(())
    }

    /// Tries the refused rows again where that may help, and returns the report.
    pub(super) async fn finish(mut self) -> Result<CopyReport> {
        // These rows have passed the test for repeated keys already.
        self.seen_keys = None;
        // A row may refer to a later row of its own table. So the tries go on while they succeed
        // for some row.
        let mut count_before = usize::MAX;
        while self.planned.rules.is_its_own_parent()
            && !self.rejected.is_empty()
            && self.rejected.len() < count_before
        {
            count_before = self.rejected.len();
            let rows = self.rejected.drain(..).rev().map(|(row, _)| row).collect();
            self.store(rows).await?;
        }
        self.report_rejected();
        Ok(self.report)
    }

    fn report_rejected(&mut self) {
        for (row, reason) in self.rejected.drain(..) {
            self.report.refuse(self.planned.plan.label(&row), reason);
        }
    }

    /// Maps source rows to edits, and reports those that cannot be mapped. Returns the edits, with
    /// the source row of each.
    fn map(&mut self, batch: Vec<Row>) -> (RowEdits, Vec<Row>) {
        let plan = &self.planned.plan;
        let mut edits = RowEdits::default();
        let mut source_rows = Vec::new();
        for row in batch {
            let mapped = match plan.map(&row) {
                Ok(mapped) => mapped,
                Err(reason) => {
                    self.report.refuse(plan.label(&row), reason);
                    continue;
                }
            };
            if let Some(seen_keys) = &mut self.seen_keys
                && !seen_keys.insert(plan.shape().key_digest(&mapped))
            {
                let reason = "an earlier row has the same key in the target";
                self.report.refuse(plan.label(&row), reason.into());
                continue;
            }
            source_rows.push(row);
            edits.list.push(RowEdit {
                table: 0,
                trail: 0,
                key: Vec::new(),
                action: RowAction::Put(mapped),
            });
        }
        (edits, source_rows)
    }

    /// Writes source rows in one transaction, and adds those that the database refuses to
    /// `rejected`.
    async fn store(&mut self, batch: Vec<Row>) -> Result<()> {
        let (edits, mut source_rows) = self.map(batch);
        if self.dry_run {
            return Ok(());
        }
        let PlannedCopy {
            plan,
            rules,
            is_repeat,
            ..
        } = self.planned;
        // The roll-ups are rebuilt once, after the last batch.
        let tables = [WriteTable {
            plan,
            rules,
            rollups: &[],
            is_captured: false,
        }];
        let folder = std::env::temp_dir();
        let assumes_new = plan.creates_table && !is_repeat;
        let mut writer = TransactionWriter::new(&tables, &edits, &folder, assumes_new);
        let outcome = loop {
            let outcome = writer.write(self.db).await?;
            if writer.commit(self.db).await? {
                break outcome;
            }
        };
        self.report.added += outcome.added;
        self.report.changed += outcome.changed;
        self.report.unchanged += outcome.unchanged;
        for (id, refused) in writer.refused {
            let row = std::mem::take(&mut source_rows[id.index]);
            self.rejected.push((row, refused.reason));
        }
        Ok(())
    }
}
