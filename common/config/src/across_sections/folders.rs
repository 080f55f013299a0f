//! Rejects folders that overlap where they must not, and folders through which files would loop.
//!
//! Paths are compared with their symlinks resolved. The `state_dir` that these functions take must
//! be resolved already.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use towpath_wire::{Cause, Name, ShareId, cause};

use crate::reader::TomlSection;
use crate::{MailboxConfig, ShareConfig, SubscriptionConfig, real_path};

/// Rejects a share that holds the state folder, or lies inside it.
pub(super) fn check_shares(state_dir: &Path, shares: &[(ShareConfig, TomlSection)]) {
    for (share, section) in shares {
        let folder = real_path(&share.path);
        if state_dir.starts_with(&folder) {
            let why = cause!(
                "config-share-holds-state",
                "holds the node's state folder; set `state_dir` to a place outside every share"
            );
            section.reject("path", why);
        } else if folder.starts_with(state_dir) {
            section.reject("path", inside_state_folder());
        }
    }
}

/// Rejects a destination that lies inside the state folder, or from which a share's files could
/// overwrite that.
pub(super) fn check_destinations(
    state_dir: &Path,
    subscriptions: &[(SubscriptionConfig, TomlSection)],
) {
    for (subscription, section) in subscriptions {
        let Some(destination) = subscription.folder_destination() else {
            continue;
        };
        let base = real_path(&destination.base());
        if base.starts_with(state_dir) {
            section.reject("path", inside_state_folder());
        } else if state_dir.starts_with(&base) && subscription.from.exact().is_some() {
            let why = cause!(
                "config-destination-holds-state",
                "holds the node's state folder, which a share could overwrite; move one of them"
            );
            section.reject("path", why);
        }
    }
}

fn inside_state_folder() -> Cause {
    cause!(
        "config-inside-state",
        "lies inside the node's state folder; move one of them"
    )
}

/// A subscription that carries the files of one of this node's own shares into a folder.
struct LocalFlow<'a> {
    share: &'a Name,
    origin: PathBuf,
    destination: PathBuf,
    section: &'a TomlSection<'a>,
}

/// Rejects subscriptions to the node's own shares through which files would circle for ever.
pub(super) fn check_loops(
    node: &Name,
    shares: &[(ShareConfig, TomlSection)],
    subscriptions: &[(SubscriptionConfig, TomlSection)],
) {
    let mut flows = Vec::new();
    for (subscription, section) in subscriptions {
        let Some(destination) = subscription.folder_destination() else {
            continue;
        };
        for (share, _) in shares {
            let id = ShareId {
                source: node.clone(),
                share: share.name.clone(),
            };
            if subscription.from.matches(&id) {
                flows.push(LocalFlow {
                    share: &share.name,
                    origin: real_path(&share.path),
                    destination: real_path(&destination.folder(&id)),
                    section,
                });
            }
        }
    }
    for flow in &flows {
        if leads_back(flow, &flows) {
            let why = cause!(
                "config-loop",
                "leads back into the share {share} that it follows; choose a folder apart from it",
                share = flow.share
            );
            flow.section.reject("path", why);
        }
    }
}

/// Whether the files that `flow` carries return to its origin, directly or through other flows.
fn leads_back(flow: &LocalFlow, flows: &[LocalFlow]) -> bool {
    let is_fed_by = |reached: &[&PathBuf], origin: &Path| {
        reached.iter().any(|folder| folder.starts_with(origin))
    };
    let mut reached = vec![&flow.destination];
    while let Some(next) = flows
        .iter()
        .find(|next| !reached.contains(&&next.destination) && is_fed_by(&reached, &next.origin))
    {
        reached.push(&next.destination);
    }
    is_fed_by(&reached, &flow.origin) || flow.origin.starts_with(&flow.destination)
}

/// Rejects an offer that overlaps with a share. Otherwise the node would publish whatever the
/// console subscribes it to, although nobody asked for that.
pub(crate) fn check_offers(
    shares: &[(ShareConfig, TomlSection)],
    offers: &[(SubscriptionConfig, TomlSection)],
) {
    let shared = Vec::from_iter(
        shares
            .iter()
            .map(|(share, _)| (share, real_path(&share.path))),
    );
    for (offer, section) in offers {
        let Some(folder) = offer
            .folder_destination()
            .map(|into| real_path(&into.base()))
        else {
            continue;
        };
        if let Some((share, _)) = shared.iter().find(|(_, shared)| overlap(shared, &folder)) {
            section.reject(
                "path",
                cause!(
                    "config-offer-overlaps",
                    "overlaps with the share {share}; offer a folder apart from it",
                    share = share.name
                ),
            );
        }
    }
}

/// Rejects a mailbox whose folders overlap with the state folder, or with another mailbox's.
pub(crate) fn check_mailboxes(state_dir: &Path, mailboxes: &[(MailboxConfig, TomlSection)]) {
    let mut earlier = BTreeSet::<PathBuf>::new();
    for (mailbox, section) in mailboxes {
        let folders = MailboxConfig::FOLDER_NAMES.map(|name| real_path(&mailbox.path.join(name)));
        if folders.iter().any(|folder| overlap(folder, state_dir)) {
            section.reject(
                "path",
                cause!(
                    "config-mailbox-overlaps-state",
                    "its folders overlap with the node's state folder; move one of them"
                ),
            );
        } else if folders.iter().any(|folder| overlaps_any(folder, &earlier)) {
            section.reject(
                "path",
                cause!(
                    "config-mailboxes-overlap",
                    "its folders overlap with an earlier mailbox's; give each its own"
                ),
            );
        }
        earlier.extend(folders);
    }
}

/// Whether one of the two folders is the other, or lies inside it.
pub(super) fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// Whether `folder` overlaps one of `others`. A node may have thousands of mailboxes, so this
/// searches the set rather than going through it.
fn overlaps_any(folder: &PathBuf, others: &BTreeSet<PathBuf>) -> bool {
    let is_inside_other = folder.ancestors().any(|above| others.contains(above));
    // In sorted order, what lies inside a folder directly follows it.
    let next = others.range::<PathBuf, _>(folder..).next();
    is_inside_other || next.is_some_and(|next| next.starts_with(folder))
}
