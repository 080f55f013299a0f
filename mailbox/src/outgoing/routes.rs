//! A mailbox's route table, read again whenever its file has changed.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use chrono::Utc;
use tokio::time::sleep;
use towpath_cargo::Routes;
use towpath_disk::{Openness, Stamp, Stat};
use towpath_node::{blocking, lock};
use towpath_wire::{Cause, Name, cause, trust::Directory};

use crate::mailbox::Mailbox;

/// A file that was written more lately may be half a table.
const QUIET: Duration = Duration::from_millis(250);

pub(super) struct RouteTableLoader {
    file: Option<PathBuf>,
    /// The file as it was when it was last read, for good or ill, and the last table that was good.
    read: tokio::sync::Mutex<(Option<Stamp>, Option<Arc<Routes>>)>,
    /// The monitor's table, as of a version of the directory.
    central: Mutex<Option<(i64, Option<Arc<Routes>>)>>,
    problem: Mutex<Option<Cause>>,
}

/// The table, and the text that it was read from. An error names the file, and each bad row by its line.
pub fn read_routes(file: &Path) -> Result<(Routes, String)> {
    let bytes = towpath_config::read_whole(file)
        .with_context(|| cause!("cannot-read", "cannot read {path}", path = file.display()))?;
    let text = Routes::decode(&bytes);
    let routes = Routes::parse(&text).with_context(|| file.display().to_string())?;
    Ok((routes, text))
}

/// A file that is still being written may be half a table, and so send letters to the wrong company.
/// `None` unless it is closed, and keeps this stamp while it is read.
fn read_finished(file: &Path, stamp: Stamp) -> Option<Result<(Routes, String)>> {
    let is_finished = || {
        let Ok((stat, opened)) = File::open(file).and_then(|file| Ok((Stat::of(&file)?, file)))
        else {
            return true;
        };
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        stat.stamp == stamp && Openness::of(&opened, name, &stat) != Openness::Open
    };
    is_finished()
        .then(|| read_routes(file))
        .filter(|_| is_finished())
}

impl RouteTableLoader {
    pub(super) fn new(file: Option<PathBuf>) -> Self {
        Self {
            file,
            read: Default::default(),
            central: Mutex::default(),
            problem: Mutex::default(),
        }
    }

    fn central(&self, name: &Name, directory: &Directory) -> Option<Arc<Routes>> {
        let mut central = lock(&self.central);
        central.take_if(|(version, _)| *version != directory.version);
        let (_, routes) = central.get_or_insert_with(|| {
            let routes = directory.routes.get(name).and_then(|csv| Routes::parse(csv).ok()).map(Arc::new);
            let lacking = || {
                cause!(
                    "route-table-awaited",
                    "no letter leaves until this node has joined a monitor that has the route table {name}",
                    name
                )
            };
            *lock(&self.problem) = routes.is_none().then(lacking);
            (directory.version, routes)
        });
        routes.clone()
    }

    pub(super) fn problem(&self) -> Option<Cause> {
        lock(&self.problem).clone()
    }
}

impl Mailbox {
    /// `None` if the mailbox has never had a good one. No letter can leave then, since it might miss a fixed rule.
    pub(super) async fn routes(&self) -> Result<Option<Arc<Routes>>> {
        let table = &self.out.table;
        if let Some(name) = &self.config.central_routes {
            return Ok(table.central(name, &self.node().trust.view().directory));
        }
        let Some(file) = table.file.clone() else {
            return Ok(Some(Arc::default()));
        };
        let mut read = table.read.lock().await;
        let stamp = loop {
            let file = file.clone();
            let stamp = blocking(move || Stat::of(&File::open(file)?))
                .await
                .map(|stat| stat.stamp)
                .unwrap_or_default();
            match (Utc::now() - stamp.modified()).to_std() {
                _ if read.0 == Some(stamp) => return Ok(read.1.clone()),
                Ok(age) if age < QUIET => sleep(QUIET - age).await,
                _ => break stamp,
            }
        };
        let (address, store) = (self.address().to_string(), self.store());
        let unfinished = anyhow!(cause!(
            "route-table-open",
            "{path} is still open for writing",
            path = file.display()
        ));
        let found = blocking(move || read_finished(&file, stamp)).await;
        read.0 = found.is_some().then_some(stamp);
        let problem = match found.unwrap_or(Err(unfinished)) {
            Ok((routes, text)) => {
                store
                    .commit([sqlx::query("REPLACE INTO mail_routes VALUES (?, ?)")
                        .bind(address)
                        .bind(text)])
                    .await?;
                tracing::info!("mailbox {}: the route table was read", self.address());
                read.1 = Some(Arc::new(routes));
                None
            }
            Err(why) => {
                if read.1.is_none() {
                    let kept = sqlx::query_scalar("SELECT csv FROM mail_routes WHERE mailbox = ?")
                        .bind(address);
                    let kept: Option<String> = kept.fetch_optional(store.reader()).await?;
                    read.1 = kept
                        .and_then(|text| Routes::parse(&text).ok())
                        .map(Arc::new);
                }
                let meanwhile = if read.1.is_some() {
                    cause!("earlier-table-stays", "the table before it stays")
                } else {
                    cause!("no-letter-leaves", "no letter leaves")
                };
                Some(cause!(
                    "until-mended",
                    "{why}. Until that is mended, {meanwhile}",
                    why,
                    meanwhile
                ))
            }
        };
        let before = std::mem::replace(&mut *lock(&table.problem), problem.clone());
        if let Some(problem) = problem.filter(|problem| before.as_ref() != Some(problem)) {
            tracing::warn!("mailbox {}: {problem}", self.address());
        }
        Ok(read.1.clone())
    }
}
