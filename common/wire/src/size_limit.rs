//! The limit on the size of a message.

use crate::{Invalid, cause};

/// The largest message that a node sends or accepts.
pub const MAX_MESSAGE: usize = 1 << 20;

pub(crate) fn check_message_size(body: &[u8]) -> Result<(), Invalid> {
    match body.len() {
        0..=MAX_MESSAGE => Ok(()),
        size => Err(Invalid(cause!(
            "message-too-large",
            "the message has {size} bytes, and the limit is 1 MiB",
            size
        ))),
    }
}
