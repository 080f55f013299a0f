//! Loads a mailbox's route table, from its CSV file or from the monitor's directory.
//!
//! The file is read again whenever it changes. If the new version is broken, the last good table
//! stays in use, also across a restart.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use chrono::Utc;
use towpath_cargo::RouteTable;
use towpath_platform::{FileStamp, FileStat, OpenState};
use towpath_runtime::time::sleep;
use towpath_runtime::{blocking, lock};
use towpath_wire::trust::Directory;
use towpath_wire::{Cause, Name, cause};

use crate::context::MailboxContext;

/// A file is read only when it has not changed for this long. Before that it may be half written.
const SETTLE_DELAY: Duration = Duration::from_millis(250);

/// Caches one mailbox's route table.
#[derive(Default)]
pub(crate) struct RouteTableLoader {
    from_file: tokio::sync::Mutex<FileRouteTable>,
    from_monitor: Mutex<Option<CentralRouteTable>>,
    /// Why the newest table is not in use, for the status.
    problem: Mutex<Option<Cause>>,
}

#[derive(Default)]
struct FileRouteTable {
    /// The file's stamp when it was last read, whether or not it was valid.
    stamp: Option<FileStamp>,
    last_good: Option<Arc<RouteTable>>,
}

struct CentralRouteTable {
    directory_version: i64,
    /// `None` if that version of the directory has no valid table of the configured name.
    routes: Option<Arc<RouteTable>>,
}

impl RouteTableLoader {
    /// The table to route by, which is empty if none is configured. Returns `None` if there has
    /// never been a good one. No letter may leave then, since it might miss a fixed rule.
    pub(crate) async fn current(
        &self,
        mailbox: &MailboxContext,
    ) -> Result<Option<Arc<RouteTable>>> {
        if let Some(name) = &mailbox.config.central_routes {
            Ok(self.load_from_directory(name, &mailbox.node().trust.view().directory))
        } else if let Some(file) = &mailbox.config.routes {
            self.load_from_file(mailbox, file).await
        } else {
            Ok(Some(Arc::default()))
        }
    }

    pub(crate) fn problem(&self) -> Option<Cause> {
        lock(&self.problem).clone()
    }

    fn load_from_directory(&self, name: &Name, directory: &Directory) -> Option<Arc<RouteTable>> {
        let mut cache = lock(&self.from_monitor);
        if let Some(cached) = &*cache
            && cached.directory_version == directory.version
        {
            return cached.routes.clone();
        }
        let csv = directory.routes.get(name);
        let routes = csv
            .and_then(|csv| RouteTable::parse(csv).ok())
            .map(Arc::new);
        *lock(&self.problem) = match routes {
            Some(_) => None,
            None => Some(cause!(
                "route-table-awaited",
                "no letter leaves until this node has joined a monitor that has the route table {name}",
                name
            )),
        };
        *cache = Some(CentralRouteTable {
            directory_version: directory.version,
            routes: routes.clone(),
        });
        routes
    }

    async fn load_from_file(
        &self,
        mailbox: &MailboxContext,
        file: &Path,
    ) -> Result<Option<Arc<RouteTable>>> {
        let mut cache = self.from_file.lock().await;
        let Some(stamp) = settled_new_stamp(file, cache.stamp).await else {
            return Ok(cache.last_good.clone());
        };
        let path = file.to_owned();
        let result = blocking(move || read_if_finished(&path, stamp)).await;
        // A file that was still open is tried again at the next call, even with the same stamp.
        cache.stamp = result.is_some().then_some(stamp);
        let result = result.unwrap_or_else(|| {
            Err(anyhow!(cause!(
                "route-table-open",
                "{path} is still open for writing",
                path = file.display()
            )))
        });
        let problem = match result {
            Ok((routes, text)) => {
                save_last_good(mailbox, text).await?;
                tracing::info!("mailbox {}: the route table was read", mailbox.address());
                cache.last_good = Some(Arc::new(routes));
                None
            }
            Err(why) => {
                if cache.last_good.is_none() {
                    cache.last_good = load_last_good(mailbox).await?;
                }
                Some(describe_broken_table(why, cache.last_good.is_some()))
            }
        };
        let previous = std::mem::replace(&mut *lock(&self.problem), problem.clone());
        if problem != previous
            && let Some(problem) = problem
        {
            tracing::warn!("mailbox {}: {problem}", mailbox.address());
        }
        Ok(cache.last_good.clone())
    }
}

/// Reads a route table from a CSV file, and also returns its text. An error names the file, and
/// each bad row by its line.
pub fn read_routes(file: &Path) -> Result<(RouteTable, String)> {
    let bytes = towpath_config::read_limited(file)
        .with_context(|| cause!("cannot-read", "cannot read {path}", path = file.display()))?;
    let text = RouteTable::decode(&bytes);
    let routes = RouteTable::parse(&text).with_context(|| file.display().to_string())?;
    Ok((routes, text))
}

/// Waits until the file has stopped changing, and returns its stamp. Returns `None` at once if the
/// stamp is `known`. A file that cannot be opened has the default stamp.
async fn settled_new_stamp(file: &Path, known: Option<FileStamp>) -> Option<FileStamp> {
    loop {
        let path = file.to_owned();
        let stat = blocking(move || FileStat::of(&File::open(path)?)).await;
        let stamp = stat.map(|stat| stat.stamp).unwrap_or_default();
        if known == Some(stamp) {
            return None;
        }
        match (Utc::now() - stamp.modified()).to_std() {
            Ok(age) if age < SETTLE_DELAY => sleep(SETTLE_DELAY - age).await,
            _ => return Some(stamp),
        }
    }
}

/// Reads the file only if it is closed and has this stamp, both before and after the read. Half a
/// table could send letters to the wrong company.
fn read_if_finished(file: &Path, stamp: FileStamp) -> Option<Result<(RouteTable, String)>> {
    if is_being_written(file, stamp) {
        return None;
    }
    let result = read_routes(file);
    (!is_being_written(file, stamp)).then_some(result)
}

/// A file that cannot be opened does not count as being written, so that the read reports why.
fn is_being_written(path: &Path, stamp: FileStamp) -> bool {
    let Ok(file) = File::open(path) else {
        return false;
    };
    let Ok(stat) = FileStat::of(&file) else {
        return false;
    };
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    stat.stamp != stamp || OpenState::of(&file, name, &stat) == OpenState::Open
}

async fn save_last_good(mailbox: &MailboxContext, csv: String) -> Result<()> {
    let query = sqlx::query("REPLACE INTO mail_routes VALUES (?, ?)")
        .bind(mailbox.address().to_string())
        .bind(csv);
    mailbox.store().commit([query]).await?;
    Ok(())
}

async fn load_last_good(mailbox: &MailboxContext) -> Result<Option<Arc<RouteTable>>> {
    let query = sqlx::query_scalar("SELECT csv FROM mail_routes WHERE mailbox = ?")
        .bind(mailbox.address().to_string());
    let csv: Option<String> = query.fetch_optional(mailbox.store().reader()).await?;
    Ok(csv
        .and_then(|csv| RouteTable::parse(&csv).ok())
        .map(Arc::new))
}

fn describe_broken_table(why: anyhow::Error, has_earlier_table: bool) -> Cause {
    let meanwhile = if has_earlier_table {
        cause!("earlier-table-stays", "the table before it stays")
    } else {
        cause!("no-letter-leaves", "no letter leaves")
    };
    cause!(
        "until-mended",
        "{why}. Until that is fixed, {meanwhile}",
        why,
        meanwhile
    )
}
