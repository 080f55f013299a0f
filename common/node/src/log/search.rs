//! Finds lines in the log files, whether or not their node runs.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use towpath_wire::log::{LogLine, LogSearch};

use super::files;

/// Newest first.
pub fn search(folder: &Path, wanted: &LogSearch) -> io::Result<Vec<LogLine>> {
    let mut found = Vec::new();
    for (began, path) in files::list(folder)? {
        if wanted.until.is_some_and(|until| began >= until) {
            continue;
        }
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            text => text?,
        };
        // A crash or a full disk can leave half a line.
        let lines = text
            .rsplit(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok());
        let mut lines: Vec<LogLine> = lines.filter(|line| wanted.matches(line)).collect();
        // The next page starts at the time of this page's last line, and a clock can be set back.
        lines.sort_by_key(|line| std::cmp::Reverse(line.at));
        lines.truncate(wanted.limit as usize - found.len());
        found.extend(lines);
        if found.len() == wanted.limit as usize || wanted.since.is_some_and(|since| began < since) {
            break;
        }
    }
    Ok(found)
}
