//! The task that sends delivery probes on the routes whose receipts are overdue.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_bus::PublishOutcome;
use towpath_runtime::time::Instant;
use towpath_runtime::{Periodic, lock};
use towpath_store::now;
use towpath_wire::mail::DeliveryProbe;
use towpath_wire::{Body, Message};

use super::requeue::requeue_lost;
use crate::outgoing::sender::MailSender;

pub(crate) const SCHEDULE: Periodic = Periodic::every(Duration::from_secs(1)).delayed();

/// Sends the probes that are due. If no delivery lacks a receipt, this waits for the next publish
/// instead, so that an idle mailbox does not read its state every second.
pub(crate) async fn probe_overdue_routes(sender: Arc<MailSender>) -> Result<()> {
    sender.wait_until_reading_receipts().await?;
    let routes = sender.deliveries.unreceipted_routes().await?;
    let is_idle = routes.is_empty();
    let probes = lock(&sender.probes).take_due(routes, now(), Instant::now());
    if is_idle {
        sender.wake_prober.notified().await;
    } else if !probes.is_empty() {
        send_probes(&sender, &probes).await?;
    }
    Ok(())
}

/// Publishes probes. Their replies arrive with the receipts.
async fn send_probes(sender: &MailSender, probes: &[DeliveryProbe]) -> Result<()> {
    let node = sender.mailbox.node();
    let mut frames = Vec::new();
    for probe in probes {
        let message = Message::new(node.name.clone(), None, Body::DeliveryProbe(probe.clone()));
        frames.push(node.messenger.frame(&message)?);
    }
    let outcomes = match node.messenger.bus().publish_each(&frames).await {
        Ok(outcomes) => outcomes,
        Err(error) => return node.messenger.unless_disconnected(error.into()).await,
    };
    for (probe, outcome) in probes.iter().zip(outcomes) {
        // An unrouted probe shows that the queue is gone, with all that it held.
        if outcome == PublishOutcome::Unrouted {
            requeue_lost(sender, &probe.route, probe.probe_id, &[]).await?;
        }
    }
    Ok(())
}
