//! Whether what a node tells its monitor fits into a message.

use anyhow::{Result, ensure};
use towpath_config::Config;
use towpath_wire::{MAX_MESSAGE, cause};

/// For the message's envelope, signature and seal.
const ENVELOPE_BYTES: usize = 4096;

/// For `towpath check`.
pub fn check_registration(config: &Config) -> Result<()> {
    let bytes =
        serde_json::to_vec(&crate::register::registration_of(config))?.len() + ENVELOPE_BYTES;
    ensure!(
        bytes <= MAX_MESSAGE,
        cause!(
            "registration-too-large",
            "it has {size} KiB, and a monitor takes {limit} KiB; shorten the shares' descriptions, metadata and `include`, and the subscriptions' purposes",
            size = bytes.div_ceil(1024),
            limit = MAX_MESSAGE / 1024
        )
    );
    Ok(())
}
