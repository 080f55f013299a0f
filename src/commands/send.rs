//! `towpath send`: has the running node send a file as a letter, and says how far the letter has
//! come.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use towpath_runtime::time::timeout;
use towpath_wire::command::{Command, CommandReply, SendOptions};
use towpath_wire::mail::{LetterStage, LetterTrail, TrailStep};

use crate::cli::SendArgs;
use crate::client;
use crate::output::{Output, UsageError};

/// How long to wait for the next update on a letter that the broker does not have yet. The node
/// goes on trying after that.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn send(config: &Path, args: SendArgs, out: Output) -> Result<bool> {
    let SendArgs {
        file,
        to,
        from,
        priority,
        deadline,
        no_receipts,
        wait,
    } = args;
    let options = SendOptions {
        to,
        priority,
        deadline: deadline.map(Into::into),
        receipts: no_receipts.then_some(false),
    };
    let command = Command::Send {
        file: std::path::absolute(file)?,
        from,
        options,
    };
    let mut call = client::open(config, &command).await?;
    let is_at_this_node = |trail: &LetterTrail| {
        trail
            .steps
            .iter()
            .any(|step| step.stage == LetterStage::Waiting)
    };
    // The node replies with the letter's trail whenever that changes.
    let mut latest: Option<LetterTrail> = None;
    while wait || latest.as_ref().is_none_or(is_at_this_node) {
        let reply_timeout = if wait || latest.is_none() {
            Duration::MAX
        } else {
            PUBLISH_TIMEOUT
        };
        match timeout(reply_timeout, call.next())
            .await
            .unwrap_or(Ok(None))?
        {
            Some(CommandReply::Letter(trail)) => latest = Some(trail),
            Some(CommandReply::UsageError(why)) => return Err(UsageError(why.into()).into()),
            _ => break,
        }
    }
    let trail = latest.context("the node runs another release; restart it")?;
    let heading = format!("{} is the letter {}", trail.name, trail.id);
    out.report(&trail, || {
        [heading]
            .into_iter()
            .chain(trail.steps.iter().map(describe))
    })?;
    Ok(trail.stage() != LetterStage::Failed)
}

fn describe(step: &TrailStep) -> String {
    let TrailStep {
        to, stage, reason, ..
    } = step;
    let stage = match stage {
        LetterStage::Waiting => "it waits at this node, which goes on trying",
        LetterStage::Published => "the broker has it",
        other => other.as_str(),
    };
    let to = to.as_ref().map_or(String::new(), |to| format!("{to}: "));
    let reason = reason
        .as_ref()
        .map_or(String::new(), |why| format!(": {why}"));
    format!("  {to}{stage}{reason}")
}
