//! The error of loading a config: all its mistakes, and what could be read in spite of them.

use std::fmt;
use std::path::{Path, PathBuf};

use towpath_wire::Cause;

use crate::{Config, ConfigMistake};

/// All that is wrong with one config or mapping file.
#[derive(Debug)]
pub struct ConfigMistakes {
    pub(crate) file: PathBuf,
    pub(crate) list: Vec<ConfigMistake>,
    pub(crate) state_dir: Option<PathBuf>,
    /// The config, with the wrong keys left out.
    pub(crate) partial_config: Option<Box<Config>>,
}

impl ConfigMistakes {
    pub(crate) fn new(file: &Path, list: Vec<ConfigMistake>) -> Self {
        Self {
            file: file.to_owned(),
            list,
            state_dir: None,
            partial_config: None,
        }
    }

    /// The state folder that the file names. A node that runs on an earlier version of the file is
    /// likely to be found there.
    pub fn state_dir(&self) -> Option<&Path> {
        self.state_dir.as_deref()
    }

    /// Whether the only mistakes are unset environment variables. An operator's shell may well lack
    /// the passwords that the node was given.
    pub fn only_unset_variables(&self) -> bool {
        self.list.iter().all(|mistake| mistake.is_unset_variable)
    }

    /// Returns the config if it only lacks environment variables. This is for commands that read
    /// nothing but the node's folders.
    pub fn ignore_unset_variables(self) -> Result<Config, Self> {
        if self.only_unset_variables() {
            self.into_partial_config()
        } else {
            Err(self)
        }
    }

    /// Returns the config without its wrong keys, if there is one. This is for reading the log,
    /// which is needed most when something is wrong.
    pub fn into_partial_config(mut self) -> Result<Config, Self> {
        self.partial_config.take().map(|config| *config).ok_or(self)
    }

    /// Returns one line for each mistake, as `file:line: key: what is wrong and how to fix it`.
    pub fn lines(&self) -> impl Iterator<Item = Cause> {
        self.list.iter().map(|mistake| match mistake.line {
            Some(line) => mistake
                .cause()
                .with_subject(format!("{}:{line}", self.file.display())),
            None => mistake.cause().with_subject(self.file.display()),
        })
    }
}

impl fmt::Display for ConfigMistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Cause::joined("\n", self.lines()).fmt(f)
    }
}

impl std::error::Error for ConfigMistakes {}
