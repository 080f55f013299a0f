//! The settings that a connection has while it writes one group of rows: their trail, and whether
//! foreign keys are off.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::dialect::{ForeignKeySwitch, with_text};
use towpath_sql::table::TableName;
use towpath_wire::cause;

use super::strategy::RetryReason;
use super::table::WriteTable;

pub(super) struct GroupSession<'a> {
    target: &'a TableName,
    trail: Option<&'a str>,
    /// The switch to use within the transaction, if the table's foreign keys are to be off.
    switch: Option<ForeignKeySwitch>,
}

impl<'a> GroupSession<'a> {
    pub(super) fn new(
        destination: &WriteTable<'a>,
        is_unchecked: bool,
        trail: Option<&'a str>,
    ) -> Self {
        let switch = destination.rules.switch;
        Self {
            target: &destination.plan.target,
            trail,
            switch: switch.filter(|switch| is_unchecked && !switch.spans_transaction),
        }
    }

    /// Sets the trail, and switches the foreign keys off.
    pub(super) async fn prepare(&self, db: &mut Database) -> Result<()> {
        if let Some(trail) = self.trail {
            db.run(with_text(db.dialect.set_trail(), trail)).await?;
        }
        if let Some(switch) = self.switch {
            db.run(switch.off).await?;
        }
        Ok(())
    }

    /// Undoes [`Self::prepare`], and passes on the result of the work in between.
    ///
    /// That is done before a retry too, because some settings outlive a rollback. After any other
    /// error the connection is dropped.
    pub(super) async fn restore<T>(self, db: &mut Database, result: Result<T>) -> Result<T> {
        let mut statements = Vec::new();
        if let Some(switch) = self.switch {
            statements.push(switch.on);
        }
        if self.trail.is_some() {
            statements.push(db.dialect.clear_trail());
        }
        match result {
            Ok(value) => {
                db.run_all(statements).await?;
                Ok(value)
            }
            Err(error) if error.is::<RetryReason>() => {
                let _ = db.run("ROLLBACK").await;
                let _ = db.run_all(statements).await;
                Err(error)
            }
            Err(error) => {
                let path = self.target;
                Err(error.context(cause!("cannot-write", "cannot write {path}", path)))
            }
        }
    }
}
