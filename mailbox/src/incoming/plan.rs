//! What to do with a piece of a letter. It reads no clock and touches no disk.

use chrono::{DateTime, SecondsFormat, Utc};
use towpath_config::Mailbox;
use towpath_wire::{
    Cause, cause,
    mail::{Heading, LetterId},
};

use crate::outgoing::too_large;

#[derive(Debug, PartialEq)]
pub(super) enum PieceAction {
    Take,
    /// It was delivered before, and gets its receipt again.
    Repeat,
    /// A letter that must come first has not. Both are posted again, in order, after the next roll call.
    Drop,
    Refuse(Cause),
}

pub(super) fn plan(
    heading: &Heading,
    is_delivered: impl Fn(&LetterId) -> bool,
    mailbox: &Mailbox,
    now: DateTime<Utc>,
) -> PieceAction {
    if is_delivered(&heading.id) {
        PieceAction::Repeat
    } else if let Some(deadline) = heading.deadline.filter(|deadline| *deadline <= now) {
        let deadline = deadline.to_rfc3339_opts(SecondsFormat::Secs, true);
        PieceAction::Refuse(cause!(
            "letter-arrived-late",
            "its deadline passed at {deadline}, before it arrived; raise `deadline`, or check the clocks",
            deadline
        ))
    } else if heading.size > mailbox.max_size {
        PieceAction::Refuse(too_large(mailbox))
    } else if !heading.after.iter().all(is_delivered) {
        PieceAction::Drop
    } else {
        PieceAction::Take
    }
}
