//! Which files of a folder someone wants.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Invalid, RelPath, topic};

/// A selection as it is written in config and sent to a producer. An empty one selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    pub topics: Vec<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub case_sensitive: bool,
}

/// A [`Filter`] that has been checked and can be applied.
#[derive(Debug, Clone)]
pub struct Selector {
    filter: Filter,
    include: GlobSet,
    exclude: GlobSet,
}

impl Selector {
    const MAX_PATTERNS: usize = 1000;
    /// Of `include` and `exclude` together. Compiling takes hundreds of bytes for each.
    const MAX_BYTES: usize = 64 << 10;

    pub fn new(filter: Filter) -> Result<Self, Invalid> {
        if filter.topics.len() + filter.include.len() + filter.exclude.len() > Self::MAX_PATTERNS {
            return Err(Invalid(format!("a filter has at most {} patterns", Self::MAX_PATTERNS)));
        }
        if filter.include.iter().chain(&filter.exclude).map(String::len).sum::<usize>() > Self::MAX_BYTES {
            return Err(Invalid(
                "a filter's patterns have at most 64 KiB in all; use * for what varies".into(),
            ));
        }
        filter.topics.iter().try_for_each(|topic| topic::check(topic))?;
        Ok(Self {
            include: compile(&filter.include, filter.case_sensitive)?,
            exclude: compile(&filter.exclude, filter.case_sensitive)?,
            filter,
        })
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn selects(&self, file: &RelPath) -> bool {
        (self.include.is_empty() || self.include.is_match(file.as_path()))
            && !self.excludes(file)
            && self.in_topics(file)
    }

    /// Whether `exclude` names this file or folder, or a folder above it.
    pub fn excludes(&self, path: &RelPath) -> bool {
        self.exclude.is_match(path.as_path())
    }

    fn in_topics(&self, file: &RelPath) -> bool {
        self.filter.topics.is_empty() || {
            let words = topic::words(file);
            self.filter.topics.iter().any(|topic| topic::matches_words(topic, &words))
        }
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.filter == other.filter
    }
}

/// As in `.gitignore`: a pattern without a slash inside it matches a name at any depth, any other
/// starts at the root, and one that matches a folder matches all that is below.
fn compile(patterns: &[String], case_sensitive: bool) -> Result<GlobSet, Invalid> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        let bare = pattern.trim_end_matches('/');
        let glob = match bare.strip_prefix("./").or(bare.strip_prefix('/')) {
            Some(anchored) => anchored.to_owned(),
            None if bare.contains('/') => bare.to_owned(),
            None => format!("**/{bare}"),
        };
        if bare.is_empty() {
            return Err(Invalid("a pattern is empty: remove it, or write \"*\" for everything".into()));
        }
        let itself = (bare == pattern).then_some(glob.clone());
        for glob in itself.into_iter().chain([format!("{glob}/**")]) {
            let built =
                GlobBuilder::new(&glob).literal_separator(true).case_insensitive(!case_sensitive).build();
            set.add(built.map_err(|error| Invalid(format!("pattern {pattern:?}: {}", error.kind())))?);
        }
    }
    set.build().map_err(|error| Invalid(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(filter: Filter, path: &[u8]) -> bool {
        Selector::new(filter).unwrap().selects(&RelPath::new(path).unwrap())
    }

    #[test]
    fn patterns_follow_gitignore() {
        let cases: [(&str, &[u8], bool); 12] = [
            ("*.grb", b"a/b/c.grb", true),
            ("*.grb", b"C.GRB", true),
            ("*.grb", b"c.grb2", false),
            ("*.grb", b"new\nline/\xff\n.grb", true),
            ("temp/*.grb", b"temp/c.grb", true),
            ("temp/*.grb", b"x/temp/c.grb", false),
            ("temp/*.grb", b"temp/x/c.grb", false),
            ("temp/**/*.grb", b"temp/x/y/c.grb", true),
            ("temp", b"x/temp/c.grb", true),
            ("temp/", b"temp", false),
            ("/c.grb", b"x/c.grb", false),
            ("./c.grb", b"c.grb", true),
        ];
        for (pattern, path, expected) in cases {
            let patterns = vec![pattern.to_owned()];
            assert_eq!(
                selects(Filter { include: patterns.clone(), ..Filter::default() }, path),
                expected,
                "{pattern}"
            );
            assert_eq!(
                selects(Filter { exclude: patterns, ..Filter::default() }, path),
                !expected,
                "{pattern}"
            );
        }
    }

    #[test]
    fn a_filter_has_a_limit_in_patterns_and_in_bytes() {
        let refusal = |lengths: Vec<usize>| {
            let exclude = Vec::from_iter(lengths.into_iter().map(|length| "7".repeat(length)));
            Selector::new(Filter { exclude, ..Filter::default() }).err().map(|why| why.to_string())
        };
        assert_eq!(refusal([vec![65; 999], vec![601]].concat()), None);
        assert!(refusal([vec![65; 999], vec![602]].concat()).unwrap().contains("at most 64 KiB"));
        assert!(refusal(vec![1; 1001]).unwrap().contains("at most 1000 patterns"));
    }

    #[test]
    fn case_counts_when_asked() {
        let filter = Filter { include: vec!["*.grb".into()], case_sensitive: true, ..Filter::default() };
        assert!(selects(filter.clone(), b"a.grb"));
        assert!(!selects(filter, b"a.GRB"));
    }

    #[test]
    fn topics_match_folders_not_file_names() {
        let topic = |topic: &str| Filter { topics: vec![topic.into()], ..Filter::default() };
        assert!(selects(topic("temp.#"), b"temp/a"));
        assert!(selects(topic("#"), b"a"));
        assert!(!selects(topic("temp.#"), b"temp"));
        assert!(!selects(topic("*"), b"a"));
    }
}
