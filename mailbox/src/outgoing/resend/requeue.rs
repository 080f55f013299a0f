//! Puts the deliveries that a probe has shown to be lost back among the waiting ones.

use anyhow::Result;
use towpath_config::MailboxConfig;
use towpath_runtime::lock;
use towpath_store::{Batch, now};
use towpath_wire::cause;
use towpath_wire::mail::{LetterStage, MailRoute, MissingRanges};

use crate::byte_ranges::ByteRanges;
use crate::outgoing::ordering::groups::promote_predecessors;
use crate::outgoing::ordering::priority::rank;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::delivery_table::DeliveryTable;
use crate::outgoing::state::letter::{OutgoingLetter, OutgoingLetterRow, letters_by_seq};
use crate::outgoing::trails;

const MAX_DELIVERIES_PER_COMMIT: u32 = 2000;

/// Requeues every delivery without a receipt that was published on the route up to an offset.
/// `partial` lists the letters of which the recipient needs only some bytes.
pub(crate) async fn requeue_lost(
    sender: &MailSender,
    route: &MailRoute,
    publish_offset: i64,
    partial: &[MissingRanges],
) -> Result<()> {
    let mailbox = &sender.mailbox;
    lock(&sender.probes).reset(route);
    loop {
        let lost = sender
            .deliveries
            .published_up_to(route, publish_offset, MAX_DELIVERIES_PER_COMMIT)
            .await?;
        if lost.is_empty() {
            return Ok(());
        }
        let count = lost.len();
        let letter_seqs = lost.iter().map(|delivery| delivery.letter_seq);
        let letters = sender.letters.with_seqs(letter_seqs).await?;
        let (mut batch, waiting) = requeue_batch(lost, &letters, partial, &mailbox.config, now());
        trails::report(&mut batch, mailbox.address(), &letters, &waiting);
        mailbox.store().commit(batch).await?;
        tracing::info!(
            "mailbox {}: posting {count} again to {}",
            mailbox.address(),
            route.address
        );
        sender.wake_publisher.notify_one();
    }
}

/// Returns the changes that make lost deliveries wait again, and the deliveries as they will be.
fn requeue_batch(
    lost: Vec<MailDelivery>,
    stored: &[OutgoingLetterRow],
    partial: &[MissingRanges],
    config: &MailboxConfig,
    now: i64,
) -> (Batch, Vec<MailDelivery>) {
    let letters = letters_by_seq(stored);
    let waiting = Vec::from_iter(lost.into_iter().map(|delivery| {
        let letter = letters[&delivery.letter_seq];
        requeued(delivery, letter, partial, config, now)
    }));
    let batch = Batch::from([
        DeliveryTable::update_if_in_stage(LetterStage::Published, &waiting),
        promote_predecessors(&waiting),
    ]);
    (batch, waiting)
}

/// A lost delivery as it waits again. It is ranked anew, since its deadline is now nearer.
fn requeued(
    delivery: MailDelivery,
    letter: &OutgoingLetter,
    partial: &[MissingRanges],
    config: &MailboxConfig,
    now: i64,
) -> MailDelivery {
    let missing = partial.iter().find(|missing| missing.id == delivery.id);
    let unsent = missing.map(|missing| ByteRanges::requested(&missing.ranges, letter.size));
    let why = if unsent.is_some() {
        cause!("packets-lost", "some of its packets did not arrive whole")
    } else {
        cause!("letter-or-receipt-lost", "it or its receipt was lost")
    };
    MailDelivery {
        unsent,
        sort_key: rank(letter, config, now).sort_key,
        ..delivery.with_stage(LetterStage::Waiting, Some(why), now)
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::Priority::{Deferred, Normal};

    use super::*;
    use crate::test_support::{DAY, HOUR, SECOND, START, TestOutgoingState, config, letter, route};

    /// Applies a probe's reply, as [`requeue_lost`] does.
    async fn apply_reply(
        state: &TestOutgoingState,
        publish_offset: i64,
        partial: &[MissingRanges],
        now: i64,
    ) {
        let route = route(false);
        let lost = state
            .deliveries
            .published_up_to(&route, publish_offset, 100);
        let lost = lost.await.unwrap();
        let seqs = lost.iter().map(|delivery| delivery.letter_seq);
        let letters = state.letters.with_seqs(seqs).await.unwrap();
        let (batch, _) = requeue_batch(lost, &letters, partial, &config(), now);
        state.store.commit(batch).await.unwrap();
    }

    fn about_one_awb(letter: OutgoingLetter) -> OutgoingLetter {
        OutgoingLetter {
            awbs: vec!["1".into()],
            ..letter
        }
    }

    #[tokio::test]
    async fn only_what_was_published_before_the_probe_and_has_no_receipt_is_sent_again() {
        let mut state = TestOutgoingState::open().await;
        for (seconds, id) in (0..).zip(["receipted", "lost", "also-lost", "after-probe"]) {
            state.add(letter(id, Normal, START)).await;
            state.publish(id, START + seconds * SECOND).await;
        }
        state.close("receipted", LetterStage::Delivered).await;
        let routes = state.deliveries.unreceipted_routes().await.unwrap();
        assert_eq!(routes.len(), 1);
        assert_eq!(routes[0].lowest_offset, START + SECOND);
        assert_eq!(routes[0].highest_offset, START + 3 * SECOND);

        apply_reply(&state, START + 2 * SECOND, &[], START + HOUR).await;
        assert_eq!(state.waiting_ids(false).await, ["lost", "also-lost"]);
        assert_eq!(
            state.delivery("after-probe").await.stage,
            LetterStage::Published
        );
    }

    #[tokio::test]
    async fn a_second_reply_to_the_same_probe_does_not_resend_again() {
        let mut state = TestOutgoingState::open().await;
        state.add(letter("lost", Normal, START)).await;
        state.publish("lost", START).await;
        apply_reply(&state, START, &[], START + HOUR).await;
        state.publish("lost", START + HOUR).await;
        apply_reply(&state, START, &[], START + HOUR).await;
        assert_eq!(state.delivery("lost").await.stage, LetterStage::Published);
    }

    #[tokio::test]
    async fn only_the_missing_bytes_of_a_partly_received_letter_are_sent_again() {
        let mut state = TestOutgoingState::open().await;
        for id in ["partial", "whole"] {
            state.add(letter(id, Normal, START)).await;
            state.publish(id, START).await;
        }
        let missing = MissingRanges {
            id: "partial".parse().unwrap(),
            ranges: vec![(100, 200)],
        };
        apply_reply(&state, START, &[missing], START + HOUR).await;
        assert_eq!(
            state.delivery("partial").await.unsent,
            Some(ByteRanges(vec![(100, 200)]))
        );
        assert_eq!(state.delivery("whole").await.unsent, None);
    }

    #[tokio::test]
    async fn a_lost_letter_keeps_the_sort_key_that_a_later_one_has_lent_it() {
        let mut state = TestOutgoingState::open().await;
        state
            .add(about_one_awb(letter("lost", Deferred, START)))
            .await;
        state.publish("lost", START).await;
        state
            .add(about_one_awb(letter("later", Normal, START)))
            .await;
        apply_reply(&state, START, &[], START + HOUR).await;
        assert_eq!(state.waiting_ids(false).await, ["lost", "later"]);
    }

    #[tokio::test]
    async fn a_lost_letter_near_its_deadline_moves_ahead_with_its_predecessor() {
        let mut state = TestOutgoingState::open().await;
        state.add(letter("unrelated", Normal, START - HOUR)).await;
        state
            .add(about_one_awb(letter("first", Normal, START)))
            .await;
        let second = OutgoingLetter {
            deadline: START + DAY,
            ..about_one_awb(letter("second", Normal, START))
        };
        state.add(second).await;
        for id in ["unrelated", "first", "second"] {
            state.publish(id, START).await;
        }
        apply_reply(&state, START, &[], START + DAY - HOUR).await;
        assert_eq!(
            state.waiting_ids(false).await,
            ["first", "second", "unrelated"]
        );
    }
}
