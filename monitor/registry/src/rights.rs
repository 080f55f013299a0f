//! Rights: which nodes may request which shares. A right only allows the request, and the share's
//! owner still has to approve it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use towpath_wire::{Name, ShareId};

/// The group that contains every node, and every share.
const ALL: &str = "all";

/// Allows these nodes to request these shares. It is stored as JSON.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RequestRight {
    pub(crate) shares: RightSubject<ShareId>,
    pub(crate) nodes: RightSubject<Name>,
}

/// One node or share, or a group of them. People write a group as `@name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RightSubject<T> {
    One(T),
    Group(Name),
}

impl<T: Clone> RightSubject<T> {
    pub(crate) fn all() -> Self {
        Self::Group(ALL.parse().expect("it is a name"))
    }

    /// The subjects that include this node or share: itself, `@all`, and each of its groups.
    pub(crate) fn covering(one: &T, groups: &BTreeSet<Name>) -> Vec<Self> {
        [Self::One(one.clone()), Self::all()]
            .into_iter()
            .chain(groups.iter().cloned().map(Self::Group))
            .collect()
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
