//! The task that publishes waiting deliveries, a round at a time on each route.
//!
//! A route whose queue is full or missing backs off, and holds up no other route.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use towpath_runtime::time::{Instant, timeout_at};
use towpath_runtime::{Backoff, lock};
use towpath_store::now;
use towpath_wire::mail::MailRoute;

use super::route_round::{self, RouteProgress};
use crate::outgoing::route_backoff::RouteBackoff;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery_table::WaitingRoute;

const MAX_CONCURRENT_ROUTES: usize = 8;
/// The shortest and the longest wait before a blocked route is tried again.
const RETRY_DELAYS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
/// An idle publisher reads the state this often, even if nothing wakes it.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn run(sender: Arc<MailSender>) -> Result<()> {
    let mut publisher = MailPublisher {
        sender: &sender,
        blocked: HashMap::new(),
        publish_offset: 0,
    };
    loop {
        sender.wait_until_reading_receipts().await?;
        // Letters that are being recorded right now may have to go before those that wait.
        drop(sender.intake_lock.read().await);
        let routes = publisher.ready_routes().await?;
        if routes.is_empty() {
            publisher.wait_for_work().await;
        }
        for urgent in [true, false] {
            publisher.publish_on(&routes, urgent).await?;
        }
    }
}

struct MailPublisher<'a> {
    sender: &'a MailSender,
    /// The routes on which the broker refused the last round.
    blocked: HashMap<MailRoute, RouteBackoff>,
    /// The offset of the latest round. It follows the clock, so it also rises across a restart.
    publish_offset: i64,
}

impl MailPublisher<'_> {
    /// Lists the routes that have waiting deliveries and are not backing off, the most pressing
    /// first. A blocked route with nothing left to publish is forgotten.
    async fn ready_routes(&mut self) -> Result<Vec<WaitingRoute>> {
        let mut routes = self.sender.deliveries.waiting_routes().await?;
        self.blocked
            .retain(|blocked, _| routes.iter().any(|waiting| waiting.route == *blocked));
        lock(&self.sender.blocked_routes)
            .retain(|(address, _), _| self.blocked.keys().any(|route| route.address == *address));
        routes.retain(|waiting| {
            let backoff = self.blocked.get(&waiting.route);
            backoff.is_none_or(|backoff| backoff.next_attempt <= Instant::now())
        });
        Ok(routes)
    }

    /// Waits for new deliveries, or until a blocked route may be tried again.
    async fn wait_for_work(&self) {
        let retries = self.blocked.values().map(|backoff| backoff.next_attempt);
        let until = retries.min().unwrap_or(Instant::now() + IDLE_POLL_INTERVAL);
        let _ = timeout_at(until, self.sender.wake_publisher.notified()).await;
    }

    /// Publishes one round on each of the first few urgent routes, or of the normal ones.
    async fn publish_on(&mut self, routes: &[WaitingRoute], urgent: bool) -> Result<()> {
        self.publish_offset = now().max(self.publish_offset + 1);
        let matching = routes
            .iter()
            .filter(|waiting| waiting.route.urgent == urgent);
        let chosen = Vec::from_iter(matching.take(MAX_CONCURRENT_ROUTES));
        let rounds = chosen.iter().map(|waiting| {
            let was_blocked = self.blocked.contains_key(&waiting.route);
            route_round::publish(self.sender, waiting, was_blocked, self.publish_offset)
        });
        let results = join_all(rounds).await;
        for (WaitingRoute { route, .. }, result) in chosen.into_iter().zip(results) {
            match result {
                Ok(RouteProgress::Flowing) => {
                    self.blocked.remove(route);
                }
                Ok(RouteProgress::Blocked) => {
                    let earlier = self.blocked.get(route);
                    let backoff =
                        RouteBackoff::after_attempt(earlier, &RETRY_DELAYS, Instant::now());
                    self.blocked.insert(route.clone(), backoff);
                }
                Err(error) => {
                    let node = self.sender.mailbox.node();
                    node.messenger.unless_disconnected(error).await?;
                }
            }
        }
        Ok(())
    }
}
