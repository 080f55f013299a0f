//! The committed progress of a feed of files. It is stored as JSON in `feeds.standing`.

use serde::{Deserialize, Serialize};
use towpath_config::{FolderDestinationConfig, StartFrom};
use towpath_wire::{Epoch, Filter, JournalOffset, Name};

/// How far a feed has come in its producer's journal.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FileCheckpoint {
    pub(crate) terms: CheckpointTerms,
    /// The feed has accepted every change up to here. `None` before the first page of a listing.
    #[serde(rename = "position")]
    pub(crate) offset: Option<JournalOffset>,
    /// The highest `seq` that a notice of the offset's epoch has brought.
    #[serde(rename = "heard")]
    pub(crate) highest_seq: u64,
    /// The first listing on these terms has reached its end.
    #[serde(rename = "started")]
    pub(crate) first_listing_done: bool,
    /// Some records wait for a listing from the beginning to confirm that the producer has them.
    #[serde(rename = "doubts")]
    pub(crate) has_unconfirmed: bool,
    /// Such a listing left out too many files to be believed, so those files are not deleted.
    #[serde(rename = "spared")]
    pub(crate) deletes_withheld: bool,
    /// A subscription with `*` found this share once, and no longer expects it.
    pub(crate) retired: bool,
}

/// The settings that an offset depends on. When they change, the feed lists from the beginning.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CheckpointTerms {
    pub(crate) filter: Filter,
    /// The age in seconds of the oldest files that were wanted at the start. `None` means all.
    pub(crate) start: Option<u64>,
    pub(crate) group: Option<Name>,
}

impl FileCheckpoint {
    /// Whether the offset is in this epoch. Only a page of a listing can change the feed's epoch.
    pub(crate) fn has_adopted(&self, epoch: &Epoch) -> bool {
        self.offset
            .as_ref()
            .is_some_and(|offset| offset.epoch == *epoch)
    }

    /// Whether the feed has accepted everything up to and including this change.
    pub(crate) fn covers(&self, epoch: &Epoch, seq: u64) -> bool {
        self.offset
            .as_ref()
            .is_some_and(|offset| offset.epoch == *epoch && offset.seq >= seq)
    }

    /// The `seq` of the offset, or 0 if there is no offset yet.
    pub(crate) fn seq(&self) -> u64 {
        self.offset.as_ref().map_or(0, |offset| offset.seq)
    }

    /// Whether no listing from the beginning is under way, so that only new changes are missing.
    pub(crate) fn is_fully_listed(&self) -> bool {
        self.first_listing_done && !self.has_unconfirmed
    }
}

impl CheckpointTerms {
    pub(crate) fn of(settings: &FolderDestinationConfig) -> Self {
        let start = match settings.start {
            StartFrom::All => None,
            StartFrom::Now => Some(0),
            StartFrom::Last(age) => Some(age.as_secs()),
        };
        Self {
            filter: settings.selector.filter().clone(),
            start,
            group: settings.group.as_ref().map(|group| group.name.clone()),
        }
    }
}
