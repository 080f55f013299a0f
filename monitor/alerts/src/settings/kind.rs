//! The kinds of alert settings.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A kind of setting. Each is a section of the config file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Kind)]
pub enum SettingKind {
    Rule,
    Expect,
    Contact,
    Escalation,
    Channel,
}

impl SettingKind {
    pub const ALL: [Self; 5] = [
        Self::Rule,
        Self::Expect,
        Self::Contact,
        Self::Escalation,
        Self::Channel,
    ];

    /// The name of the section, which is also the stored name of the kind.
    pub fn name(self) -> &'static str {
        ["rule", "expect", "contact", "escalation", "channel"][self as usize]
    }

    /// The key that distinguishes one setting of this kind from another.
    pub(super) fn identifying_key(self) -> &'static str {
        match self {
            Self::Rule => "metric",
            Self::Escalation => "after",
            Self::Expect | Self::Contact | Self::Channel => "name",
        }
    }
}
