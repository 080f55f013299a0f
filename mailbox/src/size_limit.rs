//! The explanation for a letter over `max_size`. Senders and recipients both apply that limit.

use bytesize::ByteSize;
use towpath_config::MailboxConfig;
use towpath_wire::{Cause, cause};

pub(crate) fn too_large(config: &MailboxConfig) -> Cause {
    cause!(
        "letter-too-large",
        "it is too large: the mailbox {address} takes up to {limit}; split it, or have its `max_size` raised",
        address = &config.address,
        limit = ByteSize(config.max_size)
    )
}
