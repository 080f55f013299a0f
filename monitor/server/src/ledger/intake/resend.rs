//! When each node is asked to send its outbox again, and whether the ledger is still catching up with it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use towpath_wire::{Name, outbox::Resend};

use super::Intake;

/// A request that has brought nothing is repeated after the first of these, and then ever more slowly.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(60)];
/// A request also tells the node what it need keep no longer, so one is sent this often in any case.
const ACKNOWLEDGE_INTERVAL: Duration = Duration::from_secs(600);
/// After an outage, the nodes have this long to connect and to say how far they are.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(45);
/// A node that has sent nothing again for this long is not waited for. It outlasts the pause between two requests.
const STALL_TIMEOUT: Duration = Duration::from_secs(90);

pub(in crate::ledger) struct ResendTracker {
    /// Since when the ledger's queue has been read without a break.
    reading_since: Instant,
    /// When the monitor sent the last of its own messages that has been recorded.
    pub(in crate::ledger) own_sent_at: DateTime<Utc>,
    nodes: HashMap<Name, NodeResendState>,
}

#[derive(Default)]
struct NodeResendState {
    has_sent_head: bool,
    /// While the ledger is behind: when it was found to be, last came further, or was told that the node must join first.
    advanced_at: Option<Instant>,
    /// When it was last asked, and how long the answer may take.
    last_request: Option<(Instant, Duration)>,
}

impl ResendTracker {
    pub(in crate::ledger) fn new(own_sent_at: DateTime<Utc>, now: Instant) -> Self {
        Self {
            reading_since: now,
            own_sent_at,
            nodes: HashMap::new(),
        }
    }

    /// Notes an intake that is committed, and returns the requests that are due.
    pub(in crate::ledger) fn observe(
        &mut self,
        intake: &Intake,
        now: Instant,
    ) -> Vec<(Name, Resend)> {
        self.own_sent_at = intake.own_sent_at.unwrap_or(self.own_sent_at);
        let mut requests = Vec::new();
        for (node, (before, after)) in &intake.offsets {
            let state = self.nodes.entry(node.clone()).or_default();
            state.has_sent_head |= intake.head_senders.contains(node);
            let is_new_information = !before.is_behind || before.marks != after.marks;
            // A backlog that is being published moves the marks too, and needs no request for each step.
            let may_request_at_once =
                !before.is_behind || (is_new_information && intake.responders.contains(node));
            let is_alive = is_new_information || intake.waiting_to_join.contains(node);
            state.advanced_at = after
                .is_behind
                .then(|| state.advanced_at.filter(|_| !is_alive).unwrap_or(now));
            let wait = match state.last_request {
                Some((at, _)) if !after.is_behind => {
                    (now >= at + ACKNOWLEDGE_INTERVAL).then_some(RETRY_DELAYS[0])
                }
                Some((at, wait)) if !may_request_at_once => {
                    (now >= at + wait).then_some(RETRY_DELAYS[1].min(wait * 2))
                }
                _ => Some(RETRY_DELAYS[0]),
            };
            if let Some(wait) = wait {
                state.last_request = Some((now, wait));
                requests.push((
                    node.clone(),
                    Resend {
                        has: after.marks.clone(),
                    },
                ));
            }
        }
        requests
    }

    /// For a node that has an outbox: whether more of what it has done is about to be recorded.
    pub(in crate::ledger) fn is_catching_up(&self, node: &Name, now: Instant) -> bool {
        let state = self.nodes.get(node);
        let lacks_head = !state.is_some_and(|state| state.has_sent_head);
        (lacks_head && now < self.reading_since + RECONNECT_TIMEOUT)
            || state
                .and_then(|state| state.advanced_at)
                .is_some_and(|at| now < at + STALL_TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::OutboxOffset, *};

    #[test]
    fn a_node_that_must_join_first_is_waited_for_as_long_as_it_answers() {
        let node: Name = "n".parse().unwrap();
        let behind = OutboxOffset {
            is_behind: true,
            ..OutboxOffset::default()
        };
        let answer = Intake {
            messages: Vec::new(),
            statements: Vec::new(),
            offsets: [(node.clone(), (behind.clone(), behind))].into(),
            head_senders: [node.clone()].into(),
            responders: [node.clone()].into(),
            waiting_to_join: [node.clone()].into(),
            own_sent_at: None,
        };
        let began = Instant::now();
        let mut resend = ResendTracker::new(DateTime::UNIX_EPOCH, began);
        for minutes in 0..3 {
            resend.observe(&answer, began + minutes * RETRY_DELAYS[1]);
        }
        assert!(resend.is_catching_up(&node, began + 3 * RETRY_DELAYS[1]));
        assert!(!resend.is_catching_up(&node, began + 4 * RETRY_DELAYS[1]));
    }
}
