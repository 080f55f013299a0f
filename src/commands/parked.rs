//! `towpath parked`: lists, retries or drops the items that the running node has given up on.

use std::path::Path;

use anyhow::Result;
use towpath_wire::command::{Command, CommandReply, ParkedItem};

use crate::cli::{DropArgs, ParkedCommand};
use crate::client;
use crate::output::{Output, ago, count};

pub(crate) async fn parked(file: &Path, task: ParkedCommand, out: Output) -> Result<bool> {
    // Without ids, a command applies to all that is parked.
    let selection = |ids: Vec<i64>| (!ids.is_empty()).then_some(ids);
    match task {
        ParkedCommand::List => list(file, out).await,
        ParkedCommand::Retry { ids, .. } => {
            let command = Command::ParkedRetry {
                ids: selection(ids),
            };
            client::change(file, command, out, |n| format!("{n} will be tried again")).await
        }
        ParkedCommand::Drop(DropArgs { ids, .. }) => {
            let command = Command::ParkedDrop {
                ids: selection(ids),
            };
            client::change(file, command, out, |n| format!("{n} dropped")).await
        }
    }
}

async fn list(file: &Path, out: Output) -> Result<bool> {
    let pick = |reply| match reply {
        CommandReply::Parked(parked) => Some(parked),
        _ => None,
    };
    let all = client::collect(file, Command::ParkedList, pick).await?;
    let none = all.is_empty().then(|| "nothing is parked".to_owned());
    out.report(&all, || all.iter().flat_map(describe).chain(none))?;
    Ok(true)
}

fn describe(parked: &ParkedItem) -> [String; 2] {
    let attempts = count(parked.attempts.into(), "attempt");
    let since = ago(parked.since);
    [
        format!("{:>6}  {}: {}", parked.id, parked.owner, parked.item),
        format!("        {} ({attempts}, parked {since})", parked.reason),
    ]
}
