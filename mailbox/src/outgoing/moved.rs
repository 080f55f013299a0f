//! Recognises the files in OUT after the mailbox's folder has been moved to another disk, or restored.
//!
//! A letter knows its file by inode. Without this step each file that still waits in OUT would be a second letter.

use std::{io, sync::Arc};

use anyhow::Result;
use towpath_disk::{Tree, hash_file};

use super::letters::{LetterTable, StoredLetter};
use crate::mailbox::Mailbox;

const PAGE: u32 = 500;

/// Runs before any file is taken from OUT or filed.
pub(super) async fn recognise_files(mailbox: &Arc<Mailbox>) -> Result<()> {
    let mut after = 0;
    loop {
        let mut records = mailbox.out.letters.all_in_out(after, PAGE).await?;
        let Some(last) = records.last() else {
            return Ok(());
        };
        after = last.seq;
        let folders = mailbox.clone();
        let looking = mailbox.scope.writing(move || {
            let mut out = folders.out_folder.open()?;
            records.retain_mut(|record| adopt_copy(&mut out, record).is_some());
            io::Result::Ok(records)
        });
        let moved = looking.await?;
        if !moved.is_empty() {
            mailbox
                .store()
                .commit([LetterTable::update(moved.iter())])
                .await?;
        }
    }
}

/// Makes the file at the letter's path its own, if that is another inode with the same bytes.
fn adopt_copy(out: &mut Tree, record: &mut StoredLetter) -> Option<()> {
    let letter = &mut record.letter;
    let origin = letter.origin.as_mut()?;
    let (file, stat) = out.open_file(&origin.path).ok()?;
    let is_copy = stat.stamp.inode != origin.inode
        && stat.stamp.size == letter.size
        && Some(hash_file(&file, &stat).ok()??) == letter.hash;
    is_copy.then(|| {
        origin.inode = stat.stamp.inode;
        origin.mtime = stat.stamp.mtime;
        // Its news is for `file` to hear.
        record.pending_changes = 0;
    })
}
