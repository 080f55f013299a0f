//! Who makes a change to the directory, or looks at it.

use towpath_config::Language;
use towpath_wire::Name;
use towpath_words::Voice;

use crate::accounts::{Account, Role};

/// Commands and nodes are answered in English.
const ENGLISH: Voice = Voice {
    language: Language::English,
    zone: chrono_tz::UTC,
};

#[derive(Clone)]
pub(crate) struct Actor {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// An empty one is none.
    pub(crate) organisation: String,
    pub(crate) voice: Voice,
}

impl Actor {
    pub(crate) fn of(account: &Account, voice: Voice) -> Self {
        Self {
            name: account.name.clone(),
            role: account.role,
            organisation: account.organisation.clone(),
            voice,
        }
    }

    /// Whoever can reach the monitor's socket can read its keys too.
    pub(crate) fn shell() -> Self {
        Self {
            name: "shell".into(),
            role: Role::Admin,
            organisation: String::new(),
            voice: ENGLISH,
        }
    }

    pub(super) fn node(name: &Name) -> Self {
        Self {
            name: format!("node {name}"),
            role: Role::Viewer,
            ..Self::shell()
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    pub(crate) fn sees_network(&self) -> bool {
        self.organisation.is_empty()
    }

    pub(crate) fn is_network_admin(&self) -> bool {
        self.is_admin() && self.sees_network()
    }
}
