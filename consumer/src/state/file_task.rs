//! One announced change of a file, with all that is needed to carry it out.

use serde::{Deserialize, Serialize};
use towpath_wire::{Cause, Change, Epoch, Hash, Item, Receipt, ReceiptOutcome, RelPath, Version};

/// Where the JSON of a [`FileTask`] has its `seq`.
pub(crate) const SEQ_JSON_PATH: &str = "$.item.seq";
/// A file above this size counts as large. Large files have their own lane and are flushed on
/// their own, so that they hold up no small file.
pub(crate) const LARGE_FILE: u64 = 8 << 20;

/// An item of a notice or a listing. It is stored as JSON, as a job's payload and in the intent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FileTask {
    /// The epoch that the item's `seq` belongs to.
    pub(crate) epoch: Epoch,
    /// The fingerprint of the certificate that the item's URL must present.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) pin: Option<String>,
    pub(crate) item: Item,
    /// If this is set, the hash in the item is only a stand-in, and not that of the content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) foreign: Option<Box<ForeignContent>>,
    /// An earlier version was still pending when this one came. Once its download has begun, it is
    /// not abandoned for a later version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) overtakes: bool,
}

/// A checksum that another system has announced. It is stored in Sarracenia's form.
pub(crate) type ForeignChecksum = towpath_wire::sr3::Sr3Checksum;

/// What is known of a file that another system has announced, until it is fetched and hashed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ForeignContent {
    /// The checksum in the notice, if that had one.
    pub(crate) identity: Option<ForeignChecksum>,
    /// Whether the notice stated the size.
    pub(crate) is_sized: bool,
    /// For a renamed file: the path and the hash that it was saved with before.
    #[serde(rename = "former")]
    pub(crate) renamed_from: Option<(RelPath, Hash)>,
}

impl FileTask {
    pub(crate) fn new(epoch: Epoch, pin: Option<String>, item: Item) -> Self {
        Self {
            epoch,
            pin,
            item,
            foreign: None,
            overtakes: false,
        }
    }

    pub(crate) fn path(&self) -> &RelPath {
        &self.item.path
    }

    /// The hash of the announced content. `None` for a removal.
    pub(crate) fn hash(&self) -> Option<Hash> {
        self.item.version().map(|version| version.hash)
    }

    /// The size of the announced content. 0 for a removal.
    pub(crate) fn size(&self) -> u64 {
        self.item.version().map_or(0, |version| version.size)
    }

    /// Whether the content came inside the item, so that no download is needed.
    pub(crate) fn has_content(&self) -> bool {
        self.item.put().is_some_and(|put| put.content.is_some())
    }

    /// Whether the file was unfinished at its source.
    pub(crate) fn is_growing(&self) -> bool {
        self.item.put().is_some_and(|put| put.growing)
    }

    /// Whether the producer keeps this version for collectors, because the share has `hold`.
    pub(crate) fn is_held(&self) -> bool {
        self.item.put().is_some_and(|put| put.held)
    }

    /// The receipt for this change, with the epoch of its `seq`.
    pub(crate) fn receipt(
        &self,
        outcome: ReceiptOutcome,
        reason: Option<Cause>,
    ) -> (Option<Epoch>, Receipt) {
        let mut receipt = Receipt {
            reason,
            ..Receipt::new(&self.item, outcome)
        };
        if self.foreign.is_some() {
            receipt.blake3 = None;
        }
        (Some(self.epoch.clone()), receipt)
    }

    /// Replaces the stand-in of a foreign file by the version that its download has shown.
    pub(crate) fn with_version(mut self, version: Version) -> Self {
        if let Change::Put(put) = &mut self.item.change {
            put.version = version;
        }
        Self {
            foreign: None,
            ..self
        }
    }

    /// A small copy, without the content and without the means to fetch it.
    pub(crate) fn without_content(&self) -> Self {
        let mut task = Self {
            pin: None,
            ..self.clone()
        };
        if let Change::Put(put) = &mut task.item.change {
            put.url = None;
            put.content = None;
        }
        task
    }
}

/// The receipt for the job with this payload. `None` if the payload is not a [`FileTask`].
pub(crate) fn receipt_for_job(
    payload: &str,
    outcome: ReceiptOutcome,
) -> Option<(Option<Epoch>, Receipt)> {
    let task: FileTask = serde_json::from_str(payload).ok()?;
    Some(task.receipt(outcome, None))
}
