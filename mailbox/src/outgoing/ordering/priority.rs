//! Turns a letter's priority and age into a sort key.
//!
//! Priority is stored as a time offset: a letter is sorted as if it had been taken that much
//! earlier. All letters age equally, so their order never changes and one index sorts them. A
//! letter of low priority cannot starve, because new letters get ever later keys.

use chrono::TimeDelta;
use towpath_config::{MailboxConfig, PriorityFactors};
use towpath_wire::Address;

use crate::outgoing::state::letter::OutgoingLetter;

/// Where a letter stands among the others.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct LetterRank {
    /// When the letter was taken, less its head start. The lowest goes first.
    pub(crate) sort_key: i64,
    /// Whether the letter goes through the urgent queue, which overtakes the normal one.
    pub(crate) urgent: bool,
}

/// Ranks a letter by the weights in `[priority]`. `now` matters only when the deadline is near,
/// which adds to the head start.
pub(crate) fn rank(letter: &OutgoingLetter, config: &MailboxConfig, now: i64) -> LetterRank {
    let senders = [&config.address]
        .into_iter()
        .chain(&config.aliases)
        .chain(&letter.originator);
    let factors = PriorityFactors {
        stated: letter.priority,
        kind: letter.kind.as_deref(),
        senders: &Vec::from_iter(senders.map(Address::as_str)),
        wants_receipt: letter.wants_receipts,
        time_left: Some(TimeDelta::milliseconds(letter.deadline - now)),
    };
    let head_start = config.weights.head_start(&factors);
    LetterRank {
        sort_key: letter.taken_at - head_start.num_milliseconds(),
        urgent: config.weights.is_urgent(&factors),
    }
}

#[cfg(test)]
mod tests {
    use towpath_wire::Priority::{self, *};

    use super::*;
    use crate::test_support::{HOUR, MINUTE, START, TestOutgoingState, config, letter};

    fn rank_when_taken(priority: Priority, taken_at: i64) -> LetterRank {
        rank(&letter("a", priority, taken_at), &config(), taken_at)
    }

    #[test]
    fn letters_of_the_same_age_go_by_priority() {
        let ranks =
            [Emergency, Urgent, Normal, Deferred].map(|priority| rank_when_taken(priority, START));
        assert!(ranks.is_sorted_by(|first, next| first.sort_key < next.sort_key));
        assert_eq!(ranks.map(|rank| rank.urgent), [true, true, false, false]);
    }

    #[test]
    fn a_letter_that_has_waited_long_enough_goes_before_a_higher_priority() {
        // By default a letter gains one point a minute.
        for (lower, higher, lead) in [(Deferred, Normal, HOUR), (Urgent, Emergency, 1000 * MINUTE)]
        {
            let waiting = rank_when_taken(lower, START).sort_key;
            assert!(rank_when_taken(higher, START + lead - 1).sort_key < waiting);
            assert!(rank_when_taken(higher, START + lead + 1).sort_key > waiting);
        }
    }

    #[test]
    fn the_sort_key_stays_the_same_until_the_deadline_is_near() {
        let letter = letter("a", Normal, START);
        let with_time_left = |left| rank(&letter, &config(), letter.deadline - left);
        let at_first = rank(&letter, &config(), START);
        assert_eq!(with_time_left(12 * HOUR), at_first);
        assert_eq!(with_time_left(HOUR).sort_key, at_first.sort_key - 11 * HOUR);
        assert!(!with_time_left(HOUR).urgent);
    }

    #[tokio::test]
    async fn deliveries_wait_by_sort_key_and_then_in_the_order_of_arrival() {
        let mut state = TestOutgoingState::open().await;
        state.add(letter("deferred", Deferred, START)).await;
        state.add(letter("first", Normal, START + MINUTE)).await;
        state.add(letter("second", Normal, START + MINUTE)).await;
        state.add(letter("late", Normal, START + 2 * HOUR)).await;
        state.add(letter("urgent", Urgent, START + 2 * HOUR)).await;
        state
            .add(letter("emergency", Emergency, START + 3 * HOUR))
            .await;
        assert_eq!(
            state.waiting_ids(false).await,
            ["first", "second", "deferred", "late"]
        );
        assert_eq!(state.waiting_ids(true).await, ["emergency", "urgent"]);
    }
}
