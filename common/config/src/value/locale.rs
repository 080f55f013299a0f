//! The language and time zone in which things are shown to people.

use std::fmt;
use std::str::FromStr;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use toml::de::DeValue;
use towpath_wire::{Cause, cause};

use crate::reader::{ConfigSource, FromToml, ValueError, parse_text};

/// A language that pages and the console are available in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Language {
    #[default]
    #[serde(rename = "en")]
    English,
    /// Simplified Chinese.
    #[serde(rename = "zh")]
    Chinese,
}

/// Also accepts a language tag such as `zh-CN`.
impl FromStr for Language {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().split(['-', '_', ';']).next() {
            Some("en") => Ok(Self::English),
            Some("zh") => Ok(Self::Chinese),
            _ => Err(cause!("config-language", "choose en or zh")),
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::English { "en" } else { "zh" })
    }
}

impl FromToml for Language {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, str::parse)
    }
}

/// Returns the machine's time zone, or UTC if that is unknown.
pub(crate) fn system_time_zone() -> Tz {
    iana_time_zone::get_timezone()
        .ok()
        .and_then(|name| name.parse().ok())
        .unwrap_or(Tz::UTC)
}

/// Finds a time zone by its IANA name, in any letter case.
pub fn find_time_zone(name: &str) -> Option<Tz> {
    chrono_tz::TZ_VARIANTS
        .iter()
        .find(|zone| zone.name().eq_ignore_ascii_case(name.trim()))
        .copied()
}

impl FromToml for Tz {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            find_time_zone(text).ok_or_else(|| {
                cause!(
                    "config-zone",
                    "name a time zone, such as 'UTC' or, for Beijing time, 'Asia/Shanghai'"
                )
            })
        })
    }
}
