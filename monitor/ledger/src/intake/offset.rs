//! How far the ledger has recorded one node's outbox, and how each message changes that. This file
//! touches no database.
//!
//! The ledger accepts a node's numbered messages in their order, and each once. A message that does
//! not follow the last one is dropped. The offset is then marked as behind, and the node is
//! requested to resend everything after it.

use chrono::{DateTime, TimeDelta, Utc};
use towpath_wire::outbox::{OutboxHeader, OutboxStart, ResendResponse};
use towpath_wire::{Body, Message, StreamOffset};

/// An offset remembers this many epochs, each of which is one run of the node. A node that is
/// restored from an older backup has its whole outbox recorded again.
const MAX_EPOCHS: usize = 1000;

/// A message that is published this long after its commit is part of a backlog. The ledger counts
/// as behind until a head shows that the backlog has ended.
const BACKLOG_AGE: TimeDelta = TimeDelta::seconds(10);

/// How far the ledger has recorded one node's outbox.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct OutboxOffset {
    /// The offset of the last recorded message in each epoch, newest epoch first.
    pub(super) last_by_epoch: Vec<StreamOffset>,
    /// The ledger has all that the node committed up to this time.
    pub(super) at: DateTime<Utc>,
    /// Whether the node has more messages, which came out of order or are yet to be published.
    pub(super) is_behind: bool,
}

/// What one message from the queue adds to the ledger. An answer to a resend request may hold many
/// messages.
#[derive(Default)]
pub(super) struct AcceptedMessages {
    /// The messages to record. Each has the time of its commit as `sent_at`.
    pub(super) messages: Vec<Message>,
    pub(super) gaps: Vec<LedgerGap>,
    /// When the node began again without its state, if it did.
    pub(super) reset_at: Option<DateTime<Utc>>,
}

/// A period of which the ledger lacks some of a node's messages for good.
#[derive(Debug, PartialEq)]
pub(super) struct LedgerGap {
    pub(super) from: DateTime<Utc>,
    pub(super) until: DateTime<Utc>,
    /// How many messages the node dropped from its outbox, or were unreadable. It is `None` if the
    /// node's state was lost or restored.
    pub(super) dropped: Option<u64>,
}

/// The period, by the monitor's clock, in which a message must have been published.
#[derive(Clone, Copy)]
pub(super) struct ClockBounds {
    /// The message was published no earlier than this.
    pub(super) earliest: DateTime<Utc>,
    pub(super) now: DateTime<Utc>,
}

impl ClockBounds {
    /// Returns what must be added to the times in a message to bring them within the bounds. It is
    /// zero unless the sender's clock is clearly wrong.
    fn correction(self, sent_at: DateTime<Utc>) -> TimeDelta {
        sent_at.max(self.earliest).min(self.now) - sent_at
    }
}

impl OutboxOffset {
    /// Applies a numbered message, a head or an answer to a resend request. What must be recorded
    /// is added to `accepted`.
    pub(super) fn accept(
        &mut self,
        message: Message,
        clock: ClockBounds,
        accepted: &mut AcceptedMessages,
    ) {
        let correction = clock.correction(message.sent_at);
        match (&message.body, &message.outbox) {
            (Body::OutboxHead(head), _) if self.last_by_epoch.first() == Some(head) => {
                self.at = message.sent_at + correction;
                self.is_behind = false;
            }
            (Body::OutboxHead(head), _) => self.is_behind |= !self.has(head),
            (Body::ResendResponse(resent), _)
                if resent.after.as_ref() == self.last_by_epoch.first() =>
            {
                self.accept_resent(resent, &message, correction, clock, accepted)
            }
            (_, Some(numbering))
                if numbering.previous_offset().as_ref() == self.last_by_epoch.first() =>
            {
                self.is_behind |= message.sent_at - numbering.committed_at > BACKLOG_AGE;
                self.record(message, correction, clock, accepted)
            }
            (_, Some(numbering)) => self.is_behind |= !self.has(&numbering.offset),
            _ => {}
        }
    }

    /// Returns whether the message at this offset has been recorded.
    fn has(&self, mark: &StreamOffset) -> bool {
        self.last_by_epoch
            .iter()
            .any(|last| last.epoch == mark.epoch && last.seq >= mark.seq)
    }

    /// Accepts an answer that begins exactly at this offset. Messages that the node has dropped, or
    /// that cannot be read, become a gap.
    fn accept_resent(
        &mut self,
        resent: &ResendResponse,
        envelope: &Message,
        correction: TimeDelta,
        clock: ClockBounds,
        accepted: &mut AcceptedMessages,
    ) {
        if let Some(gap) = &resent.gap {
            let until = (gap.until + correction).min(clock.now);
            accepted.gaps.push(LedgerGap {
                from: self.at.min(until),
                until,
                dropped: gap.dropped,
            });
        }
        let from = self.at;
        let mut unread = resent
            .unreadable
            .saturating_add(resent.messages.len() as u64);
        for message in resent.valid_messages(&envelope.source) {
            unread -= 1;
            self.record(message, correction, clock, accepted);
        }
        if unread > 0 {
            let until = envelope.sent_at + correction;
            accepted.gaps.push(LedgerGap {
                from: from.min(until),
                until,
                dropped: Some(unread),
            });
        }
        self.advance(resent.end_offset.clone());
        self.is_behind = resent.has_more;
    }

    /// Accepts the message that follows this offset, and notes any loss of state that it shows.
    fn record(
        &mut self,
        mut message: Message,
        correction: TimeDelta,
        clock: ClockBounds,
        accepted: &mut AcceptedMessages,
    ) {
        let Some(OutboxHeader {
            offset: mark,
            previous_epoch: after,
            committed_at,
            ..
        }) = message.outbox.clone()
        else {
            return;
        };
        let committed_at = (committed_at + correction).min(clock.now);
        if after.is_none() && !self.last_by_epoch.is_empty() {
            accepted.reset_at = Some(committed_at);
        }
        if let Body::OutboxStart(OutboxStart {
            restored_from,
            follows_loss,
        }) = message.body
            && (restored_from.is_some() || follows_loss)
        {
            let copied_at = restored_from.map(|at| at + correction).unwrap_or_default();
            let from = self.at.max(copied_at).min(committed_at);
            accepted.gaps.push(LedgerGap {
                from,
                until: committed_at,
                dropped: None,
            });
        }
        // The node's clock may have been set back, but its messages are in the order of their
        // commits. So their times never go back.
        self.at = self.at.max(committed_at).min(clock.now);
        message.sent_at = self.at;
        self.advance(mark);
        accepted.messages.push(message);
    }

    /// Moves the offset, and makes its epoch the newest.
    fn advance(&mut self, mark: StreamOffset) {
        match self.last_by_epoch.first_mut() {
            Some(last) if last.epoch == mark.epoch => *last = mark,
            _ => {
                self.last_by_epoch.retain(|other| other.epoch != mark.epoch);
                self.last_by_epoch.insert(0, mark);
                self.last_by_epoch.truncate(MAX_EPOCHS);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::outbox;

    use super::*;

    fn at(second: i64) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::seconds(second)
    }

    fn mark(epoch: &str, seq: u64) -> StreamOffset {
        StreamOffset {
            epoch: epoch.parse().unwrap(),
            seq,
        }
    }

    fn message(body: Body) -> Message {
        let mut message = Message::new("n".parse().unwrap(), None, body);
        message.sent_at = at(100);
        message
    }

    /// Makes a numbered message that was committed at the second `seq`.
    fn numbered(after: Option<&str>, epoch: &str, seq: u64) -> Message {
        let mut message = message(Body::OutboxStart(OutboxStart::default()));
        message.sent_at = at(seq as i64);
        let after = after.map(|epoch| epoch.parse().unwrap());
        message.outbox = Some(OutboxHeader {
            offset: mark(epoch, seq),
            previous_epoch: after,
            committed_at: at(seq as i64),
            monitor: None,
        });
        message
    }

    /// Returns the times in seconds of the messages that are recorded, and the gaps.
    fn accept(
        offset: &mut OutboxOffset,
        message: Message,
        earliest: i64,
    ) -> (Vec<i64>, Vec<LedgerGap>) {
        let mut accepted = AcceptedMessages::default();
        offset.accept(
            message,
            ClockBounds {
                earliest: at(earliest),
                now: at(2000),
            },
            &mut accepted,
        );
        (
            accepted
                .messages
                .iter()
                .map(|message| message.sent_at.timestamp())
                .collect(),
            accepted.gaps,
        )
    }

    #[test]
    fn each_message_is_recorded_once_and_in_order() {
        let resent = |gap| {
            let messages = [numbered(Some("b"), "b", 3), numbered(Some("b"), "b", 4)];
            let messages = messages
                .map(|message| serde_json::to_value(message).unwrap())
                .into();
            message(Body::ResendResponse(ResendResponse {
                after: Some(mark("b", 2)),
                gap,
                messages,
                unreadable: 0,
                end_offset: mark("b", 4),
                has_more: false,
            }))
        };
        let steps = [
            ("the first", numbered(None, "a", 1), vec![1], false),
            ("the same again", numbered(None, "a", 1), vec![], false),
            (
                "after a restart",
                numbered(Some("a"), "b", 2),
                vec![2],
                false,
            ),
            ("one is missing", numbered(Some("b"), "b", 4), vec![], true),
            ("it is sent again", resent(None), vec![3, 4], false),
            ("and once more", resent(None), vec![], false),
            (
                "an old head",
                message(Body::OutboxHead(mark("a", 1))),
                vec![],
                false,
            ),
            (
                "the same number after a restore",
                numbered(Some("a"), "c", 2),
                vec![],
                true,
            ),
        ];
        let mut offset = OutboxOffset::default();
        for (step, message, recorded, is_behind) in steps {
            assert_eq!(
                (accept(&mut offset, message, 0).0, offset.is_behind),
                (recorded, is_behind),
                "{step}"
            );
        }
        assert_eq!(offset.last_by_epoch, [mark("b", 4), mark("a", 1)]);

        let mut offset = OutboxOffset {
            last_by_epoch: vec![mark("b", 2)],
            at: at(1),
            is_behind: false,
        };
        accept(&mut offset, message(Body::OutboxHead(mark("b", 4))), 0);
        assert!(offset.is_behind);
        let (_, gaps) = accept(
            &mut offset,
            resent(Some(outbox::OutboxGap {
                dropped: Some(7),
                until: at(3),
            })),
            0,
        );
        assert_eq!(
            gaps,
            [LedgerGap {
                from: at(1),
                until: at(3),
                dropped: Some(7)
            }]
        );
    }

    #[test]
    fn a_slow_clock_is_corrected_and_the_age_of_a_message_kept() {
        let mut late = numbered(None, "a", 1);
        late.sent_at = at(100);
        let mut offset = OutboxOffset::default();
        assert_eq!(accept(&mut offset, late, 1100).0, [1001]);

        assert!(offset.is_behind, "more of the backlog may follow");
        accept(&mut offset, message(Body::OutboxHead(mark("a", 1))), 1100);
        assert!(!offset.is_behind);
    }

    #[test]
    fn messages_that_cannot_be_read_are_a_gap() {
        let messages = vec![
            serde_json::json!({}),
            serde_json::to_value(numbered(Some("a"), "a", 4)).unwrap(),
        ];
        let resent = ResendResponse {
            after: Some(mark("a", 1)),
            gap: None,
            messages,
            unreadable: 1,
            end_offset: mark("a", 4),
            has_more: false,
        };
        let mut offset = OutboxOffset {
            last_by_epoch: vec![mark("a", 1)],
            at: at(1),
            is_behind: false,
        };
        let gap = LedgerGap {
            from: at(1),
            until: at(100),
            dropped: Some(2),
        };
        assert_eq!(
            accept(&mut offset, message(Body::ResendResponse(resent)), 0),
            (vec![4], vec![gap])
        );
    }
}
