//! Reads paths, and recognises those that were meant as something else.
//!
//! Almost any text is a valid path on Linux. So a drive letter, a URL or a date field would
//! silently become a folder of that name. Each is rejected here, with advice on what to write
//! instead.

use std::path::PathBuf;

use toml::de::DeValue;
use towpath_wire::{Cause, ShareId, cause};

use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};

/// The placeholders that a subscription's path may hold. They are filled in for each share.
pub(crate) const SHARE_PLACEHOLDERS: [&str; 2] = ["{source}", "{share}"];

const MAX_NAME_BYTES: usize = 255;

impl FromToml for PathBuf {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            check_path(text).map(|()| source.resolve(text))
        })
    }
}

/// A path that may hold [`SHARE_PLACEHOLDERS`].
pub(crate) struct PathTemplate(pub(crate) PathBuf);

impl FromToml for PathTemplate {
    fn read(value: &DeValue, source: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            let filled = SHARE_PLACEHOLDERS
                .iter()
                .fold(text.to_owned(), |text, placeholder| {
                    text.replace(placeholder, "name")
                });
            check_path(&filled).map(|()| Self(source.resolve(text)))
        })
    }
}

/// Replaces `{source}` and `{share}` in `text` by the names in `id`.
pub(crate) fn fill_share_placeholders(text: &str, id: &ShareId) -> String {
    text.replace("{source}", id.source.as_str())
        .replace("{share}", id.share.as_str())
}

/// Rejects a path that was most likely meant as something else. The error does not repeat the path,
/// because a URL may hold a password.
pub(crate) fn check_path(path: &str) -> Result<(), Cause> {
    let first = path.split('/').next().unwrap_or_default();
    let is_remote = path.contains("://")
        || first.ends_with(':')
        || (first.contains('@') && first.contains(':'));
    let why = if path.is_empty() {
        cause!(
            "config-path-empty",
            "the path is empty; write '.' for the folder that holds this file"
        )
    } else if path.contains('\0') {
        cause!("config-path-nul", "a path cannot hold a NUL character")
    } else if path.starts_with("\\\\") || path.starts_with("//") {
        cause!(
            "config-path-windows-network",
            "this is a Windows network path; mount the share on this machine, and give its mount point"
        )
    } else if has_drive(path) {
        cause!(
            "config-path-windows",
            "this is a Windows path, and there are no drive letters here; write it as in '/data/in'"
        )
    } else if is_remote {
        cause!(
            "config-path-remote",
            "this is a URL or a path on another machine; give a path on this one, and mount remote storage first"
        )
    } else if path.contains('\\') {
        cause!(
            "config-path-backslash",
            "the path has a backslash; write / between folders"
        )
    } else if path.contains(is_invisible) {
        cause!(
            "config-path-invisible",
            "the path has a line break, a tab or an invisible character; type it again, in single quotes"
        )
    } else if path.contains([';', '|']) || path.contains(",/") || path.contains(", /") {
        cause!(
            "config-path-several",
            "this looks like several paths; give one"
        )
    } else if path.split('/').any(|name| name != name.trim()) {
        cause!(
            "config-path-space",
            "a name in the path starts or ends with a space; remove it"
        )
    } else if path.starts_with(['"', '\'', '“', '‘']) {
        cause!(
            "config-path-quotes",
            "the path has a second pair of quotes; remove it"
        )
    } else if path.starts_with('~') {
        cause!(
            "config-path-tilde",
            "~ is not expanded here; write {example}",
            example = "${HOME}"
        )
    } else if has_date_field(path) || path.to_lowercase().contains("yyyy") {
        cause!(
            "config-path-date",
            "no date is filled in here; give the folder above the dated ones, whose names travel with their files"
        )
    } else if has_variable(path) {
        cause!(
            "config-path-variable",
            "no shell reads this; write a variable as {example}",
            example = "${NAME}"
        )
    } else if path.split('/').any(has_placeholder) {
        cause!(
            "config-path-placeholder",
            "the path has a placeholder that is not filled in; only a subscription's path has any, {source} and {share}",
            source = "{source}",
            share = "{share}"
        )
    } else if path.contains(['*', '?']) || path.contains("[0-9]") {
        cause!(
            "config-path-wildcard",
            "a path takes no wildcards; give the folder itself, and choose its files with `include`"
        )
    } else if path.split('/').any(|name| name.len() > MAX_NAME_BYTES) {
        cause!(
            "config-path-long-name",
            "a name in the path has over 255 bytes, which no filesystem takes; shorten it"
        )
    } else {
        return Ok(());
    };
    Err(why)
}

/// Whether `text` starts with a Windows drive letter.
pub(crate) fn has_drive(text: &str) -> bool {
    matches!(text.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic())
}

/// Whether this is a control character, or one that comes along when text is copied from a web page
/// or from Windows' file properties.
pub(crate) fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{a0}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{feff}')
}

/// Finds `%Y` and the like, but neither `50%done` nor the `%F0` of a percent-encoded name.
pub(crate) fn has_date_field(text: &str) -> bool {
    text.split('%').skip(1).any(|after| match after.as_bytes() {
        [first, second, ..] if first.is_ascii_hexdigit() && second.is_ascii_hexdigit() => false,
        [b'Y', ..] => true,
        [_, second, ..] if second.is_ascii_lowercase() => false,
        [field, ..] => b"ymdjHMSFGVUWb".contains(field),
        [] => false,
    })
}

/// Finds `$NAME`, `$(command)` and Windows' `%NAME%`.
pub(crate) fn has_variable(text: &str) -> bool {
    let is_name =
        |name: &str| name.len() > 2 && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let between_percents = Vec::from_iter(text.split('%').skip(1));
    text.contains('`')
        || text.split('$').skip(1).any(|after| {
            after.starts_with(|c: char| c.is_ascii_alphabetic() || c == '(' || c == '_')
        })
        || between_percents
            .split_last()
            .is_some_and(|(_, closed)| closed.iter().any(|name| is_name(name)))
}

/// Whether a name has braces or angle brackets. A GUID in braces is allowed, since Windows programs
/// name folders like that.
fn has_placeholder(name: &str) -> bool {
    let is_guid = |inside: &str| {
        inside.len() == 36 && inside.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
    };
    let inside = name
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'));
    name.contains(['{', '}', '<', '>']) && !inside.is_some_and(is_guid)
}
