//! The table and columns that a statement reads or writes, and the pieces of SQL that name them.

use anyhow::Result;

use super::interface::Dialect;
use super::statement::join_sql;
use crate::table::Column;
use crate::value::cell::{self, JsonCell};
use crate::value::digest::hash_values;
use crate::value::{Row, Value};

/// Some columns of a table, and its key among them. A row of this shape has one value for each of
/// the columns.
#[derive(Clone, Copy)]
pub struct TableShape<'a> {
    /// The quoted name of the table, or a subquery that stands for it.
    pub table: &'a str,
    pub columns: &'a [Column],
    /// The key, as indexes into `columns`.
    pub key: &'a [usize],
}

impl TableShape<'_> {
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&index| &self.columns[index])
    }

    /// What follows SELECT to read these columns.
    pub fn select_list(&self, dialect: &dyn Dialect) -> String {
        let select = |column: &Column| {
            let whole = dialect.select(column, column.encoding.is_some());
            match column.max_bytes {
                Some(max) => dialect.truncate(column, whole, max),
                None => whole,
            }
        };
        join_sql(self.columns.iter().map(select), ", ")
    }

    /// A row with this key, and NULL in its other columns.
    pub fn row_with_key(&self, key: impl IntoIterator<Item = Value>) -> Row {
        let mut row = vec![Value::Null; self.columns.len()];
        for (&index, value) in self.key.iter().zip(key) {
            row[index] = value;
        }
        row
    }

    /// A row's key in its JSON form.
    pub fn key_cells(&self, row: &Row) -> Vec<JsonCell> {
        self.key
            .iter()
            .map(|&index| cell::write(row[index].clone(), &self.columns[index].kind))
            .collect()
    }

    /// A row with the key that these cells hold, and NULL in its other columns.
    pub fn read_key(&self, cells: Vec<JsonCell>) -> Result<Row> {
        Ok(self.row_with_key(cell::read_all(cells, self.key_columns())?))
    }

    /// A hash that is the same for rows with the same key.
    pub fn key_digest(&self, row: &Row) -> u128 {
        hash_values(self.key.iter().map(|&index| (&row[index], false)))
    }

    /// A hash that is the same for rows that the database would store alike.
    pub fn row_digest(&self, row: &Row, dialect: &dyn Dialect) -> u128 {
        hash_values(
            row.iter()
                .zip(self.columns)
                .map(|(value, column)| (value, dialect.rewrites_json(column))),
        )
    }

    pub(super) fn all_indexes(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    /// The quoted names of the columns, separated by commas.
    pub(super) fn column_list(&self, dialect: &dyn Dialect) -> String {
        join_sql(
            self.columns
                .iter()
                .map(|column| dialect.quote(&column.name)),
            ", ",
        )
    }

    /// The condition that a stored row has the key of a row of `given`.
    pub(super) fn key_matches_given(&self, dialect: &dyn Dialect) -> String {
        let equals =
            |&index: &usize| dialect.compare(&self.columns[index], "=", &format!("given.c{index}"));
        join_sql(self.key.iter().map(equals), " AND ")
    }

    /// What follows SET to give a stored row the values of a row of `given`.
    pub(super) fn assignments_from_given(&self, dialect: &dyn Dialect) -> String {
        let assign = |index: usize| {
            let name = dialect.quote(&self.columns[index].name);
            format!("{name} = given.c{index}")
        };
        join_sql(self.updatable_indexes().map(assign), ", ")
    }

    /// The indexes of the columns that an update sets: all but the key and identities.
    pub fn updatable_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len())
            .filter(|index| !self.key.contains(index) && !self.columns[*index].is_immutable)
    }
}
