//! The error and warning type of this crate.

use std::fmt;

use serde::Serialize;
use towpath_wire::{Cause, cause};

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Serialize, thiserror::Error)]
pub struct CargoProblem {
    /// The line's number, counted from 1. It is 0 if the problem concerns the whole file.
    pub line: usize,
    pub cause: Cause,
}

impl CargoProblem {
    pub(crate) fn new(line: usize, cause: impl Into<Cause>) -> Self {
        Self {
            line,
            cause: cause.into(),
        }
    }

    /// A problem that concerns no particular line.
    pub(crate) fn of_file(cause: impl Into<Cause>) -> Self {
        Self::new(0, cause)
    }
}

impl fmt::Display for CargoProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 {
            self.cause.fmt(f)
        } else {
            write!(
                f,
                "{}",
                cause!(
                    "in-line",
                    "line {line}: {why}",
                    line = self.line,
                    why = self.cause
                )
            )
        }
    }
}
