//! Publishes one round of deliveries on one route, and records what the broker did with them.

use anyhow::Result;
use towpath_bus::PublishOutcome;
use towpath_messaging::DirectoryView;
use towpath_runtime::{blocking, crash, lock};
use towpath_store::{Batch, now};
use towpath_wire::mail::{LetterStage, MailRoute};
use towpath_wire::{Address, Cause, cause};

use super::packing::PublishRound;
use super::unknown_address;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery_table::{DeliveryTable, WaitingRoute};
use crate::outgoing::trails;
use crate::retention::SENDER_RETENTION;

/// Whether a route's next round may follow at once.
pub(super) enum RouteProgress {
    Flowing,
    /// The route's queue is full or missing, so the publisher should back off.
    Blocked,
}

/// Publishes the route's first waiting deliveries under `publish_offset`. If the route
/// `was_blocked`, only one message is sent, which is enough to see whether there is room again.
pub(super) async fn publish(
    sender: &MailSender,
    waiting: &WaitingRoute,
    was_blocked: bool,
    publish_offset: i64,
) -> Result<RouteProgress> {
    let mailbox = &sender.mailbox;
    let route = &waiting.route;
    let mut round = PublishRound::load(sender, route).await?;
    let view = mailbox.node().trust.view();
    if let Some(why) = disabled_recipient(&view, &route.address) {
        round.fail_all(&why);
    }

    let max_frames = if was_blocked { 1 } else { usize::MAX };
    let packing = {
        let mailbox = mailbox.clone();
        let route = route.clone();
        blocking(move || {
            let packed = round.pack(&mailbox, &route, max_frames)?;
            anyhow::Ok((round, packed))
        })
    };
    let (mut round, packed) = packing.await?;
    let frames = Vec::from_iter(packed.iter().map(|packed| packed.frame.clone()));
    let outcomes = mailbox.node().messenger.bus().publish_each(&frames).await?;
    crash::point("letters-posted");

    // Whatever follows a refused message is published again, so that the order holds.
    let accepted = outcomes
        .iter()
        .take_while(|outcome| **outcome == PublishOutcome::Accepted)
        .count();
    for frame in &packed[..accepted] {
        round.mark_published(frame, publish_offset);
    }
    let outcome = outcomes
        .get(accepted)
        .copied()
        .unwrap_or(PublishOutcome::Accepted);
    let mut batch = Batch::default();
    if accepted > 0 {
        batch.push(sender.deliveries.mark_queue_seen(&route.address, now()));
    }

    // A broker that has lost its data has no queue for a mailbox until that mailbox runs again. So
    // a missing queue fails a letter only if there is no other sign that the address exists.
    let is_known_address = accepted > 0
        || view.owner(&route.address).is_some()
        || waiting.queue_seen_at > now() - SENDER_RETENTION
        || mailbox.service.is_local(&route.address);
    update_route_problem(sender, route, outcome, is_known_address);
    if outcome == PublishOutcome::Unrouted && !is_known_address {
        let config = &mailbox.config;
        round.change_each(|delivery, letter| {
            unknown_address::redirect_or_fail(delivery, letter, config, now())
        });
        batch.push(sender.deliveries.add_addresses(config.gateway.iter()));
    }

    let has_left_route = commit_changes(sender, route, round, batch).await?;
    Ok(if has_left_route || outcome == PublishOutcome::Accepted {
        RouteProgress::Flowing
    } else {
        RouteProgress::Blocked
    })
}

/// Commits the round's changed deliveries with `batch`, if there are any. Returns whether one of
/// them has left the route, by failing or by going to a gateway.
async fn commit_changes(
    sender: &MailSender,
    route: &MailRoute,
    mut round: PublishRound,
    mut batch: Batch,
) -> Result<bool> {
    let changed = round.take_changed();
    if changed.is_empty() {
        return Ok(false);
    }
    let mailbox = &sender.mailbox;
    batch.push(DeliveryTable::update_if_in_stage(
        LetterStage::Waiting,
        &changed,
    ));
    let in_new_stage = changed
        .iter()
        .filter(|delivery| delivery.stage != LetterStage::Waiting);
    trails::report(&mut batch, mailbox.address(), round.letters(), in_new_stage);
    mailbox.store().commit(batch).await?;
    sender.wake_archiver.notify_one();
    sender.wake_prober.notify_one();
    Ok(changed
        .iter()
        .any(|delivery| delivery.stage == LetterStage::Failed || delivery.address != route.address))
}

/// Explains why nothing may be sent to the address, if its node is no longer an active member.
fn disabled_recipient(view: &DirectoryView, address: &Address) -> Option<Cause> {
    let owner = view.owner(address)?;
    if view.directory.active_member(owner).is_some() {
        return None;
    }
    Some(cause!(
        "recipient-disabled",
        "{address} is a mailbox of {owner}, which is disabled or removed; ask an admin of the monitor",
        address,
        owner
    ))
}

/// Sets or clears the line in the status that says why the route's letters wait.
fn update_route_problem(
    sender: &MailSender,
    route: &MailRoute,
    outcome: PublishOutcome,
    is_known_address: bool,
) {
    let key = (route.address.clone(), route.urgent);
    let what = match outcome {
        PublishOutcome::Refused => cause!("queue-is-full", "is full"),
        PublishOutcome::Unrouted if is_known_address => {
            cause!("queue-is-gone", "is gone from the broker")
        }
        PublishOutcome::Unrouted | PublishOutcome::Accepted => {
            lock(&sender.blocked_routes).remove(&key);
            return;
        }
    };
    let problem = cause!(
        "letters-wait",
        "the queue of {address} {what}, so its letters wait here; check that {address} is running",
        address = route.address,
        what
    );
    lock(&sender.blocked_routes).insert(key, problem);
}
