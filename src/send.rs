//! `towpath send`.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use tokio::time::timeout;
use towpath_wire::{
    command::{Command, Reply, Wishes},
    mail::{Stage, Step, Trail},
};

use crate::{
    cli::SendArgs,
    client,
    output::{Output, UsageError},
};

/// After this long without news, a letter that the broker has not taken is left to the node.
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
    let wishes = Wishes {
        to,
        priority,
        deadline: deadline.map(Into::into),
        receipts: no_receipts.then_some(false),
    };
    let mut call = client::open(
        config,
        &Command::Send {
            file: std::path::absolute(file)?,
            from,
            wishes,
        },
    )
    .await?;
    let mut latest: Option<Trail> = None;
    while wait
        || latest
            .as_ref()
            .is_none_or(|trail| trail.steps.iter().any(|step| step.stage == Stage::Waiting))
    {
        let reply_timeout = if wait || latest.is_none() {
            Duration::MAX
        } else {
            PUBLISH_TIMEOUT
        };
        match timeout(reply_timeout, call.next())
            .await
            .unwrap_or(Ok(None))?
        {
            Some(Reply::Letter(trail)) => latest = Some(trail),
            Some(Reply::Mistaken(why)) => return Err(UsageError(why.into()).into()),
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
    Ok(trail.stage() != Stage::Failed)
}

fn describe(
    Step {
        to, stage, reason, ..
    }: &Step,
) -> String {
    let stage = match stage {
        Stage::Waiting => "it waits at this node, which goes on trying",
        Stage::Posted => "the broker has it",
        other => other.as_str(),
    };
    let [to, reason] = [
        to.as_ref().map(|to| format!("{to}: ")),
        reason.as_ref().map(|why| format!(": {why}")),
    ];
    format!(
        "  {}{stage}{}",
        to.unwrap_or_default(),
        reason.unwrap_or_default()
    )
}
