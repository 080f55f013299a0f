//! A delivery: one letter on its way to one recipient.

use serde::Serialize;
use towpath_wire::cause::beside;
use towpath_wire::mail::{LetterId, LetterStage};
use towpath_wire::{Address, Cause};

use super::letter::OutgoingLetterRow;
use crate::byte_ranges::ByteRanges;
use crate::outgoing::ordering::priority::LetterRank;

/// A row of `mail_copies`. It is serialised with the names of the columns.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct MailDelivery {
    pub(crate) seq: i64,
    #[serde(rename = "letter")]
    pub(crate) letter_seq: i64,
    pub(crate) recipient: Address,
    /// Where the letter is published to: the recipient, or else a gateway.
    pub(crate) address: Address,
    /// The id under which it is published: the letter's, or one that a gateway gets on behalf of
    /// the recipient.
    pub(crate) id: LetterId,
    /// Whether it goes through the recipient's urgent queue.
    pub(crate) urgent: bool,
    /// Among the waiting deliveries of a route, the lowest goes first.
    #[serde(rename = "turn")]
    pub(crate) sort_key: i64,
    pub(crate) taken_at: i64,
    pub(crate) deadline: i64,
    pub(crate) stage: LetterStage,
    #[serde(rename = "at")]
    pub(crate) stage_since: i64,
    /// The bytes that are still to be published. `None` means the whole letter.
    pub(crate) unsent: Option<ByteRanges>,
    /// Says in which round the delivery was last published. It is that round's time, raised if need
    /// be so that it always rises. `None` until the broker has once had the whole letter.
    #[serde(rename = "mark")]
    pub(crate) publish_offset: Option<i64>,
    /// Why the delivery failed or is sent again, or what the recipient remarked.
    #[serde(flatten, with = "beside::OptionalReason")]
    pub(crate) reason: Option<Cause>,
    /// Whether a file in ERR already tells the user of this delivery's failure.
    #[serde(rename = "reported")]
    pub(crate) is_failure_reported: bool,
}

impl MailDelivery {
    /// A waiting delivery of a new letter.
    pub(crate) fn new(
        seq: i64,
        stored: &OutgoingLetterRow,
        recipient: &Address,
        rank: LetterRank,
    ) -> Self {
        let letter = &stored.letter;
        Self {
            seq,
            letter_seq: stored.seq,
            recipient: recipient.clone(),
            address: recipient.clone(),
            id: letter.id.clone(),
            urgent: rank.urgent,
            sort_key: rank.sort_key,
            taken_at: letter.taken_at,
            deadline: letter.deadline,
            stage: LetterStage::Waiting,
            stage_since: letter.taken_at,
            unsent: None,
            publish_offset: None,
            reason: None,
            is_failure_reported: false,
        }
    }

    /// Whether the delivery has neither succeeded nor failed yet.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.stage, LetterStage::Waiting | LetterStage::Published)
    }

    pub(crate) fn with_stage(self, stage: LetterStage, reason: Option<Cause>, now: i64) -> Self {
        Self {
            stage,
            reason,
            stage_since: now,
            ..self
        }
    }

    /// The delivery after the broker has confirmed its last byte.
    pub(crate) fn published(self, publish_offset: i64, now: i64) -> Self {
        Self {
            unsent: None,
            publish_offset: Some(publish_offset),
            ..self.with_stage(LetterStage::Published, None, now)
        }
    }
}
