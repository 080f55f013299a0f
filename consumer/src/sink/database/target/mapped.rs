//! One table of a share, and the target table that its rows go into.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use towpath_sql::Database;
use towpath_sql::database::paging::PageBudget;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::message::section::{ComparisonReason, TableSection};
use towpath_sql::message::sums::{self, Projection};
use towpath_sql::value::cell::JsonCell;
use towpath_sql::value::digest::fingerprint;
use towpath_wire::ShareId;

use super::progress::TableProgress;
use super::suspects::SuspectRow;
use crate::sink::database::rollup::RollupTable;
use crate::sink::database::statements;
use crate::sink::database::write::{RulesSubject, TableRules};
use crate::sink::row_sink::{RowAction, RowEdits};

/// A source table with all that is needed to write its rows. [`super::prepare`] builds it.
pub(crate) struct MappedTable {
    /// The source's description of the table: a section without rows.
    pub(super) heading: TableSection,
    pub(super) projection: Projection,
    pub(super) plan: MappingPlan,
    /// The target's [`Database::identity`].
    pub(super) identity: String,
    pub(super) rules: TableRules,
    pub(super) rollups: Vec<RollupTable>,
    /// The shares of this node that publish the target table again.
    pub(super) shared_by: Vec<ShareId>,
    /// Rows that the source deletes are deleted here too.
    pub(super) is_mirror: bool,
}

impl MappedTable {
    /// The table's name in the share.
    pub(crate) fn name(&self) -> &str {
        &self.heading.table
    }

    /// Whether a share of this node publishes the target table.
    pub(crate) fn is_shared_again(&self) -> bool {
        !self.shared_by.is_empty()
    }

    pub(crate) fn rollup_count(&self) -> usize {
        self.rollups.len()
    }

    /// Whether the source captures none of its changes, so that only a verification finds them.
    pub(crate) fn is_uncaptured(&self) -> bool {
        self.heading.capture.as_deref() == Some("none")
    }

    /// The projection as JSON. With it, the source can map its rows as this side does.
    pub(crate) fn projection_json(&self) -> Result<JsonCell> {
        Ok(serde_json::to_value(&self.projection)?)
    }

    /// Counts this source's rows in the target, in a way that does not depend on their keys.
    pub(crate) async fn count(&self, db: &mut Database) -> Result<u64> {
        let plan = &self.plan;
        let needed = Vec::from_iter(plan.stored_conditions().map(|(index, _)| index));
        db.count(plan.shape(), &plan.scope, &needed, |row| plan.owns(row))
            .await
    }

    /// Cancels the edits of those suspects whose target rows have changed since they were listed.
    pub(crate) async fn skip_changed(
        &self,
        db: &mut Database,
        edits: &mut RowEdits,
        suspects: &[SuspectRow],
    ) -> Result<()> {
        let listed_digests: HashMap<_, _> = suspects
            .iter()
            .map(|suspect| (&suspect.key, suspect.target_digest))
            .collect();
        let mut edit_indexes = Vec::new();
        let mut rows = Vec::new();
        for (index, edit) in edits.list.iter().enumerate() {
            if let Some(row) = edit.row(false).or(edit.row(true)) {
                edit_indexes.push(index);
                rows.push(row);
            }
        }
        let mut current_digests = vec![None; rows.len()];
        let lookup =
            statements::look_up_leniently(db, self.plan.shape(), &rows, |index, stored| {
                let (_, row_digest) = sums::digests(&self.plan, &stored);
                current_digests[index] = Some(row_digest);
            });
        lookup.await?;
        for (index, current) in edit_indexes.into_iter().zip(current_digests) {
            let edit = &mut edits.list[index];
            let listed = listed_digests.get(&JsonCell::from(edit.key.clone()));
            if listed.is_some_and(|listed| *listed != current) {
                edit.action = RowAction::Skip;
            }
        }
        Ok(())
    }

    pub(super) fn subject(&self) -> RulesSubject<'_> {
        let gets_all_rows = self.projection.mapping.only.is_empty();
        RulesSubject {
            target: &self.plan.target,
            source: gets_all_rows.then_some(&self.plan.source),
        }
    }

    /// The constant columns that identify this source's rows, by name.
    fn constants(&self) -> BTreeMap<String, String> {
        let columns = self.plan.shape().columns;
        self.plan
            .scope
            .iter()
            .map(|(at, value)| (columns[*at].name.clone(), value.to_string()))
            .collect()
    }

    /// See [`TableProgress::scope`].
    pub(super) fn scope(&self) -> String {
        fingerprint(&(&self.plan.target, self.constants()))
    }

    /// Whether both go into the same table, and no constant tells their rows apart.
    pub(super) fn has_rows_of(&self, other: &Self) -> bool {
        self.identity == other.identity && self.constants() == other.constants()
    }

    /// Whether the target has any row of this source.
    pub(super) async fn has_rows(&self, db: &mut Database) -> Result<bool> {
        let one_row = PageBudget { rows: 1, bytes: 1 };
        let plan = &self.plan;
        let page = db.page(plan.shape(), &plan.scope, None, one_row, |_| Ok(()));
        Ok(page.await?.is_some())
    }

    /// Updates what the checkpoint had about this table to its current mapping and target.
    ///
    /// If either has changed, a load or a comparison is scheduled. `is_altered` says that the
    /// target was created or altered just now.
    pub(super) async fn updated_progress(
        &self,
        db: &mut Database,
        before: Option<TableProgress>,
        is_altered: bool,
        state_created_at: i64,
    ) -> Result<TableProgress> {
        let mapping = &self.projection.mapping;
        let mapping_fingerprint = fingerprint(&(
            &self.heading.columns,
            &self.heading.key,
            mapping,
            self.is_mirror,
            state_created_at,
        ));
        let rollups_fingerprint = fingerprint(&mapping.rollups);
        let layout = self.layout_fingerprint();
        let scope = self.scope();
        let before = before.filter(|before| before.scope == scope);
        let is_new = before.is_none();
        let mut progress = before.unwrap_or_default();

        // State format 1 has recorded no layout.
        let has_new_layout = !progress.layout.is_empty() && progress.layout != layout;
        if is_altered || has_new_layout || progress.mapping_fingerprint != mapping_fingerprint {
            progress.has_lossy_keys &= self.plan.may_merge_keys();
            self.schedule_resync(db, &mut progress).await?;
            // Rows that were there before this feed began are somebody else's.
            progress.withholds_deletes |= is_new && !progress.is_loading;
        }
        let are_totals_outdated = progress.has_pending_rollups
            || progress.is_loading
            || is_altered
            || progress.rollups_fingerprint != rollups_fingerprint;

        let families: BTreeMap<_, _> = self
            .plan
            .outputs()
            .map(|(column, kind)| (column.name.clone(), kind.family().to_owned()))
            .collect();
        let once_written = progress.families.keys().chain(&progress.stale_columns);
        let is_stale = |name: &&String| {
            !families.contains_key(*name) && self.projection.target.find(name).is_some()
        };
        let stale_columns = once_written.filter(is_stale).cloned().collect();
        Ok(TableProgress {
            mapping_fingerprint,
            rollups_fingerprint,
            scope,
            target: self.plan.target.to_string(),
            identity: self.identity.clone(),
            constants: self.constants(),
            families,
            columns: self.heading.columns.clone(),
            layout,
            stale_columns,
            has_pending_rollups: !self.rollups.is_empty() && are_totals_outdated,
            ..progress
        })
    }

    /// See [`TableProgress::layout`].
    fn layout_fingerprint(&self) -> String {
        let types: Vec<_> = self
            .plan
            .outputs()
            .map(|(column, _)| (&column.kind, &column.declared))
            .collect();
        fingerprint(&(types, self.rules.outline()))
    }

    /// Schedules a comparison if the target has rows of this source, and a first load if it has
    /// none.
    pub(super) async fn schedule_resync(
        &self,
        db: &mut Database,
        progress: &mut TableProgress,
    ) -> Result<()> {
        if self.has_rows(db).await? {
            progress.request_comparison(ComparisonReason::Unexplained);
            return Ok(());
        }
        progress.is_loading = true;
        progress.bookmark = None;
        progress.has_pending_rollups = !self.rollups.is_empty();
        progress.comparison_requests = 0;
        progress.withholds_deletes = false;
        progress.differing = 0;
        progress.has_rows = false;
        Ok(())
    }
}
