//! The text file beside each file in ERR.

use towpath_wire::{
    RelPath,
    mail::{FileName, LetterId, Stage},
};

use super::{copies::MailDelivery, letters::OutgoingLetter};

const ENDING: &str = ".error.txt";
const FIRST_LINE: &str = "Towpath could not deliver this letter.";
const ID_LABEL: &str = "Id:   ";

pub(crate) fn name(file: &FileName) -> FileName {
    file.followed_by(ENDING)
}

pub(super) fn is_one(name: &[u8], content: &[u8]) -> bool {
    name.ends_with(ENDING.as_bytes()) && content.starts_with(FIRST_LINE.as_bytes())
}

/// Whether a name in ERR is that of a file that a note is about.
pub(crate) fn is_about_one(name: &[u8]) -> bool {
    !name.ends_with(ENDING.as_bytes()) && !RelPath::is_work_file(name)
}

/// The letter that a note is about. A note about something that came in names none.
pub(crate) fn letter_id(note: &str) -> Option<LetterId> {
    note.lines()
        .find_map(|line| line.strip_prefix(ID_LABEL)?.parse().ok())
}

pub(super) fn of_letter(letter: &OutgoingLetter, copies: &[MailDelivery]) -> String {
    let (failed, others): (Vec<_>, Vec<_>) =
        copies.iter().partition(|copy| copy.stage == Stage::Failed);
    let causes = failed.iter().map(|copy| {
        format!(
            "For {}: {}.",
            copy.recipient,
            copy.reason.as_deref().unwrap_or("")
        )
    });
    let causes = letter
        .fault
        .iter()
        .map(|why| format!("Cause: {why}."))
        .chain(causes);
    let mut lines = vec![
        format!("File: {}", letter.name),
        format!("{ID_LABEL}{}", letter.id),
        String::new(),
    ];
    lines.extend(causes);
    lines.push("\nThen move the file back to OUT, and it is tried again.".into());
    if !others.is_empty() {
        let others = Vec::from_iter(others.iter().map(|copy| copy.recipient.as_str())).join(", ");
        lines.push(format!(
            "It has gone to {others}, and will not go there again unless you change the file."
        ));
    }
    with(&lines.join("\n"))
}

pub(crate) fn with(text: &str) -> String {
    format!("{FIRST_LINE}\n\n{text}\n")
}
