//! One table of an open share, together with its change source.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use towpath_config::TableShareConfig;
use towpath_sql::Database;
use towpath_sql::ancestry::TableAncestry;
use towpath_sql::value::cell::JsonCell;
use towpath_wire::{ShareId, cause};

use super::changes::change_source::ChangeSource;
use super::coverage::CaptureCoverage;
use super::published_table::PublishedTable;
use super::{changes, grants, trigger_logs};

pub(super) struct CapturedTable {
    pub(super) published: PublishedTable,
    /// `None` for `capture = "none"`.
    pub(super) changes: Option<Box<dyn ChangeSource>>,
    pub(super) coverage: CaptureCoverage,
}

impl CapturedTable {
    /// The table's name as the config spells it.
    pub(super) fn name(&self) -> &str {
        &self.published.config.name
    }

    pub(super) fn has_triggers(&self) -> bool {
        self.published.has_triggers()
    }

    pub(super) fn pending_query(&self) -> Option<&str> {
        self.changes.as_ref()?.pending_query()
    }

    /// Returns whether the table has a change source that can find changes only by being read.
    pub(super) fn is_polled(&self) -> bool {
        self.changes.is_some() && self.pending_query().is_none()
    }

    pub(super) fn offset(&self) -> Option<JsonCell> {
        self.changes.as_ref()?.offset()
    }
}

/// Opens the share's tables, and returns them parents first. Fails if triggers or rights are
/// missing.
///
/// `offsets` has the stored offset of each change source. It is updated to where each now starts.
pub(super) async fn open_all(
    db: &mut Database,
    id: &ShareId,
    config: &TableShareConfig,
    offsets: &mut BTreeMap<String, JsonCell>,
) -> Result<Vec<CapturedTable>> {
    let mut all = Vec::new();
    for table in &config.tables {
        all.push(PublishedTable::describe(db, table).await?);
    }

    let with_triggers = all.iter().filter(|table| table.has_triggers()).collect();
    let logs = trigger_logs::plan_logs(db, id, with_triggers).await?;
    let mut coverages = Vec::new();
    for log in &logs {
        let mut coverage = CaptureCoverage::default();
        coverage.check_triggers(db, log).await?;
        coverages.push(coverage);
    }
    grants::require(db, &all, &logs).await?;

    let ancestry = TableAncestry::new(all.len(), |child, parent| {
        all[child].table.points_to(&all[parent].table.name)
    });
    // The logs are in the same order as the tables that have triggers.
    let mut triggers = logs.iter().zip(coverages);
    let mut tables = Vec::new();
    for published in all {
        let name = &published.config.name;
        let (log, coverage) = if published.has_triggers() {
            triggers.next().unzip()
        } else {
            (None, None)
        };
        let changes = changes::open(db, &published, log, offsets.remove(name))
            .await
            .with_context(|| cause!("in-table", "table {table}", table = name))?;
        let table = CapturedTable {
            published,
            changes,
            coverage: coverage.unwrap_or_default(),
        };
        if let Some(offset) = table.offset() {
            offsets.insert(table.name().to_owned(), offset);
        }
        tables.push(table);
    }
    Ok(ancestry.parents_first(tables))
}
