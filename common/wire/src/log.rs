//! The lines of a node's log, and searches in them.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::as_text::serde_as_text;
use crate::{InvalidValue, Name, TextPattern, cause};

/// The level of a log line, from the least severe to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

impl Severity {
    pub const ALL: [Self; 5] = [
        Self::Trace,
        Self::Debug,
        Self::Info,
        Self::Warn,
        Self::Error,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Trace => "trace",
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
        }
    }
}

impl FromStr for Severity {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let word = text.trim().to_lowercase().replace("warning", "warn");
        let found = Self::ALL.into_iter().find(|level| level.as_str() == word);
        found.ok_or_else(|| {
            InvalidValue(cause!(
                "not-a-log-level",
                "choose one of error, warn, info, debug, trace"
            ))
        })
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

serde_as_text!(Severity);

/// One line of a node's log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    #[serde(deserialize_with = "crate::time::required")]
    pub at: DateTime<Utc>,
    pub node: Name,
    pub level: Severity,
    /// The part of Towpath that wrote the line, such as `consumer`.
    pub component: String,
    pub text: String,
}

/// A node's warnings and errors, on their way to the monitor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogBatch {
    pub lines: Vec<LogLine>,
}

/// A search for the newest lines that meet all the conditions that are given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogSearch {
    /// The lowest level that matches.
    pub level: Option<Severity>,
    pub component: Option<String>,
    /// A part of the line, in any letter case. `*` matches anything.
    pub text: Option<String>,
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub since: Option<DateTime<Utc>>,
    /// Only lines before this time match.
    #[serde(default, deserialize_with = "crate::time::optional")]
    pub until: Option<DateTime<Utc>>,
    pub limit: u32,
}

impl LogSearch {
    pub fn matches(&self, line: &LogLine) -> bool {
        let is_of_component = |name: &String| name.eq_ignore_ascii_case(&line.component);
        let has_text = |text: &String| TextPattern::new(text).matches(&line.text);
        self.level.is_none_or(|level| line.level >= level)
            && self.component.as_ref().is_none_or(is_of_component)
            && self.since.is_none_or(|since| line.at >= since)
            && self.until.is_none_or(|until| line.at < until)
            && self.text.as_ref().is_none_or(has_text)
    }
}
