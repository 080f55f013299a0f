//! How shares are identified and matched, and what they consist of.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::as_text::serde_as_text;
use crate::{InvalidValue, Name, cause};

/// The full name of a share: `<source>.<share>`, where the source is its node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShareId {
    pub source: Name,
    pub share: Name,
}

impl FromStr for ShareId {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        text.parse::<SharePattern>()?.exact().ok_or_else(|| {
            InvalidValue(cause!(
                "not-one-share",
                "{text} is not one share",
                text = format!("{text:?}")
            ))
        })
    }
}

impl fmt::Display for ShareId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.source, self.share)
    }
}

serde_as_text!(ShareId);

/// The shares that a subscription follows: `<source>.<share>`, where either word may be `*`. `None`
/// stands for `*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SharePattern {
    pub source: Option<Name>,
    pub share: Option<Name>,
}

impl SharePattern {
    pub fn matches(&self, id: &ShareId) -> bool {
        self.source
            .as_ref()
            .is_none_or(|source| *source == id.source)
            && self.share.as_ref().is_none_or(|share| *share == id.share)
    }

    /// The one share that matches, if neither word is `*`.
    pub fn exact(&self) -> Option<ShareId> {
        Some(ShareId {
            source: self.source.clone()?,
            share: self.share.clone()?,
        })
    }

    /// Returns the source and the share, with `any` in place of a wildcard.
    pub fn words<'a>(&'a self, any: &'a str) -> [&'a str; 2] {
        [&self.source, &self.share].map(|word| word.as_ref().map_or(any, Name::as_str))
    }
}

impl From<ShareId> for SharePattern {
    fn from(ShareId { source, share }: ShareId) -> Self {
        Self {
            source: Some(source),
            share: Some(share),
        }
    }
}

impl FromStr for SharePattern {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let word = |word: &str| (word != "*").then(|| word.parse()).transpose();
        let (source, share) = text.split_once('.').ok_or_else(|| {
            InvalidValue(cause!(
                "not-a-share",
                "{text} is not <source>.<share>, such as \"centre.grid\"",
                text = format!("{text:?}")
            ))
        })?;
        Ok(Self {
            source: word(source)?,
            share: word(share)?,
        })
    }
}

impl fmt::Display for SharePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words("*").join("."))
    }
}

serde_as_text!(SharePattern);

/// Whether a share consists of files or of rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ShareKind {
    #[default]
    Files,
    Rows,
}
