//! What can only be decided by comparing sections: loops, overlaps, relays and the node's limits.

mod folders;
pub(crate) mod limits;
mod relays;

use std::path::Path;

use towpath_wire::Name;

use crate::mailbox::check_distinct_mailboxes;
use crate::reader::TomlSection;
use crate::share::DeclaredShares;
use crate::subscription::check_distinct_subscriptions;
use crate::{
    BrokerConfig, MailboxConfig, OfferConfig, PriorityConfig, SubscriptionConfig, real_path,
};

/// The sections through which data moves. Each item keeps its TOML section, so that a mistake that
/// is found by a comparison is reported on the right line.
pub(crate) struct DataFlows<'a> {
    pub(crate) shares: DeclaredShares<'a>,
    pub(crate) subscriptions: Vec<(SubscriptionConfig, TomlSection<'a>)>,
    /// Each offer, as the subscription that is its template.
    pub(crate) offers: Vec<(SubscriptionConfig, TomlSection<'a>)>,
    pub(crate) mailboxes: Vec<(MailboxConfig, TomlSection<'a>)>,
}

impl<'a> DataFlows<'a> {
    /// Reads the sections, and gives `[priority]` to those that it applies to.
    pub(crate) fn read(root: &mut TomlSection<'a>) -> Self {
        let shares = DeclaredShares::read(root);
        let mut subscriptions = root.read_each("subscribe", SubscriptionConfig::read);
        let mut offers = root.read_each("offer", OfferConfig::read);
        let mut mailboxes = root.read_each("mailbox", MailboxConfig::read);
        let weights = PriorityConfig::read(root);
        for (subscription, _) in subscriptions.iter_mut().chain(&mut offers) {
            subscription.weights = weights.clone();
        }
        for (mailbox, _) in &mut mailboxes {
            mailbox.weights = weights.clone();
        }
        Self {
            shares,
            subscriptions,
            offers,
            mailboxes,
        }
    }

    /// Gives the node's broker to each Sarracenia exchange that does not name one.
    pub(crate) fn default_sr3_brokers(&mut self, broker: &BrokerConfig) {
        for (share, section) in &mut self.shares.folders {
            if let Some(exchange) = &mut share.sr3 {
                exchange.default_to(broker, section, "announce");
            }
        }
        for (subscription, section) in &mut self.subscriptions {
            if let Some(feed) = &mut subscription.sr3 {
                feed.exchange.default_to(broker, section, "format");
            }
        }
    }

    /// Rejects names that are used twice, and folders that overlap or form a loop.
    pub(crate) fn check(&self, node: Option<&Name>, state_dir: &Path) {
        let state_dir = real_path(state_dir);
        let shares = &self.shares.folders;
        check_distinct_subscriptions(&self.subscriptions);
        check_distinct_mailboxes(&self.mailboxes);
        folders::check_shares(&state_dir, shares);
        folders::check_destinations(&state_dir, &self.subscriptions);
        folders::check_destinations(&state_dir, &self.offers);
        folders::check_offers(shares, &self.offers);
        folders::check_mailboxes(&state_dir, &self.mailboxes);
        if let Some(node) = node {
            folders::check_loops(node, shares, &self.subscriptions);
        }
    }

    /// Records which shares publish again what a subscription of this node saves.
    pub(crate) fn find_relays(&mut self) {
        relays::find_folder_relays(&mut self.shares.folders, &mut self.subscriptions);
        relays::find_table_relays(&self.shares.tables, &mut self.subscriptions);
        relays::find_table_relays(&self.shares.tables, &mut self.offers);
    }

    /// Rejects more shares, subscriptions, offers or addresses than a monitor accepts from a node.
    pub(crate) fn check_node_limits(&self, root: &TomlSection) {
        let addresses = Vec::from_iter(
            self.mailboxes
                .iter()
                .flat_map(|(mailbox, _)| mailbox.addresses()),
        );
        let is_registered =
            |(subscription, _): &&(SubscriptionConfig, _)| subscription.sr3.is_none();
        let counts = limits::RegisteredCounts {
            shares: self.shares.publications.len(),
            subscriptions: self.subscriptions.iter().filter(is_registered).count(),
            offers: self.offers.len(),
            addresses: addresses.len(),
        };
        counts.check(root);
        limits::check_directory_bytes(root, &self.shares.publications, &addresses);
    }
}
