//! A consistent copy of a state folder, taken from outside the node, which may go on meanwhile.
//!
//! `state.db` is copied first, in one reading transaction, and then the files that this copy refers to. Such a file
//! is whole before it is referred to, never changes, and is removed only after the reference. So one that is gone
//! by then has served its purpose, and the copy is made to forget it too.

use std::{
    fs::File,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::TryStreamExt;
use serde::Serialize;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, SqliteConnection, error::DatabaseError,
    sqlite::SqliteConnectOptions,
};
use towpath_config::{Config, real_path};
use towpath_disk::AtomicFolder;
use towpath_store::{check_format, json_rows};

use crate::outbox;

const STATE: &str = "state.db";
const LEDGER: &str = "ledger.db";
const SECRETS: [&str; 4] = [
    "identity",
    "identity.pending",
    "certificate.pem",
    "admin-password",
];

/// The files that a role keeps in the state folder.
pub struct SpooledFiles {
    /// It is missing if the role has never run.
    pub table: &'static str,
    /// A query for each one's `key`, which is text, and its `path` in the state folder.
    pub files: &'static str,
    /// Statements that remove all mention of some. Their parameter is a JSON list of keys.
    pub forget: &'static [&'static str],
}

#[derive(Default, Serialize)]
pub struct BackupReport {
    pub path: String,
    pub files: u64,
    pub bytes: u64,
    /// What a restore needs besides, and what the state folder itself lacks.
    pub notes: Vec<String>,
}

/// The place that was named will not do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadBackupTarget(String);

/// Makes `place` a state folder. It blocks while it copies files.
pub async fn take(config: &Config, place: &Path, spools: &[SpooledFiles]) -> Result<BackupReport> {
    let absolute = std::path::absolute(place)?;
    check_place(config, &absolute).map_err(BadBackupTarget)?;
    let (from, place) = (&*config.state_dir, real_path(&absolute));
    let is_there = from.join(STATE).try_exists();
    ensure!(
        is_there.with_context(|| format!(
            "cannot read {}; run this as the node's own user",
            from.display()
        ))?,
        "no node has run on {}, so there is nothing to copy; name the node's config with -c",
        from.display()
    );
    let copy = async {
        let made = BackupReport {
            path: place.display().to_string(),
            ..BackupReport::default()
        };
        let mut copier = Copier {
            from,
            to: AtomicFolder::begin(&place)?,
            made,
        };
        // Before the state, for a first password that is changed meanwhile; after it, for what a first start makes.
        copier.secrets()?;
        copier.state(spools).await?;
        copier.secrets()?;
        copier.ledger(config).await?;
        copier.to.finish()?;
        Ok(copier.made)
    };
    copy.await.map_err(|error| advised(error, &place))
}

fn check_place(config: &Config, place: &Path) -> Result<(), String> {
    let (shown, real) = (place.display(), real_path(place));
    if let Some(folder) = config.describe_managed_folder(place) {
        return Err(format!(
            "{shown} lies in {folder}; a backup has the node's keys, so name a place outside"
        ));
    }
    if real.symlink_metadata().is_ok() {
        return Err(format!(
            "{shown} exists, and a backup overwrites nothing; name a new folder"
        ));
    }
    match real.parent().filter(|above| !above.is_dir()) {
        // It may be on a disk that is not mounted.
        Some(above) => Err(format!(
            "there is no folder {}; make it first",
            above.display()
        )),
        None => Ok(()),
    }
}

fn advised(error: anyhow::Error, place: &Path) -> anyhow::Error {
    let advice = match kind_of(&error) {
        Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            "; make room, or name a folder on another disk"
        }
        Some(ErrorKind::AlreadyExists) => "; name a new folder",
        Some(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {
            "; run this as the node's own user, and name a place where that user can write"
        }
        Some(ErrorKind::InvalidData) => {
            "; the node's state is damaged, so keep your earlier backups"
        }
        _ => "",
    };
    // SQLite's errors repeat their causes.
    let causes = Vec::from_iter(error.chain().take(2).map(ToString::to_string)).join(": ");
    anyhow!(
        "no backup was made in {}: {causes}{advice}",
        place.display()
    )
}

fn kind_of(error: &anyhow::Error) -> Option<ErrorKind> {
    let Some(sqlx::Error::Database(error)) = error.downcast_ref() else {
        return error.downcast_ref().map(io::Error::kind);
    };
    // The low byte is SQLite's primary result code.
    match DatabaseError::code(&**error)?.parse::<u32>().ok()? & 0xff {
        8 | 14 => Some(ErrorKind::PermissionDenied),
        11 | 26 => Some(ErrorKind::InvalidData),
        13 => Some(ErrorKind::StorageFull),
        _ => None,
    }
}

struct Copier<'a> {
    from: &'a Path,
    to: AtomicFolder,
    made: BackupReport,
}

impl Copier<'_> {
    fn secrets(&mut self) -> Result<()> {
        for name in SECRETS {
            if !self.to.path(name).exists() {
                self.file(name)?;
            }
        }
        Ok(())
    }

    async fn state(&mut self, spools: &[SpooledFiles]) -> Result<()> {
        let file = self.from.join(STATE);
        let began = towpath_store::now();
        let open = async {
            let mut live = connect(&file, true).await?;
            check_format(&mut live).await.map(|_| live)
        };
        let mut live = open.await.with_context(|| cannot_copy(&file))?;
        let written = self
            .database(&mut live, STATE)
            .await
            .with_context(|| cannot_copy(&file))?;
        let mut copy = connect(&self.to.path(STATE), false).await?;
        for spool in spools {
            self.spool(spool, &mut live, &mut copy).await?;
        }
        if has_table(&mut copy, "outbox_epochs").await? {
            sqlx::query(outbox::MARK_AS_BACKUP)
                .bind(began)
                .execute(&mut copy)
                .await?;
        }
        copy.close().await?;
        live.close().await?;
        Ok(self.count(written)?)
    }

    async fn spool(
        &mut self,
        SpooledFiles {
            table,
            files,
            forget,
        }: &SpooledFiles,
        live: &mut SqliteConnection,
        copy: &mut SqliteConnection,
    ) -> Result<()> {
        if !has_table(copy, table).await? {
            return Ok(());
        }
        let (mut rows, mut gone) = (
            sqlx::query_as::<_, (String, String)>(*files).fetch(&mut *copy),
            Vec::new(),
        );
        while let Some((key, path)) = rows.try_next().await? {
            if !self.file(&path)? {
                gone.push(key);
            }
        }
        drop(rows);
        // What the node still refers to was lost, not finished with. A restored node is to tell of that as this one would.
        let lost = format!(
            "SELECT key, path FROM ({files}) WHERE key IN (SELECT value FROM jsonb_each(?)) ORDER BY key"
        );
        let lost: Vec<(String, String)> = sqlx::query_as(AssertSqlSafe(lost))
            .bind(json_rows(&gone))
            .fetch_all(live)
            .await?;
        if let Some((_, first)) = lost.first() {
            let (count, first) = (lost.len(), self.from.join(first));
            self.made.notes.push(format!(
                "the state folder has lost {count} of its files, such as {}, so the backup lacks those too",
                first.display()
            ));
        }
        gone.retain(|key| lost.binary_search_by(|(lost, _)| lost.cmp(key)).is_err());
        for statement in *forget {
            sqlx::query(*statement)
                .bind(json_rows(&gone))
                .execute(&mut *copy)
                .await?;
        }
        Ok(())
    }

    /// Neither it nor the state refers to the other.
    async fn ledger(&mut self, config: &Config) -> Result<()> {
        let (url, usual) = (
            config.monitor.as_ref().map(|monitor| &monitor.database),
            self.from.join(LEDGER),
        );
        if let Some(url) = url.filter(|url| url.file().is_none()) {
            self.made.notes.push(format!(
                "the ledger in {url} is not copied; back it up with `mysqldump --single-transaction`"
            ));
            return Ok(());
        }
        let file: PathBuf = url.and_then(|url| url.file()).unwrap_or(&usual).into();
        if !file.try_exists().with_context(|| cannot_copy(&file))? {
            self.made.notes.extend(url.map(|_| {
                format!(
                    "no ledger is copied, since there is no {}; back up one in MySQL with `mysqldump --single-transaction`",
                    file.display()
                )
            }));
            return Ok(());
        }
        let copy = async {
            let mut live = connect(&file, true).await?;
            let written = self.database(&mut live, LEDGER).await?;
            live.close().await?;
            anyhow::Ok(self.count(written)?)
        };
        copy.await.with_context(|| cannot_copy(&file))?;
        if real_path(&file) != real_path(&usual) {
            let file = file.display();
            self.made.notes.push(format!(
                "to restore the ledger, remove {file}-wal and {file}-shm, and move the backup's {LEDGER} to {file}"
            ));
        }
        Ok(())
    }

    /// Writers go on meanwhile, since both databases have a write-ahead log.
    async fn database(&mut self, live: &mut SqliteConnection, name: &str) -> Result<File> {
        let (file, path) = (self.to.create(name)?, self.to.path(name));
        let path = path
            .to_str()
            .context("SQLite needs a path in UTF-8; name another place")?;
        sqlx::query("VACUUM INTO ?")
            .bind(path)
            .execute(live)
            .await?;
        Ok(file)
    }

    /// Returns whether it was there.
    fn file(&mut self, name: &str) -> Result<bool> {
        let path = self.from.join(name);
        let copied = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.and_then(|mut from| {
                let mut to = self.to.create(name)?;
                io::copy(&mut from, &mut to)?;
                self.count(to)
            }),
        };
        copied.map(|()| true).with_context(|| cannot_copy(&path))
    }

    fn count(&mut self, written: File) -> io::Result<()> {
        self.made.files += 1;
        self.made.bytes += written.metadata()?.len();
        self.to.written(written)
    }
}

async fn connect(file: &Path, read_only: bool) -> sqlx::Result<SqliteConnection> {
    let options = SqliteConnectOptions::new()
        .filename(file)
        .read_only(read_only);
    options
        .busy_timeout(Duration::from_secs(30))
        .disable_statement_logging()
        .connect()
        .await
}

async fn has_table(state: &mut SqliteConnection, name: &str) -> sqlx::Result<bool> {
    let find = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = ?").bind(name);
    Ok(find.fetch_optional(state).await?.is_some())
}

fn cannot_copy(file: &Path) -> String {
    format!("cannot copy {}", file.display())
}
