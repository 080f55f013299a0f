//! Computes the least permissions that a node needs on RabbitMQ.

use towpath_wire::{Exchange, Name};

use crate::{Config, SubscriptionConfig};

/// A login's permissions, as RabbitMQ's regular expressions.
pub struct BrokerPermissions {
    /// The queues that the node may declare and delete.
    pub configure: String,
    /// The queues and exchanges that the node may bind, read and publish to.
    pub read_write: String,
    /// Each exchange, with the routing keys that the node may publish with, and then those that it
    /// may bind.
    pub topics: [(Exchange, String, String); 4],
}

impl BrokerPermissions {
    pub(crate) fn of(config: &Config) -> Self {
        let node = &config.node;
        let mut needed = NeededPatterns::of_every_node(node);
        for share in config.publications.keys() {
            needed.data.push(format!("{node}.{share}~"));
        }
        for subscription in &config.subscriptions {
            if subscription.sr3.is_none() {
                needed.add_subscription(node, subscription);
            }
        }
        if !config.offers.is_empty() {
            // The console may subscribe a node with offers to any share.
            needed
                .queues
                .push(format!("Q.(?!mail.|status.|control.|reply.)%.%.{node}"));
            needed.data.push("%.%~".into());
            needed.status.push("%.head.%".into());
        }
        if config.monitor.is_some() {
            needed.status.push("%.%~".into());
            needed.control.push("*._monitor.ask".into());
        }
        for mailbox in &config.mailboxes {
            needed.queues.push(format!("Q.mail.{}~", mailbox.address));
            for address in mailbox.addresses() {
                needed.mail.push(format!("*.{address}~"));
            }
        }

        // A node publishes only with routing keys that start with its own name.
        let own_keys = |publishes: bool| any_of(publishes.then(|| format!("{node}~")));
        let exchanges = Exchange::ALL.map(|exchange| exchange.name().to_owned());
        Self {
            read_write: any_of(needed.queues.iter().cloned().chain(exchanges)),
            configure: any_of(needed.queues),
            topics: [
                (
                    Exchange::Data,
                    own_keys(!config.publications.is_empty()),
                    any_of(needed.data),
                ),
                (
                    Exchange::Mail,
                    own_keys(!config.mailboxes.is_empty()),
                    any_of(needed.mail),
                ),
                (Exchange::Status, own_keys(true), any_of(needed.status)),
                (Exchange::Control, own_keys(true), any_of(needed.control)),
            ],
        }
    }
}

/// A node's queues, and the keys that it binds on each exchange, in the syntax of [`any_of`].
struct NeededPatterns {
    queues: Vec<String>,
    data: Vec<String>,
    mail: Vec<String>,
    status: Vec<String>,
    control: Vec<String>,
}

impl NeededPatterns {
    fn of_every_node(node: &Name) -> Self {
        let queues = ["status", "control", "reply"].map(|kind| format!("Q.{kind}.{node}~"));
        let status =
            ["receipt", "progress", "letter-receipt"].map(|kind| format!("*.{kind}.{node}.%"));
        Self {
            queues: queues.into(),
            data: Vec::new(),
            mail: Vec::new(),
            status: status.into(),
            control: vec![format!("%.{node}.%"), "%._.directory".into()],
        }
    }

    fn add_subscription(&mut self, node: &Name, subscription: &SubscriptionConfig) {
        let [source, share] = subscription.from.words("*");
        let queue_words = subscription.from.words("_").join(".");
        self.status.push(format!("{source}.head.{share}"));
        match subscription.group() {
            Some(group) => {
                self.queues
                    .push(format!("Q.{queue_words}._group.{}", group.name));
                self.control
                    .push(format!("{source}._group.{share}.{}", group.name));
            }
            None => {
                self.queues.push(format!("Q.{queue_words}.{node}~"));
                self.data.push(format!("{source}.{share}~"));
            }
        }
    }
}

/// Returns a regular expression that matches any of `patterns`. In a pattern, `%` stands for any
/// one word, and `~` for any further words or none. A dot, `*` and `#` stand for themselves.
fn any_of(patterns: impl IntoIterator<Item = String>) -> String {
    let escaped = patterns.into_iter().map(|one| {
        one.replace('.', r"\.")
            .replace('*', r"\*")
            .replace('%', "[^.]+")
            .replace('~', r"(\..+)?")
    });
    // Without any pattern, the expression matches only the empty name.
    format!("^({})$", Vec::from_iter(escaped).join("|"))
}
