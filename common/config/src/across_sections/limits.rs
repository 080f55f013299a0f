//! The limits that a running node or its monitor enforces. A config that is past them is rejected
//! at once, so that `check` predicts `run`.

use std::collections::BTreeMap;

use towpath_wire::trust::ShareAccess;
use towpath_wire::{Address, Cause, Name, cause};

use crate::PublicationConfig;
use crate::reader::TomlSection;

/// The limit for each of these on one node: shares, subscriptions, offers, and mailboxes'
/// addresses.
pub const MAX_REGISTERED_ITEMS: usize = 2000;
/// A node's room in the directory, for its addresses and the names of its approved shares.
pub const MAX_DIRECTORY_BYTES: usize = 64 << 10;
/// The most shares that one subscription with `*` follows.
pub const MAX_FOLLOWED_SHARES: usize = 1024;

/// How many things of each kind a node would register with its monitor.
pub(super) struct RegisteredCounts {
    pub(super) shares: usize,
    pub(super) subscriptions: usize,
    pub(super) offers: usize,
    pub(super) addresses: usize,
}

impl RegisteredCounts {
    pub(super) fn check(&self, root: &TomlSection) {
        let check_count = |key: &str, things: Cause, count: usize| {
            if count > MAX_REGISTERED_ITEMS {
                let why = cause!(
                    "config-too-many",
                    "a node has up to 2,000 {things}, and this one has {count}; move some to another node",
                    things,
                    count
                );
                root.reject(key, why);
            }
        };
        check_count("share", cause!("config-shares", "shares"), self.shares);
        check_count(
            "subscribe",
            cause!("config-subscriptions", "subscriptions"),
            self.subscriptions,
        );
        check_count("offer", cause!("config-offers", "offers"), self.offers);
        check_count(
            "mailbox",
            cause!("config-addresses", "addresses, aliases included"),
            self.addresses,
        );
    }
}

/// Rejects a node whose addresses and approved shares do not fit its room in the directory.
pub(super) fn check_directory_bytes(
    root: &TomlSection,
    publications: &BTreeMap<Name, PublicationConfig>,
    addresses: &[Address],
) {
    let approved = publications
        .iter()
        .filter(|(_, share)| share.access == ShareAccess::Approved);
    let name_bytes: usize = approved.map(|(name, _)| name.as_str().len()).sum();
    let address_bytes: usize = addresses.iter().map(|address| address.as_str().len()).sum();
    if name_bytes > 0 && name_bytes + address_bytes > MAX_DIRECTORY_BYTES {
        let why = cause!(
            "config-directory-room",
            "a node has 64 KiB in the directory for its addresses and the names of its approved shares; \
            shorten the names, or move some shares to another node"
        );
        root.reject("share", why);
    }
}
