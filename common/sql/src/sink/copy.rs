//! `towpath copy`: copies tables from one database straight into another, with no broker and no
//! checkpoint.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc};
use towpath_config::TableMapping;
use towpath_wire::{Cause, cause};

use super::{
    rollup::{self, RollupTable},
    write::{Edits, RowAction, RowEdit, RulesSubject, TableRules, TransactionWriter, WriteTable},
};
use crate::{
    database::Database,
    dialect::{COUNT, list},
    mapping::{
        plan::{MappingPlan, SourceRead},
        planner,
    },
    value::{Row, Value, fit::interpret, row_size},
};

const MAX_BATCH_ROWS: usize = 5000;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// Up to this many bytes of refused rows are kept for another try at the end, when their parents
/// may have been stored.
const MAX_RETRY_BYTES: usize = 32 << 20;
const MAX_REPORTED_REFUSALS: usize = 20;

/// Copies a list of tables, one at a time, with parents before their children.
pub struct Copier {
    /// The source. The task that reads a table holds the lock.
    from: Arc<Mutex<Database>>,
    to: Database,
    /// The tables that are still to be copied. The next one is last.
    pending: Vec<PlannedCopy>,
    /// The copied tables that are to be copied once more if a trigger writes them afterwards.
    finished: Vec<PlannedCopy>,
}

/// One table to be copied.
struct PlannedCopy {
    plan: Arc<MappingPlan>,
    rules: TableRules,
    rollups: Vec<RollupTable>,
    /// The table was copied before in this run.
    is_repeat: bool,
}

/// The report on one copied table. It is printed as JSON, so the names of its fields are public.
#[derive(Debug, Default, Serialize)]
pub struct Copied {
    pub table: String,
    pub into: String,
    /// The statements that make the target ready.
    pub changes: Vec<String>,
    pub read: u64,
    /// The rows that `only` has filtered out.
    pub left_out: u64,
    pub added: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub refused: u64,
    /// The first few of the refused rows.
    pub refusals: Vec<Refused>,
}

/// A row that was not copied.
#[derive(Debug, Serialize)]
pub struct Refused {
    /// The row's key, as text for a person.
    pub row: String,
    pub reason: Cause,
}

impl Copied {
    fn refuse(&mut self, row: String, reason: Cause) {
        self.refused += 1;
        if self.refusals.len() < MAX_REPORTED_REFUSALS {
            self.refusals.push(Refused { row, reason });
        }
    }
}

impl Copier {
    /// Plans and checks every table. Nothing is written yet.
    pub async fn prepare(
        mut from: Database,
        mut to: Database,
        tables: &[(String, TableMapping)],
    ) -> Result<Self> {
        let mut plans = Vec::new();
        let mut targets = HashSet::new();
        for (name, mapping) in tables {
            let in_table = || cause!("in-table", "table {table}", table = name);
            let plan = plan_table(&mut from, &mut to, name, mapping)
                .await
                .with_context(in_table)?;
            let is_new_target = targets.insert(to.identity(&plan.target).await?);
            ensure!(
                is_new_target,
                "two tables go into {}; copy one at a time",
                plan.target
            );
            let rollups = RollupTable::plan_all(&mut to, &plan, mapping)
                .await
                .with_context(in_table)?;
            plans.push((plan, rollups));
        }
        let mut subjects = Vec::new();
        for ((plan, _), (_, mapping)) in plans.iter().zip(tables) {
            subjects.push(RulesSubject {
                target: &plan.target,
                source: mapping.only.is_empty().then_some(&plan.source),
            });
        }
        let (rules, ancestry) = TableRules::read(&mut to, &subjects, &[]).await?;
        let planned = plans
            .into_iter()
            .zip(rules)
            .map(|((plan, rollups), rules)| PlannedCopy {
                plan: Arc::new(plan),
                rules,
                rollups,
                is_repeat: false,
            });
        let mut pending = ancestry.parents_first(planned.collect());
        pending.reverse();
        Ok(Self {
            from: Arc::new(from.into()),
            to,
            pending,
            finished: Vec::new(),
        })
    }

    /// The source's name for the next table. `None` when all are copied.
    pub fn next_table(&self) -> Option<String> {
        let next = self.pending.last()?;
        Some(next.plan.source.name.to_string())
    }

    /// Counts the rows of the next table, which scans all of it.
    pub async fn count_next(&mut self) -> Result<u64> {
        let mut from = self.from.lock().await;
        let next = self.pending.last().context("no table is left")?;
        let table = from.engine.quote_table(&next.plan.source.name);
        from.number(format!("SELECT {COUNT} FROM {table}")).await
    }

    /// Copies the next table. A dry run reads and converts every row, and writes nothing.
    ///
    /// `progress` is called after each batch, with the number of rows read so far.
    pub async fn copy_next(&mut self, dry_run: bool, progress: impl Fn(u64)) -> Result<Copied> {
        let planned = self.pending.pop().context("no table is left")?;
        let report = self.copy(&planned, dry_run, progress).await?;
        self.finish(planned, &report);
        Ok(report)
    }

    /// Records a table as copied, and schedules a repeat of each copied table that its triggers may
    /// have written. A table is repeated at most once, and only if it has a key.
    fn finish(&mut self, planned: PlannedCopy, report: &Copied) {
        let has_fired_triggers = report.added + report.changed > 0
            && !planned.plan.creates_table
            && planned.rules.usually_fires_triggers();
        let is_opaque = planned.rules.has_opaque_triggers();
        let writes_into = planned.rules.writes_into.clone();
        if !planned.is_repeat && !planned.plan.shape().key.is_empty() {
            self.finished.push(planned);
        }
        if has_fired_triggers {
            let may_be_written =
                |table: &mut PlannedCopy| is_opaque || writes_into.contains(&table.plan.target);
            let repeats = self
                .finished
                .extract_if(.., may_be_written)
                .map(|table| PlannedCopy {
                    is_repeat: true,
                    ..table
                });
            self.pending.splice(..0, repeats);
        }
    }

    async fn copy(
        &mut self,
        planned: &PlannedCopy,
        dry_run: bool,
        progress: impl Fn(u64),
    ) -> Result<Copied> {
        let plan = &planned.plan;
        let report = Copied {
            table: plan.source.name.to_string(),
            into: plan.target.to_string(),
            changes: planned.schema_changes(),
            ..Copied::default()
        };
        if !dry_run {
            for change in &report.changes {
                self.to.run(change.as_str()).await.with_context(|| {
                    cause!(
                        "cannot-make-ready",
                        "cannot make {table} ready",
                        table = plan.target
                    )
                })?;
            }
        }
        let (sender, mut batches) = mpsc::channel(1);
        // The source is read on its own task, which decodes the next batch while this one waits for
        // the target.
        let reader = tokio::spawn(read_source(self.from.clone(), plan.clone(), sender));
        let mut writer = CopyWriter {
            db: &mut self.to,
            planned,
            dry_run,
            report,
            seen_keys: plan.may_merge_keys().then(HashSet::new),
            rejected: Vec::new(),
        };
        while let Some(batch) = batches.recv().await {
            writer.add_batch(batch).await?;
            progress(writer.report.read);
        }
        let report = writer.finish().await?;
        reader.await?.with_context(|| {
            cause!("cannot-read", "cannot read {path}", path = plan.source.name)
        })?;
        if !dry_run {
            for rollup in &planned.rollups {
                rollup::rebuild(&mut self.to, rollup, plan).await?;
            }
        }
        Ok(report)
    }
}

impl PlannedCopy {
    /// The statements that make the target and its tables of totals ready.
    fn schema_changes(&self) -> Vec<String> {
        if self.is_repeat {
            return Vec::new();
        }
        let of_rollups = self.rollups.iter().flat_map(RollupTable::schema_changes);
        let changes = self.plan.schema_changes.iter().chain(of_rollups);
        changes.cloned().collect()
    }
}

/// Writes the rows of one table, with one transaction for each batch.
struct CopyWriter<'a> {
    db: &'a mut Database,
    planned: &'a PlannedCopy,
    dry_run: bool,
    report: Copied,
    /// The digests of the target keys so far, if two source keys could become the same.
    seen_keys: Option<HashSet<u128>>,
    /// The source rows that the database has refused and that are not reported yet, with the
    /// reasons.
    rejected: Vec<(Row, Cause)>,
}

impl CopyWriter<'_> {
    async fn add_batch(&mut self, mut batch: Vec<Row>) -> Result<()> {
        let read = batch.len() as u64;
        batch.retain(|row| self.planned.plan.selects(row));
        self.report.read += read;
        self.report.left_out += read - batch.len() as u64;
        self.store(batch).await?;
        let kept_bytes: usize = self.rejected.iter().map(|(row, _)| row_size(row)).sum();
        if kept_bytes > MAX_RETRY_BYTES {
            self.report_rejected();
        }
        Ok(())
    }

    /// Tries the refused rows again where that may help, and returns the report.
    async fn finish(mut self) -> Result<Copied> {
        // These rows have passed the test for repeated keys already.
        self.seen_keys = None;
        // A row may refer to a later row of its own table. So the tries go on while they succeed
        // for some row.
        let mut count_before = usize::MAX;
        while self.planned.rules.is_its_own_parent()
            && !self.rejected.is_empty()
            && self.rejected.len() < count_before
        {
            count_before = self.rejected.len();
            let rows = self.rejected.drain(..).rev().map(|(row, _)| row).collect();
            self.store(rows).await?;
        }
        self.report_rejected();
        Ok(self.report)
    }

    fn report_rejected(&mut self) {
        for (row, reason) in self.rejected.drain(..) {
            self.report.refuse(self.planned.plan.label(&row), reason);
        }
    }

    /// Maps source rows to edits, and reports those that cannot be mapped. Returns the edits, with
    /// the source row of each.
    fn map(&mut self, batch: Vec<Row>) -> (Edits, Vec<Row>) {
        let plan = &self.planned.plan;
        let mut edits = Edits::default();
        let mut source_rows = Vec::new();
        for row in batch {
            let mapped = match plan.map(&row) {
                Ok(mapped) => mapped,
                Err(reason) => {
                    self.report.refuse(plan.label(&row), reason);
                    continue;
                }
            };
            if let Some(seen_keys) = &mut self.seen_keys
                && !seen_keys.insert(plan.shape().key_digest(&mapped))
            {
                let reason = "an earlier row has the same key in the target";
                self.report.refuse(plan.label(&row), reason.into());
                continue;
            }
            source_rows.push(row);
            edits.list.push(RowEdit {
                table: 0,
                trail: 0,
                key: Vec::new(),
                action: RowAction::Put(mapped),
            });
        }
        (edits, source_rows)
    }

    /// Writes source rows in one transaction, and adds those that the database refuses to
    /// `rejected`.
    async fn store(&mut self, batch: Vec<Row>) -> Result<()> {
        let (edits, mut source_rows) = self.map(batch);
        if self.dry_run {
            return Ok(());
        }
        let PlannedCopy {
            plan,
            rules,
            is_repeat,
            ..
        } = self.planned;
        // The roll-ups are rebuilt once, after the last batch.
        let tables = [WriteTable {
            plan,
            rules,
            rollups: &[],
            is_captured: false,
        }];
        let folder = std::env::temp_dir();
        let assumes_new = plan.creates_table && !is_repeat;
        let mut writer = TransactionWriter::new(&tables, &edits, &folder, assumes_new);
        let outcome = loop {
            let outcome = writer.write(self.db).await?;
            if writer.commit(self.db).await? {
                break outcome;
            }
        };
        self.report.added += outcome.added;
        self.report.changed += outcome.changed;
        self.report.unchanged += outcome.unchanged;
        for (id, refused) in writer.refused {
            let row = std::mem::take(&mut source_rows[id.index]);
            self.rejected.push((row, refused.reason));
        }
        Ok(())
    }
}

/// Plans one table, and fails if the copy could duplicate or overwrite rows.
async fn plan_table(
    from: &mut Database,
    to: &mut Database,
    name: &str,
    mapping: &TableMapping,
) -> Result<MappingPlan> {
    let source = from.require(name).await?;
    let target = source.name.mapped_by(mapping);
    let existing = to.describe(&target).await?;
    let plan = planner::build(source, mapping, target, existing, to.engine)?;
    if !plan.shape().key.is_empty() {
        require_distinct_keys(from, &plan).await?;
    } else if !plan.creates_table {
        require_empty_target(to, &plan).await?;
    }
    Ok(plan)
}

/// Without a key, a second copy would add every row again.
async fn require_empty_target(to: &mut Database, plan: &MappingPlan) -> Result<()> {
    let any_row = format!("SELECT 'x' FROM {}", plan.shape().table);
    if !to.rows(to.engine.at_most(1, any_row)).await?.is_empty() {
        bail!(
            "{} has rows, and no key to tell which of them these are; empty it, or give it a key that the mapping fills",
            plan.target
        );
    }
    Ok(())
}

/// Fails if two source rows have the same values in the columns from which the target's key is
/// made.
async fn require_distinct_keys(from: &mut Database, plan: &MappingPlan) -> Result<()> {
    let origins = plan.key_origins();
    let is_origin = |name: &String| origins.iter().any(|origin| origin.name == *name);
    let covers_unique_key = plan
        .source
        .uniques
        .iter()
        .any(|unique| unique.iter().all(is_origin));
    if covers_unique_key {
        return Ok(());
    }
    ensure!(
        !origins.is_empty(),
        "the key of {} is made of constants alone, so it could hold only one row",
        plan.target
    );
    let dialect = from.engine;
    let table = dialect.quote_table(&plan.source.name);
    let names = list(
        origins.iter().map(|origin| dialect.quote(&origin.name)),
        ", ",
    );
    let duplicates = format!("SELECT 'x' FROM {table} GROUP BY {names} HAVING count(*) > 1");
    ensure!(
        from.rows(dialect.at_most(1, duplicates)).await?.is_empty(),
        "several rows have the same {names}, which is the key of {}; choose another `key`",
        plan.target
    );
    Ok(())
}

/// Sends the table's rows in batches. They come from one statement, so they are those of one
/// moment.
async fn read_source(
    from: Arc<Mutex<Database>>,
    plan: Arc<MappingPlan>,
    batches: mpsc::Sender<Vec<Row>>,
) -> Result<()> {
    let mut from = from.lock().await;
    let dialect = from.engine;
    let columns = &plan.source.columns;
    let select = |read: &SourceRead| dialect.select(&columns[read.column], read.is_raw);
    let selected = list(plan.reads.iter().map(select), ", ");
    let sql = format!(
        "SELECT {selected} FROM {} kept",
        dialect.quote_table(&plan.source.name)
    );
    let with_type = |(value, read): (Value, &SourceRead)| {
        let column = &columns[read.column];
        if read.is_raw {
            value
        } else {
            interpret(dialect.decode(value, column), &column.kind)
        }
    };
    let mut rows = from.session.query(sql.into()).fuse();
    loop {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < MAX_BATCH_ROWS
            && bytes < MAX_BATCH_BYTES
            && let Some(row) = rows.try_next().await?
        {
            let row = row.into_iter().zip(&plan.reads).map(with_type).collect();
            bytes += row_size(&row);
            batch.push(row);
        }
        if batch.is_empty() || batches.send(batch).await.is_err() {
            return Ok(());
        }
    }
}
