//! One mistake in a config file.

use std::fmt::Display;
use std::io;

use towpath_wire::{Cause, cause};

/// What is wrong, and where.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigMistake {
    pub(crate) line: Option<usize>,
    /// The key with its section, such as `share.path`. It is empty for a mistake of the file as a
    /// whole.
    pub key: String,
    /// What is wrong, and how to fix it.
    pub why: Cause,
    /// The file may be right, and only the environment lacks a variable.
    pub(crate) is_unset_variable: bool,
}

impl ConfigMistake {
    /// Makes a mistake that belongs to no line or key.
    pub fn of_file(why: Cause) -> Self {
        Self {
            line: None,
            key: String::new(),
            why,
            is_unset_variable: false,
        }
    }

    /// Returns `key: what is wrong and how to fix it`.
    pub fn cause(&self) -> Cause {
        if self.key.is_empty() {
            self.why.clone()
        } else {
            self.why.with_subject(&self.key)
        }
    }

    pub(super) fn of_unreadable_file(error: &io::Error) -> Self {
        let why = match error.kind() {
            io::ErrorKind::NotFound => {
                cause!(
                    "config-no-file",
                    "no such file; name one with -c, or write one with `towpath init`"
                )
            }
            io::ErrorKind::InvalidData => {
                cause!(
                    "config-not-utf8",
                    "the file is not UTF-8 text; save it as UTF-8"
                )
            }
            _ => cause!(
                "config-unreadable",
                "cannot read the file: {why}",
                why = *error
            ),
        };
        Self::of_file(why)
    }
}

/// Why a value cannot be read. Its section adds the key and the line, which makes it a mistake.
pub(crate) struct ValueError {
    pub(crate) why: Cause,
    pub(crate) is_unset_variable: bool,
}

impl<T: Display> From<T> for ValueError {
    fn from(why: T) -> Self {
        Self {
            why: Cause::from_display(&why),
            is_unset_variable: false,
        }
    }
}
