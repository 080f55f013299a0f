//! What a plan makes of one row.

use towpath_config::Condition;
use towpath_wire::{
    Cause, cause,
    command::{Difference, DifferenceKind, Subject},
};

use super::{Input, Plan};
use crate::{
    digest,
    engine::Engine,
    filter,
    fit::{Misfit, fit, spelt_out},
    rule::Rule,
    table::Column,
    value::{Length, Row, Type, Value, try_row},
};

impl Plan {
    /// What a message calls a row that was read.
    pub(crate) fn name(&self, read: &Row) -> String {
        let keys = self.key_origins();
        let cells = self
            .reads
            .iter()
            .zip(read)
            .map(|(&(place, _), value)| (&self.source.columns[place].name, value));
        let naming = cells
            .filter(|(name, _)| keys.is_empty() || keys.iter().any(|key| key.name == **name))
            .take(keys.len().max(1));
        Vec::from_iter(naming.map(|(name, value)| format!("{name} = {}", value.brief()))).join(", ")
    }

    pub(crate) fn selects(&self, read: &Row) -> bool {
        self.conditions.iter().all(|(place, condition)| {
            filter::holds(
                condition,
                &read[*place],
                &self.source.columns[self.reads[*place].0].kind,
            )
        })
    }

    /// The target's row, or why there can be none.
    pub(crate) fn map(&self, read: &Row) -> Result<Row, Cause> {
        try_row((0..self.columns.len()).map(|place| self.cell(place, read)))
    }

    /// The same with nothing but its key.
    pub(crate) fn map_key(&self, read: &Row) -> Result<Row, Cause> {
        Ok(self.shape().row_of(
            self.key
                .iter()
                .map(|&place| self.cell(place, read))
                .collect::<Result<Row, _>>()?,
        ))
    }

    /// Whether another key of the source could become the key that this row has got.
    pub(crate) fn blurs_key(&self, read: &Row, mapped: &Row) -> bool {
        self.key.iter().any(|&place| match &self.inputs[place] {
            (Input::Read(at), rule) => {
                self.may_merge(place) && rule.blurs(read[*at].clone(), &mapped[place])
            }
            (Input::Constant(_), _) => false,
        })
    }

    pub(super) fn cell(&self, place: usize, read: &Row) -> Result<Value, Cause> {
        let ((input, rule), column) = (&self.inputs[place], &self.columns[place]);
        let value = match *input {
            Input::Read(at) if self.reads[at].1 => read[at].clone(),
            Input::Read(at) => {
                spelt_out(&read[at], &self.source.columns[self.reads[at].0].kind).into_owned()
            }
            Input::Constant(ref text) => Value::Text(text.clone()),
        };
        let value = match self.origin(place) {
            Some(origin) if rule.is_empty() => with_padding(value, origin, column),
            _ => value,
        };
        let stored = rule
            .apply(value)
            .and_then(|value| storable(value, column, self.key.contains(&place), self.engine));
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
        self.shape().row_digest(row, self.engine)
    }

    pub(crate) fn is_same(&self, row: &Row, stored: &Row) -> bool {
        row.iter().zip(stored).all(|(ours, theirs)| ours.is(theirs))
            || self.digest(row) == self.digest(stored)
    }

    /// Whether a stored row is among those that this mapping could have written.
    pub(crate) fn owns(&self, stored: &Row) -> bool {
        let passes = |(place, condition): (usize, &Condition)| {
            filter::holds(condition, &stored[place], &self.inputs[place].1.kind)
        };
        self.scope
            .iter()
            .all(|(place, constant)| stored[*place].is(constant))
            && self.stored_conditions().all(passes)
    }

    /// The conditions of `only` that a stored row shows, each with the place of its column.
    pub(crate) fn stored_conditions(&self) -> impl Iterator<Item = (usize, &Condition)> {
        self.conditions.iter().filter_map(|(read, condition)| {
            let is_plain =
                |(input, rule): &(Input, Rule)| *input == Input::Read(*read) && rule.is_empty();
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
    pub(crate) fn alteration(&self, row: &Row, stored: &Row) -> Cause {
        let digest =
            |value, column| digest::of([(value, self.engine.rewrites_json(column))].into_iter());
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
        let (place, _) = self.scope.iter().find(|(place, constant)| {
            stored[*place] != Value::Null && !stored[*place].is(constant)
        })?;
        Some(format!(
            "{} = {}",
            self.columns[*place].name,
            stored[*place].brief()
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
                Type::Text(Length::AtMost(most)) => most >= size,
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

fn storable(
    value: Value,
    column: &Column,
    is_key: bool,
    engine: &dyn Engine,
) -> Result<Value, Misfit> {
    let value = match fit(value, &column.kind) {
        Err((value, _)) if let Some(taken) = engine.takes_anyway(&value, column) => taken,
        fitted => engine.stores(fitted?),
    };
    match engine
        .objection(&value, column)
        .or((is_key && value == Value::Null)
            .then(|| cause!("value-not-key", "cannot be part of a key")))
    {
        Some(why) => Err((value, why)),
        None => Ok(value),
    }
}
