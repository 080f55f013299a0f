//! The least that a node must be allowed on its broker, as RabbitMQ's regular expressions.

use towpath_wire::{Exchange, SharePattern};

use crate::Config;

pub struct BrokerPermissions {
    /// What it may make and delete.
    pub queues: String,
    /// What it may bind, read and publish to.
    pub usable: String,
    /// For each exchange, the keys that it may publish with and bind.
    pub topics: [(Exchange, String, String); 4],
}

/// In these patterns a dot stands for itself, `*` and `#` too, `%` for any one word and `~` for any rest.
fn any_of(patterns: impl IntoIterator<Item = String>) -> String {
    let escaped = patterns.into_iter().map(|one| {
        one.replace('.', r"\.")
            .replace('*', r"\*")
            .replace('%', "[^.]+")
            .replace('~', r"(\..+)?")
    });
    // Without any, it matches only the empty name.
    format!("^({})$", Vec::from_iter(escaped).join("|"))
}

impl Config {
    pub fn broker_access(&self) -> BrokerPermissions {
        let (node, is_monitor) = (&self.node, self.monitor.is_some());
        let words = |from: &SharePattern, any| from.words(any).map(str::to_owned);
        let mut queues =
            Vec::from(["status", "control", "reply"].map(|kind| format!("Q.{kind}.{node}~")));
        let mut data = Vec::from_iter(
            self.publications
                .keys()
                .map(|share| format!("{node}.{share}~")),
        );
        let mut status = Vec::from(
            ["receipt", "progress", "letter-receipt"].map(|kind| format!("*.{kind}.{node}.%")),
        );
        let mut control = vec![format!("%.{node}.%"), "%._.directory".into()];
        for subscription in self
            .subscriptions
            .iter()
            .filter(|subscription| subscription.sr3.is_none())
        {
            let ([source, share], place) = (
                words(&subscription.from, "*"),
                words(&subscription.from, "_").join("."),
            );
            status.push(format!("{source}.head.{share}"));
            match subscription
                .to_folder()
                .and_then(|into| into.group.as_ref())
            {
                Some(group) => {
                    queues.push(format!("Q.{place}._group.{}", group.name));
                    control.push(format!("{source}._group.{share}.{}", group.name));
                }
                None => {
                    queues.push(format!("Q.{place}.{node}~"));
                    data.push(format!("{source}.{share}~"));
                }
            }
        }
        if !self.offers.is_empty() {
            // The console may subscribe it to any share.
            queues.push(format!("Q.(?!mail.|status.|control.|reply.)%.%.{node}"));
            data.push("%.%~".into());
            status.push("%.head.%".into());
        }
        status.extend(is_monitor.then(|| "%.%~".into()));
        control.extend(is_monitor.then(|| "*._monitor.ask".into()));
        queues.extend(
            self.mailboxes
                .iter()
                .map(|mailbox| format!("Q.mail.{}~", mailbox.address)),
        );
        let mail = self
            .mailboxes
            .iter()
            .flat_map(|mailbox| mailbox.addresses())
            .map(|address| format!("*.{address}~"));

        let own = |is_used: bool| any_of(is_used.then(|| format!("{node}~")));
        let exchanges = Exchange::ALL.map(|exchange| exchange.name().to_owned());
        BrokerPermissions {
            usable: any_of(queues.iter().cloned().chain(exchanges)),
            queues: any_of(queues),
            topics: [
                (
                    Exchange::Data,
                    own(!self.publications.is_empty()),
                    any_of(data),
                ),
                (
                    Exchange::Mail,
                    own(!self.mailboxes.is_empty()),
                    any_of(mail),
                ),
                (Exchange::Status, own(true), any_of(status)),
                (Exchange::Control, own(true), any_of(control)),
            ],
        }
    }
}
