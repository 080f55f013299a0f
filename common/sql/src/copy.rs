//! Copies tables from one database straight into another.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc};
use towpath_config::TableMapping;
use towpath_wire::{Cause, cause};

use crate::{
    Database,
    database::COUNT,
    fit::interpret,
    plan::MappingPlan,
    rollup::RollupTable,
    value::{Row, row_size},
    write::{Edits, RowAction, RowEdit, RulesSubject, TableRules, TransactionWriter, WriteTable},
};

/// A batch ends at so many rows, or bytes.
const BATCH: (usize, usize) = (5000, 4 << 20);
/// Up to so many bytes of refused rows get another try at the end, when their parents may have come.
const MAX_RETRY_BYTES: usize = 32 << 20;
/// How many refused rows a report names.
const MAX_REPORTED_REFUSALS: usize = 20;

pub struct Copier {
    from: Arc<Mutex<Database>>,
    to: Database,
    /// The next to be copied is last.
    pending: Vec<PlannedCopy>,
    /// Those that are copied, and are again if a trigger writes them afterwards.
    finished: Vec<PlannedCopy>,
}

struct PlannedCopy {
    plan: Arc<MappingPlan>,
    rules: TableRules,
    rollups: Vec<RollupTable>,
    is_repeat: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Copied {
    pub table: String,
    pub into: String,
    /// The statements that make the target ready.
    pub changes: Vec<String>,
    pub read: u64,
    /// By `only`.
    pub left_out: u64,
    pub added: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub refused: u64,
    /// The first of those.
    pub refusals: Vec<Refused>,
}

#[derive(Debug, Serialize)]
pub struct Refused {
    pub row: String,
    pub reason: Cause,
}

impl Copied {
    fn refuse(&mut self, row: String, reason: Cause) {
        self.refused += 1;
        self.refusals.extend(
            (self.refusals.len() < MAX_REPORTED_REFUSALS).then_some(Refused { row, reason }),
        );
    }
}

impl Copier {
    /// Checks every table before any is touched.
    pub async fn prepare(
        mut from: Database,
        mut to: Database,
        tables: &[(String, TableMapping)],
    ) -> Result<Self> {
        let mut unsorted: Vec<(MappingPlan, _)> = Vec::new();
        let mut targets = HashSet::new();
        for (name, mapping) in tables {
            let plan = plan_table(&mut from, &mut to, name, mapping)
                .await
                .with_context(|| cause!("in-table", "table {table}", table = name))?;
            ensure!(
                targets.insert(to.identity(&plan.target).await?),
                "two tables go into {}; copy one at a time",
                plan.target
            );
            let rollups = RollupTable::plan_all(&mut to, &plan, mapping)
                .await
                .with_context(|| cause!("in-table", "table {table}", table = name))?;
            unsorted.push((plan, rollups));
        }
        let whole = tables.iter().map(|(_, mapping)| mapping.only.is_empty());
        let subjects = unsorted
            .iter()
            .zip(whole)
            .map(|((plan, _), is_whole)| RulesSubject {
                target: &plan.target,
                source: is_whole.then_some(&plan.source),
            });
        let (rules, ancestry) = TableRules::read(&mut to, &Vec::from_iter(subjects), &[]).await?;
        let planned = |((plan, rollups), rules)| PlannedCopy {
            plan: Arc::new(plan),
            rules,
            rollups,
            is_repeat: false,
        };
        let mut tables =
            ancestry.parents_first(unsorted.into_iter().zip(rules).map(planned).collect());
        tables.reverse();
        Ok(Self {
            from: Arc::new(from.into()),
            to,
            pending: tables,
            finished: Vec::new(),
        })
    }

    /// `None` when all are copied.
    pub fn next_table(&self) -> Option<String> {
        self.pending
            .last()
            .map(|table| table.plan.source.name.to_string())
    }

    /// How many rows the next table has. It reads the whole table to tell.
    pub async fn count_next(&mut self) -> Result<u64> {
        let mut from = self.from.lock().await;
        let table = from.engine.quote_table(
            &self
                .pending
                .last()
                .context("no table is left")?
                .plan
                .source
                .name,
        );
        from.number(format!("SELECT {COUNT} FROM {table}")).await
    }

    /// A dry run reads and converts every row, and writes nothing. `progress` is told how many rows are through.
    pub async fn copy_next(&mut self, dry_run: bool, progress: impl Fn(u64)) -> Result<Copied> {
        let planned = self.pending.pop().context("no table is left")?;
        let copied = self.copy(&planned, dry_run, progress).await?;
        let may_alter_others = copied.added + copied.changed > 0
            && !planned.plan.creates_table
            && planned.rules.usually_fires_triggers();
        let is_opaque = planned.rules.has_opaque_triggers();
        let writes_into = planned.rules.writes_into.clone();
        self.finished.extend(
            Some(planned)
                .filter(|planned| !planned.is_repeat && !planned.plan.shape().key.is_empty()),
        );
        let needs_repeat = |done: &mut PlannedCopy| {
            may_alter_others && (is_opaque || writes_into.contains(&done.plan.target))
        };
        let repeats = self
            .finished
            .extract_if(.., needs_repeat)
            .map(|done| PlannedCopy {
                is_repeat: true,
                ..done
            });
        self.pending.splice(..0, repeats);
        Ok(copied)
    }

    async fn copy(
        &mut self,
        planned: &PlannedCopy,
        dry_run: bool,
        progress: impl Fn(u64),
    ) -> Result<Copied> {
        let PlannedCopy {
            plan,
            rules,
            rollups,
            is_repeat,
        } = planned;
        let (table, into) = (plan.source.name.to_string(), plan.target.to_string());
        let changes = plan
            .schema_changes
            .iter()
            .chain(rollups.iter().flat_map(RollupTable::schema_changes))
            .filter(|_| !is_repeat)
            .cloned()
            .collect();
        let mut copied = Copied {
            table,
            into,
            changes,
            ..Copied::default()
        };
        for change in copied.changes.iter().filter(|_| !dry_run) {
            self.to.run(change.as_str()).await.with_context(|| {
                cause!(
                    "cannot-make-ready",
                    "cannot make {table} ready",
                    table = plan.target
                )
            })?;
        }
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        // On a task of its own, it decodes the next batch while this one waits for the target.
        let reading = tokio::spawn(read_source(self.from.clone(), plan.clone(), sender));
        let (mut refused, mut keys) = (Vec::new(), plan.may_merge_keys().then(HashSet::new));
        while let Some(mut batch) = batches.recv().await {
            let read = batch.len() as u64;
            batch.retain(|row| plan.selects(row));
            (copied.read, copied.left_out) = (
                copied.read + read,
                copied.left_out + read - batch.len() as u64,
            );
            refused.extend(
                store_batch(
                    &mut self.to,
                    planned,
                    batch,
                    keys.as_mut(),
                    dry_run,
                    &mut copied,
                )
                .await?,
            );
            if refused.iter().map(|(row, _)| row_size(row)).sum::<usize>() > MAX_RETRY_BYTES {
                refused
                    .drain(..)
                    .for_each(|(row, reason)| copied.refuse(plan.label(&row), reason));
            }
            progress(copied.read);
        }
        // A row may point to one further down in its own table.
        let mut before = usize::MAX;
        while rules.is_its_own_parent() && (1..before).contains(&refused.len()) {
            before = refused.len();
            let rows = refused.into_iter().rev().map(|(row, _)| row).collect();
            refused = store_batch(&mut self.to, planned, rows, None, dry_run, &mut copied).await?;
        }
        refused
            .into_iter()
            .for_each(|(row, reason)| copied.refuse(plan.label(&row), reason));
        reading.await?.with_context(|| {
            cause!("cannot-read", "cannot read {path}", path = plan.source.name)
        })?;
        for rollup in rollups.iter().filter(|_| !dry_run) {
            rollup.rebuild(&mut self.to, plan).await?;
        }
        Ok(copied)
    }
}

async fn plan_table(
    from: &mut Database,
    to: &mut Database,
    name: &str,
    mapping: &TableMapping,
) -> Result<MappingPlan> {
    let source = from.require(name).await?;
    let target = source.name.mapped_by(mapping);
    let existing = to.describe(&target).await?;
    let is_there = existing.is_some();
    let plan = MappingPlan::new(source, mapping, target, existing, to.engine)?;

    let (origins, table) = (
        plan.key_origins(),
        from.engine.quote_table(&plan.source.name),
    );
    let is_among_origins = |name: &String| origins.iter().any(|origin| origin.name == *name);
    if plan.shape().key.is_empty() {
        let any_row = to
            .engine
            .at_most(1, format!("SELECT 'x' FROM {}", plan.shape().table));
        if is_there && !to.rows(any_row).await?.is_empty() {
            bail!(
                "{} has rows, and no key to tell which of them these are; empty it, or give it a key that the mapping fills",
                plan.target
            );
        }
    } else if !plan
        .source
        .uniques
        .iter()
        .any(|unique| unique.iter().all(is_among_origins))
    {
        let names =
            Vec::from_iter(origins.iter().map(|origin| from.engine.quote(&origin.name))).join(", ");
        let twice = from.engine.at_most(
            1,
            format!("SELECT 'x' FROM {table} GROUP BY {names} HAVING count(*) > 1"),
        );
        ensure!(
            !origins.is_empty(),
            "the key of {} is made of constants alone, so it could hold only one row",
            plan.target
        );
        ensure!(
            from.rows(twice).await?.is_empty(),
            "several rows have the same {names}, which is the key of {}; choose another `key`",
            plan.target
        );
    }
    Ok(plan)
}

/// One statement, so the rows are those of one moment.
async fn read_source(
    from: Arc<Mutex<Database>>,
    plan: Arc<MappingPlan>,
    batches: mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    let mut from = from.lock().await;
    let columns = Vec::from_iter(
        plan.reads
            .iter()
            .map(|&(index, raw)| (&plan.source.columns[index], raw)),
    );
    let selected = Vec::from_iter(
        columns
            .iter()
            .map(|&(column, raw)| from.engine.select(column, raw)),
    )
    .join(", ");
    let sql = format!(
        "SELECT {selected} FROM {} kept",
        from.engine.quote_table(&plan.source.name)
    );
    let dialect = from.engine;
    let mut rows = from.session.query(sql.into()).fuse();
    loop {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH.0
            && bytes < BATCH.1
            && let Some(row) = rows.try_next().await?
        {
            let typed = row
                .into_iter()
                .zip(&columns)
                .map(|(value, &(column, raw))| {
                    if raw {
                        value
                    } else {
                        interpret(dialect.decode(value, column), &column.kind)
                    }
                });
            batch.push(typed.collect());
            bytes += batch.last().map_or(0, row_size);
        }
        if batch.is_empty() || batches.send(batch).await.is_err() {
            return Ok(());
        }
    }
}

/// Returns the rows that the database refused, as they were read, each with its reason.
async fn store_batch(
    to: &mut Database,
    PlannedCopy {
        plan,
        rules,
        is_repeat,
        ..
    }: &PlannedCopy,
    batch: Vec<Row>,
    mut keys: Option<&mut HashSet<u128>>,
    dry_run: bool,
    copied: &mut Copied,
) -> Result<Vec<(Row, Cause)>> {
    let mut read = Vec::new();
    let mut edits = Edits::default();
    for row in batch {
        match plan.map(&row) {
            Ok(target)
                if keys
                    .as_mut()
                    .is_some_and(|keys| !keys.insert(plan.shape().key_digest(&target))) =>
            {
                copied.refuse(
                    plan.label(&row),
                    "an earlier row has the same key in the target".into(),
                );
            }
            Ok(target) => {
                read.push(row);
                edits.list.push(RowEdit {
                    table: 0,
                    trail: 0,
                    key: Vec::new(),
                    action: RowAction::Put(target),
                });
            }
            Err(reason) => copied.refuse(plan.label(&row), reason),
        }
    }
    if dry_run {
        return Ok(Vec::new());
    }
    let tables = [WriteTable {
        plan,
        rules,
        rollups: &[],
        is_captured: false,
    }];
    let folder = std::env::temp_dir();
    let mut writing =
        TransactionWriter::new(&tables, &edits, &folder, plan.creates_table && !is_repeat);
    let written = loop {
        let written = writing.write(to).await?;
        if writing.commit(to).await? {
            break written;
        }
    };
    copied.added += written.added;
    copied.changed += written.changed;
    copied.unchanged += written.unchanged;
    let refused = writing.refused.into_iter();
    Ok(refused
        .map(|((_, index), refused)| (std::mem::take(&mut read[index]), refused.reason))
        .collect())
}
