//! The party on whose behalf the registry or the accounts are read or changed.

use towpath_config::Language;
use towpath_wire::Name;
use towpath_words::Locale;

use super::account::{Account, AccountRole};

/// Commands on the local socket, and nodes, are answered in English.
const ENGLISH: Locale = Locale {
    language: Language::English,
    zone: chrono_tz::UTC,
};

/// A user, a token, the local shell or a node, with what it may do.
#[derive(Clone)]
pub struct Actor {
    /// The name that the audit log records.
    pub name: String,
    pub role: AccountRole,
    /// Empty if the actor belongs to no organisation.
    pub organisation: String,
    /// The language and time zone for answers to this actor.
    pub locale: Locale,
}

impl Actor {
    pub fn of(account: &Account, locale: Locale) -> Self {
        Self {
            name: account.name.clone(),
            role: account.role,
            organisation: account.organisation.clone(),
            locale,
        }
    }

    /// The user of the monitor's local socket. That user is an admin of the whole network, because
    /// whoever can reach the socket can also read the monitor's keys.
    pub fn shell() -> Self {
        Self {
            name: "shell".into(),
            role: AccountRole::Admin,
            organisation: String::new(),
            locale: ENGLISH,
        }
    }

    /// A node that makes a request. It has no say over anything in the console.
    pub fn node(name: &Name) -> Self {
        Self {
            name: format!("node {name}"),
            role: AccountRole::Viewer,
            ..Self::shell()
        }
    }

    /// An admin of this organisation. Use it to look up what belongs to the organisation, on behalf
    /// of an account of any role.
    pub fn admin_of(organisation: &str) -> Self {
        Self {
            organisation: organisation.to_owned(),
            ..Self::shell()
        }
    }

    pub fn is_admin(&self) -> bool {
        self.role == AccountRole::Admin
    }

    /// Whether the actor's scope is the whole network, and not one organisation.
    pub(crate) fn sees_network(&self) -> bool {
        self.organisation.is_empty()
    }

    pub fn is_network_admin(&self) -> bool {
        self.is_admin() && self.sees_network()
    }
}
