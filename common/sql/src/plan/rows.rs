//! What a plan makes of one row.

use towpath_config::Condition;

use super::{Input, Plan};
use crate::{
    engine::Engine,
    filter,
    fit::{Misfit, fit, spelt_out},
    table::Column,
    value::{Row, Value, try_row},
};

impl Plan {
    /// What a message calls a row that was read.
    pub(crate) fn name(&self, read: &Row) -> String {
        let keys = self.key_origins();
        let cells =
            self.reads.iter().zip(read).map(|(&(place, _), value)| (&self.source.columns[place].name, value));
        let naming = cells
            .filter(|(name, _)| keys.is_empty() || keys.iter().any(|key| key.name == **name))
            .take(keys.len().max(1));
        Vec::from_iter(naming.map(|(name, value)| format!("{name} = {}", value.brief()))).join(", ")
    }

    pub(crate) fn selects(&self, read: &Row) -> bool {
        self.conditions.iter().all(|(place, condition)| {
            filter::holds(condition, &read[*place], &self.source.columns[self.reads[*place].0].kind)
        })
    }

    /// The target's row, or why there can be none.
    pub(crate) fn map(&self, read: &Row) -> Result<Row, String> {
        try_row((0..self.columns.len()).map(|place| self.cell(place, read)))
    }

    /// The same with nothing but its key.
    pub(crate) fn map_key(&self, read: &Row) -> Result<Row, String> {
        Ok(self
            .shape()
            .row_of(self.key.iter().map(|&place| self.cell(place, read)).collect::<Result<Row, _>>()?))
    }

    pub(super) fn cell(&self, place: usize, read: &Row) -> Result<Value, String> {
        let ((input, rule), column) = (&self.inputs[place], &self.columns[place]);
        let value = match *input {
            Input::Read(at) if self.reads[at].1 => read[at].clone(),
            Input::Read(at) => spelt_out(&read[at], &self.source.columns[self.reads[at].0].kind).into_owned(),
            Input::Constant(ref text) => Value::Text(text.clone()),
        };
        let stored = rule
            .apply(value)
            .and_then(|value| storable(value, column, self.key.contains(&place), self.engine));
        stored.map_err(|(value, why)| format!("{}: {} {why}", column.name, value.brief()))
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
        let passes = |(read, condition): &(usize, Condition)| {
            let plain =
                self.inputs.iter().position(|(input, rule)| *input == Input::Read(*read) && rule.is_empty());
            plain.is_none_or(|place| filter::holds(condition, &stored[place], &self.inputs[place].1.kind))
        };
        self.scope.iter().all(|(place, constant)| stored[*place].is(constant))
            && self.conditions.iter().all(passes)
    }

    /// The constant by which a stored row is another source's.
    pub(crate) fn other_owner(&self, stored: &Row) -> Option<String> {
        let (place, _) = self
            .scope
            .iter()
            .find(|(place, constant)| stored[*place] != Value::Null && !stored[*place].is(constant))?;
        Some(format!("{} = {}", self.columns[*place].name, stored[*place].brief()))
    }
}

fn storable(value: Value, column: &Column, is_key: bool, engine: &dyn Engine) -> Result<Value, Misfit> {
    let value = match fit(value, &column.kind) {
        Err((Value::Text(text), _)) if engine.takes_as_written(&text, &column.kind) => Value::Text(text),
        fitted => engine.stores(fitted?),
    };
    match engine.objection(&value).or((is_key && value == Value::Null).then_some("cannot be part of a key")) {
        Some(why) => Err((value, why)),
        None => Ok(value),
    }
}
