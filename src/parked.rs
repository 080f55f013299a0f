//! `towpath parked`.

use std::path::Path;

use anyhow::Result;
use towpath_wire::command::{Command, Parked, Reply};

use crate::{
    cli::{DropArgs, ParkedCommand},
    client,
    output::{Output, ago, count},
};

pub(crate) async fn parked(file: &Path, task: ParkedCommand, out: Output) -> Result<bool> {
    let some = |ids: Vec<i64>| (!ids.is_empty()).then_some(ids);
    match task {
        ParkedCommand::List => list(file, out).await,
        ParkedCommand::Retry { ids, .. } => {
            client::change(file, Command::ParkedRetry { ids: some(ids) }, out, |n| {
                format!("{n} will be tried again")
            })
            .await
        }
        ParkedCommand::Drop(DropArgs { ids, .. }) => {
            client::change(file, Command::ParkedDrop { ids: some(ids) }, out, |n| {
                format!("{n} dropped")
            })
            .await
        }
    }
}

async fn list(file: &Path, out: Output) -> Result<bool> {
    let pick = |reply| {
        if let Reply::Parked(parked) = reply {
            Some(parked)
        } else {
            None
        }
    };
    let all = client::collect(file, Command::ParkedList, pick).await?;
    let none = all.is_empty().then(|| "nothing is parked".to_owned());
    out.report(&all, || all.iter().flat_map(describe).chain(none))?;
    Ok(true)
}

fn describe(
    Parked {
        id,
        owner,
        item,
        reason,
        attempts,
        since,
    }: &Parked,
) -> [String; 2] {
    [
        format!("{id:>6}  {owner}: {item}"),
        format!(
            "        {reason} ({}, parked {})",
            count((*attempts).into(), "attempt"),
            ago(*since)
        ),
    ]
}
