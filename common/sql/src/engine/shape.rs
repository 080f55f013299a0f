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
        self.key.iter().map(|&index| &self.columns[index])
    }

    /// What follows SELECT to read its columns.
    pub(crate) fn selected(&self, dialect: &dyn Engine) -> String {
        let select = |column: &Column| match (
            dialect.select(column, column.encoding.is_some()),
            column.most_bytes,
        ) {
            (whole, Some(max)) => dialect.truncate(column, whole, max),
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
            .for_each(|(&index, value)| row[index] = value);
        row
    }

    pub(super) fn all_indexes(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    pub(super) fn column_list(&self, dialect: &dyn Engine) -> String {
        list(
            self.columns
                .iter()
                .map(|column| dialect.quote(&column.name)),
            ", ",
        )
    }

    /// The condition that a row has the key of one in `given`, whose columns are `c0`, `c1` and so on.
    pub(super) fn key_matches_given(&self, dialect: &dyn Engine) -> String {
        list(
            self.key.iter().map(|&index| {
                dialect.compare(&self.columns[index], "=", &format!("given.c{index}"))
            }),
            " AND ",
        )
    }

    /// What follows SET to give a row the other values of that one.
    pub(super) fn assignments_from_given(&self, dialect: &dyn Engine) -> String {
        list(
            self.updatable_indexes().map(|index| {
                format!(
                    "{} = given.c{index}",
                    dialect.quote(&self.columns[index].name)
                )
            }),
            ", ",
        )
    }

    /// The places of the columns that an update sets.
    pub(crate) fn updatable_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len())
            .filter(|index| !self.key.contains(index) && !self.columns[*index].is_immutable)
    }
}
