//! Commands that come over the bus, from a monitor's console. They are called orders.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tokio::sync::mpsc;
use towpath_wire::command::{Command, CommandReply, CommandReport, RemoteCommand};
use towpath_wire::{Body, Name, cause};

use super::execute::execute;
use super::replies::{ReplySender, final_reply};
use crate::roles::RunningNode;

/// The replies to an order are cut off at about this size, so that they fit into one message.
const MAX_REPORT_BYTES: usize = 768 << 10;

/// Checks and carries out an order. One with a ticket may take long: it is answered at once with an
/// empty report, and its real report follows as a message of its own.
pub(crate) async fn obey_order(
    running: &Arc<RunningNode>,
    from: &Name,
    order: &RemoteCommand,
) -> Result<Body> {
    let node = &running.node;
    let makes_changes = match &order.command {
        Command::Status
        | Command::ParkedList
        | Command::Logs {
            node: None,
            all: false,
            ..
        } => false,
        Command::Verify { repair, .. } => *repair,
        Command::ParkedRetry { .. } | Command::ParkedDrop { .. } => true,
        _ => bail!(cause!(
            "command-only-local",
            "that command can be given only on the node's own machine"
        )),
    };
    // Questions need leave too, since even a status may quote rows. The response goes to the queue
    // of the node that the request names, so a forged name gains nothing.
    ensure!(
        node.trust.obeys(from),
        cause!(
            "commands-not-accepted",
            "it takes no question or command from {node}; list that name under accept_commands_from in its config",
            node = from
        )
    );
    if makes_changes {
        tracing::info!("{from} orders {}", serde_json::to_string(&order.command)?);
    }
    if order.ticket.is_none() {
        return Ok(carry_out(running, order).await);
    }
    node.scope.spawn(carry_out_and_report(
        running.clone(),
        from.clone(),
        order.clone(),
    ));
    Ok(Body::CommandReport(CommandReport {
        ticket: None,
        replies: Vec::new(),
    }))
}

async fn carry_out_and_report(running: Arc<RunningNode>, from: Name, order: RemoteCommand) {
    let node = &running.node;
    // A report for the node's own monitor is sealed for that monitor, and needs no recipient.
    let to = Some(from).filter(|from| node.trust.monitor() != Some(from));
    let report = carry_out(&running, &order).await;
    node.messenger.bus().connected().await;
    if let Err(error) = node.messenger.send(to, report).await {
        tracing::warn!("the monitor was not told how its command went: {error:#}");
    }
}

/// The replies of the report end with `Done` or `Failed`, unless they were cut off.
async fn carry_out(running: &RunningNode, order: &RemoteCommand) -> Body {
    let (sender, receiver) = ReplySender::channel();
    let executing = async move { execute(running, &order.command, &sender).await };
    let mut replies = Vec::new();
    let (outcome, is_whole) = tokio::join!(executing, collect(receiver, &mut replies));
    if is_whole {
        replies.push(final_reply(outcome));
    }
    Body::CommandReport(CommandReport {
        ticket: order.ticket.clone(),
        replies,
    })
}

/// Collects all replies but those of progress. Returns false if they grow too large, and the dropped
/// receiver then stops the command.
async fn collect(
    mut receiver: mpsc::Receiver<CommandReply>,
    replies: &mut Vec<CommandReply>,
) -> bool {
    let mut bytes = 0;
    while let Some(reply) = receiver.recv().await {
        if matches!(reply, CommandReply::Progress(_)) {
            continue;
        }
        bytes += serde_json::to_vec(&reply).map_or(0, |json| json.len());
        if bytes > MAX_REPORT_BYTES {
            return false;
        }
        replies.push(reply);
    }
    true
}
