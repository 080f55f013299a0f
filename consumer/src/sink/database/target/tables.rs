//! The set of tables that one feed follows. It does not change while the target is open.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use towpath_sql::Database;
use towpath_sql::dialect::join_sql;
use towpath_sql::message::section::TableSection;
use towpath_sql::table::TableName;
use towpath_sql::value::cell::{self, JsonCell};
use towpath_wire::{Cause, ShareId, cause};

use super::mapped::MappedTable;
use crate::sink::database::write::TableRules;
use crate::sink::row_sink::{RowAction, RowEdits, RowId, RowRefusal, TableAltered};

/// The tables of one share, and the target tables that they are mapped to.
pub(super) struct FollowedTables {
    pub(super) share: ShareId,
    /// The tables that the subscription wants, with parents first. Edits identify a table by its
    /// index here.
    pub(super) mapped: Vec<Arc<MappedTable>>,
    /// The headings of all the share's tables, wanted or not.
    pub(super) offered: Vec<TableSection>,
    /// The `seq` at which the source has described its tables.
    pub(super) planned_at: u64,
}

impl FollowedTables {
    /// The index of the table that the source calls by this name.
    pub(super) fn find(&self, table: &str) -> Option<usize> {
        self.mapped.iter().position(|mapped| mapped.name() == table)
    }

    /// Like [`Self::find`], but an unknown table is an error.
    pub(super) fn index_of(&self, table: &str) -> Result<usize> {
        self.find(table).with_context(|| {
            cause!(
                "table-not-followed",
                "table {table} is no longer followed",
                table
            )
        })
    }

    pub(super) fn named(&self, table: &str) -> Result<&MappedTable> {
        Ok(&self.mapped[self.index_of(table)?])
    }

    /// Whether these headings describe exactly the tables that were offered when the target was
    /// opened.
    pub(super) fn were_offered(&self, headings: &[TableSection]) -> bool {
        let is_known = |new: &TableSection| {
            self.offered.iter().any(|old| {
                old.table == new.table && old.has_same_heading(new) && old.capture == new.capture
            })
        };
        headings.len() == self.offered.len() && headings.iter().all(is_known)
    }

    /// Fails with [`TableAltered`] if a target table, or a table of its totals, has changed since
    /// it was opened. `other_targets` are the tables that other feeds write.
    pub(super) async fn require_unaltered(
        &self,
        db: &mut Database,
        other_targets: &[TableName],
    ) -> Result<()> {
        let subjects = Vec::from_iter(self.mapped.iter().map(|table| table.subject()));
        let (rules, _) = TableRules::read(db, &subjects, other_targets).await?;
        let altered = |table: &TableName| TableAltered::destination(table.to_string());
        for (table, rules) in self.mapped.iter().zip(rules) {
            ensure!(table.rules == rules, altered(&table.plan.target));
            for rollup in &table.rollups {
                let totals = &rollup.plan.target;
                ensure!(db.describe(totals).await? == rollup.table, altered(totals));
            }
        }
        Ok(())
    }

    pub(super) fn row_id(&self, table: usize, key: &[JsonCell]) -> RowId {
        RowId {
            table: self.mapped[table].name().to_owned(),
            key: key.to_vec(),
        }
    }

    /// Whether the row's table is still followed, and its key still fits the source's key columns.
    pub(super) fn has_valid_key(&self, row: &RowId) -> bool {
        let Some(table) = self.find(&row.table) else {
            return false;
        };
        let MappedTable { heading, plan, .. } = &*self.mapped[table];
        let key_columns = heading
            .key
            .iter()
            .filter_map(|name| plan.source.find(name))
            .map(|index| &plan.source.columns[index]);
        cell::read_all(row.key.clone(), key_columns).is_ok()
    }

    /// The rows of these edits that the mapping has refused.
    pub(super) fn unmapped<'a>(
        &'a self,
        edits: &'a RowEdits,
    ) -> impl Iterator<Item = RowRefusal> + 'a {
        edits.list.iter().filter_map(|edit| match &edit.action {
            RowAction::Refuse(reason) => {
                let row = self.row_id(edit.table, &edit.key);
                Some(self.refusal(row, reason.clone(), false))
            }
            _ => None,
        })
    }

    pub(super) fn refusal(&self, row: RowId, reason: Cause, by_destination: bool) -> RowRefusal {
        RowRefusal {
            label: format!("{}: {}", row.table, self.label(&row)),
            row,
            reason,
            by_destination,
            seq: None,
        }
    }

    /// A row's key as text for a message, without its table.
    pub(super) fn label(&self, row: &RowId) -> String {
        let Some(table) = self.find(&row.table) else {
            return String::new();
        };
        let source = &self.mapped[table].plan.source;
        let part = |(name, cell): (&String, &JsonCell)| {
            let column = &source.columns[source.find(name)?];
            let value = cell::read(cell.clone(), &column.kind)?;
            Some(format!("{name} = {}", value.brief()))
        };
        let key_names = source.uniques.iter().flatten();
        join_sql(key_names.zip(&row.key).filter_map(part), ", ")
    }
}
