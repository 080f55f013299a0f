//! Decides what the recipient does with a part of a letter, without a clock or a disk.
//!
//! This is where the recipient keeps letters in order: a letter is dropped until all its
//! predecessors are in IN.

use chrono::{DateTime, SecondsFormat, Utc};
use towpath_config::MailboxConfig;
use towpath_wire::mail::{LetterHeader, LetterId};
use towpath_wire::{Cause, cause};

use crate::size_limit::too_large;

#[derive(Debug, PartialEq)]
pub(super) enum PartAction {
    Accept,
    /// The letter was delivered before, so only its receipt is sent again.
    RepeatReceipt,
    /// A letter that must come first is missing. No receipt is sent, so the sender publishes both
    /// again, in order, after its next delivery probe.
    DropUntilPredecessorsArrive,
    Refuse(Cause),
}

/// `is_delivered` tells whether a letter of the same sender has entered IN.
pub(super) fn plan(
    header: &LetterHeader,
    is_delivered: impl Fn(&LetterId) -> bool,
    config: &MailboxConfig,
    now: DateTime<Utc>,
) -> PartAction {
    if is_delivered(&header.id) {
        PartAction::RepeatReceipt
    } else if let Some(deadline) = header.deadline
        && deadline <= now
    {
        PartAction::Refuse(arrived_late(deadline))
    } else if header.size > config.max_size {
        PartAction::Refuse(too_large(config))
    } else if !header.predecessors.iter().all(is_delivered) {
        PartAction::DropUntilPredecessorsArrive
    } else {
        PartAction::Accept
    }
}

fn arrived_late(deadline: DateTime<Utc>) -> Cause {
    cause!(
        "letter-arrived-late",
        "its deadline passed at {deadline}, before it arrived; raise `deadline`, or check the clocks",
        deadline = deadline.to_rfc3339_opts(SecondsFormat::Secs, true)
    )
}

#[cfg(test)]
mod tests {
    use towpath_store::datetime_from_millis;
    use towpath_wire::Hash;
    use towpath_wire::mail::FileName;

    use super::PartAction::*;
    use super::*;
    use crate::test_support::{DAY, START, config};

    const DEADLINE: i64 = START + DAY;

    fn header(id: &str, predecessors: &[&str]) -> LetterHeader {
        LetterHeader {
            id: id.parse().unwrap(),
            name: FileName::new(id.as_bytes()),
            size: 10,
            hash: Hash::default(),
            deadline: Some(datetime_from_millis(DEADLINE)),
            predecessors: predecessors.iter().map(|id| id.parse().unwrap()).collect(),
        }
    }

    fn action(header: &LetterHeader, delivered: &[&str], now: i64) -> PartAction {
        plan(
            header,
            |id| delivered.contains(&id.as_str()),
            &config(),
            datetime_from_millis(now),
        )
    }

    #[test]
    fn a_letter_is_dropped_until_all_its_predecessors_are_delivered() {
        let letter = header("c", &["a", "b"]);
        for delivered in [&[][..], &["a"], &["b"]] {
            assert_eq!(
                action(&letter, delivered, START),
                DropUntilPredecessorsArrive
            );
        }
        assert_eq!(action(&letter, &["a", "b"], START), Accept);
    }

    #[test]
    fn letters_enter_once_and_in_order_after_a_loss_and_a_resend() {
        let first = header("first", &[]);
        let second = header("second", &["first"]);
        let third = header("third", &["second"]);
        let unrelated = header("unrelated", &[]);
        // The first letter is lost. All four are sent again, because a receipt was lost too.
        let arrivals = [
            &second, &third, &unrelated, &first, &second, &third, &unrelated,
        ];
        let mut delivered = Vec::new();
        for letter in arrivals {
            if action(letter, &delivered, START) == Accept {
                delivered.push(letter.id.as_str());
            }
        }
        assert_eq!(delivered, ["unrelated", "first", "second", "third"]);
    }

    #[test]
    fn a_duplicate_gets_its_receipt_again_even_after_its_deadline() {
        let letter = header("b", &["a"]);
        assert_eq!(action(&letter, &["b"], DEADLINE + 1), RepeatReceipt);
    }

    #[test]
    fn a_letter_is_refused_from_its_deadline_on() {
        let letter = header("a", &[]);
        assert_eq!(action(&letter, &[], DEADLINE - 1), Accept);
        assert_eq!(
            action(&letter, &[], DEADLINE),
            Refuse(arrived_late(datetime_from_millis(DEADLINE)))
        );
    }

    #[test]
    fn a_letter_that_is_too_large_is_refused_without_waiting_for_its_predecessors() {
        let mut letter = header("b", &["a"]);
        letter.size = config().max_size;
        assert_eq!(action(&letter, &[], START), DropUntilPredecessorsArrive);
        letter.size += 1;
        assert_eq!(action(&letter, &[], START), Refuse(too_large(&config())));
    }
}
