//! `towpath tail`: prints notices and receipts as they pass over the bus.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use futures_util::StreamExt;
use towpath_bus::{RabbitBus, RabbitOptions, SharedBus};
use towpath_config::Config;
use towpath_messaging::Identity;
use towpath_node::commands::ReplySender;
use towpath_wire::command::{Command, CommandReply};
use towpath_wire::{Body, Message, Name, Queue, TableChangeCount, decode, topic};

use crate::client;
use crate::output::{Output, UsageError, count};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) async fn tail(file: &Path, pattern: &str, out: Output) -> Result<bool> {
    topic::check(pattern).map_err(|why| UsageError(why.to_string()))?;
    // A pattern that names only a node or a share also covers all folders below it.
    let is_whole_share = pattern.split('.').count() <= 2 && !pattern.contains('#');
    let pattern = if is_whole_share {
        format!("{pattern}.#")
    } else {
        pattern.to_owned()
    };
    let print = |reply| match reply {
        CommandReply::Tailed(message) => out.report(&message, || describe(&message)),
        _ => Ok(writeln!(std::io::stderr(), "listening for {pattern}")?),
    };
    // RabbitMQ can be read without a node. But the embedded bus lives inside the node, and only the
    // node has the keys to sealed messages.
    let (state_dir, _) = client::locate(file)?;
    let can_unseal = Identity::is_in(&state_dir) && client::is_running(&state_dir).await?;
    if !can_unseal
        && let Ok(config) = Config::load(file)
        && let Some(options) = towpath_node::rabbit_options(&config)?
    {
        listen(options, &config.node, &pattern, print).await?;
    } else {
        let command = Command::Tail {
            pattern: pattern.clone(),
        };
        client::call(file, command, print).await?;
    }
    Ok(true)
}

/// Reads from RabbitMQ directly. Fails at once if none of the broker's addresses can be reached.
async fn listen(
    options: RabbitOptions,
    node: &Name,
    pattern: &str,
    print: impl Fn(CommandReply) -> Result<()>,
) -> Result<()> {
    let probes = RabbitBus::probe(&options).await;
    let problems = probes.iter().map(|probe| probe.problem.as_deref());
    if let Some(problems) = problems.collect::<Option<Vec<_>>>() {
        return Err(anyhow!(problems.join("; ")));
    }
    let bus: SharedBus = Arc::new(RabbitBus::start(options));
    let (replies, mut passed) = ReplySender::channel();
    let listening = async {
        towpath_runtime::time::timeout(CONNECT_TIMEOUT, bus.connected()).await?;
        let passing = bus.consume(&Queue::tail(node, pattern)).await?;
        towpath_node::commands::tail(
            passing.map(|delivery| (decode(&delivery.frame), delivery.ack)),
            pattern,
            &replies,
        )
        .await
    };
    let printing = async {
        while let Some(reply) = passed.recv().await {
            print(reply)?;
        }
        Ok(())
    };
    tokio::try_join!(listening, printing).map(drop)
}

/// One line for each file, table or receipt in a message.
fn describe(message: &Message) -> Vec<String> {
    let time = message.sent_at.format("%H:%M:%S%.3fZ");
    let source = &message.source;
    let mut lines = Vec::new();
    match &message.body {
        Body::Files(notice) => {
            let share = &notice.share;
            for item in &notice.items.valid {
                let path = &item.path;
                lines.push(match item.version() {
                    Some(version) => {
                        let size = ByteSize(version.size);
                        format!("{time} put        {source}.{share} {path} ({size})")
                    }
                    None => format!("{time} remove     {source}.{share} {path}"),
                });
            }
        }
        Body::Rows(batch) => {
            let share = &batch.share;
            for TableChangeCount {
                table,
                rows,
                deleted: gone,
                ..
            } in &batch.summary
            {
                lines.push(format!(
                    "{time} rows       {source}.{share} {table} ({rows} put, {gone} removed)"
                ));
            }
        }
        Body::Receipts(receipts) => {
            let producer = message.to.as_ref().map_or("*", Name::as_str);
            for receipt in receipts.items.iter() {
                let subject = match (&receipt.path, receipt.rows) {
                    (Some(path), _) => format!(" {path}"),
                    (None, Some(rows)) => format!(" {}", count(rows, "row")),
                    (None, None) => String::new(),
                };
                let reason = match &receipt.reason {
                    Some(reason) => format!(": {reason}"),
                    None => String::new(),
                };
                lines.push(format!(
                    "{time} {:10} {producer}.{}{subject} at {source}{reason}",
                    receipt.outcome, receipts.share
                ));
            }
        }
        _ => {}
    }
    lines
}
