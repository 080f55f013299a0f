//! What lies in a mailbox's ERR. Anybody may take a file out of it, so only the folder can tell.

use std::{fs, io::Read, path::Path};

use towpath_disk::Tree;
use towpath_wire::{
    RelPath,
    mail::{FileName, LetterId},
    status::MailboxStatus,
};

use crate::outgoing::note;

/// A note names its letter within so many bytes.
const NOTE_HEAD: u64 = 2048;

#[derive(Clone, Default)]
pub(crate) struct ParkedLetters {
    pub(crate) files: u64,
    /// `None` if that is not known of every file.
    pub(crate) letters: Option<Vec<LetterId>>,
}

impl ParkedLetters {
    /// Lists the folder and reads its notes, which blocks.
    pub(crate) fn in_folder(err: &Path) -> Self {
        let Ok(entries) = fs::read_dir(err) else {
            return Self::default();
        };
        let names = entries.flatten().map(|entry| entry.file_name());
        let mut names = names.filter(|name| note::is_about_one(name.as_encoded_bytes()));
        let first = Vec::from_iter(names.by_ref().take(MailboxStatus::MAX_PARKED_LETTERS));
        let further = names.count();
        let files = (first.len() + further) as u64;
        let notes = Tree::open(err)
            .ok()
            .filter(|_| further == 0)
            .and_then(|mut err| {
                first
                    .iter()
                    .map(|name| read_note(&mut err, name.as_encoded_bytes()))
                    .collect::<Option<Vec<_>>>()
            });
        Self {
            files,
            letters: notes.map(|notes| {
                notes
                    .iter()
                    .filter_map(|text| note::letter_id(text))
                    .collect()
            }),
        }
    }
}

/// The start of the note about the file with this name.
fn read_note(err: &mut Tree, name: &[u8]) -> Option<String> {
    let path = RelPath::new(note::name(&FileName::new(name)).as_bytes()).ok()?;
    let (file, _) = err.open_file(&path).ok()?;
    let mut head = Vec::new();
    file.take(NOTE_HEAD).read_to_end(&mut head).ok()?;
    Some(String::from_utf8_lossy(&head).into_owned())
}
