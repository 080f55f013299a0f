//! The levels of alerts.

use std::fmt;

use serde::{Deserialize, Serialize};
use toml::de::DeValue;

use crate::ChannelName;
use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, ValueShape, parse_choice};

/// How serious an alert is. Arrays that are indexed by level follow this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertLevel {
    Minor,
    Major,
    Critical,
}

impl AlertLevel {
    pub const ALL: [Self; 3] = [Self::Minor, Self::Major, Self::Critical];

    /// The level as the config spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Minor => "minor",
            Self::Major => "major",
            Self::Critical => "critical",
        }
    }
}

impl fmt::Display for AlertLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromToml for AlertLevel {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_choice(value, &Self::ALL.map(|level| (level.name(), level)))
    }

    fn shape() -> ValueShape {
        ValueShape::Word(Self::ALL.map(Self::name).into())
    }
}

/// Reads the keys `minor`, `major` and `critical` as lists of channels, indexed by level.
pub(super) fn read_channels_by_level(
    section: &mut TomlSection,
    default: &[ChannelName],
) -> [Vec<ChannelName>; 3] {
    AlertLevel::ALL.map(|level| section.get(level.name()).unwrap_or(default.to_vec()))
}
