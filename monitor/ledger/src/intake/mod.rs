//! Decides which messages from its queue the ledger records, and finds those that it has missed.
//!
//! Each node numbers the messages of its outbox. The ledger keeps an offset for each node, and
//! commits it together with the records. So each message counts once, even after the ledger is
//! restored.
//!
//! - `offset` has the rules for one node, `offset_table` stores the offsets, and `gaps` records
//!   what is lost for good.
//! - `resend` decides when to request missing messages, and `awaited` covers the nodes that are
//!   stopped.
//! - `claims` drops what a node says of things that are not its own.

pub(super) mod awaited;
pub(super) mod claims;
mod gaps;
mod offset;
mod offset_table;
pub(super) mod resend;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use gaps::{gap_cause, gap_statements};
use offset::{AcceptedMessages, ClockBounds, OutboxOffset};
use offset_table::load_offsets;
use towpath_wire::{Body, Message, Name};

use super::db::{LedgerDb, Sql};
use super::exceptions;

/// A message may be published this long after it was made, without its sender's clock being wrong.
const MAX_PUBLISH_DELAY: TimeDelta = TimeDelta::seconds(30);

/// What the ledger makes of a group of messages from its queue.
pub(super) struct Intake {
    /// The messages to record. Each `sent_at` is when the message was committed or sent, by the
    /// monitor's clock.
    pub(super) messages: Vec<Message>,
    /// The new offsets and gaps. They must be committed in the same transaction as the records of
    /// the messages.
    pub(super) statements: Vec<Sql>,
    /// The offset before and after the group, for each node that sent something about its outbox.
    offsets: BTreeMap<Name, (OutboxOffset, OutboxOffset)>,
    /// The nodes that have announced the head of their outbox.
    head_senders: BTreeSet<Name>,
    /// The nodes that have answered a resend request.
    responders: BTreeSet<Name>,
    /// The responders that have more messages, and cannot send them until they have joined.
    waiting_to_join: BTreeSet<Name>,
    /// When the monitor sent the last of its own messages in the group.
    own_sent_at: Option<DateTime<Utc>>,
}

/// What the intake needs to know of the monitor that reads the queue.
pub(super) struct IntakeContext<'a> {
    pub(super) monitor: &'a Name,
    /// When the ledger was made.
    pub(super) ledger_created_at: DateTime<Utc>,
    /// When the monitor sent the last of its own messages that it has read. Whatever follows that
    /// message in the queue was published later.
    pub(super) own_sent_at: DateTime<Utc>,
}

impl Intake {
    /// Sorts a group of messages, in the order of the queue. It reads the offsets, and writes
    /// nothing.
    pub(super) async fn of(
        db: &LedgerDb,
        mut messages: Vec<Message>,
        context: IntakeContext<'_>,
    ) -> Result<Self> {
        // A node that has joined another monitor seals some of its messages for that monitor. So
        // its numbers have gaps here, and are ignored.
        for message in &mut messages {
            let joined = message
                .outbox
                .as_ref()
                .and_then(|numbering| numbering.monitor.as_ref());
            if joined.is_some_and(|joined| joined != context.monitor) {
                message.outbox = None;
            }
        }
        let nodes = messages
            .iter()
            .filter(|message| is_of_outbox(message))
            .map(|message| &message.source);
        let offsets = load_offsets(db, nodes.collect()).await?;
        let mut intake = Self {
            messages: Vec::new(),
            statements: Vec::new(),
            offsets: offsets
                .into_iter()
                .map(|(node, offset)| (node, (offset.clone(), offset)))
                .collect(),
            head_senders: BTreeSet::new(),
            responders: BTreeSet::new(),
            waiting_to_join: BTreeSet::new(),
            own_sent_at: None,
        };
        let now = Utc::now();
        for message in messages {
            if matches!(&message.body, Body::Health(health) if !health.has_outbox) {
                intake
                    .statements
                    .push(awaited::release_without_outbox(&message.source));
            }
            let earliest = intake.own_sent_at.unwrap_or(context.own_sent_at) - MAX_PUBLISH_DELAY;
            if message.source == *context.monitor {
                intake.own_sent_at = Some(message.sent_at);
            }
            intake.accept(
                db,
                message,
                ClockBounds { earliest, now },
                context.ledger_created_at,
            );
        }
        intake.push_offset_statements(db)?;
        Ok(intake)
    }

    /// Adds the statements that store the changed offsets, and that count the group if it has
    /// moved any.
    fn push_offset_statements(&mut self, db: &LedgerDb) -> Result<()> {
        let has_moved = self
            .offsets
            .values()
            .any(|(before, after)| before.last_by_epoch != after.last_by_epoch);
        if has_moved {
            self.statements.extend(awaited::count_group(db));
        }
        let changed = self
            .offsets
            .iter()
            .filter(|(_, (before, after))| before != after)
            .map(|(node, (_, after))| (node, after));
        self.statements
            .extend(offset_table::offset_statements(changed)?);
        Ok(())
    }

    /// Passes one message to its node's offset, and keeps what comes of that. A message that is not
    /// from an outbox is always recorded.
    fn accept(
        &mut self,
        db: &LedgerDb,
        mut message: Message,
        clock: ClockBounds,
        ledger_created_at: DateTime<Utc>,
    ) {
        let node = message.source.clone();
        let Some((_, offset)) = self
            .offsets
            .get_mut(&node)
            .filter(|_| is_of_outbox(&message))
        else {
            // Another program that sends receipts may leave the time out, and its clock may be
            // ahead.
            let is_dated = message.sent_at > DateTime::UNIX_EPOCH;
            message.sent_at = if is_dated {
                message.sent_at.min(clock.now)
            } else {
                clock.now
            };
            self.messages.push(message);
            return;
        };
        match &message.body {
            Body::OutboxHead(_) => {
                self.head_senders.insert(node.clone());
            }
            Body::ResendResponse(page) => {
                self.responders.insert(node.clone());
                if page.has_more && page.messages.is_empty() {
                    self.waiting_to_join.insert(node.clone());
                }
            }
            _ => {}
        }

        let mut accepted = AcceptedMessages::default();
        offset.accept(message, clock, &mut accepted);
        self.messages.extend(accepted.messages);
        if let Some(reset_at) = accepted.reset_at {
            self.statements
                .push(exceptions::clear_after_state_loss(&node, reset_at));
        }
        for gap in &accepted.gaps {
            let cause = gap_cause(gap);
            let statements = gap_statements(db, &node, gap, &cause, ledger_created_at);
            self.statements.extend(statements);
        }
    }
}

/// Returns whether the message is numbered, or says something about its sender's outbox.
fn is_of_outbox(message: &Message) -> bool {
    message.outbox.is_some()
        || matches!(message.body, Body::OutboxHead(_) | Body::ResendResponse(_))
}
