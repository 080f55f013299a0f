//! Takes rows out of a table and puts them back, with their values in the columns that Towpath does not write.

use anyhow::Result;

use super::WriteTable;
use crate::{
    Database,
    engine::Shape,
    table::Column,
    value::{Row, Value},
};

/// The columns that Towpath writes, and then the table's others.
pub(super) struct WholeRow<'a> {
    written: Shape<'a>,
    columns: Vec<Column>,
}

impl<'a> WholeRow<'a> {
    pub(super) fn of(destination: &WriteTable<'a>) -> Self {
        let written = destination.plan.shape();
        let is_other = |column: &&Column| {
            !column.generated && written.columns.iter().all(|ours| ours.name != column.name)
        };
        let others = destination
            .rules
            .table
            .iter()
            .flat_map(|table| &table.columns)
            .filter(is_other);
        Self {
            written,
            columns: written.columns.iter().chain(others).cloned().collect(),
        }
    }

    pub(super) fn others(&self) -> &[Column] {
        &self.columns[self.written.columns.len()..]
    }

    fn shape(&self) -> Shape<'_> {
        Shape {
            columns: &self.columns,
            ..self.written
        }
    }

    /// Deletes these rows. Returns the values that each had in the other columns.
    pub(super) async fn take_out(&self, db: &mut Database, rows: &[&Row]) -> Result<Vec<Row>> {
        let mut others = vec![vec![Value::Null; self.others().len()]; rows.len()];
        if !self.others().is_empty() {
            let keeping = db.match_up(self.shape(), rows, |index, mut stored| {
                others[index] = stored.split_off(self.written.columns.len());
                Ok(())
            });
            keeping.await?;
        }
        db.delete(self.written, rows).await?;
        Ok(others)
    }

    pub(super) async fn put_back(&self, db: &mut Database, rows: Vec<(&Row, &Row)>) -> Result<()> {
        let whole = Vec::from_iter(
            rows.into_iter()
                .map(|(written, others)| [&written[..], others].concat()),
        );
        db.insert(self.shape(), &Vec::from_iter(&whole))
            .await
            .map(drop)
    }
}
