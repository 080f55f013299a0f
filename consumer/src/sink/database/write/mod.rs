//! Writes edits in one transaction: adds new rows, updates those that differ, and removes those
//! that are gone.
//!
//! The target tables may have foreign keys, unique keys and triggers. Those can refuse an
//! intermediate state although the final state is valid, or alter what is written. So a write is a
//! series of attempts. An attempt that meets an obstacle is rolled back, and the next one bypasses
//! more. Whatever was bypassed is checked before the commit. A table is called *unchecked* while
//! its foreign keys are switched off.
//!
//! - [`TransactionWriter`] runs the attempts. Start there.
//! - [`parts`] and [`table`] are its [`input`], and [`outcome`] is its result.
//! - [`strategy`] decides what the next attempt does differently.
//! - [`attempt`] is one attempt, and [`step`] is one operation of it on some rows. [`session`]
//!   has the settings for that, and [`checks`] ends the attempt.
//! - [`rules`] describes a table's foreign keys and triggers, with [`key_graph`],
//!   [`user_triggers`], [`trigger_reach`] and [`grants`].
//! - [`references`] checks the foreign keys that were switched off.
//! - [`read_back`] finds and corrects rows that the database has altered.
//! - [`whole_row`] and [`placeholder`] let rows exchange their unique values.

mod attempt;
mod checks;
mod grants;
mod input;
mod key_graph;
mod outcome;
mod parts;
mod placeholder;
mod read_back;
mod references;
mod rules;
mod session;
mod step;
mod strategy;
mod table;
mod trigger_reach;
mod user_triggers;
mod whole_row;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::dialect::{Dialect, ForeignKeySwitch};
use towpath_sql::error::RowError;

use self::attempt::WriteAttempt;
use self::input::WriteInput;
pub(crate) use self::key_graph::RulesSubject;
pub(crate) use self::outcome::{RefusedEdit, WriteOutcome};
use self::parts::EditId;
pub(crate) use self::parts::EditParts;
pub(crate) use self::rules::TableRules;
use self::strategy::{RetryReason, WriteStrategy};
pub(crate) use self::table::WriteTable;

/// Writes one set of edits, in as many attempts as that takes.
///
/// Call [`Self::write`] and then [`Self::commit`], and repeat both until the commit returns true.
/// After an error, the connection must be dropped.
pub(crate) struct TransactionWriter<'a> {
    input: WriteInput<'a>,
    strategy: WriteStrategy,
    /// The edits that later attempts leave out, so that a refused row keeps no other row out.
    pub(crate) refused: BTreeMap<EditId, RefusedEdit>,
}

impl<'a> TransactionWriter<'a> {
    /// `tables` must have parents before their children. `folder` is for temporary files.
    ///
    /// With `assumes_new`, the first attempt inserts the rows without looking their keys up.
    pub(crate) fn new(
        tables: &'a [WriteTable<'a>],
        parts: &'a dyn EditParts,
        folder: &'a Path,
        assumes_new: bool,
    ) -> Self {
        Self {
            input: WriteInput {
                tables,
                parts,
                folder,
            },
            strategy: WriteStrategy::new(tables, assumes_new),
            refused: BTreeMap::new(),
        }
    }

    /// Writes all that can be written, and leaves the transaction open.
    pub(crate) async fn write(&mut self, db: &mut Database) -> Result<WriteOutcome> {
        loop {
            self.begin(db).await?;
            let attempt = WriteAttempt::new(db, self.input, &self.strategy, &mut self.refused);
            let reason = match attempt.run().await {
                Ok(outcome) => return Ok(outcome),
                Err(error) => error.downcast::<RetryReason>()?,
            };
            // This fails if a trigger of SQLite's has ended the transaction already.
            let _ = db.run("ROLLBACK").await;
            self.after_transaction(db).await?;
            self.strategy.adapt(reason);
        }
    }

    /// Commits. Returns false if a deferred constraint has failed, and so nothing was written.
    pub(crate) async fn commit(&mut self, db: &mut Database) -> Result<bool> {
        let is_committed = match db.run("COMMIT").await {
            Ok(_) => true,
            Err(error) if error.is::<RowError>() && self.strategy.defers_constraints => {
                let _ = db.run("ROLLBACK").await;
                false
            }
            Err(error) => return Err(error),
        };
        self.after_transaction(db).await?;
        if !is_committed {
            self.strategy.adapt(RetryReason::DeferredConstraint);
        }
        Ok(is_committed)
    }

    async fn begin(&self, db: &mut Database) -> Result<()> {
        let dialect = db.dialect;
        if let Some(switch) = self.outer_switch(dialect) {
            db.run(switch.off).await?;
        }
        let mut statements = vec![dialect.begin()];
        if dialect.defers_constraints() {
            statements.push(if self.strategy.defers_constraints {
                "SET CONSTRAINTS ALL DEFERRED"
            } else {
                "SET CONSTRAINTS ALL IMMEDIATE"
            });
        }
        db.run_script(&statements).await
    }

    async fn after_transaction(&self, db: &mut Database) -> Result<()> {
        if let Some(switch) = self.outer_switch(db.dialect) {
            db.run(switch.on).await?;
        }
        Ok(())
    }

    /// The switch to use around the transaction, if all of it runs with foreign keys off.
    fn outer_switch(&self, dialect: &dyn Dialect) -> Option<ForeignKeySwitch> {
        dialect
            .foreign_key_switch()
            .filter(|_| self.strategy.is_all_unchecked())
    }
}
