//! Recognises the files in OUT after the mailbox's folder was moved to another disk, or restored.
//!
//! A letter knows its file by the inode, which such a move changes. Without this step, each file
//! that still waits in OUT would become a second letter.

use std::io;

use anyhow::Result;
use towpath_fs::{Tree, hash_file};
use towpath_platform::FileStamp;

use crate::outgoing::sender::MailSender;
use crate::outgoing::state::letter::{OutgoingLetter, OutgoingLetterRow};
use crate::outgoing::state::letter_table::LetterTable;

const LETTERS_PER_PAGE: u32 = 500;

/// Updates the inodes in the state. This must run before any file in OUT is read or archived.
pub(super) async fn recognise_moved_files(sender: &MailSender) -> Result<()> {
    let mailbox = &sender.mailbox;
    let mut after_seq = 0;
    loop {
        let letters = sender
            .letters
            .page_in_out(after_seq, LETTERS_PER_PAGE)
            .await?;
        let Some(last) = letters.last() else {
            return Ok(());
        };
        after_seq = last.seq;
        let out = mailbox.out_folder.clone();
        let checking = mailbox
            .scope
            .blocking_write(move || io::Result::Ok(update_moved(&mut out.open()?, letters)));
        let moved = checking.await?;
        if !moved.is_empty() {
            mailbox
                .store()
                .commit([LetterTable::update(moved.iter())])
                .await?;
        }
    }
}

/// Returns the letters whose files have moved, with the new inodes and mtimes.
fn update_moved(out: &mut Tree, letters: Vec<OutgoingLetterRow>) -> Vec<OutgoingLetterRow> {
    let mut moved = Vec::new();
    for mut stored in letters {
        if let Some(stamp) = stamp_of_copy(out, &stored.letter)
            && let Some(out_file) = &mut stored.letter.out_file
        {
            out_file.inode = stamp.inode;
            out_file.mtime = stamp.mtime;
            // The update subtracts this number, and only the archiver may mark changes as seen.
            stored.pending_changes = 0;
            moved.push(stored);
        }
    }
    moved
}

/// The stamp of the file at the letter's path, if that has another inode and the same bytes.
fn stamp_of_copy(out: &mut Tree, letter: &OutgoingLetter) -> Option<FileStamp> {
    let out_file = letter.out_file.as_ref()?;
    let (file, stat) = out.open_file(&out_file.path).ok()?;
    if stat.stamp.inode == out_file.inode || stat.stamp.size != letter.size {
        return None;
    }
    let hash = hash_file(&file, &stat).ok()??;
    (letter.hash == Some(hash)).then_some(stat.stamp)
}
