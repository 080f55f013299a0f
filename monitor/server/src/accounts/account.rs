//! An account of the console, and its role.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use towpath_node::api::{Answer, Refusal};
use utoipa::ToSchema;

use crate::edit_checks::version_of;

/// A user or a token.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// The account's organisation, or an empty text if it belongs to none.
    pub(crate) organisation: String,
}

impl Account {
    pub(crate) fn is_network_admin(&self) -> bool {
        self.role == Role::Admin && self.organisation.is_empty()
    }

    /// The version for optimistic locking. It changes with everything that an admin can edit.
    pub(crate) fn version(&self) -> String {
        version_of(Some((self.role, &self.organisation)))
    }

    /// Describes the account for the audit log.
    pub(crate) fn describe(&self) -> String {
        let organisation = match self.organisation.as_str() {
            "" => "no organisation".to_owned(),
            name => format!("organisation: {name}"),
        };
        format!("{}; role: {}; {organisation}", self.name, self.role.name())
    }
}

/// What an account may do. Each role includes the roles before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Role)]
pub(crate) enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub(crate) const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];

    pub(crate) fn name(self) -> &'static str {
        ["viewer", "operator", "admin"][self as usize]
    }
}

impl FromStr for Role {
    type Err = Refusal;

    fn from_str(text: &str) -> Answer<Self> {
        let role = Self::ALL
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(text));
        role.ok_or_else(|| Refusal::mistaken("a role is viewer, operator or admin"))
    }
}
