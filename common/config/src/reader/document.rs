//! Parses a TOML document, and runs a reader over it.

use std::io;
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::{ConfigMistake, ConfigSource, TomlSection};
use crate::{read_limited_text, real_path};

/// Runs `read` over the root table of a file. Returns its result and the mistakes that it recorded,
/// or else the reason why the file cannot be read.
pub(crate) fn read_toml_file<T>(
    file: &Path,
    read: impl FnOnce(TomlSection, &ConfigSource) -> T,
) -> Result<(T, Vec<ConfigMistake>), ConfigMistake> {
    let unreadable = |error| ConfigMistake::of_unreadable_file(&error);
    let text = read_limited_text(file).map_err(unreadable)?;
    let location = stable_path(file).map_err(unreadable)?;
    Ok(read_toml_text(&text, location, read))
}

/// As [`read_toml_file`], for a text that counts as the content of `file`.
pub(crate) fn read_toml_text<T>(
    text: &str,
    file: PathBuf,
    read: impl FnOnce(TomlSection, &ConfigSource) -> T,
) -> (T, Vec<ConfigMistake>) {
    let source = ConfigSource::new(file, text);
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in &errors {
        source.record_syntax_error(error, text);
    }
    let result = read(TomlSection::root(&source, table.get_ref()), &source);
    (result, source.into_mistakes())
}

/// Returns a path to `file` that is the same from any working directory. The state identifies
/// folders by their paths, and relative ones start at the file's folder.
fn stable_path(file: &Path) -> io::Result<PathBuf> {
    let file = std::path::absolute(file)?;
    match (file.parent(), file.file_name()) {
        (Some(folder), Some(name)) => Ok(real_path(folder).join(name)),
        _ => Ok(file),
    }
}
