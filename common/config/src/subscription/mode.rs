//! A subscription's `mode`.

use crate::reader::choices;

/// Whether a destination follows deletions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubscriptionMode {
    /// Nothing is deleted, and a file that was taken from the destination is not put back.
    Collect,
    /// The destination is kept the same as the source.
    Mirror,
}

choices!(SubscriptionMode: "collect" => Self::Collect, "mirror" => Self::Mirror);
