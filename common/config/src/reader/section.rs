//! Reads one TOML table key by key.
//!
//! A wrong key is recorded as a mistake, and then counts as absent. So a reader should get all its
//! keys before it returns `None`. A key that it never gets is reported as unknown.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::path::PathBuf;

use toml::de::{DeTable, DeValue};
use towpath_wire::{Cause, cause};

use super::survey::SurveyedKeys;
use super::{ConfigSource, FromToml, ValueShape};

/// How similar, from 0 to 1, a known key must be to be suggested for an unknown one.
const MIN_SUGGESTION_SIMILARITY: f64 = 0.85;

/// The sections that a key of the node lands in when it is written too far down in the file.
const TOP_LEVEL_PREFIXES: [&str; 9] = [
    "share.",
    "subscribe.",
    "offer.",
    "mailbox.",
    "priority.",
    "channel.",
    "health.",
    "log.",
    "monitor.",
];

/// One table of a TOML file, while it is being read.
pub(crate) struct TomlSection<'a> {
    source: &'a ConfigSource,
    table: &'a DeTable<'a>,
    /// What stands before a key's name in a message, such as `share.`.
    prefix: String,
    /// The table's offset in the file. The mistake of a missing key is reported there.
    start: usize,
    /// The keys that the reader has asked for, in that order.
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

    /// Updates this table's entry in the survey, if the schema is being made.
    fn survey(&self, record: impl FnOnce(&mut SurveyedKeys)) {
        if let Some(survey) = &mut *self.source.survey.borrow_mut() {
            record(survey.entry(self.prefix.clone()).or_default());
        }
    }

    /// Records that this table may have `key`. `shape` gets the prefix of the keys below it.
    fn declare_key(&mut self, key: &'a str, shape: fn(&str) -> ValueShape) {
        self.known.push(key);
        self.survey(|keys| keys.allow(key, shape(&format!("{}{key}.", self.prefix))));
    }

    /// Reads an optional key. Returns `None` if it is absent, or if it is wrong, which is recorded.
    pub(crate) fn get<T: FromToml>(&mut self, key: &'a str) -> Option<T> {
        self.declare_key(key, |_| T::shape());
        match T::read(self.table.get(key)?.get_ref(), self.source) {
            Ok(value) => Some(value),
            Err(error) => {
                self.record(key, error.why, error.is_unset_variable);
                None
            }
        }
    }

    /// As [`Self::get`], but an absent key is a mistake, which ends with `advice`.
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

    /// Rejects `key` if it is present without `other`.
    pub(crate) fn needs(&self, key: &str, other: &str) {
        if self.has(key) && !self.has(other) {
            self.reject(
                key,
                cause!("config-needs-key", "needs `{other}` too", other),
            );
        }
    }

    /// Makes a path absolute in the same way as the file's other paths.
    pub(crate) fn resolve(&self, path: &str) -> PathBuf {
        self.source.resolve(path)
    }

    /// Records a mistake at `key`.
    pub(crate) fn reject(&self, key: &str, why: impl Display) {
        self.record(key, why, false);
    }

    /// Returns the value of `checked`, or rejects `key` with its error.
    pub(crate) fn accept<T>(&self, key: &str, checked: Result<T, impl Display>) -> Option<T> {
        match checked {
            Ok(value) => Some(value),
            Err(why) => {
                self.reject(key, why);
                None
            }
        }
    }

    fn record(&self, key: &str, why: impl Display, is_unset_variable: bool) {
        let offset = self
            .table
            .get_key_value(key)
            .map_or(self.start, |(key, _)| key.span().start);
        self.source.record(
            offset,
            format!("{}{}", self.prefix, key.escape_debug()),
            Cause::from_display(&why),
            is_unset_variable,
        );
    }

    /// Reads every `[[key]]`. Each item comes with its section, so that later checks can reject its
    /// keys.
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
            let mut section = self.child(key, table, value.span().start);
            let item = read(&mut section);
            section.finish();
            Some((item?, section))
        });
        sections.collect()
    }

    /// Reads a table whose keys are names that the user chose. `read` gets that table and each
    /// name.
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

    /// Reads the table under `key`, if there is one.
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
        let mut section = self.child(key.escape_debug(), table, value.span().start);
        let result = read(&mut section);
        section.finish();
        Some(result)
    }

    /// Makes the section for `table`, which is the value of `key` and starts at the offset `start`.
    fn child(&self, key: impl Display, table: &'a DeTable<'a>, start: usize) -> Self {
        Self {
            source: self.source,
            table,
            prefix: format!("{}{key}.", self.prefix),
            start,
            known: Vec::new(),
        }
    }

    /// How many `[[key]]` there are, including those with mistakes.
    pub(crate) fn count(&self, key: &str) -> usize {
        self.table.get(key).map_or(0, |value| {
            value.get_ref().as_array().map_or(1, |array| array.len())
        })
    }

    /// Treats all keys as known. This is for a table whose other keys depend on one that is wrong.
    pub(crate) fn ignore_remaining_keys(&mut self) {
        self.known
            .extend(self.table.keys().map(|key| key.get_ref().as_ref()));
    }

    /// Rejects the keys that the reader has not asked for. Call this after the last key is read.
    pub(crate) fn finish(&self) {
        self.survey(SurveyedKeys::count_table);
        for key in self.table.keys() {
            let key: &str = key.get_ref();
            if !self.known.contains(&key) {
                let advice = self.advice_for_unknown(key);
                self.reject(
                    key,
                    cause!("config-unknown-key", "unknown key; {advice}", advice),
                );
            }
        }
    }

    /// Suggests the known key that is most like `key`, or else lists all known keys.
    fn advice_for_unknown(&self, key: &str) -> Cause {
        let similarity = |known: &str| strsim::jaro_winkler(known, &key.to_lowercase());
        let nearest = self
            .known
            .iter()
            .max_by(|a, b| similarity(a).total_cmp(&similarity(b)));
        if let Some(nearest) = nearest
            && similarity(nearest) > MIN_SUGGESTION_SIMILARITY
        {
            return cause!(
                "config-did-you-mean",
                "did you mean `{key}`?",
                key = nearest
            );
        }
        let keys = self.known.join(", ");
        if TOP_LEVEL_PREFIXES.contains(&self.prefix.as_str()) {
            cause!(
                "config-known-keys-of-section",
                "keys of the node itself go above the first [[section]]; the keys here are {keys}",
                keys
            )
        } else {
            cause!("config-known-keys", "the keys here are {keys}", keys)
        }
    }
}

/// Rejects `key` in each item that has the same id as an earlier one. Returns all the items.
pub(crate) fn reject_duplicates<T>(
    items: Vec<(T, TomlSection)>,
    key: &str,
    id: impl Fn(&T) -> String,
) -> Vec<T> {
    let mut ids = HashSet::new();
    for (item, section) in &items {
        let is_new = ids.insert(id(item));
        if !is_new {
            let why = cause!(
                "config-duplicate",
                "an earlier one is for {id} too; change or remove one of them",
                id = format!("{:?}", id(item))
            );
            section.reject(key, why);
        }
    }
    without_sections(items)
}

/// Drops the sections that [`TomlSection::read_each`] returns, once no check needs them.
pub(crate) fn without_sections<T>(items: Vec<(T, TomlSection)>) -> Vec<T> {
    items.into_iter().map(|(item, _)| item).collect()
}
