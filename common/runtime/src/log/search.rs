//! Finds lines in the log files, whether or not their node is running.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::path::Path;

use towpath_wire::log::{LogLine, LogSearch};

use super::files;

/// Returns the newest lines in `folder` that match `wanted`, newest first. It blocks.
pub fn search(folder: &Path, wanted: &LogSearch) -> io::Result<Vec<LogLine>> {
    let limit = wanted.limit as usize;
    let mut found = Vec::new();
    for (began, path) in files::list(folder)? {
        if wanted.until.is_some_and(|until| began >= until) {
            continue;
        }
        let text = match std::fs::read(path) {
            // The node has just trimmed this file, and so the older ones too.
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            text => text?,
        };
        // A crash or a full disk can leave half a line, which is skipped.
        let mut lines: Vec<LogLine> = text
            .rsplit(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .filter(|line| wanted.matches(line))
            .collect();
        // The next page starts at the time of this page's last line. So the lines must be in the
        // order of their times, even if the clock was set back while they were written.
        lines.sort_by_key(|line| Reverse(line.at));
        lines.truncate(limit - found.len());
        found.extend(lines);
        if found.len() == limit || wanted.since.is_some_and(|since| began < since) {
            break;
        }
    }
    Ok(found)
}
