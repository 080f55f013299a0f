//! Writes new config files, for `init` and `quickstart`.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use towpath_config::Config;
use towpath_platform::private;

use crate::output::UsageError;

/// Writes a config that only its owner can read, since it may hold a password. It never overwrites
/// a file, and removes the new one again if it has mistakes.
pub(crate) fn write(file: &Path, text: &str) -> Result<()> {
    match private::create_new_file(file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(UsageError(format!(
            "{} is there already; edit it, or name another file with -c",
            file.display()
        )))?,
        opened => opened
            .and_then(|mut new| new.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", file.display()))?,
    }
    match Config::load(file) {
        Err(mistakes) if !mistakes.only_unset_variables() => {
            fs::remove_file(file)?;
            Err(mistakes.into())
        }
        _ => Ok(()),
    }
}

/// Returns the text of a config with another value for a top-level key. Its comments are kept. A
/// key that is missing is added at the top.
pub(crate) fn with_key(config: &str, key: &str, value: &str) -> String {
    let start = format!("{key} =");
    let new_line = format!("{key} = {}\n", toml::Value::from(value));
    let mut lines = Vec::from_iter(config.split_inclusive('\n'));
    match lines.iter().position(|line| line.starts_with(&start)) {
        Some(index) => lines[index] = &new_line,
        None => lines.insert(0, &new_line),
    }
    lines.concat()
}
