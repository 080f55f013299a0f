//! Decides which messages the ledger records, finds those that it has missed, and has them sent again.

pub(super) mod awaited;
pub(super) mod claims;
mod gaps;
mod offset;
mod offset_table;
pub(super) mod resend;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use towpath_wire::{Body, Message, Name};

use super::{
    db::{LedgerDb, Sql, row, sql},
    exceptions,
};
use gaps::{gap_cause, gap_statements};
use offset::{AcceptedMessages, ClockBounds, OutboxOffset};
use offset_table::load_offsets;

/// A message may be published this much later than it was made, without its sender's clock being wrong.
const MAX_PUBLISH_DELAY: TimeDelta = TimeDelta::seconds(30);

/// What the ledger makes of a group of messages from its queue.
pub(super) struct Intake {
    /// Those to record. `sent_at` is when each was committed or sent, by the monitor's clock.
    pub(super) messages: Vec<Message>,
    /// They must be committed with the records of the messages.
    pub(super) statements: Vec<Sql>,
    /// Of the nodes that have spoken of their outboxes: before the group, and after it.
    offsets: BTreeMap<Name, (OutboxOffset, OutboxOffset)>,
    /// The nodes from which a head has come.
    head_senders: BTreeSet<Name>,
    /// The nodes that have answered a request to send again.
    responders: BTreeSet<Name>,
    /// Those among them that have more, and cannot send it until they have joined.
    waiting_to_join: BTreeSet<Name>,
    /// When the monitor sent the last of its own messages in the group.
    own_sent_at: Option<DateTime<Utc>>,
}

/// Who reads the queue.
pub(super) struct IntakeContext<'a> {
    pub(super) monitor: &'a Name,
    /// When the ledger was made.
    pub(super) ledger_created_at: DateTime<Utc>,
    /// When the monitor sent the last of its own messages that it has read. What follows that in the queue is newer.
    pub(super) own_sent_at: DateTime<Utc>,
}

impl Intake {
    pub(super) async fn of(
        db: &LedgerDb,
        mut messages: Vec<Message>,
        context: IntakeContext<'_>,
    ) -> Result<Self> {
        // A node that has joined another monitor seals some of its messages for that, so their numbers do not help here.
        for message in &mut messages {
            message.outbox.take_if(|numbering| {
                numbering
                    .monitor
                    .as_ref()
                    .is_some_and(|own| own != context.monitor)
            });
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
        if intake
            .offsets
            .values()
            .any(|(before, after)| before.marks != after.marks)
        {
            intake.statements.extend(awaited::count_group(db));
        }
        let changed = intake
            .offsets
            .iter()
            .filter(|(_, (before, after))| before != after);
        let rows = changed.map(|(node, (_, offset))| {
            Ok(row![
                node,
                serde_json::to_string(&offset.marks)?,
                offset.at,
                i64::from(offset.is_behind)
            ])
        });
        intake
            .statements
            .extend(sql!("REPLACE INTO outbox_offsets").values(rows.collect::<Result<Vec<_>>>()?));
        Ok(intake)
    }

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
            // A program that sends receipts may leave the time out, and a clock may be ahead.
            let is_dated = message.sent_at > DateTime::UNIX_EPOCH;
            message.sent_at = if is_dated {
                message.sent_at.min(clock.now)
            } else {
                clock.now
            };
            return self.messages.push(message);
        };
        self.head_senders
            .extend(matches!(message.body, Body::OutboxHead(_)).then(|| node.clone()));
        self.responders
            .extend(matches!(message.body, Body::Resent(_)).then(|| node.clone()));
        if matches!(&message.body, Body::Resent(page) if page.more && page.messages.is_empty()) {
            self.waiting_to_join.insert(node.clone());
        }
        let mut accepted = AcceptedMessages::default();
        offset.accept(message, clock, &mut accepted);
        self.messages.extend(accepted.messages);
        self.statements.extend(
            accepted
                .reset_at
                .map(|at| exceptions::clear_after_state_loss(&node, at)),
        );
        self.statements.extend(
            accepted
                .gaps
                .iter()
                .flat_map(|gap| gap_statements(db, &node, gap, &gap_cause(gap), ledger_created_at)),
        );
    }
}

fn is_of_outbox(message: &Message) -> bool {
    message.outbox.is_some() || matches!(message.body, Body::OutboxHead(_) | Body::Resent(_))
}
