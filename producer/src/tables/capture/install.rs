//! `towpath capture`: creates and drops the triggers and trigger logs of one share.
//!
//! The work is planned first. The plan is then either run, or printed as a script for a DBA.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use towpath_config::TableShareConfig;
use towpath_runtime::jitter;
use towpath_runtime::time::{Instant, sleep};
use towpath_sql::dialect::with_text;
use towpath_sql::error::LockTimeout;
use towpath_sql::{Database, OpenMode};
use towpath_wire::ShareId;

use super::checkpoint::CHECKPOINTS;
use super::published_table::PublishedTable;
use super::trigger_logs::{self, TriggerCoverage};
use super::trigger_sql::TriggerLog;
use super::{grants, trigger_sql};

/// The application's writes queue behind a statement that waits for a table's lock. So each attempt
/// waits only briefly, and the table is then left alone for this long.
const LOCK_RETRY_DELAY: Duration = Duration::from_secs(3);
/// For how long a statement is retried while its table stays locked.
const LOCK_RETRY_TIMEOUT: Duration = Duration::from_secs(600);

/// What is to be planned, and who will run it.
#[derive(Clone, Copy)]
pub struct InstallOptions {
    /// If false, all triggers and logs of the share are removed.
    pub wants_triggers: bool,
    /// The statements are printed for a DBA, and are not run by the node's account.
    pub is_for_dba: bool,
}

/// A plan that gives the database exactly the triggers that one share needs.
pub struct TriggerInstaller {
    db: Database,
    steps: Vec<InstallStep>,
    /// The GRANTs for the node's account. They are only printed.
    grants: Vec<String>,
    remark: Option<String>,
}

/// Statements that run as one transaction, where the engine allows that.
struct InstallStep {
    /// The shared table that gets its triggers in this step, if any.
    table: Option<String>,
    statements: Vec<String>,
    /// One of the statements creates `towpath_checkpoints` if that is missing.
    creates_checkpoints: bool,
}

impl TriggerInstaller {
    /// Compares the database with the share's config, and plans the difference. Nothing is changed
    /// yet.
    pub async fn plan(
        config: &TableShareConfig,
        id: &ShareId,
        options: InstallOptions,
    ) -> Result<Self> {
        let mut db = Database::open(config.database.with_password(), OpenMode::Capture).await?;
        let mut tables = Vec::new();
        if options.wants_triggers {
            for table in &config.tables {
                tables.push(PublishedTable::describe(&mut db, table).await?);
            }
        }
        let with_triggers = Vec::from_iter(tables.iter().filter(|table| table.has_triggers()));
        let logs = trigger_logs::plan_logs(&mut db, id, with_triggers.clone()).await?;
        let grants = grants::statements(&mut db, &tables, &logs).await?;
        let mut installer = Self {
            db,
            steps: Vec::new(),
            grants,
            remark: None,
        };

        let drops = installer.obsolete_objects(id, &logs).await?;
        let has_triggers = !logs.is_empty();
        let triggers = trigger_sql::for_dialect(installer.db.dialect);
        let reader_roles = BTreeSet::from_iter(logs.iter().flat_map(|log| triggers.readers(log)));
        let mut incomplete = Vec::new();
        for (table, log) in with_triggers.into_iter().zip(logs) {
            let status = trigger_logs::trigger_status(&mut installer.db, &log).await?;
            if status.coverage != TriggerCoverage::Full {
                incomplete.push((table.config.name.clone(), log));
            }
        }

        // New triggers are created before obsolete ones are dropped.
        let is_installing = !incomplete.is_empty();
        if is_installing {
            installer.plan_triggers(incomplete, options).await?;
        }
        for statement in drops {
            installer.add_step(vec![statement]);
        }
        installer
            .plan_checkpoint(id, has_triggers, is_installing)
            .await?;
        if is_installing {
            for role in reader_roles {
                let grant = format!("GRANT SELECT ON {} TO {role}", CHECKPOINTS.table);
                installer.add_step(vec![grant]);
            }
        }
        Ok(installer)
    }

    pub fn has_work(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Something that the person who installs the triggers should know.
    pub fn remark(&self) -> Option<&str> {
        self.remark.as_deref()
    }

    /// Returns the plan as a script for the database's own command-line client. It ends with the
    /// GRANTs, even if there is no other work.
    pub fn script(&self) -> String {
        let dialect = self.db.dialect;
        let mut statements = Vec::new();
        if self.has_work() {
            statements.extend(dialect.short_lock_timeout().iter().map(ToString::to_string));
        }
        for step in &self.steps {
            statements.extend(self.retry_units(step).into_iter().flatten());
        }
        statements.extend(self.grants.clone());
        if statements.is_empty() {
            String::new()
        } else {
            trigger_sql::for_dialect(dialect).script(&statements)
        }
    }

    /// Runs the plan. `on_wait` is called the first time that a table is found locked.
    pub async fn run(mut self, on_wait: impl FnOnce()) -> Result<()> {
        let mut on_wait = Some(on_wait);
        let short_lock_timeouts = self.db.dialect.short_lock_timeout().to_vec();
        self.db.run_all(short_lock_timeouts).await?;
        let obstacle = grants::trigger_obstacle(&mut self.db).await?;
        let advice = obstacle
            .as_deref()
            .unwrap_or("a view takes capture = \"cursor\" or \"none\"");
        for step in std::mem::take(&mut self.steps) {
            if step.creates_checkpoints {
                // The step's transaction would fail if another share's installation created the
                // table at the same moment. The step itself retries or reports any other error.
                let _ = CHECKPOINTS.create_if_missing(&mut self.db).await;
            }
            for statements in self.retry_units(&step) {
                let Err(error) = self.run_with_retries(statements, &mut on_wait).await else {
                    continue;
                };
                return Err(match &step.table {
                    Some(table) if !error.is::<LockTimeout>() => error.context(format!(
                        "{table} cannot have triggers ({advice}; for a DBA, there is `towpath \
                         capture sql`)"
                    )),
                    _ => error,
                });
            }
        }
        Ok(())
    }

    fn add_step(&mut self, statements: Vec<String>) {
        self.steps.push(InstallStep {
            table: None,
            statements,
            creates_checkpoints: false,
        });
    }

    /// Returns the statements that drop whatever the share has in the database and does not need.
    async fn obsolete_objects(&mut self, id: &ShareId, logs: &[TriggerLog]) -> Result<Vec<String>> {
        let triggers = trigger_sql::for_dialect(self.db.dialect);
        let mut wanted = BTreeSet::new();
        for log in logs {
            wanted.extend(triggers.wanted(log).into_iter().map(|trigger| trigger.name));
            wanted.insert(log.name.name.clone());
        }
        // Each row has an object's name, and the statement that drops it.
        let pattern = format!("{}%", trigger_logs::name_prefix(id));
        let existing = self
            .db
            .rows(with_text(triggers.removals_query(), &pattern))
            .await?;
        Ok(existing
            .iter()
            .filter(|row| !wanted.contains(&row[0].to_string()))
            .map(|row| row[1].to_string())
            .collect())
    }

    /// Plans the triggers for these tables, each given by its name and its log.
    async fn plan_triggers(
        &mut self,
        mut tables: Vec<(String, TriggerLog)>,
        options: InstallOptions,
    ) -> Result<()> {
        self.plan_definer(&mut tables, options).await?;
        for (table, log) in tables {
            self.steps.push(InstallStep {
                table: Some(table),
                statements: trigger_sql::for_dialect(self.db.dialect).install(&log),
                creates_checkpoints: false,
            });
        }
        Ok(())
    }

    /// In some engines a trigger runs as an account, and writes fail if that account is dropped.
    /// Where it is allowed, this plans a locked account for the triggers alone.
    async fn plan_definer(
        &mut self,
        tables: &mut [(String, TriggerLog)],
        options: InstallOptions,
    ) -> Result<()> {
        let triggers = trigger_sql::for_dialect(self.db.dialect);
        let Some(definer) = triggers.definer() else {
            return Ok(());
        };
        let own = self.db.account().await?.unwrap_or_default();
        let rights = self.db.rows(with_text(definer.is_allowed, &own)).await?;
        let may_be_dropped = own != definer.permanent_account;
        if options.is_for_dba || (may_be_dropped && !rights.is_empty()) {
            let mut schemas = BTreeSet::new();
            for (_, log) in tables {
                let wanted = triggers.wanted(log).into_iter();
                schemas.extend(wanted.filter_map(|trigger| trigger.table.schema));
                schemas.extend(log.name.schema.clone());
                log.definer = Some(definer.account);
            }
            self.add_step((definer.create)(&schemas));
        } else if may_be_dropped {
            self.remark = Some(format!(
                "the triggers run as {own}, and writes to their tables fail if that \
                 account is dropped; those that a DBA makes with `towpath capture sql` \
                 run as a locked account of their own"
            ));
        }
        Ok(())
    }

    /// Plans the share's row in `towpath_checkpoints`. Before an installation, changes may have
    /// gone unlogged. So the row gets a value that no journal has, which makes the subscribers
    /// compare.
    async fn plan_checkpoint(
        &mut self,
        id: &ShareId,
        has_triggers: bool,
        is_installing: bool,
    ) -> Result<()> {
        let db = &mut self.db;
        let dialect = db.dialect;
        let has_row = db.describe(&CHECKPOINTS.name()).await?.is_some()
            && CHECKPOINTS.has(db, &id.to_string()).await?;
        let table = CHECKPOINTS.table;
        let key = CHECKPOINTS.key(dialect);
        let delete = format!("DELETE FROM {table} WHERE {key} = '{id}'");
        if has_triggers && (is_installing || !has_row) {
            let insert = format!("INSERT INTO {table} VALUES ('{id}', 'installed')");
            self.steps.push(InstallStep {
                table: None,
                statements: vec![CHECKPOINTS.create(dialect), delete, insert],
                creates_checkpoints: true,
            });
        } else if !has_triggers && has_row {
            self.add_step(vec![delete]);
        }
        Ok(())
    }

    /// Divides a step into groups of statements that can each be retried: one transaction, or else
    /// single statements.
    fn retry_units(&self, step: &InstallStep) -> Vec<Vec<String>> {
        let dialect = self.db.dialect;
        let statements = step.statements.iter().cloned();
        if !trigger_sql::for_dialect(dialect).is_transactional() {
            return statements.map(|statement| vec![statement]).collect();
        }
        let mut transaction = vec![dialect.begin().to_owned()];
        transaction.extend(statements);
        transaction.push("COMMIT".to_owned());
        vec![transaction]
    }

    async fn run_with_retries(
        &mut self,
        statements: Vec<String>,
        on_wait: &mut Option<impl FnOnce()>,
    ) -> Result<()> {
        let deadline = Instant::now() + LOCK_RETRY_TIMEOUT;
        loop {
            let error = match self.db.run_all(statements.clone()).await {
                Err(error) if error.is::<LockTimeout>() => error,
                result => return result,
            };
            if Instant::now() >= deadline {
                return Err(error.context(
                    "a table stays in use; end the transactions that are open on it, and try \
                     again",
                ));
            }
            self.db.run("ROLLBACK").await?;
            if let Some(on_wait) = on_wait.take() {
                on_wait();
            }
            sleep(jitter(LOCK_RETRY_DELAY)).await;
        }
    }
}
