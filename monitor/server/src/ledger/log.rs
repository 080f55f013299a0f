//! The warnings and errors of all nodes.

use towpath_wire::{Name, log::LogLine};

use super::{
    cut,
    db::{Db, Sql, row},
};

/// A line counts as its sender's, whatever node it names.
pub(super) fn of_lines(db: &Db, node: &Name, lines: &[LogLine]) -> Vec<Sql> {
    let rows = lines.iter().map(|line| {
        row![
            line.at.timestamp_micros(),
            node,
            line.level.as_str(),
            cut(&line.component, 20),
            cut(&line.text, 4000)
        ]
    });
    db.insert_new("log_lines").values(rows)
}
