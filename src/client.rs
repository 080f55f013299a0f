//! Reaches the node that runs on a config file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{Config, Mistakes};
use towpath_node::commands::Call;
use towpath_wire::{
    Name, ShareId,
    command::{Command, Reply},
};

use crate::output::{Mistaken, Output};

/// The state folder, and the file's mistakes. A running node does not mind those, so they do not
/// keep an operator from it.
pub(crate) fn locate(file: &Path) -> Result<(PathBuf, Option<Mistakes>)> {
    match Config::load(file) {
        Ok(config) => Ok((config.state_dir, None)),
        Err(mistakes) => match mistakes.state_dir().map(Path::to_owned) {
            Some(state_dir) => Ok((state_dir, (!mistakes.only_unset_variables()).then_some(mistakes))),
            None => Err(mistakes.into()),
        },
    }
}

pub(crate) fn not_running(state_dir: &Path) -> String {
    format!("no node is running on {}; start it with `towpath run`", state_dir.display())
}

pub(crate) async fn open(file: &Path, command: &Command) -> Result<Call> {
    let (state_dir, mistakes) = locate(file)?;
    match (Call::open(&state_dir, command).await?, mistakes) {
        (None, Some(mistakes)) => Err(mistakes.into()),
        (call, _) => call.with_context(|| not_running(&state_dir)),
    }
}

/// Has the node carry out a command, and hands each reply to `each`.
pub(crate) async fn call(
    file: &Path,
    command: Command,
    mut each: impl FnMut(Reply) -> Result<()>,
) -> Result<()> {
    let mut call = open(file, &command).await?;
    while let Some(reply) = call.next().await? {
        match reply {
            Reply::Mistaken(why) => return Err(Mistaken(why).into()),
            reply => each(reply)?,
        }
    }
    Ok(())
}

/// For a command that answers with how many things it changed.
pub(crate) async fn change(
    file: &Path,
    command: Command,
    out: Output,
    describe: impl Fn(u64) -> String,
) -> Result<bool> {
    let report = |reply| match reply {
        Reply::Changed(changed) => out.report(&json!({ "changed": changed }), || [describe(changed)]),
        _ => Ok(()),
    };
    call(file, command, report).await.map(|()| true)
}

pub(crate) async fn accept(file: &Path, share: Name, out: Output) -> Result<bool> {
    let describe = |changed| match changed {
        0 => format!("{share} has its own folder already"),
        _ => format!("{share} goes on with the folder as it is now"),
    };
    change(file, Command::Accept { share: share.clone() }, out, describe).await
}

pub(crate) async fn forget(file: &Path, share: ShareId, group: Option<Name>, out: Output) -> Result<bool> {
    let said = match &group {
        Some(group) => format!("group {group} is forgotten; a member that comes founds it anew"),
        None => format!(
            "{share} is no longer expected; its files stay, and it is followed again if it comes back"
        ),
    };
    change(file, Command::Forget { share, group }, out, |_| said.clone()).await
}
