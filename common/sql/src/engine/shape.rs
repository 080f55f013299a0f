//! The columns that a statement reads or writes, and the parts of SQL that name them.

use super::{Engine, list};
use crate::{
    table::Column,
    value::{Row, Value},
};

/// Some columns of a table, which rows are read from or written to. A statement calls the table `kept`.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    /// Quoted.
    pub(crate) table: &'a str,
    pub(crate) columns: &'a [Column],
    /// Places among `columns`.
    pub(crate) key: &'a [usize],
}

impl Shape<'_> {
    pub(crate) fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&place| &self.columns[place])
    }

    /// What follows SELECT to read its columns.
    pub(crate) fn selected(&self, engine: &dyn Engine) -> String {
        let select = |column: &Column| match (
            engine.select(column, column.encoding.is_some()),
            column.most_bytes,
        ) {
            (whole, Some(most)) => engine.cut(column, whole, most),
            (whole, None) => whole,
        };
        list(self.columns.iter().map(select), ", ")
    }

    /// A row with this key, and nothing else in it.
    pub(crate) fn row_of(&self, key: impl IntoIterator<Item = Value>) -> Row {
        let mut row = vec![Value::Null; self.columns.len()];
        self.key
            .iter()
            .zip(key)
            .for_each(|(&place, value)| row[place] = value);
        row
    }

    pub(super) fn all(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    pub(super) fn names(&self, engine: &dyn Engine) -> String {
        list(
            self.columns.iter().map(|column| engine.quote(&column.name)),
            ", ",
        )
    }

    /// The condition that a row has the key of one in `given`, whose columns are `c0`, `c1` and so on.
    pub(super) fn same_key(&self, engine: &dyn Engine) -> String {
        list(
            self.key.iter().map(|&place| {
                engine.compare(&self.columns[place], "=", &format!("given.c{place}"))
            }),
            " AND ",
        )
    }

    /// What follows SET to give a row the other values of that one.
    pub(super) fn changes(&self, engine: &dyn Engine) -> String {
        list(
            self.rest().map(|place| {
                format!(
                    "{} = given.c{place}",
                    engine.quote(&self.columns[place].name)
                )
            }),
            ", ",
        )
    }

    /// The places of the columns that an update sets.
    pub(crate) fn rest(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len())
            .filter(|place| !self.key.contains(place) && !self.columns[*place].is_immutable)
    }
}
