//! The names of nodes, shares, subscriptions and epochs.

use std::{fmt, str::FromStr, sync::Arc};

use crate::{Invalid, cause, serde_as_text};

/// Lower-case letters, digits and hyphens: safe as a routing word, a file name and part of a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// Some words stand where a node's name would: in the names of queues, and for Sarracenia's feeds.
    pub fn check_for_node(&self) -> Result<(), &'static str> {
        let is_reserved = ["mail", "status", "control", "reply", "sr3"].contains(&self.as_str());
        if is_reserved {
            Err("mail, status, control, reply and sr3 are kept for queues; choose another name")
        } else {
            Ok(())
        }
    }

    /// Four names fit into one queue name of 255 bytes.
    const MAX_BYTES: usize = 60;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if text.is_empty() || text.len() > Self::MAX_BYTES {
            return Err(Invalid(cause!(
                "name-length",
                "a name has 1 to {limit} characters",
                limit = Self::MAX_BYTES
            )));
        }
        if !text.chars().all(allowed) {
            return Err(Invalid(cause!(
                "not-a-name",
                "{text} is not a name: use only lower-case letters, digits and hyphens",
                text = format!("{text:?}")
            )));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Name);

/// A share as everyone knows it: `<source>.<share>`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShareId {
    pub source: Name,
    pub share: Name,
}

impl FromStr for ShareId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse::<SharePattern>()?.exact().ok_or_else(|| {
            Invalid(cause!(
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

/// The shares that a subscription follows: `<source>.<share>`, where either word may be `*`.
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

    /// The one share meant, if neither word is `*`.
    pub fn exact(&self) -> Option<ShareId> {
        Some(ShareId {
            source: self.source.clone()?,
            share: self.share.clone()?,
        })
    }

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
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let word = |word: &str| (word != "*").then(|| word.parse()).transpose();
        let (source, share) = text.split_once('.').ok_or_else(|| {
            Invalid(cause!(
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

/// One run of a share's journal. Sequence numbers of two epochs say nothing about each other.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Epoch(Arc<str>);

impl Epoch {
    pub fn random() -> Self {
        Self(format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Epoch {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.len() {
            1..=64 => Ok(Self(text.into())),
            _ => Err(Invalid(cause!(
                "not-an-epoch",
                "an epoch has 1 to 64 bytes"
            ))),
        }
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Epoch);
