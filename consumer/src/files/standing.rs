//! How far a feed has come with its producer.

use serde::{Deserialize, Serialize};
use towpath_wire::{Epoch, Filter, Position};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Standing {
    /// The position holds for this filter alone.
    pub(super) filter: Filter,
    pub(super) position: Option<Position>,
    /// The highest `seq` that a notice of the position's epoch has brought.
    pub(super) heard: u64,
    /// The first listing with this filter has reached its end.
    pub(super) started: bool,
    /// Some records are doubted: a listing from the beginning has yet to confirm or refute them.
    pub(super) doubts: bool,
}

impl Standing {
    /// Whether an answer has made this the feed's epoch.
    pub(super) fn has_adopted(&self, epoch: &Epoch) -> bool {
        self.position.as_ref().is_some_and(|position| position.epoch == *epoch)
    }

    /// Whether answers have told everything up to this change.
    pub(super) fn covers(&self, epoch: &Epoch, seq: u64) -> bool {
        self.position.as_ref().is_some_and(|position| position.epoch == *epoch && position.seq >= seq)
    }
}
