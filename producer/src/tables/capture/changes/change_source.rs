//! The interface between a round of capture and one way of finding changes.

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use towpath_runtime::time::Instant;
use towpath_sql::Database;
use towpath_sql::dialect::Dialect;
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::spool::SpooledList;
use towpath_sql::value::cell::JsonCell;

use crate::tables::capture::published_table::PublishedTable;

/// Finds the keys of one table that have changed since an offset.
///
/// A source reports keys, never rows. The caller looks each key up in the same snapshot, and
/// journals what it finds. That is why order and duplicates do no harm.
///
/// # The caller's steps
///
/// 1. Begin a snapshot, and call [`Self::read_changes`] in it.
/// 2. Store the rows durably in the journal, and end the snapshot.
/// 3. Run the statements from [`Self::take_acknowledgement`].
/// 4. Store [`Self::offset`], now or after a later round. Pass it in when the source is next
///    opened.
///
/// Calls never overlap. After an error in any step, the source is dropped and opened anew.
///
/// # Contract
///
/// - **Success.** A successful read covers every change that its snapshot shows and that no earlier
///   read has covered. It has the change's key, or else it sets [`ChangeSet::comparison`] or
///   [`ChangeSet::has_lost_keys`]. A source may spread an expensive search over later reads, and
///   may omit a key whose row `only` certainly withholds. Its module lists the changes that it
///   cannot see at all; verification finds those.
/// - **Start.** A source that is opened without an offset covers the changes from then on. It may
///   also report earlier ones. Subscribers load the existing rows by themselves.
/// - **Order.** Keys come in the source's own order, which need not be the order of commits. A
///   change that commits late is reported by a later read. If a key comes more than once, its
///   earliest change comes first.
/// - **Duplicates.** Delivery is at least once. A key may come several times in one read, and again
///   after the source is reopened. An open source does not repeat an acknowledged change, unless
///   it has lost its place and requested a comparison.
/// - **Crashes.** Reading changes nothing in the database. Until steps 3 and 4 are done, a reopened
///   source reports the same changes again.
/// - **Acknowledgement.** It covers exactly what the last read has covered, and never a change that
///   was committed after that read's snapshot.
#[async_trait]
pub(in crate::tables::capture) trait ChangeSource: Send + Sync {
    /// Reads the changes that the current snapshot of `db` shows.
    async fn read_changes(
        &mut self,
        db: &mut Database,
        context: ReadContext<'_>,
    ) -> Result<ChangeSet>;

    /// Returns the statements that let the database forget what the last read has covered. There
    /// are none if nothing was read since the last call, or if the source only keeps an offset.
    fn take_acknowledgement(&mut self, dialect: &dyn Dialect) -> Vec<String>;

    /// The offset from which to resume once the last read is journalled. An older offset is safe
    /// too. It is `None` for a source whose acknowledgements keep its progress in the database.
    fn offset(&self) -> Option<JsonCell>;

    /// A cheap query that returns one row if there are changes to read, and no row otherwise. A
    /// source without such a query is polled.
    fn pending_query(&self) -> Option<&str> {
        None
    }
}

/// What a source needs for one read, besides the connection.
#[derive(Clone, Copy)]
pub(in crate::tables::capture) struct ReadContext<'a> {
    /// The table for which the source was opened.
    pub(in crate::tables::capture) table: &'a PublishedTable,
    /// Where a long list of keys is spooled.
    pub(in crate::tables::capture) temp_dir: &'a Path,
    /// A moment just before the snapshot was taken.
    pub(in crate::tables::capture) snapshot_started_at: Instant,
}

/// The result of one read.
pub(in crate::tables::capture) struct ChangeSet {
    pub(in crate::tables::capture) keys: SpooledList<ChangedKey>,
    /// Rows may have changed that no key names, as by a TRUNCATE. Subscribers must compare this
    /// table.
    pub(in crate::tables::capture) comparison: Option<ComparisonReason>,
    /// The source has failed to log some keys. Subscribers must compare all tables.
    pub(in crate::tables::capture) has_lost_keys: bool,
    /// A change was skipped because its key is NULL.
    pub(in crate::tables::capture) has_null_key: bool,
}

impl ChangeSet {
    pub(super) fn new(temp_dir: &Path) -> Self {
        Self {
            keys: SpooledList::new(temp_dir),
            comparison: None,
            has_lost_keys: false,
            has_null_key: false,
        }
    }
}

/// The key of a row that was inserted, updated or deleted.
#[derive(Serialize, Deserialize)]
pub(in crate::tables::capture) struct ChangedKey {
    pub(in crate::tables::capture) key: Vec<JsonCell>,
    /// If a subscription made the change: the shares that it has passed through, as JSON.
    pub(in crate::tables::capture) trail: Option<String>,
    pub(in crate::tables::capture) prior: PriorRow,
}

/// Whether subscribers had a row before its change. That decides what is sent if the key has no
/// shared row now.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::tables::capture) enum PriorRow {
    /// The key may be revealed, so its deletion is sent.
    Shared,
    /// The change was an insert, so nothing is sent.
    Absent,
    /// A user's change table does not show whether the row passed `only`, so a comparison is
    /// requested.
    Unknown,
}
