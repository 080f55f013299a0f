//! What a plan makes of one row.

use towpath_config::Condition;
use towpath_wire::{
    Cause, cause,
    command::{Difference, DifferenceKind, Subject},
};

use super::{ColumnInput, MappingPlan};
use crate::{
    digest,
    engine::Engine,
    filter,
    fit::{Misfit, fit, fully_typed},
    rule::ValueRule,
    table::Column,
    value::{Length, Row, Type, Value, try_collect_row},
};

impl MappingPlan {
    /// What a message calls a row that was read.
    pub(crate) fn label(&self, read: &Row) -> String {
        let keys = self.key_origins();
        let cells = self
            .reads
            .iter()
            .zip(read)
            .map(|(&(index, _), value)| (&self.source.columns[index].name, value));
        let naming = cells
            .filter(|(name, _)| keys.is_empty() || keys.iter().any(|key| key.name == **name))
            .take(keys.len().max(1));
        Vec::from_iter(naming.map(|(name, value)| format!("{name} = {}", value.brief()))).join(", ")
    }

    pub(crate) fn selects(&self, read: &Row) -> bool {
        self.conditions.iter().all(|(index, condition)| {
            filter::holds(
                condition,
                &read[*index],
                &self.source.columns[self.reads[*index].0].kind,
            )
        })
    }

    /// The target's row, or why there can be none.
    pub(crate) fn map(&self, read: &Row) -> Result<Row, Cause> {
        try_collect_row((0..self.columns.len()).map(|index| self.map_value(index, read)))
    }

    /// The same with nothing but its key.
    pub(crate) fn map_key(&self, read: &Row) -> Result<Row, Cause> {
        Ok(self.shape().row_of(
            self.key
                .iter()
                .map(|&index| self.map_value(index, read))
                .collect::<Result<Row, _>>()?,
        ))
    }

    /// Whether another key of the source could become the key that this row has got.
    pub(crate) fn has_lossy_key(&self, read: &Row, mapped: &Row) -> bool {
        self.key.iter().any(|&index| match &self.inputs[index] {
            (ColumnInput::Read(at), rule) => {
                self.may_merge(index) && rule.is_lossy(read[*at].clone(), &mapped[index])
            }
            (ColumnInput::Constant(_), _) => false,
        })
    }

    pub(super) fn map_value(&self, index: usize, read: &Row) -> Result<Value, Cause> {
        let ((input, rule), column) = (&self.inputs[index], &self.columns[index]);
        let value = match *input {
            ColumnInput::Read(at) if self.reads[at].1 => read[at].clone(),
            ColumnInput::Read(at) => {
                fully_typed(&read[at], &self.source.columns[self.reads[at].0].kind).into_owned()
            }
            ColumnInput::Constant(ref text) => Value::Text(text.clone()),
        };
        let value = match self.origin(index) {
            Some(origin) if rule.is_empty() => with_padding(value, origin, column),
            _ => value,
        };
        let stored = rule
            .apply(value)
            .and_then(|value| to_storable(value, column, self.key.contains(&index), self.dialect));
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

    pub(crate) fn digest(&self, row: &Row) -> u128 {
        self.shape().row_digest(row, self.dialect)
    }

    pub(crate) fn is_same(&self, row: &Row, stored: &Row) -> bool {
        row.iter().zip(stored).all(|(ours, theirs)| ours.is(theirs))
            || self.digest(row) == self.digest(stored)
    }

    /// Whether a stored row is among those that this mapping could have written.
    pub(crate) fn owns(&self, stored: &Row) -> bool {
        let passes = |(index, condition): (usize, &Condition)| {
            filter::holds(condition, &stored[index], &self.inputs[index].1.kind)
        };
        self.scope
            .iter()
            .all(|(index, constant)| stored[*index].is(constant))
            && self.stored_conditions().all(passes)
    }

    /// The conditions of `only` that a stored row shows, each with the place of its column.
    pub(crate) fn stored_conditions(&self) -> impl Iterator<Item = (usize, &Condition)> {
        self.conditions.iter().filter_map(|(read, condition)| {
            let is_plain = |(input, rule): &(ColumnInput, ValueRule)| {
                *input == ColumnInput::Read(*read) && rule.is_empty()
            };
            Some((self.inputs.iter().position(is_plain)?, condition))
        })
    }

    /// What a message calls a row of the target.
    pub(crate) fn difference(&self, row: &Row, kind: DifferenceKind) -> Difference {
        let key = Vec::from_iter(
            self.key
                .iter()
                .map(|&at| format!("{} = {}", self.columns[at].name, row[at].brief())),
        );
        Difference {
            subject: Subject::Row {
                table: self.target.to_string(),
                key: key.join(", "),
            },
            kind,
        }
    }

    /// Says how the database has altered a row that it was given.
    pub(crate) fn describe_alteration(&self, row: &Row, stored: &Row) -> Cause {
        let digest = |value, column| {
            digest::hash_values([(value, self.dialect.rewrites_json(column))].into_iter())
        };
        let mut values = self.columns.iter().zip(row.iter().zip(stored));
        let altered = values
            .find(|(column, (ours, theirs))| digest(*ours, column) != digest(*theirs, column));
        altered.map_or_else(Cause::default, |(column, (ours, theirs))| {
            cause!(
                "value-altered",
                "{column}: {value} would be stored as {stored}",
                column = column.name,
                value = ours.brief(),
                stored = theirs.brief()
            )
        })
    }

    /// The constant by which a stored row is another source's.
    pub(crate) fn other_owner(&self, stored: &Row) -> Option<String> {
        let (index, _) = self.scope.iter().find(|(index, constant)| {
            stored[*index] != Value::Null && !stored[*index].is(constant)
        })?;
        Some(format!(
            "{} = {}",
            self.columns[*index].name,
            stored[*index].brief()
        ))
    }
}

/// A padded value keeps its spaces in a column of varying length, and one that fills a padded column keeps them there.
fn with_padding(mut value: Value, origin: &Column, target: &Column) -> Value {
    let Value::Text(text) = &mut value else {
        return value;
    };
    match (&origin.kind, &target.kind) {
        (&Type::Text(Length::Fixed(size)), kind) if origin.is_padded => {
            let has_room = match *kind {
                Type::Text(Length::AtMost(max)) => max >= size,
                _ => matches!(*kind, Type::TEXT | Type::Any),
            };
            let lacking = if has_room {
                (size as usize).saturating_sub(text.chars().count())
            } else {
                0
            };
            text.extend(std::iter::repeat_n(' ', lacking));
        }
        (_, &Type::Text(Length::Fixed(size)))
            if target.is_padded && text.chars().count() == size as usize =>
        {
            text.truncate(text.trim_end_matches(' ').len());
        }
        _ => {}
    }
    value
}

fn to_storable(
    value: Value,
    column: &Column,
    is_key: bool,
    dialect: &dyn Engine,
) -> Result<Value, Misfit> {
    let value = match fit(value, &column.kind) {
        Err((value, _)) if let Some(taken) = dialect.takes_anyway(&value, column) => taken,
        fitted => dialect.as_stored(fitted?),
    };
    match dialect
        .refusal_reason(&value, column)
        .or((is_key && value == Value::Null)
            .then(|| cause!("value-not-key", "cannot be part of a key")))
    {
        Some(why) => Err((value, why)),
        None => Ok(value),
    }
}
