//! The schema of the producer's tables in `state.db`, and the rules that all of them share.

use std::time::Duration;

/// The migrations, in order. A released migration never changes.
pub(crate) const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1_journal.sql"),
    include_str!("../migrations/2_growing_files_and_disks.sql"),
    include_str!("../migrations/3_departed_collectors.sql"),
    include_str!("../migrations/4_rounds_of_rows.sql"),
];

/// How long tombstones, silent subscribers and removed shares are remembered. A subscriber that
/// stays away for longer is reconciled by content.
const RETENTION: Duration = Duration::from_secs(30 * 86_400);

/// Returns the time before which state may be forgotten, in milliseconds since 1970.
pub(crate) fn retention_cutoff() -> i64 {
    towpath_store::now() - RETENTION.as_millis() as i64
}

/// Converts a number for SQLite, whose integers are signed. A number that is too large saturates.
pub(crate) fn to_sql_integer(number: u64) -> i64 {
    number.min(i64::MAX as u64) as i64
}
