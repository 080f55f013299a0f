//! `towpath accept` and `towpath forget`: an operator's word on a share or a folder.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towpath_config::real_path;
use towpath_disk::Guard;
use towpath_wire::{Name, ShareId, command::Command};

use crate::{
    client::{change, locate},
    output::{Output, UsageError},
};

pub(crate) async fn accept(file: &Path, share: Name, out: Output) -> Result<bool> {
    let describe = |changed| match changed {
        0 => format!("{share} has its own folder already"),
        _ => format!("{share} goes on with the folder as it is now"),
    };
    change(
        file,
        Command::Accept {
            share: share.clone(),
        },
        out,
        describe,
    )
    .await
}

/// It changes the state folder alone, so the node may be running or stopped.
pub(crate) fn accept_folder(file: &Path, folder: &Path, out: Output) -> Result<bool> {
    let (state_dir, _) = locate(file)?;
    let folder = real_path(&std::path::absolute(folder)?);
    let shown = folder.display();
    if !Guard::new(&state_dir, &folder).accept()? {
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

pub(crate) async fn forget(
    file: &Path,
    share: ShareId,
    group: Option<Name>,
    out: Output,
) -> Result<bool> {
    let said = match &group {
        Some(group) => format!("group {group} is forgotten; a member that comes founds it anew"),
        None => format!(
            "{share} is no longer expected; its files stay, and it is followed again if it comes back"
        ),
    };
    change(file, Command::Forget { share, group }, out, |_| {
        said.clone()
    })
    .await
}
