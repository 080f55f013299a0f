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

use crate::{Database, cell::Cell, error::AboutARow, plan::Plan, rollup::Rollup};
pub(crate) use edits::{Act, Change, Edit, Intent, Parts};
pub use edits::{Count, Counts, Edits};
pub(crate) use rules::{Rules, Subject};
use tactics::{Setback, Tactics};
use towpath_wire::Cause;
use trial::Trial;

/// A table that is written.
pub(crate) struct Sink<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) rules: &'a Rules,
    pub(crate) rollups: &'a [Rollup],
    /// Towpath's triggers are on it, and are told each row's trail.
    pub(crate) is_captured: bool,
}

/// Where an edit is: its part, and its place in that.
pub(crate) type EditAt = (usize, usize);

/// A row that the database would not take, or not as it is.
pub(crate) struct Refused {
    pub(crate) table: usize,
    /// The row's key at the source.
    pub(crate) key: Vec<Cell>,
    pub(crate) reason: Cause,
}

#[derive(Debug, Default)]
pub(crate) struct Written {
    pub(crate) added: u64,
    /// The rows that were changed or removed.
    pub(crate) changed: u64,
    pub(crate) unchanged: u64,
    /// The tables that were written while their own triggers fired.
    pub(crate) reacting: BTreeSet<usize>,
    /// The tables in which some key was there already.
    pub(crate) revisited: BTreeSet<usize>,
    /// The tables to which rows were added, and those from which some were removed.
    pub(crate) grown: BTreeSet<usize>,
    pub(crate) shrunk: BTreeSet<usize>,
}

/// Call [`Self::write`] and [`Self::commit`] in turn, until that succeeds. After an error, the connection must be dropped.
pub(crate) struct Writing<'a> {
    /// Parents first.
    sinks: &'a [Sink<'a>],
    parts: &'a dyn Parts,
    /// For temporary files.
    folder: &'a Path,
    tactics: Tactics,
    /// A row that is refused keeps no other out.
    pub(crate) refused: BTreeMap<EditAt, Refused>,
}

impl<'a> Writing<'a> {
    /// With `seems_new`, none of the keys is likely to be stored, so the first trial adds the rows without looking them up.
    pub(crate) fn new(
        sinks: &'a [Sink<'a>],
        parts: &'a dyn Parts,
        folder: &'a Path,
        seems_new: bool,
    ) -> Self {
        Self {
            sinks,
            parts,
            folder,
            tactics: Tactics::new(sinks, seems_new),
            refused: BTreeMap::new(),
        }
    }

    /// Writes all that can be written, and leaves the transaction open.
    pub(crate) async fn write(&mut self, db: &mut Database) -> Result<Written> {
        loop {
            self.begin(db).await?;
            let trial = Trial::new(
                db,
                self.sinks,
                self.parts,
                self.folder,
                &self.tactics,
                &mut self.refused,
            );
            let setback = match trial.run().await {
                Ok(written) => return Ok(written),
                Err(error) => error.downcast::<Setback>()?,
            };
            // A trigger of SQLite's may have ended the transaction already.
            let _ = db.run("ROLLBACK").await;
            self.end(db).await?;
            self.tactics.learn(setback);
        }
    }

    /// Returns false if a constraint has failed only now. Then nothing is written.
    pub(crate) async fn commit(&mut self, db: &mut Database) -> Result<bool> {
        let is_committed = match db.run("COMMIT").await {
            Ok(_) => true,
            Err(error) if error.is::<AboutARow>() && self.tactics.defers => {
                let _ = db.run("ROLLBACK").await;
                false
            }
            Err(error) => return Err(error),
        };
        self.end(db).await?;
        if !is_committed {
            self.tactics.learn(Setback::Deferred);
        }
        Ok(is_committed)
    }

    async fn begin(&self, db: &mut Database) -> Result<()> {
        let engine = db.engine;
        let unchecked = engine
            .unchecked()
            .filter(|_| self.tactics.is_all_unchecked())
            .map(|unchecked| unchecked.begin);
        let constraints = if self.tactics.defers {
            "SET CONSTRAINTS ALL DEFERRED"
        } else {
            "SET CONSTRAINTS ALL IMMEDIATE"
        };
        let constraints = engine.defers_constraints().then_some(constraints);
        db.run_all(Vec::from_iter(unchecked)).await?;
        db.run_script(&Vec::from_iter(
            [engine.begin()].into_iter().chain(constraints),
        ))
        .await
    }

    async fn end(&self, db: &mut Database) -> Result<()> {
        let unchecked = db
            .engine
            .unchecked()
            .filter(|_| self.tactics.is_all_unchecked());
        db.run_all(Vec::from_iter(unchecked.map(|unchecked| unchecked.end)))
            .await
    }
}
