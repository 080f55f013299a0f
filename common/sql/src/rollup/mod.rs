//! Tables of totals. A group that a write touches is computed again from the stored rows, in the same transaction.

mod period;
mod review;
mod total;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use towpath_config::{Aggregate, TableMapping};

use crate::{
    Database, digest,
    engine::{Shape, Statement, list},
    error::{IndexNameTaken, RowError},
    plan::MappingPlan,
    table::{Column, Table, TableName},
    value::{Row, Value},
};
use period::RollupCalendar;
pub use review::Review;
use total::Accumulator;
use towpath_wire::{Cause, cause};

pub(crate) struct RollupTable {
    /// From a group's values, its start and its aggregates, to a row of the table of totals.
    pub(crate) plan: MappingPlan,
    /// That table as it was found.
    pub(crate) table: Option<Table>,
    calendar: RollupCalendar,
    /// The table of rows, quoted, and the order of its rows within a group.
    source_table: String,
    order: String,
    /// What is read of that: the columns that make a group, the time, and one for each aggregate.
    columns: Vec<Column>,
    /// The places of the group's columns and the time among those that the subscription writes.
    group_indexes: Vec<usize>,
    aggregates: Vec<Aggregate>,
}

/// The values that a group's rows have in common, then its start and its end.
type RollupGroup = Row;

/// Rows of the table of totals: those of groups that have rows, and the keys of those that have none.
struct ComputedTotals {
    filled: Vec<Row>,
    emptied: Vec<Row>,
}

impl RollupTable {
    /// Those that a mapping asks for. `rows` is the plan of the table that they are about.
    pub(crate) async fn plan_all(
        db: &mut Database,
        rows: &MappingPlan,
        mapping: &TableMapping,
    ) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (name, settings) in &mapping.rollups {
            all.push(
                Self::new(db, rows, name, settings)
                    .await
                    .with_context(|| cause!("in-rollup", "roll-up {name}", name))?,
            );
        }
        Ok(all)
    }

    async fn new(
        db: &mut Database,
        rows: &MappingPlan,
        name: &str,
        settings: &towpath_config::Rollup,
    ) -> Result<Self> {
        let (dialect, shape, name) = (db.engine, rows.shape(), TableName::parse(name));
        ensure!(
            name != rows.target && !shape.key.is_empty(),
            cause!(
                "rollup-needs-table",
                "it needs a table of its own, and {table} needs a key",
                table = rows.target
            )
        );
        let written = Table {
            name: rows.target.clone(),
            columns: shape.columns.to_vec(),
            uniques: Vec::new(),
            parents: Vec::new(),
        };
        let mut indexes = Vec::from_iter(rows.scope.iter().map(|(index, _)| *index));
        for index in settings
            .by
            .iter()
            .map(|name| written.require(name))
            .collect::<Result<Vec<_>>>()?
        {
            indexes.extend((!indexes.contains(&index)).then_some(index));
        }
        let time = written.require(&settings.time)?;
        indexes.push(time);
        let mut columns = Vec::from_iter(indexes.iter().map(|&index| shape.columns[index].clone()));
        let key = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let mut totals = Table {
            name: name.clone(),
            columns: columns.clone(),
            uniques: vec![key],
            parents: Vec::new(),
        };
        for (name, aggregate) in &settings.columns {
            let of = &shape.columns[aggregate
                .of
                .as_ref()
                .map_or(Ok(time), |of| written.require(of))?];
            totals
                .columns
                .push(Column::new(name, total::result_type(aggregate, of)?, ""));
            columns.push(of.clone());
        }
        ensure!(
            (0..totals.columns.len()).all(|at| totals.find(&totals.columns[at].name) == Some(at)),
            cause!(
                "rollup-duplicate-column",
                "it would have two columns of one name"
            )
        );

        let existing = db.describe(&name).await?;
        let plan = MappingPlan::new(
            totals,
            &TableMapping::default(),
            name,
            existing.clone(),
            dialect,
        )?
        .for_whole_rows()?;
        ensure!(
            plan.is_made_of_source_key(plan.shape().key),
            cause!(
                "rollup-needs-key",
                "its table needs a key of {columns}",
                columns = plan.source.uniques.concat().join(", ")
            )
        );
        Ok(Self {
            plan,
            table: existing,
            calendar: RollupCalendar::new(settings, &shape.columns[time])?,
            source_table: shape.table.to_owned(),
            order: list(
                [&shape.columns[time]]
                    .into_iter()
                    .chain(
                        shape
                            .key_columns()
                            .filter(|column| column.name != shape.columns[time].name),
                    )
                    .map(|column| dialect.stored(column)),
                ", ",
            ),
            columns,
            group_indexes: indexes,
            aggregates: settings.columns.values().cloned().collect(),
        })
    }

    /// The statements that make its table ready.
    pub(crate) fn schema_changes(&self) -> &[String] {
        &self.plan.schema_changes
    }

    /// `values` are those of the group's columns and the time. With a NULL among them, a row is in no group.
    fn group(&self, values: impl Iterator<Item = Value>) -> Option<(u128, RollupGroup)> {
        let mut group: Row = values
            .map(|value| (value != Value::Null).then_some(value))
            .collect::<Option<_>>()?;
        let bounds = self.calendar.period_of(&group.pop()?)?;
        group.extend(bounds);
        Some((
            digest::hash_values(group.iter().map(|value| (value, false))),
            group,
        ))
    }

    fn group_of(&self, row: &Row) -> Option<(u128, RollupGroup)> {
        self.group(self.group_indexes.iter().map(|&index| row[index].clone()))
    }

    async fn compute(&self, db: &mut Database, groups: Vec<RollupGroup>) -> Result<ComputedTotals> {
        let (mut filled, mut emptied) = (Vec::new(), Vec::new());
        for group in groups {
            let refused = |why: Cause| {
                RowError::value(cause!(
                    "rollup-refused",
                    "roll-up {name}: {why}",
                    name = self.plan.target,
                    why
                ))
            };
            match self.total(db, group).await? {
                (row, true) => filled.push(self.plan.map(&row).map_err(refused)?),
                (row, false) => emptied.extend(self.plan.map_key(&row)),
            }
        }
        Ok(ComputedTotals { filled, emptied })
    }

    /// The group with its aggregates, and whether it has any rows.
    async fn total(&self, db: &mut Database, mut group: RollupGroup) -> Result<(Row, bool)> {
        let (dialect, time, mut statement) = (
            db.engine,
            self.group_indexes.len() - 1,
            Statement::default(),
        );
        let operators = std::iter::repeat_n("=", time).chain([">=", "<"]);
        let conditions =
            group
                .iter()
                .zip(operators)
                .enumerate()
                .map(|(index, (value, operator))| {
                    let column = &self.columns[index.min(time)];
                    dialect.compare(
                        column,
                        operator,
                        &dialect.bind(&mut statement, value, column),
                    )
                });
        let (conditions, shape) = (
            list(conditions, " AND "),
            Shape {
                table: &self.source_table,
                columns: &self.columns,
                key: &[],
            },
        );
        statement.sql = format!(
            "SELECT {} FROM {} kept WHERE {conditions} ORDER BY {}",
            shape.selected(dialect),
            self.source_table,
            self.order
        );

        let mut totals = Vec::from_iter(
            self.aggregates
                .iter()
                .map(|aggregate| (aggregate, Accumulator::default())),
        );
        let (mut rows, mut has_rows) = (db.read(shape, statement), false);
        while let Some(row) = rows.try_next().await? {
            // A collation may take more values for equal than are.
            if row[..time]
                .iter()
                .zip(&group)
                .all(|(stored, wanted)| stored.is(wanted))
            {
                totals
                    .iter_mut()
                    .zip(&row[time + 1..])
                    .for_each(|((aggregate, total), value)| total.add(aggregate.function, value));
                has_rows = true;
            }
        }
        group.pop();
        let kinds = self.plan.source.columns[time + 1..]
            .iter()
            .map(|column| &column.kind);
        group.extend(
            totals
                .into_iter()
                .zip(kinds)
                .map(|((aggregate, total), kind)| total.finish(aggregate, kind)),
        );
        Ok((group, has_rows))
    }

    /// Without an index, each group would cost a reading of the whole table.
    async fn ensure_index(&self, db: &mut Database, rows: &MappingPlan) -> Result<()> {
        let columns = &self.columns[..self.group_indexes.len()];
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        if db.describe(&rows.target).await?.is_some_and(|table| {
            table
                .uniques
                .iter()
                .any(|unique| unique.starts_with(&names))
        }) {
            return Ok(());
        }
        let parts = list(
            columns.iter().map(|column| db.engine.index_part(column)),
            ", ",
        );
        let sql = format!(
            "CREATE INDEX towpath_{:.12} ON {} ({parts})",
            digest::fingerprint(&(&self.source_table, &names)),
            self.source_table
        );
        if let Err(error) = db.run(db.engine.if_absent(sql)).await
            && !error.is::<IndexNameTaken>()
        {
            tracing::warn!(
                "roll-ups are slow unless {} has an index on {parts}, and none could be made: {error:#}",
                rows.target
            );
        }
        Ok(())
    }
}

/// The groups that a write has touched, for each roll-up of its table.
pub(crate) struct TouchedGroups<'a>(Vec<(&'a RollupTable, BTreeMap<u128, RollupGroup>)>);

impl<'a> TouchedGroups<'a> {
    pub(crate) fn new(rollups: &'a [RollupTable]) -> Self {
        Self(
            rollups
                .iter()
                .map(|rollup| (rollup, BTreeMap::new()))
                .collect(),
        )
    }

    pub(crate) fn touch(&mut self, row: &Row) {
        self.0
            .iter_mut()
            .for_each(|(rollup, groups)| groups.extend(rollup.group_of(row)));
    }

    pub(crate) async fn recompute(self, db: &mut Database) -> Result<()> {
        for (rollup, groups) in self.0 {
            let ComputedTotals { filled, emptied } =
                rollup.compute(db, groups.into_values().collect()).await?;
            db.store(&rollup.plan, &emptied, true).await?;
            db.store(&rollup.plan, &filled, false).await?;
        }
        Ok(())
    }
}
