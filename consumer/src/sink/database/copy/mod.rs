//! `towpath copy`: copies tables from one database straight into another, with no broker and no
//! checkpoint.
//!
//! [`TableCopier`] has [`planning`] check every table first. For each table it then joins a
//! [`reader`] to a [`writer`], and returns a [`report`].

mod planning;
mod reader;
mod report;
mod writer;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::{Mutex, mpsc};
use towpath_config::TableMapping;
use towpath_sql::Database;
use towpath_sql::dialect::COUNT_AS_TEXT;
use towpath_wire::cause;

use self::planning::{PlannedCopy, plan_table};
use self::reader::read_source;
pub use self::report::{CopyReport, RefusedCopyRow};
use self::writer::CopyWriter;
use crate::sink::database::rollup::{self, RollupTable};
use crate::sink::database::write::{RulesSubject, TableRules};

/// Copies a list of tables, one at a time, with parents before their children.
pub struct TableCopier {
    /// The source. The task that reads a table holds the lock.
    from: Arc<Mutex<Database>>,
    to: Database,
    /// The tables that are still to be copied. The next one is last.
    pending: Vec<PlannedCopy>,
    /// The copied tables that are to be copied once more if a trigger writes them afterwards.
    finished: Vec<PlannedCopy>,
}

impl TableCopier {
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
        let table = from.dialect.quote_table(&next.plan.source.name);
        from.query_count(format!("SELECT {COUNT_AS_TEXT} FROM {table}"))
            .await
    }

    /// Copies the next table. A dry run reads and converts every row, and writes nothing.
    ///
    /// `progress` is called after each batch, with the number of rows read so far.
    pub async fn copy_next(&mut self, dry_run: bool, progress: impl Fn(u64)) -> Result<CopyReport> {
        let planned = self.pending.pop().context("no table is left")?;
        let report = self.copy(&planned, dry_run, progress).await?;
        self.finish(planned, &report);
        Ok(report)
    }

    /// Records a table as copied, and schedules a repeat of each copied table that its triggers may
    /// have written. A table is repeated at most once, and only if it has a key.
    fn finish(&mut self, planned: PlannedCopy, report: &CopyReport) {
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
    ) -> Result<CopyReport> {
        let plan = &planned.plan;
        let report = CopyReport {
            table: plan.source.name.to_string(),
            into: plan.target.to_string(),
            changes: planned.schema_changes(),
            ..CopyReport::default()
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
        let mut writer = CopyWriter::new(&mut self.to, planned, dry_run, report);
        while let Some(batch) = batches.recv().await {
            writer.add_batch(batch).await?;
            progress(writer.rows_read());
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

#[cfg(test)]
mod tests {
    use towpath_sql::OpenMode;

    use super::*;

    const SCHEMA: &str = "
        CREATE TABLE station (id INTEGER PRIMARY KEY, code TEXT NOT NULL UNIQUE);
        CREATE TABLE reading (id INTEGER PRIMARY KEY, station INTEGER REFERENCES station, note TEXT)";

    #[tokio::test]
    async fn rows_arrive_exactly_in_spite_of_the_targets_keys_and_triggers() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let url = |name| format!("sqlite://{}/{name}.db", folder.path().display());
        let mut from = Database::open(&url("from"), OpenMode::Write).await?;
        from.execute(SCHEMA).await?;
        from.execute(
            "PRAGMA foreign_keys = OFF;
            INSERT INTO station VALUES (1, 'b'), (2, 'a'), (3, 'c');
            INSERT INTO reading VALUES (1, 1, 'kept'), (2, 9, 'orphan'), (3, 3, 'new')",
        )
        .await?;
        // The first two stations must exchange their codes, and a trigger alters new readings.
        let mut to = Database::open(&url("to"), OpenMode::Write).await?;
        to.execute(SCHEMA).await?;
        to.execute(
            "INSERT INTO station VALUES (1, 'a'), (2, 'b');
            INSERT INTO reading VALUES (1, 1, 'kept');
            CREATE TRIGGER stamp AFTER INSERT ON reading
            BEGIN UPDATE reading SET note = 'stamped' WHERE id = NEW.id; END",
        )
        .await?;

        let tables = ["reading", "station"].map(|name| (name.into(), TableMapping::default()));
        let mut copier = TableCopier::prepare(from, to, &tables).await?;
        let stations = copier.copy_next(false, |_| {}).await?;
        assert_eq!((stations.added, stations.changed), (1, 2));
        let readings = copier.copy_next(false, |_| {}).await?;
        assert_eq!((readings.added, readings.unchanged), (1, 1));
        assert_eq!(readings.refused, 1);
        assert_eq!(readings.refusals[0].row, "id = 2");
        assert_eq!(copier.next_table(), None);

        let codes = copier.to.texts("SELECT code FROM station ORDER BY id");
        assert_eq!(codes.await?, ["b", "a", "c"]);
        let notes = copier.to.texts("SELECT note FROM reading ORDER BY id");
        assert_eq!(notes.await?, ["kept", "new"]);
        Ok(())
    }
}
