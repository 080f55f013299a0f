//! Deletes rows and inserts them again, and keeps their values in the columns that Towpath does not
//! write.

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::dialect::TableShape;
use towpath_sql::table::Column;
use towpath_sql::value::{Row, Value};

use super::table::WriteTable;
use crate::sink::database::statements;

/// All the columns of a table that can be written: first those that Towpath writes, then the
/// others.
pub(super) struct WholeRow<'a> {
    written: TableShape<'a>,
    columns: Vec<Column>,
}

impl<'a> WholeRow<'a> {
    pub(super) fn of(destination: &WriteTable<'a>) -> Self {
        let written = destination.plan.shape();
        let mut columns = written.columns.to_vec();
        if let Some(table) = &destination.rules.table {
            let is_written = |name: &str| written.columns.iter().any(|column| column.name == name);
            let others = table
                .columns
                .iter()
                .filter(|column| !column.generated && !is_written(&column.name));
            columns.extend(others.cloned());
        }
        Self { written, columns }
    }

    /// The columns that Towpath does not write.
    pub(super) fn others(&self) -> &[Column] {
        &self.columns[self.written.columns.len()..]
    }

    fn shape(&self) -> TableShape<'_> {
        TableShape {
            columns: &self.columns,
            ..self.written
        }
    }

    /// Deletes these rows. Returns the values that each had in the other columns.
    pub(super) async fn take_out(&self, db: &mut Database, rows: &[&Row]) -> Result<Vec<Row>> {
        let mut others = vec![vec![Value::Null; self.others().len()]; rows.len()];
        if !self.others().is_empty() {
            let lookup = statements::look_up(db, self.shape(), rows, |index, mut stored| {
                others[index] = stored.split_off(self.written.columns.len());
                Ok(())
            });
            lookup.await?;
        }
        statements::delete(db, self.written, rows).await?;
        Ok(others)
    }

    /// Inserts rows. Each is a mapped row, with the values that [`Self::take_out`] has returned for
    /// it.
    pub(super) async fn put_back(&self, db: &mut Database, rows: Vec<(&Row, &Row)>) -> Result<()> {
        let whole = Vec::from_iter(
            rows.into_iter()
                .map(|(written, others)| [&written[..], others].concat()),
        );
        statements::insert(db, self.shape(), &Vec::from_iter(&whole)).await?;
        Ok(())
    }
}
