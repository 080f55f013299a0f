//! What a feed's checkpoint records about one table.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towpath_sql::message::section::{ComparisonReason, SectionColumn};

/// The state of one table. It is stored as JSON, so the names of its fields there must not change.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TableProgress {
    /// A fingerprint of all that decides what the source's rows become: their columns, the mapping
    /// and the mode.
    #[serde(rename = "terms")]
    pub(super) mapping_fingerprint: String,
    /// A fingerprint of the settings of its roll-ups.
    #[serde(rename = "rollups")]
    pub(super) rollups_fingerprint: String,
    /// A fingerprint of `target` and `constants`, which decide which stored rows are this table's.
    pub(super) scope: String,
    /// The table that its rows go into.
    pub(super) target: String,
    /// The constant columns that identify its rows there.
    pub(super) constants: BTreeMap<String, String>,
    /// For each target column, the type family of the values that it was last given.
    pub(super) families: BTreeMap<String, String>,
    /// The source's columns as they last were.
    pub(super) columns: Vec<SectionColumn>,
    /// A fingerprint of the target's column types, keys, triggers and rights as they last were.
    pub(super) layout: String,
    /// The target's columns that were written once, and no longer are.
    #[serde(rename = "stale")]
    pub(super) stale_columns: BTreeSet<String>,
    /// The first load has not ended.
    #[serde(rename = "loading")]
    pub(super) is_loading: bool,
    /// Where the first load goes on. `None` before its first page, and after its last.
    #[serde(rename = "from")]
    pub(super) bookmark: Option<String>,
    /// The table's roll-ups have not been built yet, and so writes do not update them.
    #[serde(rename = "unrolled")]
    pub(super) has_pending_rollups: bool,
    /// Above zero if batches may have missed changes, so that the table must be compared. Each new
    /// request raises it, so a comparison clears only the requests that it began with.
    #[serde(rename = "doubts")]
    pub(super) comparison_requests: u32,
    /// All those requests are [`ComparisonReason::Deliberate`].
    #[serde(rename = "deliberate")]
    pub(super) is_deliberate: bool,
    /// The target has rows that this feed may not have written. They are removed only on an
    /// operator's order.
    #[serde(rename = "spared")]
    pub(super) withholds_deletes: bool,
    /// How many differences the last comparison has left.
    pub(super) differing: u64,
    /// Some source key was mapped to a target key that another could be mapped to as well, as `007`
    /// and `7` are in an integer column.
    #[serde(rename = "blurred")]
    pub(super) has_lossy_keys: bool,
    /// The target's [`towpath_sql::Database::identity`], which is the same however a config spells
    /// its name.
    pub(super) identity: String,
    /// A fingerprint of the files in which the target was last seen to be stored.
    #[serde(rename = "files")]
    pub(super) files_fingerprint: String,
    /// The target is known to have rows of this source.
    pub(super) has_rows: bool,
}

impl TableProgress {
    /// Records that the table must be compared with its source.
    pub(super) fn request_comparison(&mut self, reason: ComparisonReason) {
        let were_all_deliberate = self.is_deliberate || self.comparison_requests == 0;
        self.is_deliberate = reason == ComparisonReason::Deliberate && were_all_deliberate;
        self.comparison_requests = self.comparison_requests.wrapping_add(1).max(1);
    }

    /// Whether the first load has not stored a page yet.
    pub(super) fn awaits_first_page(&self) -> bool {
        self.is_loading && self.bookmark.is_none()
    }

    /// Whether the feeds of these two could change or delete each other's rows.
    ///
    /// The scopes are compared too, because state format 1 has recorded nothing else.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let has_other_value = |(column, value)| {
            other
                .constants
                .get(column)
                .is_some_and(|theirs| theirs != value)
        };
        let is_same_table = self.target == other.target
            || (!self.identity.is_empty() && self.identity == other.identity);
        self.scope == other.scope || (is_same_table && !self.constants.iter().any(has_other_value))
    }
}

/// A table that must be compared with its source.
#[derive(Clone)]
pub(crate) struct PendingComparison {
    pub(crate) table: String,
    /// The state of the table's requests for a comparison. The end of the comparison is recorded
    /// with this value.
    pub(crate) requests: u32,
    /// The rows that the source lacks were deleted there on purpose, however many they are.
    pub(crate) is_deliberate: bool,
}
