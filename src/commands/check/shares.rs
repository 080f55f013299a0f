//! Checks that the node can read the folders and tables that it shares.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use towpath_config::{Config, ShareConfig, TableShareConfig};
use towpath_fs::{MountGuard, Tree};
use towpath_producer::capture;
use towpath_producer::capture::CaptureSession;
use towpath_wire::{RelPath, ShareId};

use super::paths::require_writable;
use super::result::CheckResult;

pub(super) async fn check(config: &Config) -> Vec<CheckResult> {
    let mut checks = Vec::new();
    for share in &config.shares {
        checks.push(check_folder(config, share));
    }
    for share in &config.table_shares {
        checks.push(check_tables(config, share).await);
    }
    checks
}

fn check_folder(config: &Config, share: &ShareConfig) -> CheckResult {
    let readable =
        Tree::open(&share.path).and_then(|mut tree| tree.check_listable(&RelPath::root()));
    let readable = match readable.context("make the folder, and let the node's user read it") {
        // A relay's folder is made by the subscription that fills it.
        Err(_) if share.is_relay && !share.path.exists() => require_writable(&share.path),
        readable => readable,
    };
    let usable = require_mounted(config, share).and(readable);
    CheckResult::of(
        format!("share {} in {}", share.name, share.path.display()),
        usable,
    )
}

/// Fails if a disk is missing at the share's folder, or at a mount point inside it. The node would
/// wait for that disk, and not take the bare mount point for an empty folder.
fn require_mounted(config: &Config, share: &ShareConfig) -> Result<()> {
    let folder = towpath_config::real_path(&share.path);
    let is_left_out = |point: &Path| {
        let inside = point
            .strip_prefix(&folder)
            .ok()
            .and_then(|path| RelPath::new(path.as_os_str().as_encoded_bytes()).ok());
        inside.is_some_and(|path| {
            !path.is_root() && (!share.recursive || share.selector.excludes(&path))
        })
    };
    let unmounted = MountGuard::new(&config.state_dir, &share.path)
        .missing_mount_points(towpath_fs::FolderAccess::Read)?;
    match unmounted.iter().find(|point| !is_left_out(point)) {
        Some(point) => anyhow::bail!(
            "no disk is mounted at {}; mount it, or start the node and run `towpath accept {}`",
            point.display(),
            share.name
        ),
        None => Ok(()),
    }
}

async fn check_tables(config: &Config, share: &TableShareConfig) -> CheckResult {
    let id = ShareId {
        source: config.node.clone(),
        share: share.name.clone(),
    };
    let mut warnings = Vec::new();
    let opened = async {
        warnings = CaptureSession::open(share, &id, &config.state_dir, None)
            .await?
            .warnings()
            .await?;
        let faults = capture::find_key_problems(share).await?;
        ensure!(faults.is_empty(), towpath_wire::Cause::joined("; ", faults));
        Ok(())
    };
    let check = CheckResult::of(
        format!("share {} in {}", share.name, share.database),
        opened.await,
    );
    check.with_warnings(warnings)
}
