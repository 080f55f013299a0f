//! A table's mapping in checked form, and what it makes of one row.
//!
//! Three kinds of row appear here. A *source row* has a value for each of the plan's `reads`. A
//! *mapped row* has a value for each target column that the plan writes. A *stored row* has the
//! same columns as a mapped row, and was read from the target.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use towpath_config::ColumnCondition;
use towpath_wire::command::{Difference, DifferenceKind, DifferenceSubject};
use towpath_wire::{Cause, cause};

use super::filter;
use super::rule::ValueRule;
use crate::dialect::{Dialect, TableShape, join_sql};
use crate::table::{Column, Table, TableName};
use crate::value::digest::hash_values;
use crate::value::fit::{Misfit, fit, fully_typed};
use crate::value::{ColumnLength, ColumnType, Row, Value, try_collect_row};

/// How the rows of one table become rows of another. [`super::planner::build`] makes it.
pub struct MappingPlan {
    pub source: Table,
    pub target: TableName,
    pub(super) dialect: &'static dyn Dialect,
    pub(super) quoted_target: String,
    /// The target's columns that are written.
    pub(super) columns: Vec<Column>,
    /// For each of `columns`, how it gets its values.
    pub(super) fillers: Vec<ColumnFiller>,
    /// The target's key, as indexes into `columns`. Without a key, rows can only be added.
    pub(super) key: Vec<usize>,
    /// What a source row consists of.
    pub reads: Vec<SourceRead>,
    /// The conditions of `only`, each with an index into `reads`.
    pub(super) conditions: Vec<(usize, ColumnCondition)>,
    /// The constants, each with an index into `columns`. They tell this source's rows from those of
    /// other sources in the same table.
    pub scope: Vec<(usize, Value)>,
    /// The statements that create the target, or add its missing columns.
    pub schema_changes: Vec<String>,
    /// The target does not exist yet, and `schema_changes` create it.
    pub creates_table: bool,
}

/// One value of a source row.
#[derive(Clone, Copy, PartialEq)]
pub struct SourceRead {
    /// An index into the source table's columns.
    pub column: usize,
    /// The column's stored bytes are read, because the mapping gives their `encoding`.
    pub is_raw: bool,
}

/// How one target column gets its values.
pub(super) struct ColumnFiller {
    pub(super) input: ColumnInput,
    pub(super) rule: ValueRule,
}

/// The value that goes into a column's rule.
#[derive(Clone, PartialEq)]
pub(super) enum ColumnInput {
    /// An index into [`MappingPlan::reads`].
    Read(usize),
    Constant(String),
}

impl MappingPlan {
    /// Changes the plan to take source rows with all the source's columns, as messages have them.
    pub fn for_whole_rows(mut self) -> Result<Self> {
        for read in self.reads.iter().filter(|read| read.is_raw) {
            let Column { name, kind, .. } = &self.source.columns[read.column];
            ensure!(
                matches!(kind, ColumnType::Bytes(_)),
                cause!(
                    "already-text",
                    "{column} comes as text already; give its `encoding` in the share instead",
                    column = name
                )
            );
        }
        for filler in &mut self.fillers {
            if let ColumnInput::Read(read) = &mut filler.input {
                *read = self.reads[*read].column;
            }
        }
        for (read, _) in &mut self.conditions {
            *read = self.reads[*read].column;
        }
        self.reads = (0..self.source.columns.len())
            .map(|column| SourceRead {
                column,
                is_raw: false,
            })
            .collect();
        Ok(self)
    }

    /// Whether a source row passes `only`.
    pub fn selects(&self, source_row: &Row) -> bool {
        self.conditions.iter().all(|(read, condition)| {
            filter::holds(condition, &source_row[*read], &self.read_column(*read).kind)
        })
    }

    /// Maps a source row, or says why the target cannot hold it exactly.
    pub fn map(&self, source_row: &Row) -> Result<Row, Cause> {
        try_collect_row((0..self.columns.len()).map(|index| self.map_value(index, source_row)))
    }

    /// Maps only the key of a source row. The other columns of the result are NULL.
    pub fn map_key(&self, source_row: &Row) -> Result<Row, Cause> {
        let key = self
            .key
            .iter()
            .map(|&index| self.map_value(index, source_row))
            .collect::<Result<Row, _>>()?;
        Ok(self.shape().row_with_key(key))
    }

    /// The value that a source row gives to the target column at `index`.
    pub(super) fn map_value(&self, index: usize, source_row: &Row) -> Result<Value, Cause> {
        let ColumnFiller { input, rule } = &self.fillers[index];
        let column = &self.columns[index];
        let value = match *input {
            ColumnInput::Read(read) if self.reads[read].is_raw => source_row[read].clone(),
            ColumnInput::Read(read) => {
                fully_typed(&source_row[read], &self.read_column(read).kind).into_owned()
            }
            ColumnInput::Constant(ref text) => Value::Text(text.clone()),
        };
        let value = match self.origin(index) {
            Some(origin) if rule.is_empty() => with_padding(value, origin, column),
            _ => value,
        };
        let is_key = self.key.contains(&index);
        let stored = rule
            .apply(value)
            .and_then(|value| to_storable(value, column, is_key, self.dialect));
        stored.map_err(|(value, why)| {
            cause!(
                "value-refused",
                "{column}: {value} {why}",
                column = column.name,
                value = value.brief(),
                why
            )
        })
    }

    /// The target table and the columns that are written.
    pub fn shape(&self) -> TableShape<'_> {
        TableShape {
            table: &self.quoted_target,
            columns: &self.columns,
            key: &self.key,
        }
    }

    /// Each column that is written, with the type of the values that the mapping gives it.
    pub fn outputs(&self) -> impl Iterator<Item = (&Column, &ColumnType)> {
        let kinds = self.fillers.iter().map(|filler| &filler.rule.kind);
        self.columns.iter().zip(kinds)
    }

    /// The source column that is read for this index into `reads`.
    pub(super) fn read_column(&self, read: usize) -> &Column {
        &self.source.columns[self.reads[read].column]
    }

    /// The source column from which the target column at `index` is filled. `None` for a constant.
    fn origin(&self, index: usize) -> Option<&Column> {
        match self.fillers[index].input {
            ColumnInput::Read(read) => Some(self.read_column(read)),
            ColumnInput::Constant(_) => None,
        }
    }

    /// The source columns from which the target's key is made.
    pub fn key_origins(&self) -> Vec<&Column> {
        self.key
            .iter()
            .filter_map(|&index| self.origin(index))
            .collect()
    }

    /// Whether these target columns are filled from the whole key of the source, and apart from
    /// that only from constants.
    pub fn is_made_of_source_key(&self, indexes: &[usize]) -> bool {
        let origins: HashSet<_> = indexes
            .iter()
            .filter_map(|&index| Some(&self.origin(index)?.name))
            .collect();
        let source_key = self.source.uniques.first();
        source_key.is_some_and(|key| origins == key.iter().collect())
    }

    /// The indexes of the target columns whose values keep the type of their source column, each
    /// with that column.
    pub fn unconverted_columns(&self) -> Vec<(usize, &Column)> {
        (0..self.columns.len())
            .filter_map(|index| Some((index, self.origin(index)?)))
            .filter(|(index, origin)| self.fillers[*index].rule.kind == origin.kind)
            .collect()
    }

    /// The indexes of the values of a source row that `only` tests.
    pub fn filtered_reads(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().map(|(read, _)| *read)
    }

    /// The conditions of `only` that can be tested on a stored row, each with the index of its
    /// target column. That takes a column which is stored without conversion.
    pub fn stored_conditions(&self) -> impl Iterator<Item = (usize, &ColumnCondition)> {
        self.conditions.iter().filter_map(|(read, condition)| {
            let is_plain_copy = |filler: &ColumnFiller| {
                filler.input == ColumnInput::Read(*read) && filler.rule.is_empty()
            };
            Some((self.fillers.iter().position(is_plain_copy)?, condition))
        })
    }

    /// Whether two source keys can become one target key, as the texts `1` and `01` do in an
    /// integer column.
    pub fn may_merge_keys(&self) -> bool {
        self.key.iter().any(|&index| self.may_merge(index))
    }

    /// Whether two source values can become one value of the target column at `index`.
    fn may_merge(&self, index: usize) -> bool {
        let ColumnFiller { input, rule } = &self.fillers[index];
        if matches!(input, ColumnInput::Constant(_)) {
            return false;
        }
        let parses_text = matches!(rule.kind, ColumnType::Text(_))
            && !matches!(self.columns[index].kind, ColumnType::Text(_));
        !rule.is_empty() || parses_text || rule.kind == ColumnType::Any
    }

    /// Whether another source key could be mapped to the same target key as this row's.
    pub fn has_lossy_key(&self, source_row: &Row, mapped: &Row) -> bool {
        self.key.iter().any(|&index| {
            let ColumnFiller { input, rule } = &self.fillers[index];
            match input {
                ColumnInput::Read(read) => {
                    self.may_merge(index)
                        && rule.is_lossy(source_row[*read].clone(), &mapped[index])
                }
                ColumnInput::Constant(_) => false,
            }
        })
    }

    /// The digest of a mapped or stored row.
    pub fn digest(&self, row: &Row) -> u128 {
        self.shape().row_digest(row, self.dialect)
    }

    /// Whether a stored row has the values of a mapped row, as far as the database tells values
    /// apart.
    pub fn is_same(&self, mapped: &Row, stored: &Row) -> bool {
        let is_identical = mapped
            .iter()
            .zip(stored)
            .all(|(mapped, stored)| mapped.is(stored));
        is_identical || self.digest(mapped) == self.digest(stored)
    }

    /// Whether this mapping could have written a stored row: it has the constants, and passes
    /// `only`.
    pub fn owns(&self, stored: &Row) -> bool {
        let has_constant = |(index, constant): &(usize, Value)| stored[*index].is(constant);
        let passes = |(index, condition): (usize, &ColumnCondition)| {
            filter::holds(condition, &stored[index], &self.fillers[index].rule.kind)
        };
        self.scope.iter().all(has_constant) && self.stored_conditions().all(passes)
    }

    /// If a stored row has another source's constant, that column and value as text for a message.
    pub fn other_owner(&self, stored: &Row) -> Option<String> {
        let (index, _) = self.scope.iter().find(|(index, constant)| {
            stored[*index] != Value::Null && !stored[*index].is(constant)
        })?;
        Some(format!(
            "{} = {}",
            self.columns[*index].name,
            stored[*index].brief()
        ))
    }

    /// Names a source row in a message: by its key, or by its first value if there is no key.
    pub fn label(&self, source_row: &Row) -> String {
        let keys = self.key_origins();
        let names = self
            .reads
            .iter()
            .map(|read| &self.source.columns[read.column].name);
        let parts = names
            .zip(source_row)
            .filter(|(name, _)| keys.is_empty() || keys.iter().any(|key| key.name == **name))
            .take(keys.len().max(1))
            .map(|(name, value)| format!("{name} = {}", value.brief()));
        join_sql(parts, ", ")
    }

    /// Reports that a mapped or stored row is missing, extra or different.
    pub fn difference(&self, row: &Row, kind: DifferenceKind) -> Difference {
        let key = self
            .key
            .iter()
            .map(|&index| format!("{} = {}", self.columns[index].name, row[index].brief()));
        let subject = DifferenceSubject::Row {
            table: self.target.to_string(),
            key: join_sql(key, ", "),
        };
        Difference { subject, kind }
    }

    /// Names the first value that the database has stored differently from how it was written.
    pub fn describe_alteration(&self, mapped: &Row, stored: &Row) -> Cause {
        for (column, (written, stored)) in self.columns.iter().zip(mapped.iter().zip(stored)) {
            let is_json = self.dialect.rewrites_json(column);
            let digest = |value| hash_values([(value, is_json)].into_iter());
            if digest(written) != digest(stored) {
                return cause!(
                    "value-altered",
                    "{column}: {value} would be stored as {stored}",
                    column = column.name,
                    value = written.brief(),
                    stored = stored.brief()
                );
            }
        }
        Cause::default()
    }
}

/// Adds or removes the trailing spaces of a `char(n)` value, so that the target shows what the
/// source shows.
///
/// Padded values travel without their spaces. A target column of varying length gets them back, if
/// it has room. A value that fills a padded target column loses its spaces, since that column adds
/// them again.
fn with_padding(mut value: Value, origin: &Column, target: &Column) -> Value {
    let Value::Text(text) = &mut value else {
        return value;
    };
    match (&origin.kind, &target.kind) {
        (&ColumnType::Text(ColumnLength::Fixed(size)), kind) if origin.is_padded => {
            let has_room = match *kind {
                ColumnType::Text(ColumnLength::AtMost(max)) => max >= size,
                _ => matches!(*kind, ColumnType::TEXT | ColumnType::Any),
            };
            if has_room {
                let missing = (size as usize).saturating_sub(text.chars().count());
                text.extend(std::iter::repeat_n(' ', missing));
            }
        }
        (_, &ColumnType::Text(ColumnLength::Fixed(size)))
            if target.is_padded && text.chars().count() == size as usize =>
        {
            text.truncate(text.trim_end_matches(' ').len());
        }
        _ => {}
    }
    value
}

/// Converts a value to what the column would return after storing it, or refuses it.
fn to_storable(
    value: Value,
    column: &Column,
    is_key: bool,
    dialect: &dyn Dialect,
) -> Result<Value, Misfit> {
    let value = match fit(value, &column.kind) {
        Err((value, _)) if let Some(taken) = dialect.accepts_outside_type(&value, column) => taken,
        fitted => dialect.as_stored(fitted?),
    };
    if let Some(why) = dialect.refusal_reason(&value, column) {
        return Err((value, why));
    }
    if is_key && value == Value::Null {
        return Err((value, cause!("value-not-key", "cannot be part of a key")));
    }
    Ok(value)
}
