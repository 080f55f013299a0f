//! The state of reading one file.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

use towpath_wire::{Cause, cause};

use super::{ConfigMistake, KeySurvey};

/// The file being read, and the mistakes found in it so far.
pub(crate) struct ConfigSource {
    file: PathBuf,
    /// The offset of each line break, for finding a mistake's line.
    line_ends: Vec<usize>,
    mistakes: RefCell<Vec<ConfigMistake>>,
    /// The lines that are not valid TOML. What the parser guessed of them is not worth a second
    /// mistake.
    invalid_lines: RefCell<Vec<usize>>,
    /// The node's `ca_file`. It is read before any database's URL, because those need it.
    pub(crate) ca_file: OnceCell<PathBuf>,
    /// The keys that have been asked for. It is `Some` only while the schema is being made.
    pub(crate) survey: RefCell<Option<KeySurvey>>,
}

impl ConfigSource {
    pub(crate) fn new(file: PathBuf, text: &str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self {
            file,
            line_ends,
            mistakes: RefCell::default(),
            invalid_lines: RefCell::default(),
            ca_file: OnceCell::new(),
            survey: RefCell::default(),
        }
    }

    pub(crate) fn file(&self) -> &Path {
        &self.file
    }

    pub(crate) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// Makes `path` absolute. A relative path starts at the file's folder.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.folder().join(path).components().collect()
    }

    pub(super) fn record_syntax_error(&self, error: &toml::de::Error, text: &str) {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(self.line(offset) - 1).unwrap_or_default();
        let why = error.message();
        let hint = if line.contains(['\u{a0}', '\u{3000}', '“', '”', '‘', '’', '＝']) {
            cause!(
                "config-typographic-sign",
                "; the line has a typographic space, quote or sign: type it again with plain ones"
            )
        } else if why.contains("escape") || why.contains("unicode") {
            cause!(
                "config-backslash-in-text",
                "; put text that has backslashes in single quotes"
            )
        } else {
            Cause::default()
        };
        let mistake = cause!("config-not-toml", "not valid TOML: {why}{hint}", why, hint);
        self.record(offset, String::new(), mistake, false);
        self.invalid_lines.borrow_mut().push(self.line(offset));
    }

    /// Returns the number of the line that holds `offset`, counting from 1.
    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    pub(super) fn record(&self, offset: usize, key: String, why: Cause, is_unset_variable: bool) {
        let line = self.line(offset);
        if !self.invalid_lines.borrow().contains(&line) {
            self.mistakes.borrow_mut().push(ConfigMistake {
                line: Some(line),
                key,
                why,
                is_unset_variable,
            });
        }
    }

    /// Returns the mistakes in the order of their lines, without duplicates.
    pub(super) fn into_mistakes(self) -> Vec<ConfigMistake> {
        let mut list = self.mistakes.into_inner();
        list.sort();
        list.dedup();
        list
    }
}
