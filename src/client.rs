//! Reaches the node that runs on a config file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{Config, Mistakes};
use towpath_node::commands::Call;
use towpath_wire::command::{Command, Reply};

use crate::output::{Output, UsageError};

/// The state folder, and the file's mistakes. A running node does not mind those, so they do not
/// keep an operator from it.
pub(crate) fn locate(file: &Path) -> Result<(PathBuf, Option<Mistakes>)> {
    match Config::load(file) {
        Ok(config) => Ok((config.state_dir, None)),
        Err(mistakes) => match mistakes.state_dir().map(Path::to_owned) {
            Some(state_dir) => Ok((
                state_dir,
                (!mistakes.only_unset_variables()).then_some(mistakes),
            )),
            None => Err(mistakes.into()),
        },
    }
}

pub(crate) async fn is_running(state_dir: &Path) -> Result<bool> {
    Ok(Call::open(state_dir, &Command::Status).await?.is_some())
}

pub(crate) fn not_running(state_dir: &Path) -> String {
    format!(
        "no node is running on {}; start it with `towpath run`",
        state_dir.display()
    )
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
            Reply::Mistaken(why) => return Err(UsageError(why.into()).into()),
            reply => each(reply)?,
        }
    }
    Ok(())
}

/// What `pick` finds in a command's replies.
pub(crate) async fn collect<T>(
    file: &Path,
    command: Command,
    pick: fn(Reply) -> Option<T>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    let keep = |reply| {
        all.extend(pick(reply));
        Ok(())
    };
    call(file, command, keep).await.map(|()| all)
}

/// For a command that answers with how many things it changed.
pub(crate) async fn change(
    file: &Path,
    command: Command,
    out: Output,
    describe: impl Fn(u64) -> String,
) -> Result<bool> {
    let report = |reply| match reply {
        Reply::Changed(changed) => {
            out.report(&json!({ "changed": changed }), || [describe(changed)])
        }
        _ => Ok(()),
    };
    call(file, command, report).await.map(|()| true)
}
