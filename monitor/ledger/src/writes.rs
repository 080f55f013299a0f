//! What a group of messages adds to the ledger, collected for one transaction.

use anyhow::Result;

use crate::db::{LedgerDb, Sql};
use crate::totals::TotalsAccumulator;

/// The writes that follow from a group of messages. Nothing is written before [`Self::commit`].
pub(crate) struct LedgerWrites {
    /// The statements, in the order in which they run.
    pub(crate) statements: Vec<Sql>,
    pub(crate) totals: TotalsAccumulator,
}

impl LedgerWrites {
    /// Runs the statements and then updates the totals, all in one transaction.
    pub(crate) async fn commit(mut self, db: &LedgerDb) -> Result<()> {
        self.statements.extend(self.totals.statements(db));
        db.commit(self.statements).await
    }
}
