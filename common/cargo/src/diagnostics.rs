//! Collects the oddities that are found while a message is read, without stopping the reading.

use towpath_wire::{Cause, cause};

use crate::problem::CargoProblem;

const MAX_WARNINGS: usize = 100;

/// What the readers noticed besides the message's content.
#[derive(Debug, Default)]
pub(crate) struct Diagnostics {
    /// Warnings for the user. They affect neither routing nor conversion.
    pub(crate) warnings: Vec<CargoProblem>,
    /// Details that the model has no place for. A conversion lists them as lost.
    pub(crate) unread: Vec<String>,
    /// Reasons why any conversion would change the meaning, each with its place in the message.
    pub(crate) blockers: Vec<Cause>,
    /// Whether the file goes on after the end of the message.
    pub(crate) has_more_messages: bool,
}

impl Diagnostics {
    /// Adds a warning, unless there are too many already. Line 0 means the whole file.
    pub(crate) fn warn(&mut self, line: usize, cause: impl Into<Cause>) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(CargoProblem::new(line, cause));
        }
    }

    /// Records a line that belongs to the message and cannot be read. This blocks conversion,
    /// because the message may mean something else without the line.
    pub(crate) fn unreadable_line(&mut self, line: usize, text: &str) {
        self.warn_left_out(line, text);
        self.blockers.push(cause!(
            "cargo-line-not-understood",
            "line {line}: {text} is not understood",
            line,
            text = format!("{text:.70}")
        ));
    }

    /// Records a line that cannot be read, and that the rest of the message does not depend on.
    pub(crate) fn ignored_line(&mut self, line: usize, text: &str) {
        self.warn_left_out(line, text);
        self.unread_text(line, text);
    }

    /// Records valid text that the model has no place for.
    pub(crate) fn unread_text(&mut self, line: usize, text: &str) {
        self.unread.push(format!("line {line}: {text:.200}"));
    }

    fn warn_left_out(&mut self, line: usize, text: &str) {
        let cause = cause!(
            "cargo-line-left-out",
            "{text} is not understood, and is left out",
            text = format!("{text:.70}")
        );
        self.warn(line, cause);
    }
}
