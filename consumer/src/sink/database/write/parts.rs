//! The edits of one transaction as a write reads them: in parts that each fit into memory.

use std::borrow::Cow;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::sink::row_sink::RowEdits;

/// Identifies an edit within a transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct EditId {
    /// Which of the [`EditParts`] has the edit.
    pub(crate) part: usize,
    /// The edit's index in that part's list.
    pub(crate) index: usize,
}

/// The edits of one transaction, in parts that each fit into memory.
pub(crate) trait EditParts: Sync {
    /// How many parts there are.
    fn count(&self) -> usize;

    /// Whether a part may store rows in this table or, with `is_removal`, remove rows from it.
    fn may_touch(&self, part: usize, table: usize, is_removal: bool) -> bool;

    /// Loads one part. It must give the same edits in the same order each time.
    fn get(&self, part: usize) -> Result<Cow<'_, RowEdits>>;
}

impl EditParts for RowEdits {
    fn count(&self) -> usize {
        1
    }

    fn may_touch(&self, _: usize, _: usize, _: bool) -> bool {
        true
    }

    fn get(&self, _: usize) -> Result<Cow<'_, RowEdits>> {
        Ok(Cow::Borrowed(self))
    }
}
