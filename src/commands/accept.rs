//! `towpath accept`: confirms that a folder is meant to be as it is now, after the node has stopped
//! because the folder or its disk seemed to be missing.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towpath_config::real_path;
use towpath_fs::MountGuard;
use towpath_wire::Name;
use towpath_wire::command::Command;

use crate::client::{change, locate};
use crate::output::{Output, UsageError};

/// Lets a halted share go on. Files that its folder now lacks are announced as removed.
pub(crate) async fn accept(file: &Path, share: Name, out: Output) -> Result<bool> {
    let describe = |changed| match changed {
        0 => format!("{share} has its own folder already"),
        _ => format!("{share} goes on with the folder as it is now"),
    };
    let command = Command::Accept {
        share: share.clone(),
    };
    change(file, command, out, describe).await
}

/// Lets whatever waits for a disk at `folder` go on without that disk. This changes only the state
/// folder, so the node may be running or stopped.
pub(crate) fn accept_folder(file: &Path, folder: &Path, out: Output) -> Result<bool> {
    let (state_dir, _) = locate(file)?;
    let folder = real_path(&std::path::absolute(folder)?);
    let shown = folder.display();
    if !MountGuard::new(&state_dir, &folder).accept()? {
        return Err(UsageError(format!(
            "nothing waits for a disk at {shown}; see `towpath status`"
        ))
        .into());
    }
    out.report(&json!({ "changed": 1 }), || {
        [format!("the node goes on with {shown} as it is now")]
    })?;
    Ok(true)
}
