//! Decides whether a draft needs a new directory, and gives that directory its version and lineage.

use std::collections::BTreeSet;

use towpath_store::now;
use towpath_wire::trust::{Directory, DirectoryRevision};

use crate::draft::RegistryDraft;
use crate::facts::{self, DirectoryFact};
use crate::published;

/// Returns the directory to sign after `latest`, or `None` if it would say nothing new. Notes in
/// the draft which facts change in it.
///
/// `merged` is a forgotten directory that was merged into the draft. It always needs a new
/// directory, which follows from both. `run` identifies the signing process.
pub(crate) fn next_directory(
    draft: &mut RegistryDraft,
    latest: &Directory,
    merged: Option<&Directory>,
    logins: BTreeSet<String>,
    run: u32,
) -> Option<Directory> {
    let mut next = Directory {
        lineage: latest.lineage.clone(),
        logins: Some(logins.clone()),
        ..published::directory(&draft.registry, latest.version)
    };
    if next == *latest && latest.version > 0 && merged.is_none() {
        return None;
    }
    let parents = || merged.into_iter().chain([latest]);
    // The version is the time, so it rises even after a restore. It also exceeds its parents', so
    // it rises even if the clock is set back.
    next.version = parents()
        .map(|parent| parent.version + 1)
        .fold(now(), i64::max);
    let revision = DirectoryRevision {
        run,
        version: next.version,
    };
    next.lineage = Directory::lineage_of(revision, parents());

    // A recovered fact keeps the revision of the forgotten directory that it came from.
    let changed_in = &mut draft.registry.changed_in;
    for fact in facts::differences(latest, &next).difference(&draft.recovered) {
        changed_in.insert(fact.clone(), revision);
    }
    changed_in
        .retain(|fact, _| !matches!(fact, DirectoryFact::Login(login) if !logins.contains(login)));
    for login in logins {
        changed_in
            .entry(DirectoryFact::Login(login))
            .or_insert(revision);
    }
    Some(next)
}
