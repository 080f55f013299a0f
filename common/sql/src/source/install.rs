//! `towpath capture`: the change tables and triggers of one share.

use anyhow::{Context, Result};
use towpath_config::{Capture, TableShare};
use towpath_wire::ShareId;

use super::shared::Shared;
use crate::{
    Access, Database,
    database::{about, with_text},
    digest::fingerprint,
    engine::triggers::Log,
    notes::Notes,
    table::TableName,
};

/// How far each share had emptied its change tables. A restored database shows an earlier mark.
pub(super) const CHECKPOINTS: Notes = Notes { table: "towpath_checkpoints", columns: &["share", "mark"] };

/// What the names of all of a share's change tables and triggers start with.
fn prefix(id: &ShareId) -> String {
    format!("towpath_{:.8}_", fingerprint(id))
}

/// The places of the columns that a table's triggers note: its key, then those of `only`.
pub(super) fn noted(shared: &Shared) -> Vec<usize> {
    let key = shared.shape().key;
    key.iter()
        .copied()
        .chain(shared.conditions.iter().map(|(at, _)| *at).filter(|at| !key.contains(at)))
        .collect()
}

pub(super) async fn log_of(db: &mut Database, id: &ShareId, shared: &Shared) -> Result<Log> {
    let home = db
        .rows(db.engine.triggers().home())
        .await?
        .concat()
        .pop()
        .filter(|home| *home != crate::value::Value::Null);
    let columns = Vec::from_iter(noted(shared).into_iter().map(|at| shared.shape().columns[at].clone()));
    // Triggers that note other columns have another name, and so count as missing.
    let layout = Vec::from_iter(columns.iter().map(|column| (&column.name, column.kind.family())));
    let name = format!("{}{:.8}", prefix(id), fingerprint(&(&shared.settings.name, layout)));
    Ok(Log {
        name: TableName { schema: home.map(|home| home.to_string()), name },
        of: shared.table.name.clone(),
        columns,
    })
}

pub(super) async fn is_installed(db: &mut Database, log: &Log) -> Result<bool> {
    let present = db.texts(about(db.engine.catalogue().triggers, &log.of)).await?;
    let has_triggers =
        db.engine.triggers().suffixes().iter().all(|suffix| present.contains(&log.trigger(suffix)));
    Ok(has_triggers && db.describe(&log.name).await?.is_some())
}

pub struct Installer {
    db: Database,
    /// In groups, each with the table that it is about.
    statements: Vec<(Option<String>, Vec<String>)>,
}

impl Installer {
    /// Works out what makes the database hold the triggers that the share needs, or none if not `wanted`.
    pub async fn plan(settings: &TableShare, id: &ShareId, wanted: bool) -> Result<Self> {
        let mut db = Database::open(settings.database.with_password(), Access::Capture).await?;
        let (triggers, mut statements, mut kept) = (db.engine.triggers(), Vec::new(), Vec::new());
        let has_checkpoints = db.describe(&CHECKPOINTS.name()).await?.is_some();
        for table in settings.tables.iter().filter(|table| wanted && table.capture == Capture::Triggers) {
            let shared = Shared::describe(&mut db, table).await?;
            let log = log_of(&mut db, id, &shared).await?;
            if !is_installed(&mut db, &log).await? {
                statements.push((Some(table.name.clone()), triggers.install(&log)));
            }
            kept.push(log.name.name);
        }
        let present = db.rows(with_text(triggers.removals(), &format!("{}%", prefix(id)))).await?;
        let unwanted =
            present.iter().filter(|row| !kept.iter().any(|name| row[0].to_string().starts_with(name)));
        let mut rest = Vec::from_iter(unwanted.map(|row| row[1].to_string()));

        // Changes may have gone unnoted. A mark that no journal has makes the subscribers compare.
        let forget =
            format!("DELETE FROM {} WHERE {} = '{id}'", CHECKPOINTS.table, CHECKPOINTS.key(db.engine));
        let is_marked = has_checkpoints && CHECKPOINTS.get(&mut db, &id.to_string()).await?.is_some();
        if !kept.is_empty() && (!statements.is_empty() || !is_marked) {
            let mark = format!("INSERT INTO {} VALUES ('{id}', 'installed')", CHECKPOINTS.table);
            rest.extend([CHECKPOINTS.create(db.engine), forget, mark]);
        } else if kept.is_empty() && is_marked {
            rest.push(forget);
        }
        statements.extend((!rest.is_empty()).then_some((None, rest)));
        Ok(Self { db, statements })
    }

    pub fn has_work(&self) -> bool {
        !self.statements.is_empty()
    }

    /// For the database's own command-line client.
    pub fn script(&self) -> String {
        self.db
            .engine
            .triggers()
            .script(&Vec::from_iter(self.statements.iter().flat_map(|(_, group)| group.clone())))
    }

    pub async fn run(mut self) -> Result<()> {
        for (table, group) in self.statements {
            let outcome = self.db.run_all(group).await;
            match table {
                Some(table) => outcome.with_context(|| {
                    format!("{table} cannot have triggers (a view takes capture = \"cursor\" or \"none\"; for a DBA, there is `towpath capture sql`)")
                })?,
                None => outcome?,
            }
        }
        Ok(())
    }
}
