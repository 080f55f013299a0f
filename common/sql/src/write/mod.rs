//! Stores rows in one transaction: adds the new, changes those that differ, removes the gone, and leaves the rest alone.
//!
//! The tables have `rules` of their own, which may refuse a state on the way to one that they allow, or alter what is written.
//! So a write is a `trial`. One that meets an obstacle is rolled back, and the next has other `tactics`. Where a trial has
//! switched foreign keys off, it checks the `references` itself. Where values may have been altered, it does a `read_back`.

mod edits;
mod placeholder;
mod reach;
mod reactions;
mod read_back;
mod references;
mod rules;
mod statements;
mod step;
mod tactics;
mod trial;
mod whole_row;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::Result;

use crate::{Database, cell::Cell, error::RowError, plan::MappingPlan, rollup::RollupTable};
pub(crate) use edits::{BatchRow, EditParts, RowAction, RowEdit, RowIntent};
pub use edits::{Count, Counts, Edits};
pub(crate) use rules::{RulesSubject, TableRules};
use tactics::{RetryReason, WriteStrategy};
use towpath_wire::Cause;
use trial::WriteAttempt;

/// A table that is written.
pub(crate) struct WriteTable<'a> {
    pub(crate) plan: &'a MappingPlan,
    pub(crate) rules: &'a TableRules,
    pub(crate) rollups: &'a [RollupTable],
    /// Towpath's triggers are on it, and are told each row's trail.
    pub(crate) is_captured: bool,
}

/// Where an edit is: its part, and its place in that.
pub(crate) type EditId = (usize, usize);

/// A row that the database would not take, or not as it is.
pub(crate) struct RefusedEdit {
    pub(crate) table: usize,
    /// The row's key at the source.
    pub(crate) key: Vec<Cell>,
    pub(crate) reason: Cause,
}

#[derive(Debug, Default)]
pub(crate) struct WriteOutcome {
    pub(crate) added: u64,
    /// The rows that were changed or removed.
    pub(crate) changed: u64,
    pub(crate) unchanged: u64,
    /// The tables that were written while their own triggers fired.
    pub(crate) fired_triggers: BTreeSet<usize>,
    /// The tables in which some key was there already.
    pub(crate) with_existing_keys: BTreeSet<usize>,
    /// The tables to which rows were added, and those from which some were removed.
    pub(crate) grown: BTreeSet<usize>,
    pub(crate) shrunk: BTreeSet<usize>,
}

/// Call [`Self::write`] and [`Self::commit`] in turn, until that succeeds. After an error, the connection must be dropped.
pub(crate) struct TransactionWriter<'a> {
    /// Parents first.
    tables: &'a [WriteTable<'a>],
    parts: &'a dyn EditParts,
    /// For temporary files.
    folder: &'a Path,
    strategy: WriteStrategy,
    /// A row that is refused keeps no other out.
    pub(crate) refused: BTreeMap<EditId, RefusedEdit>,
}

impl<'a> TransactionWriter<'a> {
    /// With `seems_new`, none of the keys is likely to be stored, so the first trial adds the rows without looking them up.
    pub(crate) fn new(
        tables: &'a [WriteTable<'a>],
        parts: &'a dyn EditParts,
        folder: &'a Path,
        seems_new: bool,
    ) -> Self {
        Self {
            tables,
            parts,
            folder,
            strategy: WriteStrategy::new(tables, seems_new),
            refused: BTreeMap::new(),
        }
    }

    /// Writes all that can be written, and leaves the transaction open.
    pub(crate) async fn write(&mut self, db: &mut Database) -> Result<WriteOutcome> {
        loop {
            self.begin(db).await?;
            let trial = WriteAttempt::new(
                db,
                self.tables,
                self.parts,
                self.folder,
                &self.strategy,
                &mut self.refused,
            );
            let setback = match trial.run().await {
                Ok(written) => return Ok(written),
                Err(error) => error.downcast::<RetryReason>()?,
            };
            // A trigger of SQLite's may have ended the transaction already.
            let _ = db.run("ROLLBACK").await;
            self.end(db).await?;
            self.strategy.adapt(setback);
        }
    }

    /// Returns false if a constraint has failed only now. Then nothing is written.
    pub(crate) async fn commit(&mut self, db: &mut Database) -> Result<bool> {
        let is_committed = match db.run("COMMIT").await {
            Ok(_) => true,
            Err(error) if error.is::<RowError>() && self.strategy.defers_constraints => {
                let _ = db.run("ROLLBACK").await;
                false
            }
            Err(error) => return Err(error),
        };
        self.end(db).await?;
        if !is_committed {
            self.strategy.adapt(RetryReason::DeferredConstraint);
        }
        Ok(is_committed)
    }

    async fn begin(&self, db: &mut Database) -> Result<()> {
        let dialect = db.engine;
        let unchecked = dialect
            .foreign_key_switch()
            .filter(|_| self.strategy.is_all_unchecked())
            .map(|unchecked| unchecked.off);
        let constraints = if self.strategy.defers_constraints {
            "SET CONSTRAINTS ALL DEFERRED"
        } else {
            "SET CONSTRAINTS ALL IMMEDIATE"
        };
        let constraints = dialect.defers_constraints().then_some(constraints);
        db.run_all(Vec::from_iter(unchecked)).await?;
        db.run_script(&Vec::from_iter(
            [dialect.begin()].into_iter().chain(constraints),
        ))
        .await
    }

    async fn end(&self, db: &mut Database) -> Result<()> {
        let unchecked = db
            .engine
            .foreign_key_switch()
            .filter(|_| self.strategy.is_all_unchecked());
        db.run_all(Vec::from_iter(unchecked.map(|unchecked| unchecked.on)))
            .await
    }
}
