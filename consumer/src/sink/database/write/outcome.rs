//! What a write has done, and which rows it has refused.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use towpath_sql::value::cell::JsonCell;
use towpath_wire::{Cause, cause};

use super::parts::EditId;

/// When one write refuses this many rows, the fault is with the table and not with its rows.
const MAX_REFUSED: usize = 100_000;

/// What one transaction has written. The sets hold indexes of tables.
#[derive(Debug, Default)]
pub(crate) struct WriteOutcome {
    pub(crate) added: u64,
    /// How many rows were updated or removed.
    pub(crate) changed: u64,
    pub(crate) unchanged: u64,
    /// The tables whose own triggers may have fired.
    pub(crate) fired_triggers: BTreeSet<usize>,
    /// The tables in which a key of the edits was stored already.
    pub(crate) with_existing_keys: BTreeSet<usize>,
    /// The tables to which rows were added.
    pub(crate) grown: BTreeSet<usize>,
    /// The tables from which rows were removed.
    pub(crate) shrunk: BTreeSet<usize>,
}

/// An edit that the database has rejected, or has not stored exactly.
pub(crate) struct RefusedEdit {
    /// The index of its table.
    pub(crate) table: usize,
    /// The row's key at the source. A refusal with an empty key is not reported to the feed.
    pub(crate) key: Vec<JsonCell>,
    pub(crate) reason: Cause,
}

/// Leaves an edit out of this attempt and all later ones. The first reason for it is kept.
pub(super) fn refuse(
    refused: &mut BTreeMap<EditId, RefusedEdit>,
    id: EditId,
    table: usize,
    key: &[JsonCell],
    reason: Cause,
) -> Result<()> {
    ensure!(
        refused.len() < MAX_REFUSED,
        cause!(
            "transaction-refused",
            "{count} rows of one transaction are refused, the last since {why}",
            count = MAX_REFUSED,
            why = reason
        )
    );
    refused.entry(id).or_insert(RefusedEdit {
        table,
        key: key.to_vec(),
        reason,
    });
    Ok(())
}
