//! The priority that a sender states for a letter or a file.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{InvalidValue, cause};

/// How urgent a letter or a file is, according to its sender.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Emergency,
    Urgent,
    Deferred,
    /// A priority that only a later release knows is read as this too.
    #[default]
    #[serde(other)]
    Normal,
}

impl Priority {
    pub fn is_normal(&self) -> bool {
        *self == Self::Normal
    }
}

/// Also accepts the priority codes of Type B and the AFTN.
impl FromStr for Priority {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim().to_ascii_lowercase().as_str() {
            "emergency" | "ss" | "qs" | "qc" => Ok(Self::Emergency),
            "urgent" | "qu" | "qx" | "dd" | "ff" => Ok(Self::Urgent),
            "deferred" | "qd" => Ok(Self::Deferred),
            "normal" | "gg" | "kk" => Ok(Self::Normal),
            code if matches!(code.as_bytes(), [b'q', b'a'..=b'z']) => Ok(Self::Normal),
            _ => Err(InvalidValue(cause!(
                "not-a-priority",
                "choose emergency, urgent, normal or deferred, or a code such as QU"
            ))),
        }
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
