//! Records the warnings and errors that nodes send to the monitor.

use towpath_wire::Name;
use towpath_wire::log::LogLine;

use crate::columns::truncated;
use crate::db::{LedgerDb, Sql, row};

/// Stores log lines, with their times in microseconds. Each is stored as a line of the sending
/// `node`, whatever node the line itself names.
pub(crate) fn line_statements(db: &LedgerDb, node: &Name, lines: &[LogLine]) -> Vec<Sql> {
    let rows = lines.iter().map(|line| {
        row![
            line.at.timestamp_micros(),
            node,
            line.level.as_str(),
            truncated(&line.component, 20),
            truncated(&line.text, 4000)
        ]
    });
    db.insert_or_ignore("log_lines").values(rows)
}
