//! Reads one round of finished files from OUT, and decides what each of them is.
//!
//! A file can be a letter that is already recorded, the same letter after a rename or a touch, a
//! failed letter that the user has moved back from ERR, or a new letter.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use towpath_cargo::{MAX_CARGO_BYTES, RouteTable};
use towpath_fs::{Tree, is_absent};
use towpath_platform::{FileKind, FileStat};
use towpath_store::{Batch, now};
use towpath_wire::command::SendOptions;
use towpath_wire::mail::{FileName, LetterId};
use towpath_wire::{Address, Cause, Hash, InvalidValue, RelPath, cause};

use super::draft::LetterDraft;
use super::record::record_letters;
use super::split;
use crate::context::MailboxContext;
use crate::folders::error_note;
use crate::outgoing::sender::MailSender;
use crate::outgoing::state::letter::{OutFile, OutgoingLetter, OutgoingLetterRow, mtime_seconds};
use crate::outgoing::state::letter_table::LetterTable;
use crate::size_limit::too_large;
use crate::spool::LetterContent;

/// A file in OUT that its writer has finished.
pub(super) struct FinishedFile {
    pub(super) path: RelPath,
    pub(super) stat: FileStat,
    /// Present for a large file that has been read in the background.
    pub(super) read_result: Option<OutReadResult>,
}

/// `Ok(None)` means that the file changed or disappeared while it was read.
pub(super) type OutReadResult = io::Result<Option<LetterContent>>;

/// One round of files, and what has been found out about them.
pub(super) struct IntakeRound {
    mailbox: Arc<MailboxContext>,
    routes: Arc<RouteTable>,
    /// The recorded letters whose files in OUT have the same inodes as the round's files.
    letters_in_out: Vec<OutgoingLetterRow>,
    /// The failed letters whose files in ERR had the same mtimes as the round's files.
    letters_in_err: Vec<OutgoingLetterRow>,
    pub(super) changes: IntakeChanges,
    /// Files that are too large to be read within the round.
    pub(super) large_files: Vec<FinishedFile>,
    /// Files that have changed since they were found finished.
    pub(super) changed_files: Vec<RelPath>,
}

impl IntakeRound {
    /// Reads the files. Nothing is committed.
    pub(super) async fn read(
        sender: &MailSender,
        routes: &Arc<RouteTable>,
        files: Vec<FinishedFile>,
    ) -> Result<Self> {
        let stamps = || files.iter().map(|file| file.stat.stamp);
        let (letters_in_out, letters_in_err) = tokio::try_join!(
            sender
                .letters
                .in_out_with_inodes(stamps().map(|stamp| stamp.inode)),
            sender
                .letters
                .in_err_with_mtimes(stamps().map(|stamp| stamp.mtime))
        )?;
        let mut round = Self {
            mailbox: sender.mailbox.clone(),
            routes: routes.clone(),
            letters_in_out,
            letters_in_err,
            changes: IntakeChanges::default(),
            large_files: Vec::new(),
            changed_files: Vec::new(),
        };
        let reading = sender.mailbox.scope.blocking_write(move || {
            let mut out = round.mailbox.out_folder.open()?;
            for file in files {
                round.add_file(&mut out, file);
            }
            io::Result::Ok(round)
        });
        Ok(reading.await?)
    }

    fn add_file(&mut self, out: &mut Tree, mut file: FinishedFile) {
        let config = &self.mailbox.config;
        let stamp = file.stat.stamp;
        let out_file = OutFile {
            path: file.path.clone(),
            inode: stamp.inode,
            mtime: stamp.mtime,
        };
        let is_recorded = self.letters_in_out.iter().any(|known| {
            known.letter.out_file.as_ref() == Some(&out_file) && known.letter.size == stamp.size
        });
        if is_recorded {
            return;
        }
        let content = match file.read_result.take() {
            // The file's letter may have been archived while the file was read for a second time.
            Some(_) if !is_still_there(out, &file) => Ok(None),
            Some(result) => result.map_err(unreadable),
            None if file.stat.kind != FileKind::File => Err(cause!(
                "letter-not-a-file",
                "it is a link or a special file; put the file itself in OUT"
            )),
            None if stamp.size > config.max_size => Err(too_large(config)),
            None if stamp.size > MAX_CARGO_BYTES as u64 => {
                self.large_files.push(file);
                return;
            }
            None => read_file(&self.mailbox, out, &file.path, &file.stat).map_err(unreadable),
        };
        let Some(content) = content.transpose() else {
            self.changed_files.push(file.path);
            return;
        };

        let readable = content.as_ref().ok();
        let bytes = readable.and_then(|content| content.bytes.as_deref());
        if bytes.is_some_and(|bytes| error_note::is_note(file.path.name(), bytes)) {
            // The note came along when the user moved all of ERR back to OUT.
            let _ = out.remove(&file.path);
        } else if let Some(mut known) = self.take_same_letter(out, &out_file, readable) {
            known.letter.name = FileName::new(out_file.path.name());
            known.letter.out_file = Some(out_file);
            self.changes.updated.push(known);
        } else {
            let draft = self.draft(out_file, &file.stat, content);
            self.changes.drafts.push(draft);
        }
    }

    /// Finds the letter that this file already is, though the file has since been touched, or
    /// renamed within its folder.
    fn take_same_letter(
        &mut self,
        out: &mut Tree,
        file: &OutFile,
        content: Option<&LetterContent>,
    ) -> Option<OutgoingLetterRow> {
        let hash = content.map(|content| content.hash);
        let index = self.letters_in_out.iter().position(|known| {
            let Some(earlier) = &known.letter.out_file else {
                return false;
            };
            earlier.inode == file.inode
                && known.letter.hash == hash
                && earlier.path.parent() == file.path.parent()
                // If the earlier name still exists, this file is a hard link and a second letter.
                && (earlier.path == file.path || matches!(out.stat(&earlier.path), Ok(None)))
        })?;
        Some(self.letters_in_out.swap_remove(index))
    }

    /// Finds the failed letter whose file the user has moved back from ERR, and removes its note.
    fn take_retried_letter(
        &mut self,
        file: &OutFile,
        content: &LetterContent,
    ) -> Option<OutgoingLetterRow> {
        let open_err = || self.mailbox.err.folder.open();
        let name = FileName::new(file.path.name());
        let index = self.letters_in_err.iter().position(|known| {
            let letter = &known.letter;
            let Some(placement) = &letter.err_placement else {
                return false;
            };
            let has_same_name =
                || name == letter.name || placement.candidate_names().any(|known| known == name);
            let is_still_in_err = || {
                let found = open_err().and_then(|mut err| placement.find(&mut err));
                matches!(found, Ok(Some(_)))
            };
            letter.hash.is_none_or(|hash| hash == content.hash)
                && has_same_name()
                && mtime_seconds(placement.mtime) == mtime_seconds(file.mtime)
                && letter.size == content.size
                && !is_still_in_err()
        })?;
        let mut failed = self.letters_in_err.swap_remove(index);
        let note = error_note::name_for(&failed.letter.err_placement.take()?.name);
        let _ = open_err().and_then(|mut err| err.remove(note.as_path()));
        Some(failed)
    }

    /// Makes a letter of a file. A file that cannot be read becomes a letter with a fault.
    fn draft(
        &mut self,
        file: OutFile,
        stat: &FileStat,
        content: Result<LetterContent, Cause>,
    ) -> LetterDraft {
        let folder_address = folder_address(&file.path);
        let mut options = SendOptions::default();
        if let Some(Ok(address)) = &folder_address {
            options.to.push(address.clone());
        }
        let readable = content.as_ref().ok();
        let id;
        let name;
        if let Some(failed) = readable.and_then(|content| self.take_retried_letter(&file, content))
        {
            id = failed.letter.id.clone();
            name = failed.letter.name.clone();
            inherit_options(&mut options, &failed.letter, folder_address.is_some());
            self.changes.updated.push(failed);
        } else {
            let hash = readable.map(|content| content.hash).unwrap_or_default();
            id = file_letter_id(self.mailbox.address(), &file.path, stat, hash);
            name = FileName::new(file.path.name());
        }

        let mut draft = LetterDraft::new(&self.mailbox.config, id, name, &options, now());
        draft.letter.out_file = Some(file);
        draft.letter.size = stat.stamp.size;
        match content {
            Ok(content) => {
                split::fill_draft(&mut draft, content, &self.mailbox, &self.routes, &options)
            }
            Err(why) => draft.letter.fault = Some(why),
        }
        if let Some(Err(why)) = folder_address {
            fail_for_unknown_folder(&mut draft, why);
        }
        draft
    }
}

/// What a round has to commit.
#[derive(Default)]
pub(super) struct IntakeChanges {
    drafts: Vec<LetterDraft>,
    /// Recorded letters whose files have been renamed, touched, or moved back from ERR.
    updated: Vec<OutgoingLetterRow>,
}

impl IntakeChanges {
    /// The caller must hold the intake lock.
    pub(super) async fn commit(mut self, sender: &MailSender) -> Result<()> {
        if self.drafts.is_empty() && self.updated.is_empty() {
            return Ok(());
        }
        for stored in &mut self.updated {
            // The update subtracts this number, and only the archiver may mark changes as seen.
            stored.pending_changes = 0;
        }
        let batch = Batch::from([LetterTable::update(self.updated.iter())]);
        record_letters(sender, self.drafts, batch).await
    }
}

/// Copies a file to the spool, and checks that it is still the file of `stat`. This call blocks.
pub(super) fn read_file(
    mailbox: &MailboxContext,
    out: &mut Tree,
    path: &RelPath,
    stat: &FileStat,
) -> OutReadResult {
    let (file, opened) = match out.open_file(path) {
        Err(error) if is_absent(&error) => return Ok(None),
        opened => opened?,
    };
    let content = mailbox.service.spool.copy_file(&file, stat.stamp.size)?;
    let is_unchanged = opened.stamp.inode == stat.stamp.inode
        && FileStat::of(&file)?.stamp.unwritten_since(&stat.stamp)
        && content.size == stat.stamp.size;
    Ok(is_unchanged.then_some(content))
}

fn is_still_there(out: &mut Tree, file: &FinishedFile) -> bool {
    matches!(out.stat(&file.path), Ok(Some(stat)) if stat == file.stat)
}

/// The recipient that a path `OUT/<address>/…` names. `None` for a file directly in OUT.
fn folder_address(path: &RelPath) -> Option<Result<Address, InvalidValue>> {
    if path.parent().is_root() {
        return None;
    }
    let top_folder = path.names().next()?;
    Some(String::from_utf8_lossy(top_folder).parse())
}

/// Derives a letter's id from its file. So a sender that has lost its state makes the same id
/// again, and the recipient recognises the duplicate.
fn file_letter_id(from: &Address, path: &RelPath, stat: &FileStat, hash: Hash) -> LetterId {
    let from = from.to_string();
    let stamp = stat.stamp.to_string();
    let id = LetterId::of(&[from.as_bytes(), path.as_bytes(), stamp.as_bytes(), &hash.0]);
    id.with_time_prefix(stat.stamp.ctime / 1_000_000)
}

/// Gives a retry the options of the failed attempt. The user can change the recipient by moving
/// the file into an address's folder.
fn inherit_options(options: &mut SendOptions, failed: &OutgoingLetter, is_in_address_folder: bool) {
    if !is_in_address_folder {
        options.to = failed.named_recipients.clone();
    }
    if !failed.priority.is_normal() {
        options.priority = Some(failed.priority);
    }
    // Only a letter that came by command or API can have had its own choice about receipts.
    if failed.out_file.is_none() {
        options.receipts = Some(failed.wants_receipts);
    }
}

/// A file in a folder whose name is not an address fails. It goes only to the recipients of fixed
/// rules, and to nobody if it holds several messages.
fn fail_for_unknown_folder(draft: &mut LetterDraft, why: InvalidValue) {
    if !draft.messages.is_empty() {
        draft.clear_routing();
    }
    draft.letter.fault = Some(cause!(
        "out-folder-unknown",
        "its folder in OUT is an unknown address: {why}; move it to OUT/<the right address>/",
        why
    ));
    draft.recipients = std::mem::take(&mut draft.fixed_recipients);
}

fn unreadable(error: io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => cause!(
            "cannot-keep-copy",
            "the node cannot keep a copy: {why}; make room on the disk of its state folder",
            why = error
        ),
        _ => cause!(
            "letter-unreadable",
            "it is unreadable: {why}; let the node's user read it",
            why = error
        ),
    }
}
