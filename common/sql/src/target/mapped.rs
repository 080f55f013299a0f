//! One table of a share, and the table that it goes into.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use towpath_config::TableMapping;
use towpath_wire::{ShareId, cause};

use super::{Order, evolve, standing::TableProgress};
use crate::{
    Database,
    cell::Cell,
    digest::fingerprint,
    error::Denied,
    page::Budget,
    plan::MappingPlan,
    rollup::RollupTable,
    section::{Doubt, Named, Section},
    sums::Lens,
    table::{Column, Table, TableName},
    value::family_in_words,
    write::{RulesSubject, TableRules},
};

/// What is known of a table from before.
#[derive(Clone, Copy)]
pub(super) struct TableHistory<'a> {
    pub(super) progress: Option<&'a TableProgress>,
    /// Towpath has made its target.
    pub(super) is_created: bool,
    /// Another feed writes its target too.
    pub(super) has_other_writer: bool,
}

pub struct Mapped {
    pub(super) heading: Section,
    pub(super) projection: Lens,
    pub(super) plan: MappingPlan,
    /// See [`Database::identity`].
    pub(super) identity: String,
    pub(super) rules: TableRules,
    pub(super) rollups: Vec<RollupTable>,
    /// The shares of this node that pass the target's rows on.
    pub(super) shared_by: Vec<ShareId>,
    pub(super) is_mirror: bool,
}

impl Mapped {
    /// Makes the target ready. Returns it with whether it, or a roll-up of it, had to be made or altered. Its `rules` are yet to be read.
    pub(super) async fn prepare(
        db: &mut Database,
        order: &Order<'_>,
        heading: Section,
        mapping: TableMapping,
        history: TableHistory<'_>,
    ) -> Result<(Self, bool)> {
        let name = heading.to_table().name.mapped_by(&mapping);
        let former = history
            .progress
            .map_or(&[][..], |progress| &progress.columns);
        let renamed = evolve::renamed_columns(former, &heading.columns);
        let mut existing = db.describe(&name).await?;
        let mut is_altered = false;
        if let Some(table) = existing
            .as_ref()
            .filter(|_| mapping.add_columns && !history.has_other_writer)
        {
            // The rows that only a collection still has could not be put right, if it was no rename after all.
            let is_safe =
                |(_, now): &(&Named, &Named)| order.is_mirror || heading.key.contains(&now.name);
            let is_written = |(former, _): &(&Named, &Named)| {
                let mut written = history
                    .progress
                    .iter()
                    .flat_map(|progress| progress.families.keys());
                written.any(|name| name.eq_ignore_ascii_case(&former.name))
            };
            let mut renamed =
                Vec::from_iter(renamed.iter().copied().filter(is_safe).filter(is_written));
            // A mapping that names a lost column halts the feed, and is to be fixed against the table as it is.
            if !renamed.is_empty()
                && MappingPlan::new(heading.to_table(), &mapping, name.clone(), None, db.engine)
                    .is_err()
            {
                renamed.clear();
            }
            is_altered = evolve::rename_columns(db, table, &renamed).await?;
            existing = db.describe(&name).await?;
        }
        let draft = MappingPlan::new(
            heading.to_table(),
            &mapping,
            name.clone(),
            existing,
            db.engine,
        )?
        .for_whole_rows()?;
        check_plan(&draft, order.is_mirror, history.progress)?;
        if history.is_created && mapping.add_columns {
            let former_kind = |origin: &Column, _: &Column| {
                let by_rename = renamed
                    .iter()
                    .find(|(_, now)| now.name == origin.name)
                    .map(|(former, _)| *former);
                let former = former
                    .iter()
                    .find(|former| former.name == origin.name)
                    .or(by_rename)?;
                Some(former.to_column().kind_to_create())
            };
            is_altered |= evolve::widen_columns(db, &draft, former_kind).await?;
        }
        let rollups = RollupTable::plan_all(db, &draft, &mapping).await?;
        let changes = Vec::from_iter(
            draft
                .schema_changes
                .iter()
                .chain(rollups.iter().flat_map(RollupTable::schema_changes))
                .cloned(),
        );
        is_altered |= !changes.is_empty();
        match db.run_all(changes.clone()).await {
            Err(error) if error.is::<Denied>() && !draft.creates_table => bail!(cause!(
                "cannot-alter",
                "cannot alter {table}: {why}; have its owner run {statements}, or set new_columns = \"ignore\"",
                table = name,
                why = error,
                statements = changes.join("; ")
            )),
            outcome => outcome.with_context(|| {
                cause!(
                    "cannot-make-ready",
                    "cannot make {table} ready",
                    table = name
                )
            })?,
        }

        // The source plans from this description, so this side does too.
        let target = db.describe(&name).await?.with_context(|| {
            cause!(
                "table-made-not-found",
                "{table} was made, and cannot be found",
                table = name
            )
        })?;
        let lens = Lens {
            engine: db.engine.name().into(),
            mapping,
            target,
        };
        let plan = lens.plan(&heading)?;
        let is_target = |table: &str| {
            TableName::parse(table)
                .name
                .eq_ignore_ascii_case(&name.name)
        };
        let shares = order
            .into
            .shared_again
            .iter()
            .filter(|(_, table)| is_target(table));
        let shared_by = shares
            .map(|(share, _)| ShareId {
                source: order.node.clone(),
                share: share.clone(),
            })
            .collect();
        for rollup in RollupTable::plan_all(db, &plan, &lens.mapping)
            .await?
            .iter()
            .filter(|_| is_altered)
        {
            evolve::widen_columns(db, &rollup.plan, |_, column| Some(column.kind.clone())).await?;
        }
        let rollups = RollupTable::plan_all(db, &plan, &lens.mapping).await?;
        let rules = TableRules::default();
        let identity = db.identity(&name).await?;
        Ok((
            Self {
                heading,
                projection: lens,
                plan,
                identity,
                rules,
                rollups,
                shared_by,
                is_mirror: order.is_mirror,
            },
            is_altered,
        ))
    }

    pub(super) fn subject(&self) -> RulesSubject<'_> {
        let source: Option<&Table> = self
            .projection
            .mapping
            .only
            .is_empty()
            .then_some(&self.plan.source);
        RulesSubject {
            target: &self.plan.target,
            source,
        }
    }

    pub fn is_shared_again(&self) -> bool {
        !self.shared_by.is_empty()
    }

    pub fn rollup_count(&self) -> usize {
        self.rollups.len()
    }

    /// As the share calls it.
    pub fn name(&self) -> &str {
        &self.heading.table
    }

    /// Whether only verification finds its changes.
    pub fn is_uncaptured(&self) -> bool {
        self.heading.capture.as_deref() == Some("none")
    }

    /// What the source needs to map its rows in the same way.
    pub fn lens(&self) -> Result<Cell> {
        Ok(serde_json::to_value(&self.projection)?)
    }

    fn constants(&self) -> BTreeMap<String, String> {
        let columns = self.plan.shape().columns;
        self.plan
            .scope
            .iter()
            .map(|(at, value)| (columns[*at].name.clone(), value.to_string()))
            .collect()
    }

    pub(super) fn scope(&self) -> String {
        fingerprint(&(&self.plan.target, self.constants()))
    }

    /// Whether nothing tells the rows of the two apart.
    pub(super) fn has_rows_of(&self, other: &Self) -> bool {
        self.identity == other.identity && self.constants() == other.constants()
    }

    /// Whether its target has rows of this source.
    pub(super) async fn has_rows(&self, db: &mut Database) -> Result<bool> {
        let first = db.page(
            self.plan.shape(),
            &self.plan.scope,
            None,
            Budget { rows: 1, bytes: 1 },
            |_| Ok(()),
        );
        Ok(first.await?.is_some())
    }

    /// Brings what was noted about this table up to date with what is asked of it now.
    pub(super) async fn progress(
        &self,
        db: &mut Database,
        before: Option<TableProgress>,
        is_altered: bool,
        born: i64,
    ) -> Result<TableProgress> {
        let terms = fingerprint(&(
            &self.heading.columns,
            &self.heading.key,
            &self.projection.mapping,
            self.is_mirror,
            born,
        ));
        let (scope, rollups) = (self.scope(), fingerprint(&self.projection.mapping.rollups));
        let before = before.filter(|before| before.scope == scope);
        let (is_new, mut progress) = (before.is_none(), before.unwrap_or_default());
        let kinds = Vec::from_iter(
            self.plan
                .outputs()
                .map(|(column, _)| (&column.kind, &column.declared)),
        );
        let layout = fingerprint(&(kinds, self.rules.outline()));
        // Format 1 has noted no layout.
        let is_reshaped = !progress.layout.is_empty() && progress.layout != layout;
        if is_altered || is_reshaped || progress.terms != terms {
            progress.blurred &= self.plan.may_merge_keys();
            self.doubt(db, &mut progress).await?;
            progress.spared |= is_new && !progress.loading;
        }
        progress.unrolled = !self.rollups.is_empty()
            && (progress.unrolled || progress.loading || is_altered || progress.rollups != rollups);
        let families: BTreeMap<_, _> = self
            .plan
            .outputs()
            .map(|(column, kind)| (column.name.clone(), kind.family().to_owned()))
            .collect();
        let target = self.plan.target.to_string();
        let once_written = progress.families.keys().chain(&progress.stale);
        let is_stale = |name: &&String| {
            !families.contains_key(*name) && self.projection.target.find(name).is_some()
        };
        let stale = once_written.filter(is_stale).cloned().collect();
        let columns = self.heading.columns.clone();
        Ok(TableProgress {
            terms,
            rollups,
            scope,
            target,
            identity: self.identity.clone(),
            constants: self.constants(),
            families,
            columns,
            layout,
            stale,
            ..progress
        })
    }

    /// A table without rows of this source is loaded. Any other is compared.
    pub(super) async fn doubt(
        &self,
        db: &mut Database,
        progress: &mut TableProgress,
    ) -> Result<()> {
        match self.has_rows(db).await? {
            true => progress.request_comparison(Doubt::Unexplained),
            false => {
                *progress = TableProgress {
                    loading: true,
                    from: None,
                    unrolled: !self.rollups.is_empty(),
                    doubts: 0,
                    spared: false,
                    differing: 0,
                    has_rows: false,
                    ..progress.clone()
                }
            }
        }
        Ok(())
    }
}

fn check_plan(plan: &MappingPlan, is_mirror: bool, before: Option<&TableProgress>) -> Result<()> {
    let (target, key) = (&plan.target, plan.source.uniques.concat().join(", "));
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
    for (column, kind) in plan.outputs() {
        let (now, held) = (kind.family(), column.kind.family());
        let former = before.and_then(|before| before.families.get(&column.name));
        if let Some(former) =
            former.filter(|former| *former != now && held != now && held != "text")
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
