//! Why a request to another node has brought no usable response.

use towpath_wire::{Cause, Name, RequestRefusal, cause};

/// The longest part of another node's reason that is quoted, in characters.
const MAX_QUOTED: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The broker is connected, and the timeout has passed.
    #[error("{}", no_answer(.0))]
    NoAnswer(Name),
    #[error("{}", quoted(.0, .1))]
    Refused(Name, RequestRefusal),
    /// The broker has not taken the request, or the connection was lost before the response came.
    #[error("{}", Cause::of(.0))]
    NotSent(anyhow::Error),
}

fn no_answer(node: &Name) -> Cause {
    cause!(
        "node-does-not-answer",
        "{node} does not answer; check that it is running, and on the same broker",
        node
    )
}

fn quoted(node: &Name, refusal: &RequestRefusal) -> Cause {
    let reason = refusal.reason.on_one_line().truncated(MAX_QUOTED);
    cause!("node-says", "{node} says: {reason}", node, reason)
}
