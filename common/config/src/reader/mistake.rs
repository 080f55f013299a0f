use std::{fmt::Display, io};

use towpath_wire::{Cause, cause};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mistake {
    pub(crate) line: Option<usize>,
    /// Such as `share.path`. It is empty for a mistake of the file as a whole.
    pub key: String,
    pub why: Cause,
    /// The file may be right; it is the environment that lacks something.
    pub(crate) is_unset_variable: bool,
}

impl Mistake {
    pub fn of_file(why: Cause) -> Self {
        Self {
            line: None,
            key: String::new(),
            why,
            is_unset_variable: false,
        }
    }

    /// `key: what and how to mend it`.
    pub fn cause(&self) -> Cause {
        if self.key.is_empty() {
            self.why.clone()
        } else {
            self.why.about(&self.key)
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

pub(crate) struct ValueError {
    pub(crate) why: Cause,
    pub(crate) is_unset_variable: bool,
}

impl<T: Display> From<T> for ValueError {
    fn from(why: T) -> Self {
        Self {
            why: Cause::shown(&why),
            is_unset_variable: false,
        }
    }
}
