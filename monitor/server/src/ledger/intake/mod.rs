//! Decides which messages the ledger records, finds those that it has missed, and has them sent again.

mod awaited;
mod catch_up;
mod claims;
mod offset;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use chrono::{TimeDelta, Utc, serde::ts_milliseconds};
use serde::Deserialize;
use towpath_wire::{Body, Cause, Message, Name, cause, outbox::KEPT_FOR};

use super::{
    Time,
    db::{Db, Sql, row, sql},
    exceptions::{self, Fault},
};
pub(super) use catch_up::CatchUp;
pub(super) use claims::without_false_claims;
use offset::{Clock, Gap, Offset, Taken};

/// A message may be published this much later than it was made, without its sender's clock being wrong.
const PUBLISHING: TimeDelta = TimeDelta::seconds(30);

/// What the ledger makes of a group of messages from its queue.
pub(super) struct Intake {
    /// Those to record. `sent_at` is when each was committed or sent, by the monitor's clock.
    pub(super) messages: Vec<Message>,
    /// They must be committed with the records of the messages.
    pub(super) statements: Vec<Sql>,
    /// Of the nodes that have spoken of their outboxes: before the group, and after it.
    offsets: BTreeMap<Name, (Offset, Offset)>,
    /// The nodes from which a head has come.
    heads: BTreeSet<Name>,
    /// The nodes that have answered a request to send again.
    answers: BTreeSet<Name>,
    /// Those among them that have more, and cannot send it until they have joined.
    waiting_to_join: BTreeSet<Name>,
    /// When the monitor sent the last of its own messages in the group.
    own_sent_at: Option<Time>,
}

/// Who reads the queue.
pub(super) struct Reader<'a> {
    pub(super) monitor: &'a Name,
    /// When the ledger was made.
    pub(super) begun: Time,
    /// When the monitor sent the last of its own messages that it has read. What follows that in the queue is newer.
    pub(super) own_sent_at: Time,
}

impl Intake {
    pub(super) async fn of(
        db: &Db,
        mut messages: Vec<Message>,
        reader: Reader<'_>,
    ) -> Result<Self> {
        // A node that has joined another monitor seals some of its messages for that, so their numbers do not help here.
        for message in &mut messages {
            message.outbox.take_if(|numbering| {
                numbering
                    .monitor
                    .as_ref()
                    .is_some_and(|own| own != reader.monitor)
            });
        }
        let nodes = messages
            .iter()
            .filter(|message| is_of_outbox(message))
            .map(|message| &message.source);
        let offsets = load(db, nodes.collect()).await?;
        let mut intake = Self {
            messages: Vec::new(),
            statements: Vec::new(),
            offsets: offsets
                .into_iter()
                .map(|(node, offset)| (node, (offset.clone(), offset)))
                .collect(),
            heads: BTreeSet::new(),
            answers: BTreeSet::new(),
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
            let earliest = intake.own_sent_at.unwrap_or(reader.own_sent_at) - PUBLISHING;
            if message.source == *reader.monitor {
                intake.own_sent_at = Some(message.sent_at);
            }
            intake.take(db, message, Clock { earliest, now }, reader.begun);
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

    fn take(&mut self, db: &Db, mut message: Message, clock: Clock, begun: Time) {
        let node = message.source.clone();
        let Some((_, offset)) = self
            .offsets
            .get_mut(&node)
            .filter(|_| is_of_outbox(&message))
        else {
            // A program that sends receipts may leave the time out, and a clock may be ahead.
            let is_dated = message.sent_at > Time::UNIX_EPOCH;
            message.sent_at = if is_dated {
                message.sent_at.min(clock.now)
            } else {
                clock.now
            };
            return self.messages.push(message);
        };
        self.heads
            .extend(matches!(message.body, Body::OutboxHead(_)).then(|| node.clone()));
        self.answers
            .extend(matches!(message.body, Body::Resent(_)).then(|| node.clone()));
        if matches!(&message.body, Body::Resent(page) if page.more && page.messages.is_empty()) {
            self.waiting_to_join.insert(node.clone());
        }
        let mut taken = Taken::default();
        offset.take(message, clock, &mut taken);
        self.messages.extend(taken.messages);
        self.statements
            .extend(taken.reset_at.map(|at| exceptions::clear_lost(&node, at)));
        self.statements.extend(
            taken
                .gaps
                .iter()
                .flat_map(|gap| note_gap(db, &node, gap, &cause_of(gap), begun)),
        );
    }
}

fn is_of_outbox(message: &Message) -> bool {
    message.outbox.is_some() || matches!(message.body, Body::OutboxHead(_) | Body::Resent(_))
}

/// A node of which nothing is known has an offset before its first message.
async fn load(db: &Db, nodes: BTreeSet<&Name>) -> Result<BTreeMap<Name, Offset>> {
    #[derive(Deserialize)]
    struct Stored {
        node: Name,
        marks: String,
        #[serde(with = "ts_milliseconds")]
        at: Time,
        is_behind: i64,
    }
    let mut offsets =
        BTreeMap::from_iter(nodes.iter().map(|&node| (node.clone(), Offset::default())));
    if !nodes.is_empty() {
        let query = sql!("SELECT * FROM outbox_offsets WHERE node IN").then([Sql::list(nodes)]);
        for Stored {
            node,
            marks,
            at,
            is_behind,
        } in db.rows(query).await?
        {
            offsets.insert(
                node,
                Offset {
                    marks: serde_json::from_str(&marks)?,
                    at,
                    is_behind: is_behind != 0,
                },
            );
        }
    }
    Ok(offsets)
}

fn cause_of(gap: &Gap) -> Cause {
    match gap.dropped {
        Some(_) => cause!(
            "outbox-dropped",
            "The node dropped these messages from its outbox before the monitor had them."
        ),
        None => cause!(
            "state-lost",
            "The node's state was lost or restored. What it did in this time may be missing."
        ),
    }
}

fn note_gap(db: &Db, node: &Name, gap: &Gap, cause: &Cause, begun: Time) -> Vec<Sql> {
    let at = match gap.dropped {
        _ if gap.from != Time::UNIX_EPOCH => gap.from,
        // A new ledger is not owed the messages that a node had dropped in the usual way before it was made.
        Some(_) if gap.until <= begun => return Vec::new(),
        Some(_) => begun,
        // A new ledger has the past that the other nodes have kept, and a lost state leaves a hole in that.
        None => gap.until.min(begun - KEPT_FOR),
    };
    let subject = gap
        .dropped
        .map(|count| count.to_string())
        .unwrap_or_default();
    let fault = Fault {
        kind: "gap",
        node: node.as_str(),
        share: "",
        subscription: "",
        item: None,
        at,
    };
    // A restored node tells of its gap, and the ledger may find the same one.
    let id = super::id(&[&"gap", node, &gap.until]);
    exceptions::note(db, &id, &fault, &subject, cause, "lost", Some(gap.until))
}
