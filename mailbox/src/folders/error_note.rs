//! The format of the `.error.txt` note that lies beside each file in ERR and says why it is there.

use towpath_wire::RelPath;
use towpath_wire::mail::{FileName, LetterId};

use super::staged_batch::StagedBatch;

const SUFFIX: &str = ".error.txt";
const FIRST_LINE: &str = "Towpath could not deliver this letter.";
/// Starts the line that has the letter's id.
pub(crate) const ID_LABEL: &str = "Id:   ";

/// The name of the note about `file`.
pub(crate) fn name_for(file: &FileName) -> FileName {
    file.with_suffix(SUFFIX)
}

/// The whole text of a note with this explanation.
pub(crate) fn text(explanation: &str) -> String {
    format!("{FIRST_LINE}\n\n{explanation}\n")
}

/// Chooses a name for a file in ERR such that both the name and that of its note are free.
pub(crate) fn free_file_name(err: &mut StagedBatch, wanted: &FileName) -> FileName {
    let placement = err.new_placement(wanted.clone());
    placement
        .candidate_names()
        .find(|name| !err.is_name_taken(name) && !err.is_name_taken(&name_for(name)))
        .unwrap_or(wanted.clone())
}

/// Whether a file is a note that Towpath wrote.
pub(crate) fn is_note(name: &[u8], content: &[u8]) -> bool {
    name.ends_with(SUFFIX.as_bytes()) && content.starts_with(FIRST_LINE.as_bytes())
}

/// Whether a name in ERR is that of a failed file, and not of a note or a work file.
pub(crate) fn is_failed_file(name: &[u8]) -> bool {
    !name.ends_with(SUFFIX.as_bytes()) && !RelPath::is_work_file(name)
}

/// The id of the letter that a note is about. A note about a received message has none.
pub(crate) fn letter_id(note: &str) -> Option<LetterId> {
    note.lines()
        .find_map(|line| line.strip_prefix(ID_LABEL)?.parse().ok())
}
