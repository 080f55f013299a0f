//! Which organisation each node belongs to, for the settings that organisations make.

use std::collections::BTreeMap;

use towpath_wire::Name;

use super::{Actor, Register};
use crate::access_scope::AccessScope;

/// The organisation of each node that has one.
pub(crate) type Owners = BTreeMap<Name, String>;

impl Actor {
    /// For looking up what belongs to an organisation, on behalf of an account of any role.
    pub(crate) fn admin_of(organisation: &str) -> Self {
        Self {
            organisation: organisation.to_owned(),
            ..Self::shell()
        }
    }
}

impl Register {
    pub(crate) fn owners(&self) -> Owners {
        let owned = self
            .nodes
            .iter()
            .filter(|(_, node)| !node.organisation.is_empty());
        owned
            .map(|(name, node)| (name.clone(), node.organisation.clone()))
            .collect()
    }

    /// The scope that every account of this organisation has.
    pub(crate) fn scope_of(&self, organisation: &str) -> AccessScope {
        self.access_scope(&Actor::admin_of(organisation))
    }
}
