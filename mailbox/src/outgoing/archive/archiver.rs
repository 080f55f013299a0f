//! The task that moves letters to BAK or ERR, and deletes the sender's own copy of their bytes when
//! nothing more can happen to them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use towpath_store::Batch;

use super::item::{ArchiveFolder, ArchiveItem, end_finished_letters};
use super::staging::stage_letters;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::letter::OutgoingLetterRow;
use crate::outgoing::state::letter_table::LetterTable;

/// A round holds its small letters in memory, which at this size is at most 64 MiB.
const MAX_LETTERS_PER_ROUND: u32 = 256;

pub(crate) async fn run(sender: Arc<MailSender>) -> Result<()> {
    drop(sender.mailbox.bak.lock_recovered().await?);
    drop(sender.mailbox.err.lock_recovered().await?);
    sender.wait_until_recovered().await;
    loop {
        let move_error = archive_all_changed(&sender).await?;
        sender.wake_manifest_cleanup.notify_one();
        // Failing only now reports a letter that cannot be moved, without holding up the others.
        if let Some(error) = move_error {
            return Err(error);
        }
        sender.wake_archiver.notified().await;
    }
}

/// Goes once through the letters with pending changes. A letter that cannot be moved is skipped,
/// and the last such error is returned.
async fn archive_all_changed(sender: &Arc<MailSender>) -> Result<Option<anyhow::Error>> {
    let mut after_seq = 0;
    let mut move_error = None;
    loop {
        let _no_intake = sender.intake_lock.read().await;
        let letters = sender
            .letters
            .page_with_pending_changes(after_seq, MAX_LETTERS_PER_ROUND)
            .await?;
        let Some(last) = letters.last() else {
            return Ok(move_error);
        };
        after_seq = last.seq;
        move_error = archive_round(sender, letters).await?.or(move_error);
    }
}

/// Returns why some letters could not be moved, if any could not. Those keep their pending changes.
async fn archive_round(
    sender: &Arc<MailSender>,
    letters: Vec<OutgoingLetterRow>,
) -> Result<Option<anyhow::Error>> {
    let mut items = load_items(sender, letters).await?;
    let mut move_error = None;
    for folder in [ArchiveFolder::Bak, ArchiveFolder::Err] {
        let due = Vec::from_iter(items.extract_if(.., |item| item.destination() == Some(folder)));
        if !due.is_empty() {
            move_error = move_to(sender, folder, due).await?.or(move_error);
        }
    }
    // The remaining letters need no move now, though a receipt may have ended them.
    if !items.is_empty() {
        let seen = LetterTable::mark_changes_seen(items.iter().map(|item| &item.stored));
        let mut batch = Batch::from([seen]);
        let unneeded = end_finished_letters(&mut batch, &items);
        sender.mailbox.store().commit(batch).await?;
        sender.mailbox.service.spool.remove(unneeded).await;
    }
    Ok(move_error)
}

async fn load_items(
    sender: &MailSender,
    letters: Vec<OutgoingLetterRow>,
) -> Result<Vec<ArchiveItem>> {
    let seqs = letters.iter().map(|stored| stored.seq);
    let mut deliveries_by_letter = HashMap::<_, Vec<_>>::new();
    for delivery in sender.deliveries.of_letters(seqs).await? {
        let deliveries = deliveries_by_letter.entry(delivery.letter_seq).or_default();
        deliveries.push(delivery);
    }
    let mut items = Vec::with_capacity(letters.len());
    for stored in letters {
        let letter = &stored.letter;
        let awaits_messages =
            letter.message_count > 0 && sender.letters.has_unarchived_messages(&letter.id).await?;
        items.push(ArchiveItem {
            deliveries: deliveries_by_letter.remove(&stored.seq).unwrap_or_default(),
            stored,
            inline_content: None,
            awaits_messages,
        });
    }
    Ok(items)
}

/// Moves letters to one folder with one commit. Returns why some or all could not be moved.
async fn move_to(
    sender: &Arc<MailSender>,
    folder: ArchiveFolder,
    mut items: Vec<ArchiveItem>,
) -> Result<Option<anyhow::Error>> {
    let seqs = items.iter().map(|item| item.stored.seq);
    let mut contents = sender.letters.inline_contents(seqs).await?;
    for item in &mut items {
        item.inline_content = contents.remove(&item.stored.seq);
    }
    let has_split_messages = items
        .iter()
        .any(|item| item.stored.letter.part_of.is_some());
    let mail_folder = match folder {
        ArchiveFolder::Bak => &sender.mailbox.bak,
        ArchiveFolder::Err => &sender.mailbox.err,
    };
    let staging_sender = sender.clone();
    let adding =
        mail_folder.add_files(move |staged| stage_letters(&staging_sender, staged, folder, items));
    let outcome = match adding.await {
        Ok(outcome) => outcome,
        Err(error) => return Ok(Some(error)),
    };
    let spool = &sender.mailbox.service.spool;
    spool.remove(outcome.unneeded_spool_files).await;
    if has_split_messages {
        // The file that the messages came from may now be due.
        sender.wake_archiver.notify_one();
    }
    Ok(outcome.move_error)
}
