//! Decides when each node is requested to resend its outbox, and whether the ledger is still
//! catching up with it. The caller passes the time in, and sends the requests.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use towpath_runtime::Backoff;
use towpath_runtime::time::Instant;
use towpath_wire::Name;
use towpath_wire::outbox::ResendRequest;

use super::Intake;

/// The delays after which a request that has brought nothing is repeated.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_secs(5), MAX_RETRY_DELAY);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// A request also acknowledges what the ledger has, so that the node can delete it. So one is sent
/// this often even when nothing is missing.
const ACKNOWLEDGE_INTERVAL: Duration = Duration::from_secs(600);
/// After an outage, the nodes have this long to connect and to announce their outboxes' heads.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(45);
/// The ledger stops waiting for a node that has resent nothing for this long. It is longer than
/// [`MAX_RETRY_DELAY`].
const STALL_TIMEOUT: Duration = Duration::from_secs(90);

/// The state of the resend requests to all nodes. It is kept in memory, and starts anew when the
/// queue is read again.
pub(crate) struct ResendTracker {
    /// Since when the ledger's queue has been read without a break.
    reading_since: Instant,
    /// When the monitor sent the last of its own messages that has been recorded.
    pub(crate) own_sent_at: DateTime<Utc>,
    nodes: HashMap<Name, NodeResendState>,
}

#[derive(Default)]
struct NodeResendState {
    has_sent_head: bool,
    /// While the ledger is behind: when that was found, when the offset last moved, or when the
    /// node last answered that it must join first.
    advanced_at: Option<Instant>,
    /// When the last request was sent, and how many before it had brought nothing.
    last_request: Option<(Instant, u32)>,
}

impl ResendTracker {
    pub(crate) fn new(own_sent_at: DateTime<Utc>, now: Instant) -> Self {
        Self {
            reading_since: now,
            own_sent_at,
            nodes: HashMap::new(),
        }
    }

    /// Takes note of an intake that has been committed, and returns the requests that are due.
    pub(crate) fn observe(&mut self, intake: &Intake, now: Instant) -> Vec<(Name, ResendRequest)> {
        self.own_sent_at = intake.own_sent_at.unwrap_or(self.own_sent_at);
        let mut requests = Vec::new();
        for (node, (before, after)) in &intake.offsets {
            let state = self.nodes.entry(node.clone()).or_default();
            state.has_sent_head |= intake.head_senders.contains(node);
            let has_advanced = !before.is_behind || before.last_by_epoch != after.last_by_epoch;
            // A node that publishes its backlog also moves the offset, and needs no request for
            // each step.
            let may_request_at_once =
                !before.is_behind || (has_advanced && intake.responders.contains(node));
            let is_alive = has_advanced || intake.waiting_to_join.contains(node);
            if !after.is_behind {
                state.advanced_at = None;
            } else if is_alive || state.advanced_at.is_none() {
                state.advanced_at = Some(now);
            }
            // This is `None` while no request is due.
            let unanswered = match state.last_request {
                Some((at, _)) if !after.is_behind => {
                    (now >= at + ACKNOWLEDGE_INTERVAL).then_some(0)
                }
                Some((at, unanswered)) if !may_request_at_once => {
                    let is_due = now >= at + RETRY_BACKOFF.delay_after(unanswered);
                    is_due.then_some(unanswered.saturating_add(1))
                }
                _ => Some(0),
            };
            if let Some(unanswered) = unanswered {
                state.last_request = Some((now, unanswered));
                requests.push((
                    node.clone(),
                    ResendRequest {
                        last_offsets: after.last_by_epoch.clone(),
                    },
                ));
            }
        }
        requests
    }

    /// Returns whether more of the node's past work is about to be recorded. The answer holds only
    /// for a node that has an outbox.
    pub(crate) fn is_catching_up(&self, node: &Name, now: Instant) -> bool {
        let state = self.nodes.get(node);
        let has_sent_head = state.is_some_and(|state| state.has_sent_head);
        let may_be_reconnecting = !has_sent_head && now < self.reading_since + RECONNECT_TIMEOUT;
        let advanced_at = state.and_then(|state| state.advanced_at);
        may_be_reconnecting || advanced_at.is_some_and(|at| now < at + STALL_TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::intake::offset::OutboxOffset;

    /// An intake in which the ledger stays behind with a node, which says that it must join first.
    fn answer_without_progress(node: &Name) -> Intake {
        let behind = OutboxOffset {
            is_behind: true,
            ..OutboxOffset::default()
        };
        Intake {
            messages: Vec::new(),
            statements: Vec::new(),
            offsets: [(node.clone(), (behind.clone(), behind))].into(),
            head_senders: [node.clone()].into(),
            responders: [node.clone()].into(),
            waiting_to_join: [node.clone()].into(),
            own_sent_at: None,
        }
    }

    #[test]
    fn a_request_that_brings_nothing_is_repeated_less_and_less_often() {
        let answer = answer_without_progress(&"n".parse().unwrap());
        let began = Instant::now();
        let mut resend = ResendTracker::new(DateTime::UNIX_EPOCH, began);
        let requested_at = (0..200).filter(|&second| {
            let now = began + Duration::from_secs(second);
            !resend.observe(&answer, now).is_empty()
        });
        assert_eq!(Vec::from_iter(requested_at), [0, 5, 15, 35, 75, 135, 195]);
    }

    #[test]
    fn a_node_that_must_join_first_is_waited_for_as_long_as_it_answers() {
        let node: Name = "n".parse().unwrap();
        let answer = answer_without_progress(&node);
        let began = Instant::now();
        let mut resend = ResendTracker::new(DateTime::UNIX_EPOCH, began);
        for minutes in 0..3 {
            resend.observe(&answer, began + minutes * MAX_RETRY_DELAY);
        }
        assert!(resend.is_catching_up(&node, began + 3 * MAX_RETRY_DELAY));
        assert!(!resend.is_catching_up(&node, began + 4 * MAX_RETRY_DELAY));
    }
}
