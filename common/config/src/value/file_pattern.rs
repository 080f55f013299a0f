//! Reads `include`, `exclude` and other lists of file patterns.

use std::path::Path;

use toml::de::DeValue;
use towpath_wire::{Filter, Selector, cause};

use super::path::has_date_field;
use super::pattern_mistakes::check_pattern;
use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, parse_text};
use crate::real_path;

/// A checked glob that has no date field.
pub(crate) struct FilePattern(pub(crate) String);

impl FromToml for FilePattern {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            if has_date_field(text) {
                return Err(cause!(
                    "config-pattern-date",
                    "pattern {pattern} has a date field, which is not filled in here; write *",
                    pattern = format!("{text:?}")
                ));
            }
            check_pattern(text).map(|()| Self(text.to_owned()))
        })
    }
}

/// Reads the patterns under `key`, which apply inside `folder`.
pub(crate) fn read_patterns(
    section: &mut TomlSection,
    key: &'static str,
    folder: Option<&Path>,
) -> Vec<String> {
    let patterns: Vec<FilePattern> = section.get(key).unwrap_or_default();
    let patterns = Vec::from_iter(patterns.into_iter().map(|FilePattern(pattern)| pattern));
    for pattern in &patterns {
        if folder.is_some_and(|folder| starts_with_folder(pattern, folder, section)) {
            let why = cause!(
                "config-pattern-own-folder",
                "starts with the folder's own path, but patterns start inside the folder; \
                leave that part out, or put / in front if a subfolder has that name"
            );
            section.reject(
                key,
                cause!(
                    "config-pattern",
                    "pattern {pattern} {why}",
                    pattern = format!("{pattern:?}"),
                    why
                ),
            );
        }
    }
    patterns
}

/// Reads `include`, `exclude` and `case_sensitive`, which shares and subscriptions both have.
pub(crate) fn read_selector(
    section: &mut TomlSection,
    folder: Option<&Path>,
    topics: Vec<String>,
) -> Option<Selector> {
    let filter = Filter {
        topics,
        include: read_patterns(section, "include", folder),
        exclude: read_patterns(section, "exclude", folder),
        case_sensitive: section.get("case_sensitive").unwrap_or(false),
    };
    // Each list is compiled alone first, so that a mistake is reported at the key that has it.
    let only_topics = Filter {
        topics: filter.topics.clone(),
        ..Filter::default()
    };
    let only_include = Filter {
        include: filter.include.clone(),
        ..Filter::default()
    };
    let only_exclude = Filter {
        exclude: filter.exclude.clone(),
        ..Filter::default()
    };
    let compile = |key, filter| section.accept(key, Selector::new(filter));
    let parts = [
        compile("topics", only_topics),
        compile("include", only_include),
        compile("exclude", only_exclude),
    ];
    if parts.iter().any(Option::is_none) {
        return None;
    }
    compile("include", filter)
}

/// Whether `pattern` repeats the path of `folder`, as an absolute path or from the config's folder.
/// Patterns start inside the folder, so it would match nothing.
fn starts_with_folder(pattern: &str, folder: &Path, section: &TomlSection) -> bool {
    let folder = real_path(folder);
    let Some((first, _)) = pattern
        .trim_start_matches("./")
        .trim_end_matches('/')
        .split_once('/')
    else {
        return false;
    };
    let start = section.resolve(if first.is_empty() { "/" } else { "." });
    let starts_outside = !real_path(&start).starts_with(&folder);
    let names_subfolder = !first.is_empty() && folder.join(first).is_dir();
    starts_outside && !names_subfolder && real_path(&section.resolve(pattern)).starts_with(&folder)
}
