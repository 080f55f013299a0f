//! Size limits that several modules share.

use towpath_wire::{Cause, cause};

/// The size in bytes of the largest cargo message or route table. A larger file is not parsed, and
/// can only be sent as it is.
pub const MAX_CARGO_BYTES: usize = 8 << 20;
/// The reason that is given for a file over [`MAX_CARGO_BYTES`].
pub(crate) fn too_large() -> Cause {
    cause!(
        "too-large-to-read",
        "it is over 8 MiB, so it is not looked into"
    )
}

/// The most fields in one Cargo-IMP message. Each line starts a field, and so does each slash.
pub(crate) const MAX_FIELDS: usize = 100_000;
