//! Counts the parked letters, which are the files in ERR, for `towpath status`.
//!
//! Anybody may take a file out of ERR, so the folder is listed and the state is not asked.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use towpath_fs::Tree;
use towpath_runtime::{blocking, lock};
use towpath_wire::RelPath;
use towpath_wire::mail::{FileName, LetterId};
use towpath_wire::status::MailboxStatus;

use super::error_note;

/// A note has its letter's id within this many bytes of its start.
const NOTE_HEAD_SIZE: u64 = 2048;

/// Counts the files in one ERR, and remembers the last count in case the disk hangs.
pub(crate) struct ParkedLetterCounter {
    err_path: PathBuf,
    last_count: Mutex<ParkedLetters>,
    /// Held during a count, so that a disk that hangs blocks one thread and no more.
    counting: Arc<tokio::sync::Mutex<()>>,
}

/// The contents of ERR at one moment.
#[derive(Clone, Default)]
pub(crate) struct ParkedLetters {
    pub(crate) file_count: u64,
    /// The letters' ids. `None` if there are too many to list, or if a note cannot be read.
    pub(crate) ids: Option<Vec<LetterId>>,
}

impl ParkedLetterCounter {
    pub(crate) fn new(err_path: PathBuf) -> Self {
        Self {
            err_path,
            last_count: Mutex::default(),
            counting: Arc::default(),
        }
    }

    /// Counts again. A count that has begun is finished even if the caller stops waiting.
    pub(crate) async fn recount(self: Arc<Self>) {
        let counting = self.counting.clone().lock_owned().await;
        blocking(move || {
            let parked = list_parked(&self.err_path);
            *lock(&self.last_count) = parked;
            drop(counting);
        })
        .await;
    }

    pub(crate) fn last_count(&self) -> ParkedLetters {
        lock(&self.last_count).clone()
    }
}

fn list_parked(err_path: &Path) -> ParkedLetters {
    let Ok(entries) = fs::read_dir(err_path) else {
        return ParkedLetters::default();
    };
    let mut names = entries
        .flatten()
        .map(|entry| entry.file_name())
        .filter(|name| error_note::is_failed_file(name.as_encoded_bytes()));
    let listed = Vec::from_iter(names.by_ref().take(MailboxStatus::MAX_PARKED_LETTERS));
    let unlisted = names.count();
    let ids = if unlisted == 0 {
        read_ids(err_path, &listed)
    } else {
        None
    };
    ParkedLetters {
        file_count: (listed.len() + unlisted) as u64,
        ids,
    }
}

/// Reads the letters' ids from the notes about these files. `None` if any note cannot be read.
fn read_ids(err_path: &Path, names: &[std::ffi::OsString]) -> Option<Vec<LetterId>> {
    let mut err = Tree::open(err_path).ok()?;
    let mut ids = Vec::new();
    for name in names {
        let note = read_note_head(&mut err, name.as_encoded_bytes())?;
        ids.extend(error_note::letter_id(&note));
    }
    Some(ids)
}

fn read_note_head(err: &mut Tree, file_name: &[u8]) -> Option<String> {
    let note_name = error_note::name_for(&FileName::new(file_name));
    let path = RelPath::new(note_name.as_bytes()).ok()?;
    let (file, _) = err.open_file(&path).ok()?;
    let mut head = Vec::new();
    file.take(NOTE_HEAD_SIZE).read_to_end(&mut head).ok()?;
    Some(String::from_utf8_lossy(&head).into_owned())
}
