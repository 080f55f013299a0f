//! The limits that a running node or its monitor enforces, as far as a config shows that it is past them.

use towpath_wire::{cause, trust::Access};

use crate::{Config, section::TomlSection};

/// Of a node's shares, of its subscriptions, of its offers, and of its mailboxes' addresses.
pub const MAX_REGISTERED: usize = 2000;
/// A node's room in the directory, for its addresses and the names of its approved shares.
pub const MAX_DIRECTORY_BYTES: usize = 64 << 10;
/// How many shares one subscription with `*` follows.
pub const MAX_FOLLOWED: usize = 1024;

pub(crate) fn check(config: &Config, root: &TomlSection) {
    let addresses = Vec::from_iter(
        config
            .mailboxes
            .iter()
            .flat_map(|mailbox| mailbox.addresses()),
    );
    let counts = [
        (
            "share",
            cause!("config-shares", "shares"),
            config.publications.len(),
        ),
        (
            "subscribe",
            cause!("config-subscriptions", "subscriptions"),
            config
                .subscriptions
                .iter()
                .filter(|one| one.sr3.is_none())
                .count(),
        ),
        (
            "offer",
            cause!("config-offers", "offers"),
            config.offers.len(),
        ),
        (
            "mailbox",
            cause!("config-addresses", "addresses, aliases included"),
            addresses.len(),
        ),
    ];
    for (key, things, count) in counts
        .into_iter()
        .filter(|(.., count)| *count > MAX_REGISTERED)
    {
        root.reject(
            key,
            cause!(
                "config-too-many",
                "a node has up to 2,000 {things}, and this one has {count}; move some to another node",
                things,
                count
            ),
        );
    }

    let approved = config
        .publications
        .iter()
        .filter(|(_, share)| share.access == Access::Approved);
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
