//! How a config's folders lie to each other: which make a relay, and in which files would go round for ever.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use towpath_wire::{Name, ShareId, cause};

use crate::{Config, Destination, Mailbox, Share, Subscription, real_path, section::TomlSection};

pub(crate) fn check(
    node: Option<&Name>,
    state_dir: &Path,
    shares: &[(Share, TomlSection)],
    subscriptions: &[(Subscription, TomlSection)],
) {
    let state_dir = real_path(state_dir);
    for (_, section) in shares
        .iter()
        .filter(|(share, _)| state_dir.starts_with(real_path(&share.path)))
    {
        section.reject(
            "path",
            cause!(
                "config-share-holds-state",
                "holds the node's state folder; set `state_dir` to a place outside every share"
            ),
        );
    }
    for (_, section) in shares
        .iter()
        .filter(|(share, _)| inside(&real_path(&share.path), &state_dir))
    {
        section.reject(
            "path",
            cause!(
                "config-inside-state",
                "lies inside the node's state folder; move one of them"
            ),
        );
    }
    let subscriptions =
        Vec::from_iter(subscriptions.iter().filter_map(|(subscription, section)| {
            Some((&subscription.from, subscription.to_folder()?, section))
        }));
    for (from, into, section) in &subscriptions {
        let base = real_path(&into.base());
        if base.starts_with(&state_dir) {
            section.reject(
                "path",
                cause!(
                    "config-inside-state",
                    "lies inside the node's state folder; move one of them"
                ),
            );
        } else if state_dir.starts_with(&base) && from.exact().is_some() {
            section.reject(
                "path",
                cause!(
                    "config-destination-holds-state",
                    "holds the node's state folder, which a share could overwrite; move one of them"
                ),
            );
        }
    }

    let Some(node) = node else { return };
    // Each of these carries the files of one of this node's shares to a folder.
    let mut flows = Vec::new();
    for (from, into, section) in subscriptions {
        for (share, _) in shares {
            let id = ShareId {
                source: node.clone(),
                share: share.name.clone(),
            };
            if from.matches(&id) {
                flows.push((
                    share,
                    real_path(&share.path),
                    real_path(&into.folder(&id)),
                    section,
                ));
            }
        }
    }
    for (share, origin, destination, section) in &flows {
        let mut reached = vec![destination];
        while let Some((_, _, further, _)) = flows.iter().find(|(_, from, to, _)| {
            !reached.contains(&to) && reached.iter().any(|folder| folder.starts_with(from))
        }) {
            reached.push(further);
        }
        if reached.iter().any(|folder| folder.starts_with(origin))
            || origin.starts_with(destination)
        {
            let why = cause!(
                "config-loop",
                "leads back into the share {share} that it follows; choose a folder apart from it",
                share = share.name
            );
            section.reject("path", why);
        }
    }
}

/// What the console has a node save must not be passed on unasked.
pub(crate) fn check_offers(
    shares: &[(Share, TomlSection)],
    offers: &[(Subscription, TomlSection)],
) {
    let shared = Vec::from_iter(
        shares
            .iter()
            .map(|(share, _)| (share, real_path(&share.path))),
    );
    for (offer, section) in offers {
        let Some(folder) = offer.to_folder().map(|into| real_path(&into.base())) else {
            continue;
        };
        let overlaps = |shared: &Path| shared.starts_with(&folder) || folder.starts_with(shared);
        if let Some((share, _)) = shared.iter().find(|(_, shared)| overlaps(shared)) {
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

pub(crate) fn check_mailboxes(state_dir: &Path, mailboxes: &[(Mailbox, TomlSection)]) {
    let state_dir = real_path(state_dir);
    let mut earlier = BTreeSet::<PathBuf>::new();
    for (mailbox, section) in mailboxes {
        let trays = Mailbox::TRAYS.map(|tray| real_path(&mailbox.path.join(tray)));
        let meets = |other: &PathBuf| {
            trays
                .iter()
                .any(|tray| tray.starts_with(other) || other.starts_with(tray))
        };
        // In the order of paths, what lies inside a folder follows it at once.
        let meets_earlier = |tray: &PathBuf| {
            tray.ancestors().any(|above| earlier.contains(above))
                || earlier
                    .range::<PathBuf, _>(tray..)
                    .next()
                    .is_some_and(|next| next.starts_with(tray))
        };
        if meets(&state_dir) {
            section.reject(
                "path",
                cause!(
                    "config-mailbox-overlaps-state",
                    "its folders overlap with the node's state folder; move one of them"
                ),
            );
        } else if trays.iter().any(meets_earlier) {
            section.reject(
                "path",
                cause!(
                    "config-mailboxes-overlap",
                    "its folders overlap with an earlier mailbox's; give each its own"
                ),
            );
        }
        earlier.extend(trays);
    }
}

/// Notes which shares pass on what which subscriptions save.
pub(crate) fn find_folder_relays(
    shares: &mut [(Share, TomlSection)],
    subscriptions: &mut [(Subscription, TomlSection)],
) {
    let folders = Vec::from_iter(shares.iter().map(|(share, _)| real_path(&share.path)));
    for (subscription, _) in subscriptions {
        let followed = subscription.from.exact().map(|_| subscription.id());
        let Destination::Folder(into) = &mut subscription.into else {
            continue;
        };
        let base = real_path(&into.base());
        for ((share, _), folder) in shares.iter_mut().zip(&folders) {
            if base.starts_with(folder) || folder.starts_with(&base) {
                share.is_relay = true;
                let part = base
                    .strip_prefix(folder)
                    .map(Path::to_owned)
                    .unwrap_or_default();
                share
                    .filled_by
                    .extend(followed.clone().map(|id| (id, part)));
                Arc::make_mut(into).relayed_by.push(share.name.clone());
            }
        }
    }
}

impl Config {
    /// In words, the folder around an absolute path whose files the node sends, replaces or removes.
    pub fn folder_around(&self, path: &Path) -> Option<String> {
        let shares = self
            .shares
            .iter()
            .map(|share| (share.path.clone(), format!("the share {}", share.name)));
        let destinations = self.subscriptions.iter().flat_map(|subscription| {
            let folders = subscription
                .to_folder()
                .into_iter()
                .flat_map(|into| into.existing_folders());
            folders.map(|folder| {
                (
                    folder,
                    format!("the folder that {} is saved in", subscription.from),
                )
            })
        });
        let trays = self.mailboxes.iter().flat_map(|mailbox| {
            Mailbox::TRAYS.map(|tray| {
                (
                    mailbox.path.join(tray),
                    format!("{tray} of the mailbox {}", mailbox.address),
                )
            })
        });
        let (path, state) = (
            real_path(path),
            (self.state_dir.clone(), "the state folder".to_owned()),
        );
        let mut folders = shares.chain(destinations).chain(trays).chain([state]);
        folders
            .find(|(folder, _)| path.starts_with(real_path(folder)))
            .map(|(_, words)| words)
    }
}

fn inside(path: &Path, folder: &Path) -> bool {
    path.starts_with(folder) && path != folder
}
