//! Copies the parts of a state folder into a backup, in an order that keeps them consistent.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use serde::Serialize;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};
use towpath_config::{Config, real_path};
use towpath_fs::AtomicFolder;
use towpath_messaging::outbox;
use towpath_store::{check_format, json_rows};

pub(super) const STATE_FILE: &str = "state.db";
const LEDGER_FILE: &str = "ledger.db";
const SECRET_FILES: [&str; 4] = [
    "identity",
    "identity.pending",
    "certificate.pem",
    "admin-password",
];
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Describes the files that a role keeps in the state folder and refers to from its tables.
pub struct SpooledFiles {
    /// One of the role's tables. It is missing if the role has never run.
    pub table: &'static str,
    /// A query for each file's `key`, which is text, and its `path` in the state folder.
    pub files: &'static str,
    /// Statements that remove all mention of some files. Their parameter is a JSON list of keys.
    pub forget: &'static [&'static str],
}

/// What a backup holds.
#[derive(Default, Serialize)]
pub struct BackupReport {
    pub path: String,
    pub files: u64,
    pub bytes: u64,
    /// What else a restore needs, and what the state folder itself lacks.
    pub notes: Vec<String>,
}

pub(super) async fn copy_state_folder(
    config: &Config,
    target: &Path,
    spools: &[SpooledFiles],
) -> Result<BackupReport> {
    let mut copier = BackupCopier {
        state_dir: &config.state_dir,
        target: AtomicFolder::begin(target)?,
        report: BackupReport {
            path: target.display().to_string(),
            ..BackupReport::default()
        },
    };
    // The secrets are copied before the state, since the first password's file goes when that password
    // is changed. They are copied again after it, since a node's first start makes them meanwhile.
    copier.copy_secrets()?;
    copier.copy_state(spools).await?;
    copier.copy_secrets()?;
    copier.copy_ledger(config).await?;
    copier.target.finish()?;
    Ok(copier.report)
}

struct BackupCopier<'a> {
    state_dir: &'a Path,
    target: AtomicFolder,
    report: BackupReport,
}

impl BackupCopier<'_> {
    /// Copies the secret files that exist and have not been copied yet.
    fn copy_secrets(&mut self) -> Result<()> {
        for name in SECRET_FILES {
            if !self.target.path(name).exists() {
                self.copy_file(name)?;
            }
        }
        Ok(())
    }

    async fn copy_state(&mut self, spools: &[SpooledFiles]) -> Result<()> {
        let path = self.state_dir.join(STATE_FILE);
        let began = towpath_store::now();
        let mut live = connect(&path, true)
            .await
            .with_context(|| cannot_copy(&path))?;
        check_format(&mut live)
            .await
            .with_context(|| cannot_copy(&path))?;
        let written = self
            .copy_database(&mut live, STATE_FILE)
            .await
            .with_context(|| cannot_copy(&path))?;

        let mut copy = connect(&self.target.path(STATE_FILE), false).await?;
        for spool in spools {
            if has_table(&mut copy, spool.table).await? {
                self.copy_spool(spool, &mut live, &mut copy).await?;
            }
        }
        if has_table(&mut copy, "outbox_epochs").await? {
            sqlx::query(outbox::MARK_AS_BACKUP)
                .bind(began)
                .execute(&mut copy)
                .await?;
        }
        copy.close().await?;
        live.close().await?;
        Ok(self.finish_file(written)?)
    }

    /// Copies the files that `copy` refers to, and makes it forget those that the node has finished with.
    async fn copy_spool(
        &mut self,
        spool: &SpooledFiles,
        live: &mut SqliteConnection,
        copy: &mut SqliteConnection,
    ) -> Result<()> {
        let mut missing = Vec::new();
        let mut files = sqlx::query_as::<_, (String, String)>(spool.files).fetch(&mut *copy);
        while let Some((key, path)) = files.try_next().await? {
            if !self.copy_file(&path)? {
                missing.push(key);
            }
        }
        drop(files);

        // A missing file that the live state still refers to has been lost. The copy keeps its
        // reference, so that a restored node reports the loss as this one would.
        let sql = format!(
            "SELECT key, path FROM ({}) WHERE key IN (SELECT value FROM jsonb_each(?)) ORDER BY key",
            spool.files
        );
        let lost: Vec<(String, String)> = sqlx::query_as(AssertSqlSafe(sql))
            .bind(json_rows(&missing))
            .fetch_all(live)
            .await?;
        if let Some((_, first)) = lost.first() {
            self.report.notes.push(format!(
                "the state folder has lost {} of its files, such as {}, so the backup lacks those too",
                lost.len(),
                self.state_dir.join(first).display()
            ));
        }
        missing.retain(|key| {
            lost.binary_search_by(|(lost_key, _)| lost_key.cmp(key))
                .is_err()
        });
        for statement in spool.forget {
            sqlx::query(*statement)
                .bind(json_rows(&missing))
                .execute(&mut *copy)
                .await?;
        }
        Ok(())
    }

    /// The ledger and the state do not refer to each other, so their copies may be of different moments.
    async fn copy_ledger(&mut self, config: &Config) -> Result<()> {
        let url = config.monitor.as_ref().map(|monitor| &monitor.database);
        if let Some(url) = url.filter(|url| url.file().is_none()) {
            let note = format!(
                "the ledger in {url} is not copied; back it up with `mysqldump --single-transaction`"
            );
            self.report.notes.push(note);
            return Ok(());
        }
        let usual_path = self.state_dir.join(LEDGER_FILE);
        let path = url.and_then(|url| url.file()).unwrap_or(&usual_path);
        let file = path.display();
        if !path.try_exists().with_context(|| cannot_copy(path))? {
            if url.is_some() {
                self.report.notes.push(format!(
                    "no ledger is copied, since there is no {file}; back up one in MySQL with `mysqldump --single-transaction`"
                ));
            }
            return Ok(());
        }
        self.copy_ledger_file(path)
            .await
            .with_context(|| cannot_copy(path))?;
        if real_path(path) != real_path(&usual_path) {
            self.report.notes.push(format!(
                "to restore the ledger, remove {file}-wal and {file}-shm, and move the backup's {LEDGER_FILE} to {file}"
            ));
        }
        Ok(())
    }

    async fn copy_ledger_file(&mut self, path: &Path) -> Result<()> {
        let mut live = connect(path, true).await?;
        let written = self.copy_database(&mut live, LEDGER_FILE).await?;
        live.close().await?;
        Ok(self.finish_file(written)?)
    }

    /// The node's writers go on meanwhile, since both databases have a write-ahead log.
    async fn copy_database(&mut self, live: &mut SqliteConnection, name: &str) -> Result<File> {
        let file = self.target.create(name)?;
        let path = self.target.path(name);
        let path = path
            .to_str()
            .context("SQLite needs a path in UTF-8; name another place")?;
        sqlx::query("VACUUM INTO ?")
            .bind(path)
            .execute(live)
            .await?;
        Ok(file)
    }

    /// Copies one file of the state folder, and returns whether it was there.
    fn copy_file(&mut self, name: &str) -> Result<bool> {
        let path = self.state_dir.join(name);
        let copied = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            opened => opened.and_then(|mut source| {
                let mut copy = self.target.create(name)?;
                io::copy(&mut source, &mut copy)?;
                self.finish_file(copy)
            }),
        };
        copied.with_context(|| cannot_copy(&path))?;
        Ok(true)
    }

    /// Counts a complete file, and includes it in the final flush.
    fn finish_file(&mut self, written: File) -> io::Result<()> {
        self.report.files += 1;
        self.report.bytes += written.metadata()?.len();
        self.target.written(written)
    }
}

async fn connect(file: &Path, read_only: bool) -> sqlx::Result<SqliteConnection> {
    SqliteConnectOptions::new()
        .filename(file)
        .read_only(read_only)
        .busy_timeout(BUSY_TIMEOUT)
        .disable_statement_logging()
        .connect()
        .await
}

async fn has_table(state: &mut SqliteConnection, name: &str) -> sqlx::Result<bool> {
    let query = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = ?").bind(name);
    Ok(query.fetch_optional(state).await?.is_some())
}

fn cannot_copy(file: &Path) -> String {
    format!("cannot copy {}", file.display())
}
