//! How completely one table's changes are captured, and whether subscribers must compare it.

use anyhow::{Context, Result, bail};
use towpath_sql::Database;
use towpath_sql::message::section::ComparisonReason;
use towpath_sql::value::Row;
use towpath_wire::{Cause, cause};

use super::grants;
use super::trigger_logs::{self, TriggerCoverage, triggers_missing};
use super::trigger_sql::TriggerLog;

#[derive(Default)]
pub(super) struct CaptureCoverage {
    /// Changes when the table's triggers are created anew. `None` for a table without triggers.
    pub(super) triggers_fingerprint: Option<String>,
    /// The triggers log ordinary writes, but not every kind.
    pub(super) has_partial_triggers: bool,
    /// Why some writes may be missed, if they may. Any write then causes a comparison.
    pub(super) blind_spot: Option<Cause>,
    /// The engine's statistics of writes to the table, as last read. Only for a blind spot.
    pub(super) write_activity: Option<Vec<Row>>,
    /// A request that subscribers compare the table. The next round journals it.
    pub(super) comparison: Option<ComparisonReason>,
}

impl CaptureCoverage {
    /// Requests a comparison. Of two reasons, the one that allows fewer deletes is kept.
    pub(super) fn request_comparison(&mut self, reason: ComparisonReason) {
        let earlier = self.comparison.unwrap_or(reason);
        self.comparison = Some(earlier.min(reason));
    }

    /// Reads the state of the table's triggers. Fails unless they log its ordinary writes.
    pub(super) async fn check_triggers(
        &mut self,
        db: &mut Database,
        log: &TriggerLog,
    ) -> Result<()> {
        let in_table = || cause!("in-table", "table {table}", table = log.shared_table);
        let status = trigger_logs::trigger_status(db, log)
            .await
            .with_context(in_table)?;
        require_working(db, log, &status.coverage)
            .await
            .with_context(in_table)?;
        self.triggers_fingerprint = Some(status.fingerprint);
        self.has_partial_triggers = status.coverage == TriggerCoverage::Partial;
        Ok(())
    }
}

async fn require_working(
    db: &mut Database,
    log: &TriggerLog,
    coverage: &TriggerCoverage,
) -> Result<()> {
    match coverage {
        TriggerCoverage::Full | TriggerCoverage::Partial => Ok(()),
        TriggerCoverage::Missing => match grants::trigger_obstacle(db).await? {
            Some(obstacle) => bail!(cause!(
                "triggers-missing-because",
                "{why}; {obstacle}",
                why = triggers_missing(),
                obstacle
            )),
            None => bail!(triggers_missing()),
        },
        TriggerCoverage::Unreadable => {
            let account = db.account().await?.unwrap_or_default();
            bail!(cause!(
                "change-table-gone",
                "its change table is gone, or the account may not read it; run `towpath \
                 capture install`, or have a DBA run GRANT SELECT, DELETE ON {table} TO \
                 {account}",
                table = db.dialect.quote_table(&log.name),
                account
            ))
        }
        TriggerCoverage::Broken(why) => bail!(cause!(
            "triggers-break-writes",
            "its triggers make writes to it fail, since {why}; run `towpath capture \
             install` or `capture remove`",
            why
        )),
    }
}
