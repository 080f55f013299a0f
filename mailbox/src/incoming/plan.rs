//! Decides what the recipient does with a piece of a letter, without a clock or a disk.
//!
//! This is where the recipient keeps letters in order: a letter is dropped until all its
//! predecessors are in IN.

use chrono::{DateTime, SecondsFormat, Utc};
use towpath_config::Mailbox as MailboxConfig;
use towpath_wire::{
    Cause, cause,
    mail::{Heading, LetterId},
};

use crate::size_limit::too_large;

#[derive(Debug, PartialEq)]
pub(super) enum PieceAction {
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
    heading: &Heading,
    is_delivered: impl Fn(&LetterId) -> bool,
    config: &MailboxConfig,
    now: DateTime<Utc>,
) -> PieceAction {
    if is_delivered(&heading.id) {
        PieceAction::RepeatReceipt
    } else if let Some(deadline) = heading.deadline
        && deadline <= now
    {
        PieceAction::Refuse(arrived_late(deadline))
    } else if heading.size > config.max_size {
        PieceAction::Refuse(too_large(config))
    } else if !heading.after.iter().all(is_delivered) {
        PieceAction::DropUntilPredecessorsArrive
    } else {
        PieceAction::Accept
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
    use towpath_store::time;
    use towpath_wire::{Hash, mail::FileName};

    use super::{PieceAction::*, *};
    use crate::test_support::{DAY, START, config};

    const DEADLINE: i64 = START + DAY;

    fn heading(id: &str, predecessors: &[&str]) -> Heading {
        Heading {
            id: id.parse().unwrap(),
            name: FileName::new(id.as_bytes()),
            size: 10,
            hash: Hash::default(),
            deadline: Some(time(DEADLINE)),
            after: predecessors.iter().map(|id| id.parse().unwrap()).collect(),
        }
    }

    fn action(heading: &Heading, delivered: &[&str], now: i64) -> PieceAction {
        plan(
            heading,
            |id| delivered.contains(&id.as_str()),
            &config(),
            time(now),
        )
    }

    #[test]
    fn a_letter_is_dropped_until_all_its_predecessors_are_delivered() {
        let letter = heading("c", &["a", "b"]);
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
        let first = heading("first", &[]);
        let second = heading("second", &["first"]);
        let third = heading("third", &["second"]);
        let unrelated = heading("unrelated", &[]);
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
        let letter = heading("b", &["a"]);
        assert_eq!(action(&letter, &["b"], DEADLINE + 1), RepeatReceipt);
    }

    #[test]
    fn a_letter_is_refused_from_its_deadline_on() {
        let letter = heading("a", &[]);
        assert_eq!(action(&letter, &[], DEADLINE - 1), Accept);
        assert_eq!(
            action(&letter, &[], DEADLINE),
            Refuse(arrived_late(time(DEADLINE)))
        );
    }

    #[test]
    fn a_letter_that_is_too_large_is_refused_without_waiting_for_its_predecessors() {
        let mut letter = heading("b", &["a"]);
        letter.size = config().max_size;
        assert_eq!(action(&letter, &[], START), DropUntilPredecessorsArrive);
        letter.size += 1;
        assert_eq!(action(&letter, &[], START), Refuse(too_large(&config())));
    }
}
