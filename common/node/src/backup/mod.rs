//! `towpath backup`: a consistent copy of a state folder, taken while the node may be running.
//!
//! `state.db` is copied first, in one reading transaction, and then the files that this copy refers
//! to. Such a file is whole before it is referred to, never changes, and is removed only after its
//! reference. So one that is gone by then has served its purpose, and the copy is made to forget it.
//!
//! This file checks the target and explains failures. `copier` does the copying.

mod copier;

use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
pub use copier::{BackupReport, SpooledFiles};
use copier::{STATE_FILE, copy_state_folder};
use sqlx::error::DatabaseError;
use towpath_config::{Config, real_path};

// SQLite's primary result codes.
const SQLITE_READONLY: u32 = 8;
const SQLITE_CORRUPT: u32 = 11;
const SQLITE_FULL: u32 = 13;
const SQLITE_CANTOPEN: u32 = 14;
const SQLITE_NOTADB: u32 = 26;

/// The user has named a target where no backup may be made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadBackupTarget(String);

/// Makes the new folder `target` a copy of the node's state folder. This blocks while it copies files.
pub async fn take(config: &Config, target: &Path, spools: &[SpooledFiles]) -> Result<BackupReport> {
    let target = std::path::absolute(target)?;
    check_target(config, &target).map_err(BadBackupTarget)?;
    let state_dir = config.state_dir.display();
    let has_state = config.state_dir.join(STATE_FILE).try_exists();
    ensure!(
        has_state
            .with_context(|| format!("cannot read {state_dir}; run this as the node's own user"))?,
        "no node has run on {state_dir}, so there is nothing to copy; name the node's config with -c"
    );
    let target = real_path(&target);
    copy_state_folder(config, &target, spools)
        .await
        .map_err(|error| with_advice(&error, &target))
}

fn check_target(config: &Config, target: &Path) -> Result<(), String> {
    let shown = target.display();
    if let Some(folder) = config.describe_managed_folder(target) {
        return Err(format!(
            "{shown} lies in {folder}; a backup has the node's keys, so name a place outside"
        ));
    }
    let real = real_path(target);
    if real.symlink_metadata().is_ok() {
        return Err(format!(
            "{shown} exists, and a backup overwrites nothing; name a new folder"
        ));
    }
    // A missing folder is not made, since it may belong to a disk that is not mounted.
    if let Some(above) = real.parent().filter(|above| !above.is_dir()) {
        return Err(format!(
            "there is no folder {}; make it first",
            above.display()
        ));
    }
    Ok(())
}

fn with_advice(error: &anyhow::Error, target: &Path) -> anyhow::Error {
    let advice = match error_kind(error) {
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
    // Only two links of the chain are shown, since SQLite's errors repeat their causes.
    let causes = Vec::from_iter(error.chain().take(2).map(ToString::to_string)).join(": ");
    anyhow!(
        "no backup was made in {}: {causes}{advice}",
        target.display()
    )
}

/// The kind of an I/O error, or the one that an error of SQLite corresponds to.
fn error_kind(error: &anyhow::Error) -> Option<ErrorKind> {
    let Some(sqlx::Error::Database(error)) = error.downcast_ref() else {
        return error.downcast_ref().map(io::Error::kind);
    };
    let extended_code: u32 = DatabaseError::code(&**error)?.parse().ok()?;
    match extended_code & 0xff {
        SQLITE_READONLY | SQLITE_CANTOPEN => Some(ErrorKind::PermissionDenied),
        SQLITE_CORRUPT | SQLITE_NOTADB => Some(ErrorKind::InvalidData),
        SQLITE_FULL => Some(ErrorKind::StorageFull),
        _ => None,
    }
}
