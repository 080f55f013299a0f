//! The columns that a statement reads or writes, and the parts of SQL that name them.

use anyhow::Result;

use super::{interface::Engine, statement::list};
use crate::{
    table::Column,
    value::{
        Row, Value,
        cell::{self, Cell},
        digest::hash_values,
    },
};

/// Some columns of a table, which rows are read from or written to. A statement calls the table
/// `kept`.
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
        for (&index, value) in self.key.iter().zip(key) {
            row[index] = value;
        }
        row
    }

    pub(crate) fn key_cells(&self, row: &Row) -> Vec<Cell> {
        self.key
            .iter()
            .map(|&index| cell::write(row[index].clone(), &self.columns[index].kind))
            .collect()
    }

    /// A row with the key that these cells spell, and nothing else in it.
    pub(crate) fn read_key(&self, cells: Vec<Cell>) -> Result<Row> {
        Ok(self.row_of(cell::read_all(cells, self.key_columns())?))
    }

    pub(crate) fn key_digest(&self, row: &Row) -> u128 {
        hash_values(self.key.iter().map(|&index| (&row[index], false)))
    }

    pub(crate) fn row_digest(&self, row: &Row, dialect: &dyn Engine) -> u128 {
        hash_values(
            row.iter()
                .zip(self.columns)
                .map(|(value, column)| (value, dialect.rewrites_json(column))),
        )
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

    /// The condition that a row has the key of one in `given`, whose columns are `c0`, `c1` and so
    /// on.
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
