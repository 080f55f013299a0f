//! Selects the files of a share by topics and glob patterns.

use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::{InvalidValue, RelPath, cause, topic};

/// A selection of files, as a config has it and as it is sent to a producer. An empty filter
/// selects everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    pub topics: Vec<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub case_sensitive: bool,
}

/// A [`Filter`] that has been checked and compiled.
#[derive(Debug, Clone)]
pub struct Selector {
    filter: Filter,
    include: CompiledPatterns,
    exclude: CompiledPatterns,
}

impl Selector {
    const MAX_PATTERNS: usize = 1000;
    /// The limit for `include` and `exclude` together. Compiling takes hundreds of bytes of memory
    /// for each byte of a pattern.
    const MAX_BYTES: usize = 64 << 10;

    pub fn new(filter: Filter) -> Result<Self, InvalidValue> {
        let pattern_count = filter.topics.len() + filter.include.len() + filter.exclude.len();
        if pattern_count > Self::MAX_PATTERNS {
            return Err(InvalidValue(cause!(
                "too-many-patterns",
                "a filter has at most {limit} patterns",
                limit = Self::MAX_PATTERNS
            )));
        }
        let globs = filter.include.iter().chain(&filter.exclude);
        if globs.map(String::len).sum::<usize>() > Self::MAX_BYTES {
            return Err(InvalidValue(cause!(
                "patterns-too-large",
                "a filter's patterns have at most 64 KiB in all; use * for what varies"
            )));
        }
        for pattern in &filter.topics {
            topic::check(pattern)?;
        }
        Ok(Self {
            include: CompiledPatterns::new(&filter.include, filter.case_sensitive)?,
            exclude: CompiledPatterns::new(&filter.exclude, filter.case_sensitive)?,
            filter,
        })
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Whether `file` is included, is not excluded, and lies in one of the topics.
    pub fn selects(&self, file: &RelPath) -> bool {
        (self.filter.include.is_empty() || self.include.matches(file))
            && !self.excludes(file)
            && self.in_topics(file)
    }

    /// Whether `exclude` matches this file or folder, or a folder above it.
    pub fn excludes(&self, path: &RelPath) -> bool {
        self.exclude.matches(path)
    }

    fn in_topics(&self, file: &RelPath) -> bool {
        if self.filter.topics.is_empty() {
            return true;
        }
        let words = topic::words(file);
        let mut patterns = self.filter.topics.iter();
        patterns.any(|pattern| topic::matches_words(pattern, &words))
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.filter == other.filter
    }
}

/// One list of patterns, compiled.
#[derive(Debug, Clone)]
struct CompiledPatterns {
    /// The patterns for ASCII paths, and for those that are not UTF-8. globset compares bytes: its
    /// `?` is one byte, and it knows the cases of ASCII letters only.
    by_bytes: GlobSet,
    /// The same patterns for all other paths. It is `None` if comparing characters would make no
    /// difference.
    by_characters: Option<Regex>,
    case_sensitive: bool,
}

impl CompiledPatterns {
    fn new(patterns: &[String], case_sensitive: bool) -> Result<Self, InvalidValue> {
        let mut by_bytes = GlobSetBuilder::new();
        let mut expressions = Vec::new();
        let needs_characters = patterns
            .iter()
            .any(|pattern| !pattern.is_ascii() || pattern.contains(['?', '[']));
        for pattern in patterns {
            for glob in compile_globs(pattern, case_sensitive)? {
                by_bytes.add(glob);
            }
            if needs_characters {
                let globs = compile_globs(&normalize(pattern, case_sensitive), true)?;
                expressions.extend(globs.iter().map(character_regex));
            }
        }
        let by_bytes = by_bytes
            .build()
            .map_err(|error| InvalidValue(error.to_string().into()))?;
        let by_characters = if needs_characters {
            Some(compile_any_of(&expressions)?)
        } else {
            None
        };
        Ok(Self {
            by_bytes,
            by_characters,
            case_sensitive,
        })
    }

    fn matches(&self, path: &RelPath) -> bool {
        if let Some(regex) = &self.by_characters
            && let Ok(text) = str::from_utf8(path.as_bytes())
            && !text.is_ascii()
        {
            return regex.is_match(&normalize(text, self.case_sensitive));
        }
        self.by_bytes
            .is_match_candidate(&globset::Candidate::from_bytes(path.as_bytes()))
    }
}

/// Compiles one regular expression that matches whatever any of `expressions` matches.
fn compile_any_of(expressions: &[String]) -> Result<Regex, InvalidValue> {
    let built = Regex::builder()
        .syntax(syntax::Config::new().dot_matches_new_line(true))
        .configure(Regex::config().nfa_size_limit(Some(32 << 20)))
        .build(&expressions.join("|"));
    built.map_err(|error| {
        InvalidValue(cause!(
            "patterns-not-compiled",
            "the patterns cannot be compiled: {why}",
            why = error
        ))
    })
}

/// Translates a pattern into globs, by the rules of `.gitignore`. A pattern without a slash inside
/// it matches a name at any depth, and any other starts at the root. A pattern that matches a
/// folder matches all that is below it.
fn compile_globs(pattern: &str, case_sensitive: bool) -> Result<Vec<Glob>, InvalidValue> {
    let bare = pattern.trim_end_matches('/');
    if bare.is_empty() {
        return Err(InvalidValue(cause!(
            "pattern-empty",
            "a pattern is empty: remove it, or write \"*\" for everything"
        )));
    }
    let glob = match bare.strip_prefix("./").or(bare.strip_prefix('/')) {
        Some(anchored) => anchored.to_owned(),
        None if bare.contains('/') => bare.to_owned(),
        None => format!("**/{bare}"),
    };
    let build = |glob: String| {
        let built = GlobBuilder::new(&glob)
            .literal_separator(true)
            .case_insensitive(!case_sensitive)
            .build();
        built.map_err(|error| {
            InvalidValue(cause!(
                "pattern-invalid",
                "pattern {pattern}: {why}",
                pattern = format!("{pattern:?}"),
                why = error.kind()
            ))
        })
    };
    let mut globs = Vec::new();
    // A pattern that ends with a slash names only a folder, so it cannot match a file itself.
    if !pattern.ends_with('/') {
        globs.push(build(glob.clone())?);
    }
    globs.push(build(format!("{glob}/**"))?);
    Ok(globs)
}

/// Prepares text for comparison. It composes letters with their accents, which macOS writes apart.
/// Case is folded one character at a time, so the number of characters stays, and a letter has the
/// same form wherever it stands.
fn normalize(text: &str, case_sensitive: bool) -> String {
    let fold = |letter: char| {
        if case_sensitive {
            letter
        } else {
            letter.to_lowercase().next().unwrap_or(letter)
        }
    };
    text.nfc().map(fold).collect()
}

/// Converts a glob's regular expression from bytes to characters. It drops the flag for bytes, and
/// turns each run of `\xNN` into the character that those bytes spell.
fn character_regex(glob: &Glob) -> String {
    let escaped = glob.regex().trim_start_matches("(?-u)").replace('%', "%25");
    let escaped = escaped.replace(r"\\", "%5C%5C").replace(r"\x", "%");
    percent_encoding::percent_decode_str(&escaped)
        .decode_utf8_lossy()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(filter: Filter, path: &[u8]) -> bool {
        Selector::new(filter)
            .unwrap()
            .selects(&RelPath::new(path).unwrap())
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
            let including = Filter {
                include: vec![pattern.to_owned()],
                ..Filter::default()
            };
            let excluding = Filter {
                exclude: vec![pattern.to_owned()],
                ..Filter::default()
            };
            assert_eq!(selects(including, path), expected, "{pattern}");
            assert_eq!(selects(excluding, path), !expected, "{pattern}");
        }
    }

    #[test]
    fn names_in_any_script_are_matched_by_character_and_in_either_case() {
        let cases: [(&str, &[u8], bool); 9] = [
            ("工资??.xls", "a/工资一月.XLS".as_bytes(), true),
            ("工资???.xls", "工资一.xls".as_bytes(), false),
            ("[机绝]密*", "绝密/a".as_bytes(), true),
            ("[机绝]密*", "保密/a".as_bytes(), false),
            ("übersicht*", "Übersicht.doc".as_bytes(), true),
            ("ЛИЧНОЕ/", "x/личное/a\nb".as_bytes(), true),
            (r"5%41[\]x?", r"5%41\x温".as_bytes(), true),
            ("a/?", "b/a/温".as_bytes(), false),
            ("?.xls", b"\xff.xls", true),
        ];
        for (pattern, path, expected) in cases {
            let filter = Filter {
                exclude: vec![pattern.into()],
                ..Filter::default()
            };
            assert_eq!(selects(filter, path), !expected, "{pattern}");
        }
        let exact = Filter {
            include: vec!["ü?".into()],
            case_sensitive: true,
            ..Filter::default()
        };
        assert!(selects(exact.clone(), "üä".as_bytes()));
        assert!(!selects(exact, "Üä".as_bytes()));
    }

    #[test]
    fn a_filter_has_a_limit_in_patterns_and_in_bytes() {
        let error_for = |lengths: Vec<usize>| {
            let exclude = Vec::from_iter(lengths.into_iter().map(|length| "7".repeat(length)));
            Selector::new(Filter {
                exclude,
                ..Filter::default()
            })
            .err()
            .map(|why| why.to_string())
        };
        assert_eq!(error_for([vec![65; 999], vec![601]].concat()), None);
        assert!(
            error_for([vec![65; 999], vec![602]].concat())
                .unwrap()
                .contains("at most 64 KiB")
        );
        assert!(
            error_for(vec![1; 1001])
                .unwrap()
                .contains("at most 1000 patterns")
        );
    }

    #[test]
    fn case_counts_when_asked() {
        let filter = Filter {
            include: vec!["*.grb".into()],
            case_sensitive: true,
            ..Filter::default()
        };
        assert!(selects(filter.clone(), b"a.grb"));
        assert!(!selects(filter, b"a.GRB"));
    }

    #[test]
    fn topics_match_folders_not_file_names() {
        let topic = |topic: &str| Filter {
            topics: vec![topic.into()],
            ..Filter::default()
        };
        assert!(selects(topic("temp.#"), b"temp/a"));
        assert!(selects(topic("#"), b"a"));
        assert!(!selects(topic("temp.#"), b"temp"));
        assert!(!selects(topic("*"), b"a"));
    }
}
