//! The two formats of cargo messages, and their names in configs and on the command line.

use std::fmt;
use std::str::FromStr;

/// The format of a cargo message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CargoFormat {
    Imp,
    Xml,
}

impl FromStr for CargoFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "cargo-imp" => Ok(Self::Imp),
            "cargo-xml" => Ok(Self::Xml),
            _ => Err("choose cargo-imp or cargo-xml"),
        }
    }
}

impl fmt::Display for CargoFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Imp => "cargo-imp",
            Self::Xml => "cargo-xml",
        })
    }
}
