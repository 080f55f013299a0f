//! What the checks of the alert settings report.

use serde::Serialize;
use utoipa::ToSchema;

/// A problem in the alert settings, such as an alert that would reach nobody.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[schema(as = Flaw)]
pub struct SettingsProblem {
    /// The problem, in the reader's language.
    pub text: String,
    /// True if something is set that cannot work. Otherwise the problem is only a warning.
    pub is_mistake: bool,
}

impl SettingsProblem {
    pub(super) fn mistake(text: String) -> Self {
        Self {
            text,
            is_mistake: true,
        }
    }

    pub(super) fn warning(text: String) -> Self {
        Self {
            text,
            is_mistake: false,
        }
    }
}
