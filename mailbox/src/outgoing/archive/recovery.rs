//! Lets a sender whose state was lost or restored finish the letters that have already left OUT.
//!
//! At the start, every letter in a recovery manifest that the state does not know is recorded
//! again, under its old id. From then on, the task deletes each manifest whose letters have ended.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use towpath_fs::{Staging, Tree};
use towpath_runtime::Periodic;
use towpath_runtime::time::{Instant, sleep_until};
use towpath_store::{Batch, now};

use super::manifest::{self, ManifestEntry};
use super::moved_files;
use crate::context::MailboxContext;
use crate::folders::mail_folder::MailFolder;
use crate::folders::placement::FilePlacement;
use crate::outgoing::intake::draft::LetterDraft;
use crate::outgoing::intake::record::record_letters;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::letter::OutgoingLetter;
use crate::retention::SENDER_RETENTION;
use crate::spool::LetterContent;

/// The archiver wakes the cleanup of manifests, which runs no more often than this.
const CLEANUP_SCHEDULE: Periodic = Periodic::every(Duration::from_secs(1))
    .with_cooldown(20)
    .at_most(Duration::from_secs(20));

/// What the state knows about a letter in a manifest.
#[derive(PartialEq)]
enum ManifestLetterState {
    Unknown,
    Open,
    Ended,
}

pub(crate) async fn run(sender: Arc<MailSender>) -> Result<()> {
    moved_files::recognise_moved_files(&sender).await?;
    // Even a failed recovery lets the other tasks start, so that new letters are not held up.
    let recovery = recover_unknown_letters(&sender).await;
    sender.has_recovered.send_replace(true);
    recovery?;
    loop {
        let began = Instant::now();
        for folder in [&sender.mailbox.bak, &sender.mailbox.err] {
            for name in list_manifests(folder).await? {
                delete_manifest_if_ended(&sender, folder, name).await?;
            }
        }
        sleep_until(CLEANUP_SCHEDULE.next_run(began)).await;
        sender.wake_manifest_cleanup.notified().await;
    }
}

/// Records the letters again in the order in which they were taken, which is the order that their
/// recipients will keep.
async fn recover_unknown_letters(sender: &MailSender) -> Result<()> {
    let mut unknown = Vec::new();
    for folder in [&sender.mailbox.bak, &sender.mailbox.err] {
        for name in list_manifests(folder).await? {
            for (entry, state) in read_manifest(sender, folder, name).await? {
                if state == ManifestLetterState::Unknown {
                    unknown.push((folder, entry));
                }
            }
        }
    }
    // The state has forgotten older letters on purpose.
    unknown.retain(|(_, entry)| entry.letter.deadline + SENDER_RETENTION > now());
    unknown.sort_by_key(|(_, entry)| (entry.letter.taken_at, entry.seq));
    // One attempt can be in several manifests, as when it went to BAK and then failed.
    let mut recovered = HashSet::new();
    for (folder, entry) in unknown {
        let key = entry.attempt_key();
        if !recovered.contains(&key) && recover_letter(sender, folder, entry).await? {
            recovered.insert(key);
        }
    }
    Ok(())
}

/// Returns whether the letter has been recorded.
async fn recover_letter(
    sender: &MailSender,
    folder: &MailFolder,
    entry: ManifestEntry,
) -> Result<bool> {
    let mailbox = sender.mailbox.clone();
    let drafting = folder.with_staging(move |staging| rebuild_draft(&mailbox, staging, entry));
    let Some(draft) = drafting.await? else {
        return Ok(false);
    };
    tracing::info!(
        "mailbox {}: {} is not in the state, and is taken up again",
        sender.mailbox.address(),
        draft.letter.name
    );
    // `lock_intake` would wait for this very recovery.
    let _intake = sender.intake_lock.write().await;
    record_letters(sender, vec![draft], Batch::default()).await?;
    Ok(true)
}

/// Makes a draft from a manifest's entry and the letter's file. Returns `None` if an archived
/// letter has nobody left to be sent to, or if no file has the letter's bytes.
fn rebuild_draft(
    mailbox: &MailboxContext,
    mut staging: Staging,
    entry: ManifestEntry,
) -> io::Result<Option<LetterDraft>> {
    let work_name = entry.work_name();
    let ManifestEntry {
        mut letter,
        open: mut recipients,
        failed,
        placement,
        ..
    } = entry;
    let out_file = letter.out_file.take();
    // If the work file still exists, the round was interrupted before the file got its final name.
    let is_archived = staging.stat(&work_name).is_err();
    let content = if !is_archived {
        // No file in ERR reports these failures yet, so those recipients are tried again.
        recipients.extend(failed);
        match staging.read(&work_name) {
            Ok((file, _)) => copy_if_same(mailbox, &file, &letter)?,
            Err(_) => None,
        }
    } else if recipients.is_empty() {
        None
    } else {
        copy_archived_file(mailbox, &mut staging.tree, &placement, &letter)?
    };

    if content.is_some() {
        return Ok(Some(LetterDraft {
            content,
            recipients,
            is_archived,
            ..LetterDraft::from(letter)
        }));
    }
    if let Some(out_file) = out_file
        && !is_archived
    {
        // The file that was taken from OUT is not this letter, so it goes back.
        let mut out = mailbox.out_folder.open()?;
        let paths = placement.candidate_paths_in(out_file.path.parent());
        staging.give_back(&work_name, &mut out, paths)?;
    } else if let Some(recipient) = recipients.first() {
        tracing::warn!(
            "mailbox {}: {} may have had no receipt, and is neither in the state nor as it was filed; ask {recipient} whether it came",
            mailbox.address(),
            letter.name
        );
    }
    Ok(None)
}

/// Looks for the letter's bytes under each name that its file may have in BAK or ERR.
fn copy_archived_file(
    mailbox: &MailboxContext,
    folder: &mut Tree,
    placement: &FilePlacement,
    letter: &OutgoingLetter,
) -> io::Result<Option<LetterContent>> {
    for path in placement.candidate_paths() {
        if let Ok((file, _)) = folder.open_file(&path)
            && let Some(content) = copy_if_same(mailbox, &file, letter)?
        {
            return Ok(Some(content));
        }
    }
    Ok(None)
}

/// Copies a file to the spool, and returns the copy only if it has the letter's hash.
fn copy_if_same(
    mailbox: &MailboxContext,
    file: &File,
    letter: &OutgoingLetter,
) -> io::Result<Option<LetterContent>> {
    let content = mailbox.service.spool.copy_file(file, letter.size)?;
    Ok((Some(content.hash) == letter.hash).then_some(content))
}

async fn delete_manifest_if_ended(
    sender: &MailSender,
    folder: &MailFolder,
    name: String,
) -> Result<()> {
    let entries = read_manifest(sender, folder, name.clone()).await?;
    if entries
        .iter()
        .any(|(_, state)| *state == ManifestLetterState::Open)
    {
        return Ok(());
    }
    // A receipt file or a letter's file may be committed and not yet renamed. Locking each folder
    // finishes that first.
    drop(sender.mailbox.inbox.lock_recovered().await?);
    let _locked = folder.lock_recovered().await?;
    let deleting = folder.with_staging(move |staging| {
        for (entry, _) in entries {
            staging.discard(&entry.work_name())?;
        }
        staging.discard(&name)
    });
    deleting.await
}

/// Lists under the folder's lock, so no manifest in the list is still being written.
async fn list_manifests(folder: &MailFolder) -> Result<Vec<String>> {
    let _locked = folder.lock_recovered().await?;
    folder
        .with_staging(|staging| manifest::list(&staging))
        .await
}

/// Reads a manifest, and looks up each of its letters in the state.
async fn read_manifest(
    sender: &MailSender,
    folder: &MailFolder,
    name: String,
) -> Result<Vec<(ManifestEntry, ManifestLetterState)>> {
    let entries = folder
        .with_staging(move |staging| manifest::read(&staging, &name))
        .await?;
    let ids = entries.iter().map(|entry| &entry.letter.id);
    let has_ended = sender.letters.ended_by_attempt(ids).await?;
    let with_state = |entry: ManifestEntry| {
        let state = match has_ended.get(&entry.attempt_key()) {
            None => ManifestLetterState::Unknown,
            Some(false) => ManifestLetterState::Open,
            Some(true) => ManifestLetterState::Ended,
        };
        (entry, state)
    };
    Ok(entries.into_iter().map(with_state).collect())
}
