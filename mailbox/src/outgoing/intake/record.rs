//! Commits new letters, each with a delivery for every recipient. After that they cannot be lost.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use bytes::Bytes;
use towpath_runtime::crash;
use towpath_store::Batch;
use towpath_wire::{Address, cause};

use super::draft::LetterDraft;
use crate::context::MailboxContext;
use crate::outgoing::ordering::groups::GroupMemberships;
use crate::outgoing::ordering::priority::rank;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery::MailDelivery;
use crate::outgoing::state::letter::OutgoingLetterRow;
use crate::outgoing::state::letter_table::LetterTable;
use crate::outgoing::trails;
use crate::spool::{LetterSpool, SpoolDraft};

/// Records the drafts in one commit with `batch`, and wakes the tasks that have work from that.
/// The caller must hold the intake lock.
pub(crate) async fn record_letters(
    sender: &MailSender,
    drafts: Vec<LetterDraft>,
    mut batch: Batch,
) -> Result<()> {
    let mailbox = &sender.mailbox;
    let mut drafts = flatten_messages(drafts);
    skip_recipients_of_earlier_attempts(sender, &mut drafts).await?;
    let mut contents = NewLetterContents::default();
    let letters = Vec::from_iter(
        drafts
            .into_iter()
            .map(|draft| NumberedLetter::new(draft, &mailbox.service.spool, &mut contents)),
    );
    let (deliveries, memberships) = make_deliveries(mailbox, &letters);
    commit_spool_files(mailbox, contents.spool_files).await?;

    let with_keys = letters
        .iter()
        .map(|new| (&new.stored, new.idempotency_key.as_deref()));
    batch.push(sender.letters.insert(with_keys));
    batch.push(LetterTable::insert_contents(&contents.inline));
    sender.deliveries.insert(&mut batch, &deliveries);
    memberships.save(&mut batch, &deliveries);
    let stored = letters.iter().map(|new| &new.stored);
    trails::report(&mut batch, mailbox.address(), stored, &deliveries);
    mailbox.store().commit(batch).await?;
    crash::point("letters-taken");

    if let Some(deadline) = deliveries.iter().map(|delivery| delivery.deadline).min() {
        sender.earliest_deadline.fetch_min(deadline, SeqCst);
    }
    sender.wake_publisher.notify_one();
    if letters.iter().any(|new| new.stored.pending_changes > 0) {
        sender.wake_archiver.notify_one();
    }
    Ok(())
}

/// A draft that has been given its sequence number.
struct NumberedLetter {
    stored: OutgoingLetterRow,
    recipients: Vec<Address>,
    idempotency_key: Option<String>,
}

/// The bytes of the new letters, by sequence number.
#[derive(Default)]
struct NewLetterContents {
    inline: Vec<(i64, Bytes)>,
    spool_files: Vec<(i64, SpoolDraft)>,
}

impl NumberedLetter {
    /// Numbers a draft, and moves its bytes to `contents`.
    fn new(draft: LetterDraft, spool: &LetterSpool, contents: &mut NewLetterContents) -> Self {
        let seq = spool.next_seq();
        if let Some(content) = draft.content {
            if let Some(spooled) = content.draft {
                contents.spool_files.push((seq, spooled));
            } else if let Some(bytes) = content.bytes {
                contents.inline.push((seq, bytes));
            }
        }
        // No delivery will ever call the archiver for a letter without recipients.
        let pending_changes = if draft.recipients.is_empty() { 1 } else { 0 };
        Self {
            stored: OutgoingLetterRow {
                seq,
                letter: draft.letter,
                is_archived: draft.is_archived,
                pending_changes,
            },
            recipients: draft.recipients,
            idempotency_key: draft.idempotency_key,
        }
    }
}

/// Puts the messages of each split file into the list, before the file's own letter.
fn flatten_messages(drafts: Vec<LetterDraft>) -> Vec<LetterDraft> {
    let mut flat = Vec::with_capacity(drafts.len());
    for mut draft in drafts {
        flat.append(&mut draft.messages);
        flat.push(draft);
    }
    flat
}

/// A retry goes only to the recipients for whom every earlier attempt has failed.
async fn skip_recipients_of_earlier_attempts(
    sender: &MailSender,
    drafts: &mut [LetterDraft],
) -> Result<()> {
    let ids = drafts.iter().map(|draft| &draft.letter.id);
    let served: HashSet<_> = HashSet::from_iter(sender.deliveries.unfailed_recipients(ids).await?);
    if served.is_empty() {
        return Ok(());
    }
    for draft in drafts {
        let id = &draft.letter.id;
        draft
            .recipients
            .retain(|recipient| !served.contains(&(id.to_string(), recipient.to_string())));
    }
    Ok(())
}

fn make_deliveries(
    mailbox: &MailboxContext,
    letters: &[NumberedLetter],
) -> (Vec<MailDelivery>, GroupMemberships) {
    let mut deliveries = Vec::new();
    let mut memberships = GroupMemberships::default();
    for new in letters {
        let letter = &new.stored.letter;
        let rank = rank(letter, &mailbox.config, letter.taken_at);
        for recipient in &new.recipients {
            let seq = mailbox.service.spool.next_seq();
            let delivery = MailDelivery::new(seq, &new.stored, recipient, rank);
            memberships.add(mailbox.address(), letter, &delivery);
            deliveries.push(delivery);
        }
    }
    (deliveries, memberships)
}

/// The files must be durable before the commit that refers to them.
async fn commit_spool_files(mailbox: &MailboxContext, files: Vec<(i64, SpoolDraft)>) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let service = mailbox.service.clone();
    let committing = mailbox
        .scope
        .blocking_write(move || service.spool.commit(files));
    committing
        .await
        .with_context(|| cause!("cannot-write-in-state", "cannot write in the state folder"))?;
    crash::point("letters-spooled");
    Ok(())
}
