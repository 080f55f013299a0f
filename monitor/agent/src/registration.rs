//! Builds a node's registration from its config: what it shares, wants and offers, and its
//! mailboxes.

use anyhow::{Result, ensure};
use towpath_config::{Config, PublicationConfig};
use towpath_wire::trust::{MailboxRouting, NodeRegistration, ShareListing, WantedShare};
use towpath_wire::{MAX_MESSAGE_BYTES, Name, ShareKind, cause};

/// The room that a message needs for its envelope, signature and seal.
const ENVELOPE_BYTES: usize = 4096;

/// The part of a registration that the config alone decides. The tables have no columns yet.
pub(crate) fn registration_of(config: &Config) -> NodeRegistration {
    let shares = config
        .publications
        .iter()
        .map(|(name, publication)| (name.clone(), listing(config, name, publication)));
    // A Sarracenia feed comes from outside the network, so the monitor has nothing to approve.
    let wants = config
        .subscriptions
        .iter()
        .filter(|subscription| subscription.sr3.is_none())
        .map(|subscription| WantedShare {
            from: subscription.from.clone(),
            purpose: subscription.purpose.clone(),
        });
    let offers = config
        .offers
        .iter()
        .map(|offer| (offer.name().clone(), offer.template().kind()));
    let addresses = config
        .mailboxes
        .iter()
        .flat_map(|mailbox| mailbox.addresses());
    let mailboxes = config
        .mailboxes
        .iter()
        .filter(|mailbox| mailbox.central_routes.is_some() || !mailbox.aliases.is_empty())
        .map(|mailbox| MailboxRouting {
            addresses: mailbox.addresses(),
            central_routes: mailbox.central_routes.clone(),
        });
    NodeRegistration {
        shares: shares.collect(),
        wanted_shares: wants.collect(),
        offers: offers.collect(),
        addresses: addresses.collect(),
        mailboxes: mailboxes.collect(),
        ..NodeRegistration::default()
    }
}

/// The catalogue's entry for the share `name`.
fn listing(config: &Config, name: &Name, publication: &PublicationConfig) -> ShareListing {
    let folder = config.shares.iter().find(|share| share.name == *name);
    let tables = config
        .table_shares
        .iter()
        .filter(|share| share.name == *name)
        .flat_map(|share| &share.tables);
    ShareListing {
        kind: if folder.is_some() {
            ShareKind::Files
        } else {
            ShareKind::Rows
        },
        access: publication.access,
        about: publication.about.clone(),
        patterns: folder
            .map(|share| share.selector.filter().include.clone())
            .unwrap_or_default(),
        tables: tables
            .map(|table| (table.name.clone(), Vec::new()))
            .collect(),
    }
}

/// Fails if the config's registration would not fit into a message. `towpath check` calls this.
pub fn check_registration(config: &Config) -> Result<()> {
    let bytes = serde_json::to_vec(&registration_of(config))?.len() + ENVELOPE_BYTES;
    ensure!(
        bytes <= MAX_MESSAGE_BYTES,
        cause!(
            "registration-too-large",
            "it has {size} KiB, and a monitor takes {limit} KiB; shorten the shares' descriptions, metadata and `include`, and the subscriptions' purposes",
            size = bytes.div_ceil(1024),
            limit = MAX_MESSAGE_BYTES / 1024
        )
    );
    Ok(())
}
