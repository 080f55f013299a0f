//! Who may request which share.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use towpath_wire::{Invalid, Name, ShareId};

use super::Register;

/// Every node, and every share, is in this group.
const ALL: &str = "all";

/// One node or share, or a group of them, which is written with `@` before its name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RightSubject<T> {
    One(T),
    Group(Name),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RequestRight {
    pub(super) shares: RightSubject<ShareId>,
    pub(super) nodes: RightSubject<Name>,
}

impl<T: Clone> RightSubject<T> {
    pub(super) fn all() -> Self {
        Self::Group(ALL.parse().expect("it is a name"))
    }

    /// All that stand for this one.
    pub(super) fn covering(one: &T, groups: &BTreeSet<Name>) -> Vec<Self> {
        [Self::One(one.clone()), Self::all()]
            .into_iter()
            .chain(groups.iter().cloned().map(Self::Group))
            .collect()
    }
}

impl<T: FromStr<Err = Invalid>> FromStr for RightSubject<T> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.strip_prefix('@').map_or_else(
            || text.parse().map(Self::One),
            |group| group.parse().map(Self::Group),
        )
    }
}

impl<T: fmt::Display> fmt::Display for RightSubject<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(one) => one.fmt(f),
            Self::Group(name) => write!(f, "@{name}"),
        }
    }
}

impl Register {
    /// An open share needs no right, and nor does a share's own node.
    pub(super) fn may_request(&self, node: &Name, share: &ShareId) -> bool {
        let (Some(asker), Some(record)) = (self.nodes.get(node), self.shares.get(share)) else {
            return false;
        };
        let has_right = || {
            let nodes = RightSubject::covering(node, &asker.groups);
            let is_given = |shares: RightSubject<ShareId>| {
                nodes.iter().any(|nodes| {
                    self.rights.contains(&RequestRight {
                        shares: shares.clone(),
                        nodes: nodes.clone(),
                    })
                })
            };
            RightSubject::covering(share, &record.groups)
                .into_iter()
                .any(is_given)
        };
        !record.needs_approval() || share.source == *node || has_right()
    }
}
