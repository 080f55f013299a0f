//! What is wrong with a config file.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use towpath_wire::Cause;

use crate::{Config, Mistake};

#[derive(Debug)]
pub struct Mistakes {
    pub(crate) file: PathBuf,
    pub(crate) list: Vec<Mistake>,
    pub(crate) state_dir: Option<PathBuf>,
    /// The config without the keys that are wrong.
    pub(crate) partial_config: Option<Box<Config>>,
}

impl Mistakes {
    pub(crate) fn new(file: &Path, list: Vec<Mistake>) -> Self {
        Self {
            file: file.to_owned(),
            list,
            state_dir: None,
            partial_config: None,
        }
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
        self.partial_config.take().map(|config| *config).ok_or(self)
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
