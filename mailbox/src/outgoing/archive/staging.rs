//! Takes letters' files out of OUT, and stages them for BAK or ERR. Every function here blocks.
//!
//! A user may replace a file in OUT at any moment. So a file is first renamed out of the user's
//! reach, and only then compared with its letter. If it differs, it is put back.

use std::fs::File;
use std::io::{self, Write};

use anyhow::anyhow;
use chrono::Utc;
use towpath_fs::{Staging, Tree, hash_file, is_absent};
use towpath_platform::{FileStat, OpenState};
use towpath_wire::mail::FileName;
use towpath_wire::{Cause, RelPath, cause};

use super::item::{ArchiveFolder, ArchiveItem, end_finished_letters};
use super::manifest::{ManifestEntry, RecoveryManifest};
use crate::folders::error_note;
use crate::folders::placement::FilePlacement;
use crate::folders::staged_batch::StagedBatch;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::delivery_table::DeliveryTable;
use crate::outgoing::state::letter::{OutFile, OutgoingLetter};
use crate::outgoing::state::letter_table::LetterTable;
use crate::spool::{MAX_INLINE_SIZE, SpooledLetter};

pub(super) struct ArchiveOutcome {
    /// The ended letters that have a file in the spool.
    pub(super) unneeded_spool_files: Vec<SpooledLetter>,
    /// Why the last letter that could not be moved was skipped.
    pub(super) move_error: Option<anyhow::Error>,
}

/// Stages the letters' files, their manifest and their notes, and adds the queries that mark the
/// letters as archived.
pub(super) fn stage_letters(
    sender: &MailSender,
    staged: &mut StagedBatch,
    folder: ArchiveFolder,
    items: Vec<ArchiveItem>,
) -> io::Result<ArchiveOutcome> {
    let mailbox = &sender.mailbox;
    let mut out = mailbox.out_folder.open()?;
    if folder == ArchiveFolder::Bak {
        let today = mailbox.service.local_date(Utc::now());
        staged.subfolder = RelPath::new(today.to_string()).ok();
    }
    let mut manifest = RecoveryManifest::create(staged)?;
    let mut archived = Vec::new();
    let mut move_error = None;
    for mut item in items {
        let letter = &item.stored.letter;
        let name = match folder {
            ArchiveFolder::Bak => letter.name.clone(),
            ArchiveFolder::Err => error_note::free_file_name(staged, &letter.name),
        };
        let entry = item.manifest_entry(staged.new_placement(name));
        match manifest.append_before(&entry, || {
            stage_file(sender, staged, &mut out, &item, &entry)
        }) {
            Ok(Some(placement)) if folder == ArchiveFolder::Err => {
                stage_error_note(sender, staged, &item, &placement.name)?;
                item.stored.letter.err_placement = Some(placement);
            }
            Ok(_) => {}
            Err(error) => {
                move_error = Some(cannot_move(letter, error));
                continue;
            }
        }
        item.stored.is_archived = true;
        archived.push(item);
    }
    manifest.finish(staged)?;

    let queries = &mut staged.queries;
    let failures = archived.iter().flat_map(ArchiveItem::unreported_failures);
    queries.push(DeliveryTable::mark_failures_reported(
        failures.map(|delivery| delivery.seq),
    ));
    queries.push(LetterTable::update(
        archived.iter().map(|item| &item.stored),
    ));
    let split_files = Vec::from_iter(
        archived
            .iter()
            .filter_map(|item| item.stored.letter.part_of.as_ref()),
    );
    if !split_files.is_empty() {
        queries.push(sender.letters.add_pending_change(split_files.into_iter()));
    }
    Ok(ArchiveOutcome {
        unneeded_spool_files: end_finished_letters(queries, &archived),
        move_error,
    })
}

fn stage_error_note(
    sender: &MailSender,
    staged: &mut StagedBatch,
    item: &ArchiveItem,
    file_name: &FileName,
) -> io::Result<()> {
    staged.add_bytes(
        error_note::name_for(file_name),
        item.error_note().as_bytes(),
    )?;
    let first_failure = item
        .unreported_failures()
        .find_map(|delivery| delivery.reason.as_ref());
    let why = item.stored.letter.fault.as_ref().or(first_failure);
    tracing::warn!(
        "mailbox {}: {file_name} is in ERR: {}",
        sender.mailbox.address(),
        why.map_or("", Cause::as_str)
    );
    Ok(())
}

fn cannot_move(letter: &OutgoingLetter, error: io::Error) -> anyhow::Error {
    let remedy = cause!(
        "advice-move-letter",
        "the node's user must be able to move it, and the disk must have room"
    );
    anyhow!(cause!(
        "cannot-move-letter",
        "cannot move {name} out of OUT: {why}; {remedy}",
        name = letter.name,
        why = error,
        remedy
    ))
}

/// Stages the letter's own file if that is still in OUT, and otherwise a copy of its bytes. Returns
/// `None` if there is neither.
fn stage_file(
    sender: &MailSender,
    staged: &mut StagedBatch,
    out: &mut Tree,
    item: &ArchiveItem,
    entry: &ManifestEntry,
) -> io::Result<Option<FilePlacement>> {
    let work_name = entry.work_name();
    let placement = entry.placement.clone();
    let stored = &item.stored;
    if !stored.is_archived
        && let Some(openness) = take_from_out(staged, out, &stored.letter, &work_name)?
    {
        if openness == OpenState::Unknown {
            let stamp = staged.staging.stat(&work_name)?.stamp;
            sender.late_writes.watch(placement.clone(), stamp);
        }
        return staged.add_unchanged(work_name, placement).map(Some);
    }
    let write_copy = |mut file: &File| match &item.inline_content {
        Some(bytes) => file.write_all(bytes),
        None => {
            let spool_file = sender.mailbox.service.spool.open_copy(stored.seq)?;
            towpath_fs::copy_contents(&spool_file, file, stored.letter.size)
        }
    };
    match staged.add_with(placement, write_copy) {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// Turns a letter's file in OUT into a work file, and returns what is known about its writers.
///
/// Returns `None` if the file is gone, has been changed or replaced, or is open for writing again.
/// Such a file stays in OUT, and becomes a letter of its own.
fn take_from_out(
    staged: &mut StagedBatch,
    out: &mut Tree,
    letter: &OutgoingLetter,
    work_name: &str,
) -> io::Result<Option<OpenState>> {
    let Some(out_file) = &letter.out_file else {
        return Ok(None);
    };
    // The work file exists already if a crash came after the rename.
    if staged.staging.stat(work_name).is_err() {
        let seems_same =
            |stat: FileStat| stat.stamp.inode == out_file.inode && stat.stamp.size == letter.size;
        if !out.stat(&out_file.path)?.is_some_and(seems_same) {
            return Ok(None);
        }
        match staged.staging.take(out, &out_file.path, work_name) {
            Err(error) if is_absent(&error) && out.stat(&out_file.path)?.is_none() => {
                return Ok(None);
            }
            result => result?,
        }
    }
    let openness = verify_work_file(&mut staged.staging, letter, out_file, work_name)?;
    if openness.is_none() {
        let placement = staged.new_placement(FileName::new(out_file.path.name()));
        let paths = placement.candidate_paths_in(out_file.path.parent());
        staged.staging.give_back(work_name, out, paths)?;
    }
    Ok(openness)
}

/// Returns what is known about the work file's writers, or `None` if it is open for writing or does
/// not have the letter's bytes.
fn verify_work_file(
    staging: &mut Staging,
    letter: &OutgoingLetter,
    out_file: &OutFile,
    work_name: &str,
) -> io::Result<Option<OpenState>> {
    let stamp = staging.stat(work_name)?.stamp;
    let has_same_stamp = stamp.size == letter.size && stamp.mtime == out_file.mtime;
    let opened = staging.read(work_name);
    let openness = match &opened {
        Ok((file, stat)) => OpenState::of(file, work_name.as_bytes(), stat),
        Err(_) => OpenState::Unknown,
    };
    if openness == OpenState::Open {
        return Ok(None);
    }
    // Two quick writes can leave the same mtime, so a small file is always hashed.
    let needs_hash = letter.size <= MAX_INLINE_SIZE || !has_same_stamp;
    let has_same_bytes = match (letter.hash, opened) {
        (Some(hash), Ok((file, stat))) if needs_hash => hash_file(&file, &stat)? == Some(hash),
        _ => has_same_stamp,
    };
    Ok(has_same_bytes.then_some(openness))
}
