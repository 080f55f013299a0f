//! Reads one TOML table key by key, and notes mistakes instead of stopping at them.
//!
//! No message quotes a line of the file, because any line may hold a password.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashSet},
    fmt::Display,
    path::{Path, PathBuf},
};

use toml::de::{DeTable, DeValue};
use towpath_wire::{Cause, cause};

use crate::{
    Mistakes,
    mistakes::Mistake,
    schema::{self, KeySurvey, ValueShape},
    setting::{FromToml, ValueError},
};

/// The file being read, and the mistakes found in it so far.
pub(crate) struct ConfigSource {
    file: PathBuf,
    line_ends: Vec<usize>,
    mistakes: RefCell<Vec<Mistake>>,
    /// Lines that are not TOML. What the parser guessed of them is not worth a second message.
    invalid_lines: RefCell<Vec<usize>>,
    /// The node's `ca_file`. It is read before any database's URL, which needs it.
    pub(crate) ca_file: OnceCell<PathBuf>,
    /// Only while the schema is made.
    pub(crate) survey: RefCell<Option<KeySurvey>>,
}

impl ConfigSource {
    pub(crate) fn new(file: PathBuf, text: &str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let (mistakes, invalid_lines, survey) = Default::default();
        Self {
            file,
            line_ends,
            mistakes,
            invalid_lines,
            ca_file: OnceCell::new(),
            survey,
        }
    }

    pub(crate) fn file(&self) -> &Path {
        &self.file
    }

    pub(crate) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }

    /// Relative paths start at the file's folder.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.folder().join(path).components().collect()
    }

    pub(crate) fn syntax(&self, error: &toml::de::Error, text: &str) {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(self.line(offset) - 1).unwrap_or_default();
        let hint = match error.message() {
            _ if line.contains(['\u{a0}', '\u{3000}', '“', '”', '‘', '’', '＝']) => {
                cause!(
                    "config-typographic-sign",
                    "; the line has a typographic space, quote or sign: type it again with plain ones"
                )
            }
            said if said.contains("escape") || said.contains("unicode") => {
                cause!(
                    "config-backslash-in-text",
                    "; put text that has backslashes in single quotes"
                )
            }
            _ => Cause::default(),
        };
        self.record(
            offset,
            String::new(),
            cause!(
                "config-not-toml",
                "not valid TOML: {why}{hint}",
                why = error.message(),
                hint
            ),
            false,
        );
        self.invalid_lines.borrow_mut().push(self.line(offset));
    }

    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn record(&self, offset: usize, key: String, why: Cause, is_unset_variable: bool) {
        let line = self.line(offset);
        if !self.invalid_lines.borrow().contains(&line) {
            self.mistakes.borrow_mut().push(Mistake {
                line: Some(line),
                key,
                why,
                is_unset_variable,
            });
        }
    }

    pub(crate) fn into_mistakes(self, file: &Path) -> Mistakes {
        let mut list = self.mistakes.into_inner();
        list.sort();
        list.dedup();
        Mistakes {
            file: file.to_owned(),
            list,
            state_dir: None,
            readable: None,
        }
    }
}

pub(crate) struct TomlSection<'a> {
    source: &'a ConfigSource,
    table: &'a DeTable<'a>,
    /// What stands before a key's name in a message, such as `share.`.
    prefix: String,
    start: usize,
    known: Vec<&'a str>,
}

impl<'a> TomlSection<'a> {
    pub(crate) fn root(source: &'a ConfigSource, table: &'a DeTable<'a>) -> Self {
        Self {
            source,
            table,
            prefix: String::new(),
            start: 0,
            known: Vec::new(),
        }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    fn survey(&self, record: impl FnOnce(&mut schema::SurveyedKeys)) {
        if let Some(survey) = &mut *self.source.survey.borrow_mut() {
            record(survey.entry(self.prefix.clone()).or_default());
        }
    }

    /// Notes that this table may have the key. `shape` gets the prefix of the keys below it.
    fn declare_key(&mut self, key: &'a str, shape: fn(&str) -> ValueShape) {
        self.known.push(key);
        self.survey(|keys| keys.allow(key, shape(&format!("{}{key}.", self.prefix))));
    }

    /// `None` if the key is absent, or wrong and noted.
    pub(crate) fn get<T: FromToml>(&mut self, key: &'a str) -> Option<T> {
        self.declare_key(key, |_| T::shape());
        let read = T::read(self.table.get(key)?.get_ref(), self.source);
        read.map_err(
            |ValueError {
                 why,
                 is_unset_variable,
             }| self.record(key, why, is_unset_variable),
        )
        .ok()
    }

    pub(crate) fn require<T: FromToml>(&mut self, key: &'a str, advice: Cause) -> Option<T> {
        self.survey(|keys| keys.require(key));
        if !self.has(key) {
            self.reject_missing(key, advice);
        }
        self.get(key)
    }

    pub(crate) fn reject_missing(&self, key: &str, advice: Cause) {
        self.reject(key, cause!("config-missing", "missing; {advice}", advice));
    }

    /// Refuses `key` if the key that it refines is absent.
    pub(crate) fn needs(&self, key: &str, other: &str) {
        if self.has(key) && !self.has(other) {
            self.reject(
                key,
                cause!("config-needs-key", "needs `{other}` too", other),
            );
        }
    }

    /// A path as the file's other paths are read.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.source.resolve(path)
    }

    pub(crate) fn reject(&self, key: &str, why: impl Display) {
        self.record(key, why, false);
    }

    fn record(&self, key: &str, why: impl Display, is_unset_variable: bool) {
        let offset = self
            .table
            .get_key_value(key)
            .map_or(self.start, |(key, _)| key.span().start);
        self.source.record(
            offset,
            format!("{}{}", self.prefix, key.escape_debug()),
            Cause::shown(&why),
            is_unset_variable,
        );
    }

    /// Reads every `[[key]]`. Each comes with its section, for checks that compare them.
    pub(crate) fn read_each<T>(
        &mut self,
        key: &'a str,
        read: fn(&mut Self) -> Option<T>,
    ) -> Vec<(T, Self)> {
        self.declare_key(key, |below| {
            ValueShape::List(ValueShape::Table(below.into()).into())
        });
        let Some(value) = self.table.get(key) else {
            return Vec::new();
        };
        let values = value
            .get_ref()
            .as_array()
            .map_or(std::slice::from_ref(value), |array| &array[..]);
        let sections = values.iter().filter_map(|value| {
            let DeValue::Table(table) = value.get_ref() else {
                self.reject(
                    key,
                    cause!(
                        "config-section",
                        "write [[{prefix}{key}]] on a line of its own, and its keys below",
                        prefix = self.prefix,
                        key
                    ),
                );
                return None;
            };
            let (prefix, start) = (format!("{}{key}.", self.prefix), value.span().start);
            let mut section = Self {
                source: self.source,
                table,
                prefix,
                start,
                known: Vec::new(),
            };
            let item = read(&mut section);
            section.finish();
            Some((item?, section))
        });
        sections.collect()
    }

    /// Reads a table whose keys are names that the user chose. `read` gets each name and that table.
    pub(crate) fn read_named<T>(
        &mut self,
        key: &'a str,
        read: impl Fn(&mut Self, &'a str) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let names = self.read_within(key, |section| {
            let names = section.table.keys().map(|name| name.get_ref().as_ref());
            names
                .filter_map(|name| Some((name.to_owned(), read(section, name)?)))
                .collect()
        });
        names.unwrap_or_default()
    }

    pub(crate) fn is_number(&self, key: &str) -> bool {
        self.table
            .get(key)
            .is_some_and(|value| value.get_ref().is_integer() || value.get_ref().is_float())
    }

    pub(crate) fn is_text(&self, key: &str) -> bool {
        self.table
            .get(key)
            .is_some_and(|value| value.get_ref().is_str())
    }

    pub(crate) fn is_table(&self, key: &str) -> bool {
        self.table
            .get(key)
            .is_some_and(|value| value.get_ref().is_table())
    }

    /// Reads the table under `key`.
    pub(crate) fn read_within<T>(
        &mut self,
        key: &'a str,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        self.declare_key(key, |below| ValueShape::Table(below.into()));
        let value = self.table.get(key)?;
        let DeValue::Table(table) = value.get_ref() else {
            self.reject(
                key,
                cause!(
                    "config-table",
                    "write a table, as in {example}",
                    example = "{ name = \"value\" }"
                ),
            );
            return None;
        };
        let (prefix, start) = (
            format!("{}{}.", self.prefix, key.escape_debug()),
            value.span().start,
        );
        let mut section = Self {
            source: self.source,
            table,
            prefix,
            start,
            known: Vec::new(),
        };
        let made = read(&mut section);
        section.finish();
        Some(made)
    }

    /// How many `[[key]]` there are, right or wrong.
    pub(crate) fn count(&self, key: &str) -> usize {
        self.table.get(key).map_or(0, |value| {
            value.get_ref().as_array().map_or(1, |array| array.len())
        })
    }

    /// For a table whose other keys depend on one that is wrong.
    pub(crate) fn ignore_remaining_keys(&mut self) {
        self.known
            .extend(self.table.keys().map(|key| key.get_ref().as_ref()));
    }

    /// Refuses the keys that nobody asked for.
    pub(crate) fn finish(&self) {
        self.survey(schema::SurveyedKeys::count_table);
        for key in self
            .table
            .keys()
            .map(|key| key.get_ref())
            .filter(|key| !self.known.contains(&key.as_ref()))
        {
            let likeness = |known: &str| strsim::jaro_winkler(known, &key.to_lowercase());
            let nearest = self
                .known
                .iter()
                .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
            let advice = match nearest.filter(|nearest| likeness(nearest) > 0.85) {
                Some(nearest) => cause!(
                    "config-did-you-mean",
                    "did you mean `{key}`?",
                    key = nearest
                ),
                None if !matches!(
                    self.prefix.as_str(),
                    "share."
                        | "subscribe."
                        | "offer."
                        | "mailbox."
                        | "priority."
                        | "channel."
                        | "health."
                        | "log."
                        | "monitor."
                ) =>
                {
                    cause!(
                        "config-known-keys",
                        "the keys here are {keys}",
                        keys = self.known.join(", ")
                    )
                }
                None => cause!(
                    "config-known-keys-of-section",
                    "keys of the node itself go above the first [[section]]; the keys here are {keys}",
                    keys = self.known.join(", ")
                ),
            };
            self.reject(
                key,
                cause!("config-unknown-key", "unknown key; {advice}", advice),
            );
        }
    }
}

/// Refuses, at `key`, each item whose id an earlier one has.
pub(crate) fn reject_duplicates<T>(
    items: Vec<(T, TomlSection)>,
    key: &str,
    id: impl Fn(&T) -> String,
) -> Vec<T> {
    let mut ids = HashSet::new();
    for (item, section) in items.iter().filter(|(item, _)| !ids.insert(id(item))) {
        section.reject(
            key,
            cause!(
                "config-duplicate",
                "an earlier one is for {id} too; change or remove one of them",
                id = format!("{:?}", id(item))
            ),
        );
    }
    items.into_iter().map(|(item, _)| item).collect()
}
