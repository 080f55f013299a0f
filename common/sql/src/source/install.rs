//! `towpath capture`: makes and drops the change tables and triggers of one share.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};
use towpath_config::{Capture, TableShare};
use towpath_wire::{ShareId, jitter};

use super::{
    access,
    logs::{self, CHECKPOINTS, TriggerCoverage},
    shared::PublishedTable,
};
use crate::{Access, Database, database::with_text, engine::triggers::Log, error::LockTimeout};

/// The application's writes queue behind a statement that waits for a table. So each waits only briefly, and then leaves the
/// table alone for this long.
const LOCK_RETRY_DELAY: Duration = Duration::from_secs(3);
const LOCK_RETRY_TIMEOUT: Duration = Duration::from_secs(600);

/// What the database is to have, and who sees to it.
#[derive(Clone, Copy)]
pub struct Task {
    /// Otherwise all is removed.
    pub wants_triggers: bool,
    /// The statements are printed for a DBA, and not run by the node's account.
    pub is_for_dba: bool,
}

pub struct Installer {
    db: Database,
    steps: Vec<InstallStep>,
    /// What the node's account needs.
    grants: Vec<String>,
    /// What its user should know.
    remark: Option<String>,
}

/// Statements that are one transaction, where the engine allows that.
struct InstallStep {
    /// The shared table that gets its triggers by them.
    table: Option<String>,
    statements: Vec<String>,
}

impl InstallStep {
    fn of(statements: Vec<String>) -> Self {
        Self {
            table: None,
            statements,
        }
    }
}

impl Installer {
    /// Works out what makes the database hold the triggers that the share needs, and no others of it.
    pub async fn plan(settings: &TableShare, id: &ShareId, task: Task) -> Result<Self> {
        let mut db = Database::open(settings.database.with_password(), Access::Capture).await?;
        let mut tables = Vec::new();
        for table in settings.tables.iter().filter(|_| task.wants_triggers) {
            tables.push(PublishedTable::describe(&mut db, table).await?);
        }
        let captured = Vec::from_iter(
            tables
                .iter()
                .filter(|shared| shared.settings.capture == Capture::Triggers),
        );
        let logs = logs::plan_logs(&mut db, id, captured.clone()).await?;
        let grants = access::grants(&mut db, &tables, &logs).await?;
        let mut installer = Self {
            db,
            steps: Vec::new(),
            grants,
            remark: None,
        };
        let unwanted = installer.obsolete_objects(id, &logs).await?;
        let has_triggers = !logs.is_empty();
        let readers = BTreeSet::from_iter(
            logs.iter()
                .flat_map(|log| installer.db.engine.triggers().readers(log)),
        );

        let mut lacking = Vec::new();
        for (shared, log) in captured.into_iter().zip(logs) {
            if logs::trigger_status(&mut installer.db, &log)
                .await?
                .coverage
                != TriggerCoverage::Full
            {
                lacking.push((shared.settings.name.clone(), log));
            }
        }
        let is_installing = !lacking.is_empty();
        if is_installing {
            installer.plan_triggers(lacking, task).await?;
        }
        installer
            .steps
            .extend(unwanted.into_iter().map(|drop| InstallStep::of(vec![drop])));
        installer
            .plan_checkpoint(id, has_triggers, is_installing)
            .await?;
        let reading = readers.iter().map(|role| {
            InstallStep::of(vec![format!(
                "GRANT SELECT ON {} TO {role}",
                CHECKPOINTS.table
            )])
        });
        installer.steps.extend(reading.filter(|_| is_installing));
        Ok(installer)
    }

    /// The statements that drop whatever the share has in the database and does not need.
    async fn obsolete_objects(&mut self, id: &ShareId, logs: &[Log]) -> Result<Vec<String>> {
        let triggers = self.db.engine.triggers();
        let names = |log: &Log| {
            triggers
                .wanted(log)
                .into_iter()
                .map(|one| one.name)
                .chain([log.name.name.clone()])
        };
        let wanted = BTreeSet::from_iter(logs.iter().flat_map(names));
        let present = self
            .db
            .rows(with_text(
                triggers.removals(),
                &format!("{}%", logs::name_prefix(id)),
            ))
            .await?;
        Ok(present
            .iter()
            .filter(|row| !wanted.contains(&row[0].to_string()))
            .map(|row| row[1].to_string())
            .collect())
    }

    async fn plan_triggers(&mut self, mut lacking: Vec<(String, Log)>, task: Task) -> Result<()> {
        let engine = self.db.engine;
        if let Some(definer) = engine.triggers().definer() {
            let own = self.db.account().await?.unwrap_or_default();
            let is_allowed = !self
                .db
                .rows(with_text(definer.is_allowed, &own))
                .await?
                .is_empty();
            if task.is_for_dba || (is_allowed && own != definer.lasting) {
                let logs = lacking.iter().map(|(_, log)| log);
                let tables = logs.flat_map(|log| {
                    engine
                        .triggers()
                        .wanted(log)
                        .into_iter()
                        .map(|one| one.table)
                        .chain([log.name.clone()])
                });
                let schemas = BTreeSet::from_iter(tables.filter_map(|table| table.schema));
                self.steps.push(InstallStep::of((definer.create)(&schemas)));
                lacking
                    .iter_mut()
                    .for_each(|(_, log)| log.definer = Some(definer.account));
            } else if own != definer.lasting {
                self.remark = Some(format!(
                    "the triggers run as {own}, and writes to their tables fail if that account is dropped; \
                    those that a DBA makes with `towpath capture sql` run as a locked account of their own"
                ));
            }
        }
        for (table, log) in lacking {
            self.steps.push(InstallStep {
                table: Some(table),
                statements: engine.triggers().install(&log),
            });
        }
        Ok(())
    }

    /// Changes may have gone unnoted. A mark that no journal has makes the subscribers compare.
    async fn plan_checkpoint(
        &mut self,
        id: &ShareId,
        has_triggers: bool,
        is_installing: bool,
    ) -> Result<()> {
        let db = &mut self.db;
        let is_marked = db.describe(&CHECKPOINTS.name()).await?.is_some()
            && CHECKPOINTS.has(db, &id.to_string()).await?;
        let forget = format!(
            "DELETE FROM {} WHERE {} = '{id}'",
            CHECKPOINTS.table,
            CHECKPOINTS.key(db.engine)
        );
        if has_triggers && (is_installing || !is_marked) {
            let mark = format!(
                "INSERT INTO {} VALUES ('{id}', 'installed')",
                CHECKPOINTS.table
            );
            self.steps.push(InstallStep::of(vec![
                CHECKPOINTS.create(db.engine),
                forget,
                mark,
            ]));
        } else if !has_triggers && is_marked {
            self.steps.push(InstallStep::of(vec![forget]));
        }
        Ok(())
    }

    pub fn has_work(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn remark(&self) -> Option<&str> {
        self.remark.as_deref()
    }

    /// For the database's own command-line client. It ends with the GRANTs, even if there is no other work.
    pub fn script(&self) -> String {
        let engine = self.db.engine;
        let impatience = engine
            .impatience()
            .iter()
            .filter(|_| self.has_work())
            .map(ToString::to_string);
        let steps = self
            .steps
            .iter()
            .flat_map(|step| self.retry_units(step))
            .flatten();
        let statements = Vec::from_iter(impatience.chain(steps).chain(self.grants.clone()));
        if statements.is_empty() {
            String::new()
        } else {
            engine.triggers().script(&statements)
        }
    }

    /// A step as runs of statements, each of which can be tried again.
    fn retry_units(&self, step: &InstallStep) -> Vec<Vec<String>> {
        let engine = self.db.engine;
        match engine.triggers().is_transactional() {
            true => {
                vec![
                    [
                        vec![engine.begin().into()],
                        step.statements.clone(),
                        vec!["COMMIT".into()],
                    ]
                    .concat(),
                ]
            }
            false => step
                .statements
                .iter()
                .map(|statement| vec![statement.clone()])
                .collect(),
        }
    }

    /// `on_wait` is called when it first finds a table in use.
    pub async fn run(mut self, on_wait: impl FnOnce()) -> Result<()> {
        let mut on_wait = Some(on_wait);
        self.db
            .run_all(self.db.engine.impatience().to_vec())
            .await?;
        let obstacle = access::obstacle(&mut self.db).await?;
        for step in std::mem::take(&mut self.steps) {
            for statements in self.retry_units(&step) {
                let outcome = self.run_with_retries(statements, &mut on_wait).await;
                match &step.table {
                    Some(table)
                        if outcome
                            .as_ref()
                            .is_err_and(|error| !error.is::<LockTimeout>()) =>
                    {
                        let advice = obstacle
                            .as_deref()
                            .unwrap_or("a view takes capture = \"cursor\" or \"none\"");
                        outcome.with_context(|| {
                            format!("{table} cannot have triggers ({advice}; for a DBA, there is `towpath capture sql`)")
                        })?
                    }
                    _ => outcome?,
                }
            }
        }
        Ok(())
    }

    async fn run_with_retries(
        &mut self,
        statements: Vec<String>,
        on_wait: &mut Option<impl FnOnce()>,
    ) -> Result<()> {
        let deadline = Instant::now() + LOCK_RETRY_TIMEOUT;
        loop {
            match self.db.run_all(statements.clone()).await {
                Err(error) if error.is::<LockTimeout>() && Instant::now() < deadline => {}
                Err(error) if error.is::<LockTimeout>() => {
                    return Err(error.context(
                        "a table stays in use; end the transactions that are open on it, and try again",
                    ));
                }
                outcome => return outcome,
            }
            self.db.run("ROLLBACK").await?;
            on_wait.take().into_iter().for_each(|tell| tell());
            sleep(jitter(LOCK_RETRY_DELAY)).await;
        }
    }
}
