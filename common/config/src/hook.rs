//! A user's program that a node runs for each file or letter: `on_saved` and `convert_with`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use towpath_wire::{Cause, cause};

use crate::reader::TomlSection;
use crate::value::path::check_path;

/// A program and its arguments. No shell is involved.
#[derive(Clone, PartialEq)]
pub struct HookConfig {
    /// A name without a slash is searched on `PATH`.
    pub program: PathBuf,
    arguments: Vec<String>,
    /// The working directory, which is the config's folder.
    pub folder: PathBuf,
    pub timeout: Duration,
}

impl HookConfig {
    pub(crate) const PATH_PLACEHOLDER: &str = "{path}";

    /// The arguments as they are written, with any `{path}` not filled in.
    pub fn raw_arguments(&self) -> &[String] {
        &self.arguments
    }

    /// Returns the arguments for `file`. Its path replaces `{path}`, or is added at the end if
    /// there is none.
    pub fn arguments(&self, file: &Path) -> Vec<OsString> {
        let is_placeholder = |word: &String| word == Self::PATH_PLACEHOLDER;
        let fill = |word: &String| {
            if is_placeholder(word) {
                OsString::from(file)
            } else {
                OsString::from(word)
            }
        };
        let mut arguments = Vec::from_iter(self.arguments.iter().map(fill));
        if !self.arguments.iter().any(is_placeholder) {
            arguments.push(file.into());
        }
        arguments
    }

    /// Reads a subscription's `on_saved` and `on_saved_timeout`.
    pub(crate) fn read(section: &mut TomlSection) -> Option<Self> {
        let timeout = section
            .get("on_saved_timeout")
            .unwrap_or(Duration::from_secs(60));
        if timeout.is_zero() {
            section.reject(
                "on_saved_timeout",
                cause!(
                    "config-hook-timeout",
                    "no program is that quick; try '1h' to give it long"
                ),
            );
        }
        section.needs("on_saved_timeout", "on_saved");
        Self::read_program(section, "on_saved", timeout)
    }

    /// Reads `key` as a program followed by its arguments.
    pub(crate) fn read_program(
        section: &mut TomlSection,
        key: &'static str,
        timeout: Duration,
    ) -> Option<Self> {
        let words: Vec<String> = section.get(key)?;
        let (program, arguments) = words
            .split_first()
            .map_or(("", &[][..]), |(program, rest)| (program, rest));
        section.accept(key, Self::check_command(section, program, arguments))?;
        let program = if program.contains('/') {
            section.resolve(program)
        } else {
            program.into()
        };
        Some(Self {
            program,
            arguments: arguments.to_vec(),
            folder: section.resolve("."),
            timeout,
        })
    }

    /// Rejects a command that was written for a shell, or whose placeholders would not be filled
    /// in.
    fn check_command(
        section: &TomlSection,
        program: &str,
        arguments: &[String],
    ) -> Result<(), Cause> {
        let is_shell_operator =
            |word: &String| [">", ">>", "<", "|", "&&", "||", "2>&1"].contains(&word.as_str());
        let embeds_placeholder =
            |word: &String| word.contains(Self::PATH_PLACEHOLDER) && word != Self::PATH_PLACEHOLDER;
        let why = if program.is_empty() {
            cause!(
                "config-program",
                "name a program and its arguments, as in ['gzip', '-9']"
            )
        } else if arguments.is_empty()
            && program.contains(' ')
            && !section.resolve(program).exists()
        {
            cause!(
                "config-program-in-one-word",
                "no shell reads this; list the program and each argument apart, as in ['gzip', '-9']"
            )
        } else if arguments.iter().any(is_shell_operator) {
            cause!(
                "config-program-with-shell-signs",
                "no shell reads this, so signs such as > and | do nothing; write a script, or ['sh', '-c', '…', 'sh']"
            )
        } else if program.contains(Self::PATH_PLACEHOLDER)
            || arguments.iter().any(embeds_placeholder)
        {
            // Inside a script, a file's name could become a command.
            cause!(
                "config-placeholder-in-argument",
                "{placeholder} must be an argument of its own; for a shell, write ['sh', '-c', 'gzip \"$1\"', 'sh']",
                placeholder = "{path}"
            )
        } else if arguments.iter().any(|word| is_unknown_placeholder(word)) {
            cause!(
                "config-unknown-placeholder",
                "the only placeholder is {placeholder}; the other facts about a file are in the program's environment",
                placeholder = "{path}"
            )
        } else {
            return check_path(program);
        };
        Err(why)
    }
}

/// Whether `word` looks like a placeholder of another program. Not every word in braces does:
/// `{print}` is a script for awk.
fn is_unknown_placeholder(word: &str) -> bool {
    let names = [
        "", "path", "file", "filename", "name", "dir", "folder", "source", "share",
    ];
    let inside = word
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    word != HookConfig::PATH_PLACEHOLDER
        && inside.is_some_and(|inside| names.contains(&inside.trim().to_lowercase().as_str()))
}

/// Leaves out the arguments, which may hold secrets.
impl std::fmt::Debug for HookConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Hook")
            .field("program", &self.program)
            .finish_non_exhaustive()
    }
}
