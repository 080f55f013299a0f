//! The name of a node, share, subscription or group.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::as_text::serde_as_text;
use crate::{InvalidValue, cause};

/// A name of lower-case letters, digits and hyphens. It is safe as a word of a routing key, as a
/// file name, and in a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<str>);

impl Name {
    /// With this limit, four names fit into a queue's name of 255 bytes.
    const MAX_BYTES: usize = 60;

    /// Rejects the names that a node cannot have. They stand in a node's place in the names of
    /// queues, and for Sarracenia's feeds.
    pub fn check_not_reserved(&self) -> Result<(), &'static str> {
        let is_reserved = ["mail", "status", "control", "reply", "sr3"].contains(&self.as_str());
        if is_reserved {
            Err("mail, status, control, reply and sr3 are kept for queues; choose another name")
        } else {
            Ok(())
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if text.is_empty() || text.len() > Self::MAX_BYTES {
            return Err(InvalidValue(cause!(
                "name-length",
                "a name has 1 to {limit} characters",
                limit = Self::MAX_BYTES
            )));
        }
        if !text.chars().all(allowed) {
            return Err(InvalidValue(cause!(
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
