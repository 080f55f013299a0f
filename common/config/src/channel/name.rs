//! The name of a channel.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};

/// A channel's name: letters and digits of any script, hyphens and underscores.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChannelName(String);

impl ChannelName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ChannelName {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        if (1..=60).contains(&text.chars().count()) && text.chars().all(is_allowed) {
            Ok(Self(text.to_owned()))
        } else {
            Err(cause!(
                "config-channel-name",
                "a channel's name has 1 to 60 letters, digits, hyphens or underscores"
            ))
        }
    }
}

impl TryFrom<String> for ChannelName {
    type Error = Cause;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromToml for ChannelName {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, str::parse)
    }
}

/// The name of the channel that every monitor has, which pages its open consoles.
pub const WEB_CHANNEL: &str = "web";
