//! An account of the console, and its role.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use towpath_http::api::{ApiError, ApiResult};
use utoipa::ToSchema;

use crate::edit_checks::version_of;

/// A user or a token.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct Account {
    pub name: String,
    pub role: AccountRole,
    /// The account's organisation, or an empty text if it belongs to none.
    pub organisation: String,
}

impl Account {
    pub fn is_network_admin(&self) -> bool {
        self.role == AccountRole::Admin && self.organisation.is_empty()
    }

    /// The version for optimistic locking. It changes with everything that an admin can edit.
    pub fn version(&self) -> String {
        version_of(Some((self.role, &self.organisation)))
    }

    /// Describes the account for the audit log.
    pub fn describe(&self) -> String {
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
pub enum AccountRole {
    Viewer,
    Operator,
    Admin,
}

impl AccountRole {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];

    pub fn name(self) -> &'static str {
        ["viewer", "operator", "admin"][self as usize]
    }
}

impl FromStr for AccountRole {
    type Err = ApiError;

    fn from_str(text: &str) -> ApiResult<Self> {
        let role = Self::ALL
            .into_iter()
            .find(|role| role.name().eq_ignore_ascii_case(text));
        role.ok_or_else(|| ApiError::bad_request("a role is viewer, operator or admin"))
    }
}
