//! Divides a directory into facts that change independently. The merge after a restore decides each
//! fact separately.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use towpath_wire::trust::Directory;
use towpath_wire::{Name, ShareId};

/// Names one part of a directory. It is stored as JSON.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DirectoryFact {
    Keys(Name),
    Membership(Name),
    Organisation(Name),
    Addresses(Name),
    /// Whether the share needs approval.
    Access(ShareId),
    Approval(ShareId, Name),
    Routes(Name),
    /// Whether the login with this id works.
    Login(String),
}

/// The facts on which two directories disagree. Logins are not compared.
pub(crate) fn differences(one: &Directory, other: &Directory) -> BTreeSet<DirectoryFact> {
    let mut facts = BTreeSet::new();
    for (one, other) in [(one, other), (other, one)] {
        for (name, member) in &one.members {
            let counterpart = other.members.get(name);
            if counterpart.is_none_or(|counterpart| counterpart.keys != member.keys) {
                facts.insert(DirectoryFact::Keys(name.clone()));
            }
            if counterpart.is_none_or(|counterpart| counterpart.state != member.state) {
                facts.insert(DirectoryFact::Membership(name.clone()));
            }
            if counterpart.is_none_or(|counterpart| {
                counterpart.organisation != member.organisation
                    || counterpart.organisation_changes != member.organisation_changes
            }) {
                facts.insert(DirectoryFact::Organisation(name.clone()));
            }
            if counterpart.is_none_or(|counterpart| counterpart.addresses != member.addresses) {
                facts.insert(DirectoryFact::Addresses(name.clone()));
            }
        }
        for (share, nodes) in &one.shares {
            let counterpart = other.shares.get(share);
            if counterpart.is_none() {
                facts.insert(DirectoryFact::Access(share.clone()));
            }
            let only_here = nodes
                .iter()
                .filter(|node| counterpart.is_none_or(|counterpart| !counterpart.contains(*node)));
            facts
                .extend(only_here.map(|node| DirectoryFact::Approval(share.clone(), node.clone())));
        }
        let routes = one
            .routes
            .iter()
            .filter(|(name, csv)| other.routes.get(*name) != Some(csv));
        facts.extend(routes.map(|(name, _)| DirectoryFact::Routes(name.clone())));
    }
    facts
}
