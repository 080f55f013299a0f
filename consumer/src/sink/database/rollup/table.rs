//! One roll-up: its table of totals, and how the totals of a group are computed.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use towpath_config::{Aggregate, RollupConfig, TableMapping};
use towpath_sql::Database;
use towpath_sql::dialect::{Dialect, Statement, TableShape, join_sql};
use towpath_sql::error::{IndexNameTaken, RowError};
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::mapping::planner;
use towpath_sql::table::{Column, Table, TableName};
use towpath_sql::value::digest::{fingerprint, hash_values};
use towpath_sql::value::{Row, Value};
use towpath_wire::{Cause, cause};

use super::aggregate::{Accumulator, result_type};
use super::period::RollupCalendar;

/// A table of totals over one target table, which is called the base table here.
pub(crate) struct RollupTable {
    /// Maps a group's values, its start and its aggregates to a row of the table of totals.
    pub(crate) plan: MappingPlan,
    /// The table of totals as it was found. `None` if it did not exist.
    pub(crate) table: Option<Table>,
    calendar: RollupCalendar,
    quoted_base: String,
    /// What follows ORDER BY to read the rows of a group: the time, and then the key.
    order: String,
    /// What is read of the base table: the grouping columns, the time, and one column for each
    /// aggregate.
    columns: Vec<Column>,
    /// The grouping columns and then the time, as indexes into the base table's mapped rows.
    pub(super) group_indexes: Vec<usize>,
    aggregates: Vec<Aggregate>,
}

/// The values that a group's rows have in the grouping columns, then the start and the end of its
/// period.
pub(super) type RollupGroup = Row;

/// The new state of some groups, as rows of the table of totals.
pub(super) struct ComputedTotals {
    /// The totals of the groups that have rows.
    pub(super) filled: Vec<Row>,
    /// The keys of the groups that have none.
    pub(super) emptied: Vec<Row>,
}

impl RollupTable {
    /// Plans the roll-ups of a mapping. `base` is the plan of the table whose rows they total.
    pub(crate) async fn plan_all(
        db: &mut Database,
        base: &MappingPlan,
        mapping: &TableMapping,
    ) -> Result<Vec<Self>> {
        let mut rollups = Vec::new();
        for (name, settings) in &mapping.rollups {
            let rollup = Self::new(db, base, name, settings)
                .await
                .with_context(|| cause!("in-rollup", "roll-up {name}", name))?;
            rollups.push(rollup);
        }
        Ok(rollups)
    }

    async fn new(
        db: &mut Database,
        base: &MappingPlan,
        name: &str,
        settings: &RollupConfig,
    ) -> Result<Self> {
        let dialect = db.dialect;
        let shape = base.shape();
        let name = TableName::parse(name);
        ensure!(
            name != base.target && !shape.key.is_empty(),
            cause!(
                "rollup-needs-table",
                "it needs a table of its own, and {table} needs a key",
                table = base.target
            )
        );
        let written = Table {
            name: base.target.clone(),
            columns: shape.columns.to_vec(),
            uniques: Vec::new(),
            parents: Vec::new(),
        };
        let mut group_indexes = grouping_indexes(base, &written, settings)?;
        let time_index = written.require(&settings.time)?;
        group_indexes.push(time_index);

        let mut columns = Vec::from_iter(
            group_indexes
                .iter()
                .map(|&index| shape.columns[index].clone()),
        );
        let key = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let mut totals = Table {
            name,
            columns: columns.clone(),
            uniques: vec![key],
            parents: Vec::new(),
        };
        for (name, aggregate) in &settings.columns {
            let input = match &aggregate.of {
                Some(column) => &shape.columns[written.require(column)?],
                None => &shape.columns[time_index],
            };
            let kind = result_type(aggregate, input)?;
            totals.columns.push(Column::new(name, kind, ""));
            columns.push(input.clone());
        }
        let (plan, table) = plan_totals(db, totals).await?;

        let time = &shape.columns[time_index];
        let rest_of_key = shape
            .key_columns()
            .filter(|column| column.name != time.name);
        let order = [time]
            .into_iter()
            .chain(rest_of_key)
            .map(|column| dialect.stored_column(column));
        Ok(Self {
            plan,
            table,
            calendar: RollupCalendar::new(settings, time)?,
            quoted_base: shape.table.to_owned(),
            order: join_sql(order, ", "),
            columns,
            group_indexes,
            aggregates: settings.columns.values().cloned().collect(),
        })
    }

    /// The statements that create the table of totals, or add its missing columns.
    pub(crate) fn schema_changes(&self) -> &[String] {
        &self.plan.schema_changes
    }

    /// The group of a mapped or stored row of the base table, with its digest.
    pub(super) fn group_of(&self, row: &Row) -> Option<(u128, RollupGroup)> {
        self.group(self.group_indexes.iter().map(|&index| row[index].clone()))
    }

    /// The group for these values of the grouping columns and the time, with its digest. A row with
    /// a NULL among them is in no group.
    pub(super) fn group(&self, values: impl Iterator<Item = Value>) -> Option<(u128, RollupGroup)> {
        let mut group: Row = values.collect();
        if group.contains(&Value::Null) {
            return None;
        }
        let time = group.pop()?;
        group.extend(self.calendar.period_of(&time)?);
        let digest = hash_values(group.iter().map(|value| (value, false)));
        Some((digest, group))
    }

    /// Computes the totals of these groups from the stored rows.
    pub(super) async fn compute(
        &self,
        db: &mut Database,
        groups: Vec<RollupGroup>,
    ) -> Result<ComputedTotals> {
        let refused = |why: Cause| {
            RowError::value(cause!(
                "rollup-refused",
                "roll-up {name}: {why}",
                name = self.plan.target,
                why
            ))
        };
        let mut filled = Vec::new();
        let mut emptied = Vec::new();
        for group in groups {
            let (row, has_rows) = self.total(db, group).await?;
            if has_rows {
                filled.push(self.plan.map(&row).map_err(refused)?);
            } else if let Ok(key) = self.plan.map_key(&row) {
                emptied.push(key);
            }
        }
        Ok(ComputedTotals { filled, emptied })
    }

    /// Returns a group's values, start and aggregates as one row, and whether the group has any
    /// rows.
    async fn total(&self, db: &mut Database, group: RollupGroup) -> Result<(Row, bool)> {
        let time_index = self.group_indexes.len() - 1;
        let shape = TableShape {
            table: &self.quoted_base,
            columns: &self.columns,
            key: &[],
        };
        let query = self.select_group(db.dialect, shape, &group);
        let mut accumulators = Vec::from_iter(
            self.aggregates
                .iter()
                .map(|aggregate| (aggregate, Accumulator::default())),
        );
        let mut has_rows = false;
        let mut rows = db.read(shape, query);
        while let Some(row) = rows.try_next().await? {
            // A collation may treat different values as equal, so they are compared again here.
            let is_in_group = row[..time_index]
                .iter()
                .zip(&group)
                .all(|(stored, wanted)| stored.is(wanted));
            if !is_in_group {
                continue;
            }
            has_rows = true;
            let inputs = &row[time_index + 1..];
            for ((aggregate, accumulator), value) in accumulators.iter_mut().zip(inputs) {
                accumulator.add(aggregate.function, value);
            }
        }
        let mut totals = group;
        // The end of the period is not stored.
        totals.pop();
        let result_columns = &self.plan.source.columns[time_index + 1..];
        for ((aggregate, accumulator), column) in accumulators.into_iter().zip(result_columns) {
            totals.push(accumulator.finish(aggregate, &column.kind));
        }
        Ok((totals, has_rows))
    }

    /// The query for the rows of one group.
    fn select_group(
        &self,
        dialect: &dyn Dialect,
        shape: TableShape,
        group: &RollupGroup,
    ) -> Statement {
        let time_index = self.group_indexes.len() - 1;
        let operators = std::iter::repeat_n("=", time_index).chain([">=", "<"]);
        let mut statement = Statement::default();
        let mut conditions = Vec::new();
        for (index, (value, operator)) in group.iter().zip(operators).enumerate() {
            // The start and the end are both compared with the time column.
            let column = &self.columns[index.min(time_index)];
            let parameter = dialect.bind(&mut statement, value, column);
            conditions.push(dialect.compare(column, operator, &parameter));
        }
        let conditions = conditions.join(" AND ");
        statement.sql = format!(
            "SELECT {} FROM {} kept WHERE {conditions} ORDER BY {}",
            shape.select_list(dialect),
            self.quoted_base,
            self.order
        );
        statement
    }

    /// Creates an index on the base table's grouping columns and time, unless a unique key begins
    /// with those. Without one, each group would cost a scan of the whole table.
    ///
    /// If the index cannot be created, that is only logged.
    pub(super) async fn ensure_index(&self, db: &mut Database, base: &MappingPlan) -> Result<()> {
        let columns = &self.columns[..self.group_indexes.len()];
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        if let Some(table) = db.describe(&base.target).await?
            && table.uniques.iter().any(|key| key.starts_with(&names))
        {
            return Ok(());
        }
        let parts = join_sql(
            columns.iter().map(|column| db.dialect.index_part(column)),
            ", ",
        );
        let suffix = fingerprint(&(&self.quoted_base, &names));
        let sql = format!(
            "CREATE INDEX towpath_{suffix:.12} ON {} ({parts})",
            self.quoted_base
        );
        if let Err(error) = db.run(db.dialect.if_absent(sql)).await
            && !error.is::<IndexNameTaken>()
        {
            tracing::warn!(
                "roll-ups are slow unless {} has an index on {parts}, and none could be made: {error:#}",
                base.target
            );
        }
        Ok(())
    }
}

/// The grouping columns: first the constants, so that each source has its own totals, and then
/// those of `by`.
fn grouping_indexes(
    base: &MappingPlan,
    written: &Table,
    settings: &RollupConfig,
) -> Result<Vec<usize>> {
    let mut indexes = Vec::from_iter(base.scope.iter().map(|(index, _)| *index));
    for name in &settings.by {
        let index = written.require(name)?;
        if !indexes.contains(&index) {
            indexes.push(index);
        }
    }
    Ok(indexes)
}

/// Plans how rows of the form `totals` go into the table of that name. Also returns that table, if
/// it exists.
async fn plan_totals(db: &mut Database, totals: Table) -> Result<(MappingPlan, Option<Table>)> {
    let is_first_of_its_name =
        |index: usize| totals.find(&totals.columns[index].name) == Some(index);
    ensure!(
        (0..totals.columns.len()).all(is_first_of_its_name),
        cause!(
            "rollup-duplicate-column",
            "it would have two columns of one name"
        )
    );
    let name = totals.name.clone();
    let existing = db.describe(&name).await?;
    let mapping = TableMapping::default();
    let plan = planner::build(totals, &mapping, name, existing.clone(), db.dialect)?;
    let plan = plan.for_whole_rows()?;
    ensure!(
        plan.is_made_of_source_key(plan.shape().key),
        cause!(
            "rollup-needs-key",
            "its table needs a key of {columns}",
            columns = plan.source.uniques.concat().join(", ")
        )
    );
    Ok((plan, existing))
}
