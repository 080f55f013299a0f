//! How far a feed has come with its producer.

use serde::{Deserialize, Serialize};
use towpath_config::{IntoFolder, Start};
use towpath_wire::{Epoch, Filter, Name, Position};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FileCheckpoint {
    pub(super) terms: CheckpointTerms,
    pub(super) position: Option<Position>,
    /// The highest `seq` that a notice of the position's epoch has brought.
    pub(super) heard: u64,
    /// The first listing on these terms has reached its end.
    pub(super) started: bool,
    /// Some records are doubted: a listing from the beginning has yet to confirm or refute them.
    pub(super) doubts: bool,
    /// That listing left out too many files to be believed, so they are kept.
    pub(super) spared: bool,
    /// A subscription with `*` found this share once, and it is not expected back.
    pub(super) retired: bool,
}

/// What a position depends on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CheckpointTerms {
    pub(super) filter: Filter,
    /// The age in seconds of the oldest files that were wanted at the start. `None` is all.
    pub(super) start: Option<u64>,
    pub(super) group: Option<Name>,
}

impl CheckpointTerms {
    pub(super) fn of(settings: &IntoFolder) -> Self {
        let start = match settings.start {
            Start::All => None,
            Start::Now => Some(0),
            Start::Last(age) => Some(age.as_secs()),
        };
        Self {
            filter: settings.selector.filter().clone(),
            start,
            group: settings.group.as_ref().map(|group| group.name.clone()),
        }
    }
}

impl FileCheckpoint {
    /// Whether an answer has made this the feed's epoch.
    pub(super) fn has_adopted(&self, epoch: &Epoch) -> bool {
        self.position
            .as_ref()
            .is_some_and(|position| position.epoch == *epoch)
    }

    /// Whether the feed has been told everything up to this change.
    pub(super) fn covers(&self, epoch: &Epoch, seq: u64) -> bool {
        self.position
            .as_ref()
            .is_some_and(|position| position.epoch == *epoch && position.seq >= seq)
    }
}
