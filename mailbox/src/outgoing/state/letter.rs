//! What a sender knows about one letter, apart from its bytes and its deliveries.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use towpath_wire::cause::beside;
use towpath_wire::mail::{FileName, LetterId};
use towpath_wire::{Address, Cause, Hash, Priority, RelPath};

use crate::folders::placement::FilePlacement;

/// A letter as its sender stores it, as JSON in `mail_letters` and in recovery manifests.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OutgoingLetter {
    pub(crate) id: LetterId,
    #[serde(flatten)]
    pub(crate) name: FileName,
    pub(crate) size: u64,
    /// `None` if the letter's file could not be read.
    pub(crate) hash: Option<Hash>,
    /// `None` if the letter came by command or API.
    #[serde(rename = "origin")]
    pub(crate) out_file: Option<OutFile>,
    /// The recipients that the user named: by the folder in OUT, with `--to`, or in the API.
    #[serde(rename = "named")]
    pub(crate) named_recipients: Vec<Address>,
    /// The recipients that the message's own envelope names.
    #[serde(rename = "enveloped")]
    pub(crate) envelope_recipients: Vec<Address>,
    /// The sender that the envelope names.
    pub(crate) originator: Option<Address>,
    pub(crate) priority: Priority,
    /// Whether the letter's receipts are put into IN as files.
    pub(crate) wants_receipts: bool,
    /// When the mailbox took the letter from OUT, or from a command or the API.
    pub(crate) taken_at: i64,
    pub(crate) deadline: i64,
    /// The type of cargo message, such as FWB.
    pub(crate) kind: Option<String>,
    pub(crate) flight: Option<String>,
    /// The numbers of the air waybills that the message is about.
    pub(crate) awbs: Vec<String>,
    /// Why the letter cannot reach its intended recipients. Fixed rules may still send it to
    /// others.
    #[serde(flatten, with = "beside::Fault")]
    pub(crate) fault: Option<Cause>,
    /// Where the letter's file is in ERR, until the user moves it back to OUT.
    #[serde(rename = "in_err")]
    pub(crate) err_placement: Option<FilePlacement>,
    /// How many letters this one's file was split into. It is 0 if the file travels whole.
    #[serde(rename = "messages", default, skip_serializing_if = "is_zero")]
    pub(crate) message_count: usize,
    /// The letter of the whole file, if this letter is one message that was split from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) part_of: Option<LetterId>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// Identifies the file in OUT that a letter was made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OutFile {
    #[serde(flatten)]
    pub(crate) path: RelPath,
    pub(crate) inode: u64,
    /// In nanoseconds.
    pub(crate) mtime: i64,
}

/// A row of `mail_letters`: one attempt to send a letter. A retry is a new row with the same id.
pub(crate) struct OutgoingLetterRow {
    pub(crate) seq: i64,
    pub(crate) letter: OutgoingLetter,
    /// Whether the letter's file has gone to BAK or ERR.
    pub(crate) is_archived: bool,
    /// How many changes of its deliveries the archiver has not yet seen. A trigger raises this
    /// counter, and the archiver subtracts the number that it has read, so no change is missed.
    pub(crate) pending_changes: i64,
}

pub(crate) fn letters_by_seq(stored: &[OutgoingLetterRow]) -> HashMap<i64, &OutgoingLetter> {
    stored
        .iter()
        .map(|stored| (stored.seq, &stored.letter))
        .collect()
}

/// Cuts an mtime to whole seconds, since a file that is moved may lose the fraction.
pub(crate) fn mtime_seconds(nanoseconds: i64) -> i64 {
    nanoseconds / 1_000_000_000
}
