//! What is wrong with a config file.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

use towpath_wire::{Cause, cause};

use crate::Config;

#[derive(Debug)]
pub struct Mistakes {
    pub(crate) file: PathBuf,
    pub(crate) list: Vec<Mistake>,
    pub(crate) state_dir: Option<PathBuf>,
    /// The config without the keys that are wrong.
    pub(crate) readable: Option<Box<Config>>,
}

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
}

impl Mistakes {
    pub(crate) fn unreadable(file: &Path, error: &io::Error) -> Self {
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
        Self {
            file: file.to_owned(),
            list: vec![Mistake::of_file(why)],
            state_dir: None,
            readable: None,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Where a node that runs on an earlier version of this file is likely to be found.
    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// An operator's shell need not hold the passwords that the node was given.
    pub fn only_unset_variables(&self) -> bool {
        self.list.iter().all(|mistake| mistake.is_unset_variable)
    }

    /// For a command that reads only the node's folders: the config, if all that it lacks is variables.
    pub fn overlook_unset_variables(self) -> Result<Config, Self> {
        if self.only_unset_variables() {
            self.overlook()
        } else {
            Err(self)
        }
    }

    /// For reading the log, which is most wanted when something is wrong: the config without the wrong keys.
    pub fn overlook(mut self) -> Result<Config, Self> {
        self.readable.take().map(|config| *config).ok_or(self)
    }

    /// One for each mistake, as `file:line: key: what and how to mend it`.
    pub fn lines(&self) -> impl Iterator<Item = Cause> {
        self.list.iter().map(|mistake| match mistake.line {
            Some(line) => mistake
                .cause()
                .about(format!("{}:{line}", self.file.display())),
            None => mistake.cause().about(self.file.display()),
        })
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Cause::joined("\n", self.lines()).fmt(f)
    }
}

impl std::error::Error for Mistakes {}
