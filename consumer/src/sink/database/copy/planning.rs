//! Plans the copy of one table, and refuses one that would duplicate or overwrite rows.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use towpath_config::TableMapping;
use towpath_sql::Database;
use towpath_sql::dialect::join_sql;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::mapping::planner;

use crate::sink::database::rollup::RollupTable;
use crate::sink::database::write::TableRules;

/// One table to be copied.
pub(super) struct PlannedCopy {
    pub(super) plan: Arc<MappingPlan>,
    pub(super) rules: TableRules,
    pub(super) rollups: Vec<RollupTable>,
    /// The table was copied before in this run.
    pub(super) is_repeat: bool,
}

impl PlannedCopy {
    /// The statements that make the target and its tables of totals ready.
    pub(super) fn schema_changes(&self) -> Vec<String> {
        if self.is_repeat {
            return Vec::new();
        }
        let of_rollups = self.rollups.iter().flat_map(RollupTable::schema_changes);
        let changes = self.plan.schema_changes.iter().chain(of_rollups);
        changes.cloned().collect()
    }
}

/// Plans one table, and fails if the copy could duplicate or overwrite rows.
pub(super) async fn plan_table(
    from: &mut Database,
    to: &mut Database,
    name: &str,
    mapping: &TableMapping,
) -> Result<MappingPlan> {
    let source = from.require_table(name).await?;
    let target = source.name.mapped_by(mapping);
    let existing = to.describe(&target).await?;
    let plan = planner::build(source, mapping, target, existing, to.dialect)?;
    if !plan.shape().key.is_empty() {
        require_distinct_keys(from, &plan).await?;
    } else if !plan.creates_table {
        require_empty_target(to, &plan).await?;
    }
    Ok(plan)
}

/// Fails if a target without a key has rows. A second copy would add every row again.
async fn require_empty_target(to: &mut Database, plan: &MappingPlan) -> Result<()> {
    let any_row = format!("SELECT 'x' FROM {}", plan.shape().table);
    if !to.rows(to.dialect.limit_rows(1, any_row)).await?.is_empty() {
        bail!(
            "{} has rows, and no key to tell which of them these are; empty it, or give it a key that the mapping fills",
            plan.target
        );
    }
    Ok(())
}

/// Fails if two source rows have the same values in the columns from which the target's key is
/// made.
async fn require_distinct_keys(from: &mut Database, plan: &MappingPlan) -> Result<()> {
    let origins = plan.key_origins();
    let is_origin = |name: &String| origins.iter().any(|origin| origin.name == *name);
    let covers_unique_key = plan
        .source
        .uniques
        .iter()
        .any(|unique| unique.iter().all(is_origin));
    if covers_unique_key {
        return Ok(());
    }
    ensure!(
        !origins.is_empty(),
        "the key of {} is made of constants alone, so it could hold only one row",
        plan.target
    );
    let dialect = from.dialect;
    let table = dialect.quote_table(&plan.source.name);
    let names = join_sql(
        origins.iter().map(|origin| dialect.quote(&origin.name)),
        ", ",
    );
    let duplicates = format!("SELECT 'x' FROM {table} GROUP BY {names} HAVING count(*) > 1");
    ensure!(
        from.rows(dialect.limit_rows(1, duplicates))
            .await?
            .is_empty(),
        "several rows have the same {names}, which is the key of {}; choose another `key`",
        plan.target
    );
    Ok(())
}
