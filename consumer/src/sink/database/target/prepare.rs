//! Prepares the target table of one source table: creates or alters it, and plans its mapping and
//! roll-ups.

use anyhow::{Context, Result, bail, ensure};
use towpath_config::TableMapping;
use towpath_sql::Database;
use towpath_sql::error::PermissionDenied;
use towpath_sql::mapping::plan::MappingPlan;
use towpath_sql::mapping::planner;
use towpath_sql::message::section::{SectionColumn, TableSection};
use towpath_sql::message::sums::Projection;
use towpath_sql::table::{Column, TableName};
use towpath_sql::value::{ColumnType, family_in_words};
use towpath_wire::{ShareId, cause};

use super::evolve::{self, ColumnRename};
use super::mapped::MappedTable;
use super::progress::TableProgress;
use super::settings::TargetSettings;
use crate::sink::database::rollup::RollupTable;
use crate::sink::database::write::TableRules;

/// What the checkpoints say about a table before it is prepared.
#[derive(Clone, Copy)]
pub(super) struct TableHistory<'a> {
    pub(super) progress: Option<&'a TableProgress>,
    /// Towpath has created the target.
    pub(super) is_created: bool,
    /// Another feed writes the target too.
    pub(super) has_other_writer: bool,
}

/// A table whose target is ready for rows.
pub(super) struct PreparedTable {
    /// The table, with its `rules` still empty. Those are read for all tables together.
    pub(super) mapped: MappedTable,
    /// The target, or a table of its totals, had to be created or altered.
    pub(super) is_altered: bool,
}

/// Makes the target of the table that `heading` describes ready for its rows.
pub(super) async fn prepare_table(
    db: &mut Database,
    settings: &TargetSettings<'_>,
    heading: TableSection,
    mapping: TableMapping,
    history: TableHistory<'_>,
) -> Result<PreparedTable> {
    let name = heading.to_table().name.mapped_by(&mapping);
    let previous_columns = history
        .progress
        .map_or(&[][..], |progress| &progress.columns);
    let renames = evolve::renamed_columns(previous_columns, &heading.columns);
    let mut existing = db.describe(&name).await?;
    let mut is_altered = false;
    if let Some(table) = &existing
        && mapping.add_columns
        && !history.has_other_writer
    {
        let mut safe = safe_renames(&renames, &heading, settings.is_mirror, history);
        // A mapping that names a lost column halts the feed. The user fixes it against the table as
        // it is, so nothing is renamed then.
        if !safe.is_empty()
            && planner::build(heading.to_table(), &mapping, name.clone(), None, db.dialect).is_err()
        {
            safe.clear();
        }
        is_altered = evolve::rename_columns(db, table, &safe).await?;
        existing = db.describe(&name).await?;
    }

    let draft = planner::build(
        heading.to_table(),
        &mapping,
        name.clone(),
        existing,
        db.dialect,
    )?;
    let draft = draft.for_whole_rows()?;
    check_key(&draft, settings.is_mirror)?;
    check_families(&draft, history.progress)?;
    if history.is_created && mapping.add_columns {
        let previous_type =
            |origin: &Column, _: &Column| type_before(&origin.name, previous_columns, &renames);
        is_altered |= evolve::widen_columns(db, &draft, previous_type).await?;
    }
    is_altered |= change_schema(db, &draft, &mapping).await?;

    // The source builds its plan from this description, so this side must do the same.
    let target = db.describe(&name).await?.with_context(|| {
        cause!(
            "table-made-not-found",
            "{table} was made, and cannot be found",
            table = name
        )
    })?;
    let projection = Projection {
        engine: db.dialect.name().into(),
        mapping,
        target,
    };
    let plan = projection.plan(&heading)?;
    let draft_rollups = RollupTable::plan_all(db, &plan, &projection.mapping).await?;
    if is_altered {
        for rollup in &draft_rollups {
            evolve::widen_columns(db, &rollup.plan, |_, column| Some(column.kind.clone())).await?;
        }
    }
    let rollups = RollupTable::plan_all(db, &plan, &projection.mapping).await?;
    let identity = db.identity(&name).await?;
    let mapped = MappedTable {
        heading,
        projection,
        plan,
        identity,
        rules: TableRules::default(),
        rollups,
        shared_by: shares_of(settings, &name),
        is_mirror: settings.is_mirror,
    };
    Ok(PreparedTable { mapped, is_altered })
}

/// The renames that the target may follow. The old column must be one that this feed has written.
///
/// A rename is only a guess. If it is wrong, the rows that only a collecting target still has could
/// not be corrected. So such a target follows only renames of key columns.
fn safe_renames<'a>(
    renames: &[ColumnRename<'a>],
    heading: &TableSection,
    is_mirror: bool,
    history: TableHistory,
) -> Vec<ColumnRename<'a>> {
    let is_correctable =
        |rename: &ColumnRename| is_mirror || heading.key.contains(&rename.new.name);
    let was_written = |rename: &ColumnRename| {
        history.progress.is_some_and(|progress| {
            let mut written = progress.families.keys();
            written.any(|name| name.eq_ignore_ascii_case(&rename.old.name))
        })
    };
    renames
        .iter()
        .copied()
        .filter(is_correctable)
        .filter(was_written)
        .collect()
}

/// The type that a source column had before, under this name or an earlier one.
fn type_before(
    name: &str,
    previous_columns: &[SectionColumn],
    renames: &[ColumnRename],
) -> Option<ColumnType> {
    let same_name = previous_columns.iter().find(|column| column.name == name);
    let rename = renames.iter().find(|rename| rename.new.name == name);
    let previous = same_name.or(rename.map(|rename| rename.old))?;
    Some(previous.to_column().kind_to_create())
}

/// Creates the tables and columns that the plan and its roll-ups lack. Returns whether there were
/// any.
async fn change_schema(
    db: &mut Database,
    draft: &MappingPlan,
    mapping: &TableMapping,
) -> Result<bool> {
    let mut changes = draft.schema_changes.clone();
    for rollup in RollupTable::plan_all(db, draft, mapping).await? {
        changes.extend_from_slice(rollup.schema_changes());
    }
    let table = &draft.target;
    match db.run_all(changes.clone()).await {
        Err(error) if error.is::<PermissionDenied>() && !draft.creates_table => bail!(cause!(
            "cannot-alter",
            "cannot alter {table}: {why}; have its owner run {statements}, or set new_columns = \"ignore\"",
            table,
            why = error,
            statements = changes.join("; ")
        )),
        result => result
            .with_context(|| cause!("cannot-make-ready", "cannot make {table} ready", table))?,
    }
    Ok(!changes.is_empty())
}

/// The shares of this node that publish the target table again.
fn shares_of(settings: &TargetSettings, target: &TableName) -> Vec<ShareId> {
    let is_target = |table: &str| {
        let shared = TableName::parse(table);
        shared.name.eq_ignore_ascii_case(&target.name)
    };
    settings
        .into
        .relayed_tables
        .iter()
        .filter(|(_, table)| is_target(table))
        .map(|(share, _)| ShareId {
            source: settings.node.clone(),
            share: share.clone(),
        })
        .collect()
}

/// Fails unless the target has a key by which the source's rows can be found again.
fn check_key(plan: &MappingPlan, is_mirror: bool) -> Result<()> {
    let target = &plan.target;
    let key = plan.source.uniques.concat().join(", ");
    ensure!(
        !plan.key_origins().is_empty(),
        cause!(
            "target-needs-key",
            "{target} needs a primary or unique key that the mapping fills from {key}",
            target,
            key
        )
    );
    ensure!(
        !is_mirror || plan.is_made_of_source_key(plan.shape().key),
        cause!(
            "mirror-needs-key",
            "a mirror finds deleted rows by {key}, and no key of {target} is made of just that; \
        add such a key, give the share another `key`, or set mode = \"collect\"",
            key,
            target
        )
    );
    Ok(())
}

/// Fails if a source column has changed to a type family that its target column cannot hold. A text
/// column holds any family.
fn check_families(plan: &MappingPlan, before: Option<&TableProgress>) -> Result<()> {
    for (column, kind) in plan.outputs() {
        let target = &plan.target;
        let now = kind.family();
        let held = column.kind.family();
        let former = before.and_then(|before| before.families.get(&column.name));
        if let Some(former) = former
            && former != now
            && held != now
            && held != "text"
        {
            bail!(cause!(
                "column-type-changed",
                "the source now has {now} for {column}, where it had {former}, and {target}.{column} holds {held}; alter that column, or map or `ignore` it",
                now = family_in_words(now),
                column = column.name,
                former = family_in_words(former),
                target,
                held = family_in_words(held)
            ));
        }
    }
    Ok(())
}
