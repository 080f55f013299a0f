//! The report that `towpath copy` prints for each table.

use serde::Serialize;
use towpath_wire::Cause;

const MAX_REPORTED_REFUSALS: usize = 20;

/// The report on one copied table. It is printed as JSON, so the names of its fields are public.
#[derive(Debug, Default, Serialize)]
pub struct CopyReport {
    pub table: String,
    pub into: String,
    /// The statements that make the target ready.
    pub changes: Vec<String>,
    pub read: u64,
    /// The rows that `only` has filtered out.
    pub left_out: u64,
    pub added: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub refused: u64,
    /// The first few of the refused rows.
    pub refusals: Vec<RefusedCopyRow>,
}

/// A row that was not copied.
#[derive(Debug, Serialize)]
pub struct RefusedCopyRow {
    /// The row's key, as text for a person.
    pub row: String,
    pub reason: Cause,
}

impl CopyReport {
    pub(super) fn refuse(&mut self, row: String, reason: Cause) {
        self.refused += 1;
        if self.refusals.len() < MAX_REPORTED_REFUSALS {
            self.refusals.push(RefusedCopyRow { row, reason });
        }
    }
}
