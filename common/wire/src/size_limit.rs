//! The limit on the size of a message.

use crate::{InvalidValue, cause};

/// The largest message that a node sends or accepts.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

pub(crate) fn check_message_size(body: &[u8]) -> Result<(), InvalidValue> {
    match body.len() {
        0..=MAX_MESSAGE_BYTES => Ok(()),
        size => Err(InvalidValue(cause!(
            "message-too-large",
            "the message has {size} bytes, and the limit is 1 MiB",
            size
        ))),
    }
}
