//! The code and parameters of a cause, as they are sent and stored.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How deeply causes and lists may be nested.
const MAX_DEPTH: usize = 16;
/// The limit for codes, names and texts together. A larger cause travels as its text alone.
const MAX_BYTES: usize = 8192;
/// Counted for each value besides its text, so that a long list of empty values is too large as
/// well.
const VALUE_OVERHEAD_BYTES: usize = 8;

/// The code of a cause, and the values of the placeholders in its text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct CauseCode {
    pub code: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, CauseParam>,
}

/// The value of one placeholder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum CauseParam {
    /// A name, a number, or the words of another system. It is never translated.
    Text(String),
    List(Vec<CauseParam>),
    /// Another cause, with its English text for a reader that does not know its code.
    Cause {
        text: String,
        #[serde(flatten)]
        coded: CauseCode,
    },
}

impl CauseCode {
    /// Replaces each `{name}` in `template` by that parameter, as `render` words it. Returns `None`
    /// if a parameter is missing.
    pub fn fill(&self, template: &str, render: impl Fn(&CauseParam) -> String) -> Option<String> {
        let mut text = String::new();
        // Splitting at the braces gives literal text and parameter names in turn.
        for (index, piece) in template.split(['{', '}']).enumerate() {
            if index % 2 == 0 {
                text += piece;
            } else {
                text += &render(self.params.get(piece)?);
            }
        }
        Some(text)
    }

    pub(super) fn map_texts(&self, change: &dyn Fn(&str) -> String) -> Self {
        let params = self
            .params
            .iter()
            .map(|(name, value)| (name.clone(), value.map_texts(change)));
        Self {
            code: self.code.clone(),
            params: params.collect(),
        }
    }

    pub(super) fn is_within_limits(&self) -> bool {
        self.size(MAX_DEPTH).is_some_and(|bytes| bytes <= MAX_BYTES)
    }

    /// The size that counts against [`MAX_BYTES`], or `None` if the nesting is deeper than
    /// `levels`.
    fn size(&self, levels: usize) -> Option<usize> {
        let params = self
            .params
            .iter()
            .map(|(name, value)| Some(name.len() + value.size(levels)?));
        Some(self.code.len() + params.sum::<Option<usize>>()?)
    }
}

impl CauseParam {
    /// The value in English.
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) | Self::Cause { text, .. } => text.clone(),
            Self::List(values) => Vec::from_iter(values.iter().map(Self::text)).join(", "),
        }
    }

    fn map_texts(&self, change: &dyn Fn(&str) -> String) -> Self {
        match self {
            Self::Text(text) => Self::Text(change(text)),
            Self::List(values) => {
                Self::List(values.iter().map(|value| value.map_texts(change)).collect())
            }
            Self::Cause { text, coded } => Self::Cause {
                text: change(text),
                coded: coded.map_texts(change),
            },
        }
    }

    fn size(&self, levels: usize) -> Option<usize> {
        let levels = levels.checked_sub(1)?;
        let content = match self {
            Self::Text(text) => text.len(),
            Self::List(values) => values
                .iter()
                .map(|value| value.size(levels))
                .sum::<Option<usize>>()?,
            Self::Cause { text, coded } => text.len() + coded.size(levels)?,
        };
        Some(VALUE_OVERHEAD_BYTES + content)
    }
}
