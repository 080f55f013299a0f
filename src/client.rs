//! Sends commands to the running node, through the socket in its state folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use towpath_config::{Config, ConfigMistakes};
use towpath_node::commands::CommandCall;
use towpath_wire::command::{Command, CommandReply};

use crate::output::{Output, UsageError};

/// Returns the state folder of a config file, and the file's mistakes if it has any.
///
/// A running node keeps its old config, so mistakes in the file must not stop an operator from
/// reaching it. Unset variables do not count, since the operator's shell may lack the node's
/// secrets.
pub(crate) fn locate(file: &Path) -> Result<(PathBuf, Option<ConfigMistakes>)> {
    match Config::load(file) {
        Ok(config) => Ok((config.state_dir, None)),
        Err(mistakes) => {
            let Some(state_dir) = mistakes.state_dir().map(Path::to_owned) else {
                return Err(mistakes.into());
            };
            let has_mistakes = !mistakes.only_unset_variables();
            Ok((state_dir, has_mistakes.then_some(mistakes)))
        }
    }
}

pub(crate) async fn is_running(state_dir: &Path) -> Result<bool> {
    Ok(CommandCall::open(state_dir, &Command::Status)
        .await?
        .is_some())
}

/// The message for a state folder on which no node runs.
pub(crate) fn not_running(state_dir: &Path) -> String {
    format!(
        "no node is running on {}; start it with `towpath run`",
        state_dir.display()
    )
}

/// Sends a command, and returns the stream of its replies. If no node is running, mistakes in the
/// config are reported first, since they may be the reason.
pub(crate) async fn open(file: &Path, command: &Command) -> Result<CommandCall> {
    let (state_dir, mistakes) = locate(file)?;
    match (CommandCall::open(&state_dir, command).await?, mistakes) {
        (None, Some(mistakes)) => Err(mistakes.into()),
        (call, _) => call.with_context(|| not_running(&state_dir)),
    }
}

/// Has the node carry out a command, and calls `each` with every reply.
pub(crate) async fn call(
    file: &Path,
    command: Command,
    mut each: impl FnMut(CommandReply) -> Result<()>,
) -> Result<()> {
    let mut call = open(file, &command).await?;
    while let Some(reply) = call.next().await? {
        match reply {
            CommandReply::UsageError(why) => return Err(UsageError(why.into()).into()),
            reply => each(reply)?,
        }
    }
    Ok(())
}

/// Has the node carry out a command, and returns what `pick` finds in the replies.
pub(crate) async fn collect<T>(
    file: &Path,
    command: Command,
    pick: fn(CommandReply) -> Option<T>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    let keep = |reply| {
        all.extend(pick(reply));
        Ok(())
    };
    call(file, command, keep).await.map(|()| all)
}

/// Has the node carry out a command that replies with how many things it changed, and prints that.
pub(crate) async fn change(
    file: &Path,
    command: Command,
    out: Output,
    describe: impl Fn(u64) -> String,
) -> Result<bool> {
    let report = |reply| match reply {
        CommandReply::Changed(changed) => {
            out.report(&json!({ "changed": changed }), || [describe(changed)])
        }
        _ => Ok(()),
    };
    call(file, command, report).await.map(|()| true)
}
