//! Commands that come over the bus, from a monitor's console.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use towpath_wire::{
    Body, Name,
    command::{Command, Order, Reply, Report},
};

use crate::{commands::Replies, lock, running::Running};

/// The replies stop at about this size, to fit into one message.
const MOST_BYTES: usize = 768 << 10;

impl Running {
    pub(crate) async fn obey(self: &Arc<Self>, from: &Name, order: &Order) -> Result<Body> {
        let changes = match &order.command {
            Command::Status | Command::ParkedList | Command::Logs { node: None, all: false, .. } => false,
            Command::Verify { repair, .. } => *repair,
            Command::ParkedRetry { .. } | Command::ParkedDrop { .. } => true,
            _ => bail!("that command can be given only on the node's own machine"),
        };
        // The monitor is in the directory, so a message in its name has been checked.
        let is_trusted = self.node.trust.monitor() == Some(from) || lock(&self.commanders).contains(from);
        // A log, and what is parked, may tell of an approved share.
        ensure!(
            is_trusted || (!changes && self.node.trust.monitor().is_none()),
            "it takes no such command from {from}; list that name under accept_commands_from in its config"
        );
        if changes {
            tracing::info!("{from} orders {}", serde_json::to_string(&order.command)?);
        }
        if order.ticket.is_none() {
            return Ok(self.carry_out(order).await);
        }
        let (running, order) = (self.clone(), order.clone());
        self.node.scope.spawn(async move {
            let (report, post) = (running.carry_out(&order).await, &running.node.post);
            post.bus().connected().await;
            if let Err(error) = post.announce([report]).await {
                tracing::warn!("the monitor was not told how its command went: {error:#}");
            }
        });
        Ok(Body::Report(Report { ticket: None, replies: Vec::new() }))
    }

    /// The replies end with `Done` or `Failed`, unless there were too many.
    async fn carry_out(&self, order: &Order) -> Body {
        let (sender, mut receiver) = Replies::channel();
        let work = async move { self.execute(&order.command, &sender).await };
        let gather = async move {
            let (mut replies, mut bytes) = (Vec::new(), 0);
            while let Some(reply) = receiver.recv().await {
                if !matches!(reply, Reply::Step(_)) {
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
        Body::Report(Report { ticket: order.ticket.clone(), replies })
    }
}
