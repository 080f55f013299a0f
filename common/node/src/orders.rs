//! Commands that come over the bus, from a monitor's console.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use towpath_wire::{
    Body, Name, cause,
    command::{Command, CommandReply, CommandReport, RemoteCommand},
};

use crate::{commands::ReplySender, running::Running};

/// The replies stop at about this size, to fit into one message.
const MOST_BYTES: usize = 768 << 10;

impl Running {
    pub(crate) async fn obey(self: &Arc<Self>, from: &Name, order: &RemoteCommand) -> Result<Body> {
        let changes = match &order.command {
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
        // Even a status may quote rows. The answer goes into the queue of the node that is named, whoever has asked.
        ensure!(
            self.node.trust.obeys(from),
            cause!(
                "commands-not-accepted",
                "it takes no question or command from {node}; list that name under accept_commands_from in its config",
                node = from
            )
        );
        if changes {
            tracing::info!("{from} orders {}", serde_json::to_string(&order.command)?);
        }
        if order.ticket.is_none() {
            return Ok(self.carry_out(order).await);
        }
        let (running, order) = (self.clone(), order.clone());
        // What is for a node's own monitor is sealed, and needs no addressee.
        let to = Some(from.clone()).filter(|from| self.node.trust.monitor() != Some(from));
        self.node.scope.spawn(async move {
            let (report, post) = (running.carry_out(&order).await, &running.node.messenger);
            post.bus().connected().await;
            if let Err(error) = post.send(to, report).await {
                tracing::warn!("the monitor was not told how its command went: {error:#}");
            }
        });
        Ok(Body::CommandReport(CommandReport {
            ticket: None,
            replies: Vec::new(),
        }))
    }

    /// The replies end with `Done` or `Failed`, unless there were too many.
    async fn carry_out(&self, order: &RemoteCommand) -> Body {
        let (sender, mut receiver) = ReplySender::channel();
        let work = async move { self.execute(&order.command, &sender).await };
        let gather = async move {
            let (mut replies, mut bytes) = (Vec::new(), 0);
            while let Some(reply) = receiver.recv().await {
                if !matches!(reply, CommandReply::Progress(_)) {
                    bytes += serde_json::to_vec(&reply).map_or(0, |json| json.len());
                    if bytes > MOST_BYTES {
                        return (replies, false);
                    }
                    replies.push(reply);
                }
            }
            (replies, true)
        };
        let (outcome, (mut replies, is_whole)) = tokio::join!(work, gather);
        replies.extend(is_whole.then(|| crate::commands::last(outcome)));
        Body::CommandReport(CommandReport {
            ticket: order.ticket.clone(),
            replies,
        })
    }
}
