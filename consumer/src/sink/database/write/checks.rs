//! The checks at the end of an attempt: that the database has stored what was written, and that the
//! foreign keys which were switched off still hold.
//!
//! A `table` here is an index into the tables of the write.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::spool::SpooledList;

use super::input::{TrailGroup, WriteInput};
use super::outcome::{RefusedEdit, refuse};
use super::parts::EditId;
use super::read_back;
use super::references::{self, RemovedParent};
use super::session::GroupSession;
use super::strategy::WriteStrategy;

/// Correcting one table may fire a trigger that alters another. So the tables are read back up to
/// this many times.
const MAX_READ_BACKS: usize = 3;

pub(super) struct WriteChecks<'a> {
    pub(super) db: &'a mut Database,
    pub(super) input: WriteInput<'a>,
    pub(super) strategy: &'a WriteStrategy,
    /// The checks add the edits that fail them.
    pub(super) refused: &'a mut BTreeMap<EditId, RefusedEdit>,
    /// The tables that were written with their foreign keys off.
    pub(super) unchecked: BTreeSet<usize>,
}

impl WriteChecks<'_> {
    pub(super) async fn run(mut self, removed_parents: SpooledList<RemovedParent>) -> Result<()> {
        self.read_back().await?;
        self.check_written_rows().await?;
        self.check_removed_parents(removed_parents).await
    }

    /// Corrects the rows that the database has altered, and refuses those that cannot be corrected.
    async fn read_back(&mut self) -> Result<()> {
        let tables = self.input.tables;
        let has_triggers = tables
            .iter()
            .any(|destination| destination.rules.triggers.may_fire(false));
        let refused_before = self.refused.len();
        for _ in 0..MAX_READ_BACKS {
            let mut has_corrected = false;
            for (table, destination) in tables.iter().enumerate() {
                let shape = destination.plan.shape();
                if shape.key.is_empty() {
                    continue;
                }
                if has_triggers || shape.columns.iter().any(|column| column.may_alter) {
                    has_corrected |= self.read_back_table(table, false).await?;
                }
                // Where keys merge, a removed key may rightly be there for another source row.
                if has_triggers && !destination.plan.may_merge_keys() {
                    has_corrected |= self.read_back_table(table, true).await?;
                }
            }
            if !has_corrected || tables.len() == 1 || self.refused.len() > refused_before {
                break;
            }
        }
        Ok(())
    }

    /// Reads back one table's stored rows, or its removals. Returns whether it has written rows
    /// again.
    async fn read_back_table(&mut self, table: usize, is_removal: bool) -> Result<bool> {
        let parts = self.input.parts;
        let destination = &self.input.tables[table];
        let is_unchecked = self.strategy.is_unchecked(table, is_removal);
        let mut has_corrected = false;
        for part in self.input.parts_with(table, is_removal) {
            let edits = parts.get(part)?;
            let groups = self
                .input
                .groups(&edits, part, table, is_removal, self.refused);
            for TrailGroup { trail, rows } in groups {
                let values = Vec::from_iter(rows.iter().map(|row| row.row));
                let session = GroupSession::new(destination, is_unchecked, trail);
                if is_unchecked {
                    self.unchecked.insert(table);
                }
                session.prepare(self.db).await?;
                let result =
                    read_back::correct(self.db, destination, &values, is_removal, is_unchecked)
                        .await;
                let outcome = session.restore(self.db, result).await?;
                has_corrected |= outcome.has_corrected;
                for (index, reason) in outcome.altered {
                    refuse(self.refused, rows[index].id, table, rows[index].key, reason)?;
                }
            }
        }
        // A correction may have switched the foreign keys off.
        if has_corrected && destination.rules.switch.is_some() {
            self.unchecked.insert(table);
        }
        Ok(has_corrected)
    }

    /// Refuses the stored rows that break a constraint which was switched off.
    async fn check_written_rows(&mut self) -> Result<()> {
        let parts = self.input.parts;
        for table in std::mem::take(&mut self.unchecked) {
            let destination = &self.input.tables[table];
            for part in self.input.parts_with(table, false) {
                let edits = parts.get(part)?;
                let groups = self.input.groups(&edits, part, table, false, self.refused);
                for TrailGroup { rows, .. } in groups {
                    let values = Vec::from_iter(rows.iter().map(|row| row.row));
                    let violations = references::violations(self.db, destination, &values).await?;
                    for (index, reason) in violations {
                        refuse(self.refused, rows[index].id, table, rows[index].key, reason)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Refuses the edits that have left children without a parent. They are found by halving.
    async fn check_removed_parents(&mut self, removed: SpooledList<RemovedParent>) -> Result<()> {
        for chunk in removed.chunks()? {
            let chunk = chunk?;
            let mut pending = Vec::from_iter(chunk.chunk_by(RemovedParent::has_same_foreign_key));
            while let Some(parents) = pending.pop() {
                let destination = &self.input.tables[parents[0].table];
                if !references::has_orphans(self.db, destination, parents).await? {
                    continue;
                }
                if let [parent] = parents {
                    let reference = &destination.rules.children[parent.reference];
                    let reason = references::still_referred_to(reference);
                    refuse(self.refused, parent.id, parent.table, &parent.key, reason)?;
                } else {
                    let (first, second) = parents.split_at(parents.len() / 2);
                    pending.extend([first, second]);
                }
            }
        }
        Ok(())
    }
}
