//! Decides which deliveries a set of receipts ends, without a clock or a disk.

use std::collections::HashMap;

use towpath_store::datetime_from_millis;
use towpath_wire::Name;
use towpath_wire::mail::{
    LetterOutcome, LetterReceipt, LetterReceipts, LetterStage, ReceiptOrigin,
};

use crate::outgoing::state::delivery::MailDelivery;

/// A recipient's reason is cut to this length before it is stored.
const MAX_REASON_LENGTH: usize = 1000;

/// A message of receipts, and the node that sent it.
pub(super) struct ReceiptMessage {
    pub(super) node: Name,
    pub(super) body: LetterReceipts,
}

/// A delivery in its final stage, and the receipt that has put it there.
pub(super) struct ClosedDelivery {
    pub(super) delivery: MailDelivery,
    pub(super) receipt_from: ReceiptOrigin,
    pub(super) receipt: LetterReceipt,
}

/// Applies receipts to the deliveries with their ids, which must be sorted oldest first. Returns
/// those that change, so a repeated receipt has no effect.
pub(super) fn match_receipts(
    deliveries: Vec<MailDelivery>,
    messages: &[ReceiptMessage],
    now: i64,
) -> Vec<ClosedDelivery> {
    // Only the latest attempt for each recipient counts. One receipt from a gateway may end the
    // deliveries to several recipients.
    let mut latest = HashMap::<_, HashMap<_, _>>::new();
    for delivery in deliveries {
        let published_as = (delivery.id.clone(), delivery.address.clone());
        let by_recipient = latest.entry(published_as).or_default();
        by_recipient.insert(delivery.recipient.clone(), delivery);
    }
    let mut closed = Vec::new();
    for message in messages {
        for receipt in &message.body.items {
            let published_as = (receipt.id.clone(), message.body.route.address.clone());
            let Some(by_recipient) = latest.get_mut(&published_as) else {
                continue;
            };
            for delivery in by_recipient.values_mut() {
                let Some(stage) = stage_after(delivery, receipt) else {
                    continue;
                };
                let reason = receipt
                    .reason
                    .as_ref()
                    .map(|why| why.truncated(MAX_REASON_LENGTH));
                *delivery = delivery.clone().with_stage(stage, reason, now);
                closed.push(ClosedDelivery {
                    delivery: delivery.clone(),
                    receipt_from: ReceiptOrigin {
                        node: message.node.clone(),
                        mailbox: message.body.mailbox.clone(),
                    },
                    receipt: receipt.clone(),
                });
            }
        }
    }
    closed
}

/// The stage to which a receipt moves a delivery, if any. A success counts even after a failure. A
/// refusal counts only for the attempt with the same deadline, so an old one cannot end a retry.
fn stage_after(delivery: &MailDelivery, receipt: &LetterReceipt) -> Option<LetterStage> {
    let is_same_attempt = receipt.deadline == Some(datetime_from_millis(delivery.deadline));
    match receipt.outcome {
        LetterOutcome::Delivered if delivery.stage != LetterStage::Delivered => {
            Some(LetterStage::Delivered)
        }
        LetterOutcome::Refused if delivery.is_open() && is_same_attempt => {
            Some(LetterStage::Failed)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::Priority;
    use towpath_wire::mail::FileName;

    use super::*;
    use crate::outgoing::ordering::priority::rank;
    use crate::outgoing::state::letter::OutgoingLetterRow;
    use crate::test_support::{HOUR, START, config, letter, route};

    /// An attempt to deliver the letter "a".
    fn attempt(seq: i64, taken_at: i64, stage: LetterStage) -> MailDelivery {
        let stored = OutgoingLetterRow {
            seq,
            letter: letter("a", Priority::Normal, taken_at),
            is_archived: true,
            pending_changes: 0,
        };
        let rank = rank(&stored.letter, &config(), taken_at);
        MailDelivery::new(seq, &stored, &route(false).address, rank).with_stage(stage, None, START)
    }

    fn receipt_for(delivery: &MailDelivery, outcome: LetterOutcome) -> ReceiptMessage {
        let receipt = LetterReceipt {
            id: delivery.id.clone(),
            name: FileName::new(b"a"),
            size: 1000,
            outcome,
            at: datetime_from_millis(START),
            reason: None,
            converted: None,
            lost: Vec::new(),
            deadline: (outcome == LetterOutcome::Refused)
                .then_some(datetime_from_millis(delivery.deadline)),
        };
        ReceiptMessage {
            node: "terminal".parse().unwrap(),
            body: LetterReceipts {
                route: route(false),
                mailbox: route(false).address,
                items: vec![receipt],
                probe_id: None,
                missing: Vec::new(),
            },
        }
    }

    fn changes(
        deliveries: &[&MailDelivery],
        messages: &[ReceiptMessage],
    ) -> Vec<(i64, LetterStage)> {
        let deliveries = deliveries.iter().copied().cloned().collect();
        let closed = match_receipts(deliveries, messages, START);
        closed
            .iter()
            .map(|closed| (closed.delivery.seq, closed.delivery.stage))
            .collect()
    }

    #[test]
    fn the_receipts_for_a_letter_that_was_sent_twice_count_once() {
        let delivery = attempt(1, START, LetterStage::Published);
        let twice = [(); 2].map(|()| receipt_for(&delivery, LetterOutcome::Delivered));
        assert_eq!(changes(&[&delivery], &twice), [(1, LetterStage::Delivered)]);
    }

    #[test]
    fn a_late_receipt_turns_a_failure_into_a_success() {
        let expired = attempt(1, START, LetterStage::Failed);
        let receipts = [receipt_for(&expired, LetterOutcome::Delivered)];
        assert_eq!(
            changes(&[&expired], &receipts),
            [(1, LetterStage::Delivered)]
        );
    }

    #[test]
    fn the_refusal_of_an_earlier_attempt_does_not_end_a_retry() {
        let first = attempt(1, START, LetterStage::Failed);
        let retry = attempt(2, START + HOUR, LetterStage::Published);
        let old_refusal = [receipt_for(&first, LetterOutcome::Refused)];
        assert_eq!(changes(&[&first, &retry], &old_refusal), []);
        let new_refusal = [receipt_for(&retry, LetterOutcome::Refused)];
        assert_eq!(
            changes(&[&first, &retry], &new_refusal),
            [(2, LetterStage::Failed)]
        );
    }
}
