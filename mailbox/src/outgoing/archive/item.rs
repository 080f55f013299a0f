//! Decides whether a letter's file belongs in BAK or in ERR, and whether the letter has ended.

use bytes::Bytes;
use towpath_store::Batch;
use towpath_wire::mail::LetterStage;

use super::manifest::ManifestEntry;
use crate::folders::error_note::{self, ID_LABEL};
use crate::folders::placement::FilePlacement;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::letter::OutgoingLetterRow;
use crate::outgoing::state::letter_table::LetterTable;
use crate::spool::{MAX_INLINE_SIZE, SpooledLetter};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ArchiveFolder {
    Bak,
    Err,
}

/// A letter that has changed, with all that the archiver needs to know about it.
pub(super) struct ArchiveItem {
    pub(super) stored: OutgoingLetterRow,
    pub(super) deliveries: Vec<MailDelivery>,
    /// The bytes of a small letter, once the letter is known to be due.
    pub(super) inline_content: Option<Bytes>,
    /// The file was split, and must stay in OUT until each of its messages is in a manifest.
    pub(super) awaits_messages: bool,
}

impl ArchiveItem {
    /// Where the letter's file must go now, if anywhere. A file leaves OUT when each delivery has
    /// been published or has ended. A letter that fails after that gets a copy in ERR.
    pub(super) fn destination(&self) -> Option<ArchiveFolder> {
        let has_new_failure = self.unreported_failures().next().is_some();
        let is_unpublished =
            |delivery: &MailDelivery| delivery.is_open() && delivery.publish_offset.is_none();
        if self.stored.is_archived {
            has_new_failure.then_some(ArchiveFolder::Err)
        } else if self.awaits_messages || self.deliveries.iter().any(is_unpublished) {
            None
        } else if has_new_failure || self.stored.letter.fault.is_some() {
            Some(ArchiveFolder::Err)
        } else {
            Some(ArchiveFolder::Bak)
        }
    }

    /// The failed deliveries that no file in ERR tells of yet.
    pub(super) fn unreported_failures(&self) -> impl Iterator<Item = &MailDelivery> {
        self.deliveries.iter().filter(|delivery| {
            delivery.stage == LetterStage::Failed && !delivery.is_failure_reported
        })
    }

    pub(super) fn manifest_entry(&self, placement: FilePlacement) -> ManifestEntry {
        let recipient = |delivery: &MailDelivery| delivery.recipient.clone();
        let open = self.deliveries.iter().filter(|delivery| delivery.is_open());
        ManifestEntry {
            seq: self.stored.seq,
            letter: self.stored.letter.clone(),
            open: open.map(recipient).collect(),
            failed: self.unreported_failures().map(recipient).collect(),
            placement,
        }
    }

    /// The text of the note that goes beside the letter's file in ERR.
    pub(super) fn error_note(&self) -> String {
        let letter = &self.stored.letter;
        let mut lines = vec![
            format!("File: {}", letter.name),
            format!("{ID_LABEL}{}", letter.id),
            String::new(),
        ];
        if let Some(why) = &letter.fault {
            lines.push(format!("Cause: {why}."));
        }
        let mut others = Vec::new();
        for delivery in &self.deliveries {
            if delivery.stage == LetterStage::Failed {
                let why = delivery.reason.as_deref().unwrap_or("");
                lines.push(format!("For {}: {why}.", delivery.recipient));
            } else {
                others.push(delivery.recipient.as_str());
            }
        }
        lines.push("\nThen move the file back to OUT, and it is tried again.".into());
        if !others.is_empty() {
            let others = others.join(", ");
            lines.push(format!(
                "It has gone to {others}, and will not go there again unless you change the file."
            ));
        }
        error_note::text(&lines.join("\n"))
    }

    fn has_ended(&self) -> bool {
        self.stored.is_archived && !self.deliveries.iter().any(MailDelivery::is_open)
    }
}

/// Ends the letters to which nothing more can happen. Returns those that have a file in the spool,
/// which the caller removes after the commit.
pub(super) fn end_finished_letters(batch: &mut Batch, items: &[ArchiveItem]) -> Vec<SpooledLetter> {
    let mut ended = Vec::new();
    let mut spooled = Vec::new();
    for item in items.iter().filter(|item| item.has_ended()) {
        ended.push(item.stored.seq);
        if item.stored.letter.size > MAX_INLINE_SIZE {
            spooled.push(SpooledLetter {
                seq: item.stored.seq,
                size: item.stored.letter.size,
            });
        }
    }
    LetterTable::end(batch, &ended);
    spooled
}
