//! Carries out the commands that concern the whole node, and passes the others to its roles.

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use towpath_messaging::{QueueEvent, QueueReader};
use towpath_runtime::{blocking, log};
use towpath_store::{Batch, ParkedJob};
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::log::LogSearch;
use towpath_wire::{Queue, ReceiptOutcome, cause};

use super::replies::ReplySender;
use super::tail::tail;
use crate::node::{Node, StatusSource};
use crate::roles::RunningNode;

pub(super) async fn execute(
    running: &RunningNode,
    command: &Command,
    replies: &ReplySender,
) -> Result<()> {
    let node = &running.node;
    match command {
        Command::Status => {
            replies
                .send(CommandReply::Status(running.status().await?))
                .await
        }
        Command::Tail { pattern } => tail_own_broker(node, pattern, replies).await,
        Command::ParkedList => list_parked(node, replies).await,
        Command::ParkedRetry { ids } => {
            replies
                .send(resolve_parked(running, ids.as_deref(), ReceiptOutcome::Retrying).await?)
                .await
        }
        Command::ParkedDrop { ids } => {
            replies
                .send(resolve_parked(running, ids.as_deref(), ReceiptOutcome::Dropped).await?)
                .await
        }
        _ if command.needs_monitor() && running.first_config.monitor.is_none() => {
            let why = "this node has no [monitor]; run this on the monitor's machine";
            replies.send(CommandReply::UsageError(why.into())).await
        }
        Command::Logs {
            node: None,
            all: false,
            search,
        } => search_log(node, search.clone(), replies).await,
        Command::RotateLogs => {
            node.log.rotate().context("cannot start a new log file")?;
            replies.send(CommandReply::Changed(1)).await
        }
        _ => {
            for role in &running.roles {
                role.execute_command(command, replies).await?;
            }
            Ok(())
        }
    }
}

/// Unlike other readers, this one ends with the connection, so that the user learns of the gap.
async fn tail_own_broker(node: &Node, pattern: &str, replies: &ReplySender) -> Result<()> {
    let mut reader = QueueReader::new(&node.messenger, Queue::tail(&node.name, pattern), 1);
    // The first event says that the queue is open.
    reader.next().await?;
    let batches = stream::unfold(reader, async |mut reader| match reader.next().await {
        Ok(QueueEvent::Batch(batch)) => Some((stream::iter(batch.0), reader)),
        _ => None,
    });
    let passing = batches
        .flatten()
        .map(|incoming| (incoming.message, incoming.ack));
    tail(passing.boxed(), pattern, replies).await
}

async fn list_parked(node: &Node, replies: &ReplySender) -> Result<()> {
    let mut after = 0;
    loop {
        let page = node.store.list_parked(after).await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        after = last.id;
        for parked in page {
            replies.send(CommandReply::Parked(parked)).await?;
        }
    }
}

/// Retries or drops the parked jobs with these ids, or all of them. The roles' receipts for them are
/// committed in the same transaction.
async fn resolve_parked(
    running: &RunningNode,
    ids: Option<&[i64]>,
    outcome: ReceiptOutcome,
) -> Result<CommandReply> {
    let store = &running.node.store;
    if let Some(id) = store.not_parked(ids.unwrap_or_default()).await?.first() {
        let why = cause!(
            "nothing-parked-as",
            "nothing is parked as {id}; see `towpath parked list`",
            id
        );
        return Ok(CommandReply::UsageError(why));
    }
    let receipts = |jobs| parked_receipts(running, jobs, outcome);
    let count = match outcome {
        ReceiptOutcome::Retrying => store.retry_parked(ids, receipts).await?,
        _ => store.drop_parked(ids, receipts).await?,
    };
    Ok(CommandReply::Changed(count))
}

async fn parked_receipts(
    running: &RunningNode,
    jobs: Vec<ParkedJob>,
    outcome: ReceiptOutcome,
) -> Result<Batch> {
    let mut batch = Batch::default();
    for role in &running.roles {
        role.add_parked_receipts(&jobs, outcome, &mut batch).await?;
    }
    Ok(batch)
}

async fn search_log(node: &Node, search: LogSearch, replies: &ReplySender) -> Result<()> {
    let folder = node.log.folder().unwrap_or_default();
    let lines = blocking(move || log::search(&folder, &search)).await;
    for line in lines.with_context(|| cause!("cannot-read-log", "cannot read the log"))? {
        replies.send(CommandReply::LogLine(line)).await?;
    }
    Ok(())
}
