//! The recovery manifest: a file that lists the letters of one round of archiving.
//!
//! A manifest lies among the work files of BAK or ERR, and has one line of JSON for each letter. It
//! is on the mailbox's disk and not in the state folder, so its letters survive the loss of the
//! state and of the broker's data together.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};

use serde::{Deserialize, Serialize};
use towpath_fs::Staging;
use towpath_wire::Address;

use crate::folders::mail_folder::KEPT_PREFIX;
use crate::folders::placement::FilePlacement;
use crate::folders::staged_batch::StagedBatch;
use crate::outgoing::state::letter::OutgoingLetter;
use crate::outgoing::state::letter_table::AttemptKey;

/// Starts the name of every manifest. It begins with [`KEPT_PREFIX`], so manifests outlive a crash.
const MANIFEST_PREFIX: &str = "kept-slip-";

/// A manifest that is being written.
pub(super) struct RecoveryManifest {
    file: File,
}

impl RecoveryManifest {
    pub(super) fn create(staged: &StagedBatch) -> io::Result<Self> {
        let name = format!("{MANIFEST_PREFIX}{}", uuid::Uuid::new_v4().simple());
        let file = staged.staging.open_public_work_file(&name)?;
        Ok(Self { file })
    }

    /// Appends the entry, and then calls `move_file`. If either fails, the entry is removed again.
    pub(super) fn append_before<T>(
        &mut self,
        entry: &ManifestEntry,
        move_file: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let start = self.file.stream_position()?;
        let line = serde_json::to_string(entry)? + "\n";
        let result = self
            .file
            .write_all(line.as_bytes())
            .and_then(|()| move_file());
        if result.is_err() {
            self.file.set_len(start)?;
            self.file.seek(SeekFrom::Start(start))?;
        }
        result
    }

    /// Has the manifest flushed together with the batch's files.
    pub(super) fn finish(self, staged: &mut StagedBatch) -> io::Result<()> {
        staged.staging.flush_later(self.file)
    }
}

/// One letter in a manifest, as it stood when its file was archived.
#[derive(Serialize, Deserialize)]
pub(super) struct ManifestEntry {
    pub(super) seq: i64,
    pub(super) letter: OutgoingLetter,
    /// The recipients that had not sent a receipt yet.
    pub(super) open: Vec<Address>,
    /// The recipients whose failure this file in ERR reports.
    pub(super) failed: Vec<Address>,
    #[serde(rename = "place")]
    pub(super) placement: FilePlacement,
}

impl ManifestEntry {
    pub(super) fn attempt_key(&self) -> AttemptKey {
        AttemptKey {
            id: self.letter.id.to_string(),
            taken_at: self.letter.taken_at,
        }
    }

    /// The name that the letter's file has between OUT and its final place.
    pub(super) fn work_name(&self) -> String {
        format!("{KEPT_PREFIX}{}-{}", self.seq, self.letter.id)
    }
}

/// Lists the names of the manifests among a folder's work files.
pub(super) fn list(staging: &Staging) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    staging.retain(|name, _| {
        if name.starts_with(MANIFEST_PREFIX) {
            names.push(name.to_owned());
        }
        true
    })?;
    Ok(names)
}

/// Reads a manifest, and skips any line that cannot be parsed. A crash may have cut the last line
/// short, but then that letter's file has not been moved.
pub(super) fn read(staging: &Staging, name: &str) -> io::Result<Vec<ManifestEntry>> {
    let (file, _) = staging.read(name)?;
    let mut entries = Vec::new();
    for line in BufReader::new(file).split(b'\n') {
        if let Ok(entry) = serde_json::from_slice(&line?) {
            entries.push(entry);
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line that cannot be read is skipped, so a change of format would silently lose letters.
    #[test]
    fn a_line_of_the_first_format_is_read() {
        let text = r#"{
            "letter": {
                "id": "c0ffee", "name": "a.txt", "size": 0, "hash": null,
                "origin": { "path": "TERMINAL/a.txt", "inode": 7, "mtime": 1 },
                "named": ["CARGO-------TERMINAL"], "enveloped": [], "originator": null,
                "priority": "urgent", "wants_receipts": true, "taken_at": 2, "deadline": 3,
                "kind": "FSU", "flight": null, "awbs": ["999-10000045"], "fault": null,
                "in_err": null
            },
            "open": ["CARGO-------TERMINAL"], "failed": [], "seq": 1,
            "place": { "name": "a.txt", "folder": { "path": "2026-01-31" }, "at": 4, "mtime": 5 }
        }"#;
        let entry: ManifestEntry = serde_json::from_str(text).unwrap();
        assert_eq!(entry.letter.id.as_str(), "c0ffee");
        assert_eq!(entry.letter.deadline, 3);
        assert_eq!(entry.open, entry.letter.named_recipients);
        assert_eq!(entry.letter.out_file.unwrap().inode, 7);
        let first_path = entry.placement.candidate_paths().next().unwrap();
        assert_eq!(first_path.to_string(), "2026-01-31/a.txt");
    }
}
