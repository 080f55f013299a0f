use std::time::Duration;

use crate::{Address, Exchange, Name, SharePattern};

/// A queue as its reader wants it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Queue {
    pub name: String,
    pub bindings: Vec<Binding>,
    pub max_messages: u32,
    pub max_bytes: u32,
    /// When it is full, it refuses new messages instead of dropping its oldest.
    pub refuses: bool,
    /// How many messages its reader may hold unacknowledged.
    pub prefetch: u16,
    /// It goes when its reader does.
    pub temporary: bool,
    /// RabbitMQ removes it when it has had no reader for this long. All in it must be of a kind that is asked for again.
    pub abandoned_after: Option<Duration>,
}

impl Queue {
    pub fn new(name: String, bindings: impl IntoIterator<Item = (Exchange, String)>) -> Self {
        let bindings = bindings
            .into_iter()
            .map(|(exchange, pattern)| Binding { exchange, pattern })
            .collect();
        Self {
            name,
            bindings,
            max_messages: 50_000,
            max_bytes: 256 << 20,
            refuses: false,
            prefetch: 64,
            temporary: false,
            abandoned_after: Some(Duration::from_secs(30 * 86_400)),
        }
    }

    /// For a queue that holds what nobody would send again.
    fn permanent(name: String, bindings: impl IntoIterator<Item = (Exchange, String)>) -> Self {
        Self {
            abandoned_after: None,
            ..Self::new(name, bindings)
        }
    }

    /// Notices, and behind them the heads that say how many there were.
    pub fn subscription(
        from: &SharePattern,
        topics: &[String],
        node: &Name,
        name: Option<&Name>,
    ) -> Self {
        let mut queue_name = format!("Q.{}.{node}", from.words("_").join("."));
        if let Some(name) = name {
            queue_name += &format!(".{name}");
        }
        // The routing key of a sealed notice hides its folders, so `topics` would never match it.
        let last_topic = if topics.is_empty() { "#" } else { SEALED_WORD };
        let notices = topics
            .iter()
            .map(String::as_str)
            .chain([last_topic])
            .map(|topic| (Exchange::Data, format!("{from}.{topic}")));
        let heads = (Exchange::Status, from.words("*").join(".head."));
        Self::new(queue_name, notices.chain([heads]))
    }

    /// The offers for a group. A member holds one at a time, which leaves the rest to the others.
    pub fn group(from: &SharePattern, group: &Name) -> Self {
        let offers = (
            Exchange::Control,
            format!("{}.{group}", from.words("*").join("._group.")),
        );
        let heads = (Exchange::Status, from.words("*").join(".head."));
        let name = format!("Q.{}._group.{group}", from.words("_").join("."));
        Self {
            prefetch: 1,
            ..Self::new(name, [offers, heads])
        }
    }

    /// What subscribers say about this node's shares.
    pub fn status(node: &Name) -> Self {
        let bindings =
            ["receipt", "progress"].map(|kind| (Exchange::Status, format!("*.{kind}.{node}.*")));
        Self::new(format!("Q.status.{node}"), bindings)
    }

    /// The urgent letters for a mailbox, or the others. Two queues overtake each other alike on every RabbitMQ.
    pub fn mail(address: &Address, aliases: &[Address], urgent: bool) -> Self {
        let bindings = [address]
            .into_iter()
            .chain(aliases)
            .map(|one| Binding::mail(one, urgent))
            .collect();
        Self {
            bindings,
            refuses: true,
            ..Self::permanent(format!("Q.mail.{}", mail_words(address, urgent)), [])
        }
    }

    /// What recipients say about the letters from one of this node's mailboxes.
    pub fn letter_receipts(node: &Name, address: &Address) -> Self {
        let receipts = (
            Exchange::Status,
            format!("*.letter-receipt.{node}.{address}"),
        );
        Self::new(format!("Q.status.{node}.{address}"), [receipts])
    }

    /// What a monitor judges by. No flood of receipts can delay it, or push it out.
    pub fn alerts(monitor: &Name) -> Self {
        let bindings =
            ["*.health", "*.pulse", "*.head.*"].map(|key| (Exchange::Status, key.to_owned()));
        Self::new(format!("Q.status.{monitor}._alerts"), bindings)
    }

    /// What a monitor records. Its own pulses tell it how far it has come.
    pub fn ledger(monitor: &Name) -> Self {
        let kinds = [
            "summary.*",
            "receipt.*.*",
            "outbox",
            "trails",
            "letter-receipt.*.*",
            "health",
            "log",
            "report",
        ];
        let keys = kinds.map(|kind| format!("*.{kind}")).into_iter().chain([
            format!("{monitor}.pulse"),
            format!("*.outbox.{monitor}"),
            format!("*.log.{monitor}"),
            format!("*.report.{monitor}"),
        ]);
        Self::permanent(
            format!("Q.status.{monitor}._ledger"),
            keys.map(|key| (Exchange::Status, key)),
        )
    }

    /// Requests for any monitor, and those of nodes that want to join this one.
    pub fn enquiries(monitor: &Name) -> Self {
        let bindings = ["*._monitor.ask".to_owned(), format!("*.{monitor}.join")];
        Self::new(
            format!("Q.control.{monitor}._enquiries"),
            bindings.map(|key| (Exchange::Control, key)),
        )
    }

    /// Each directory replaces those before it, so few need be kept.
    pub fn directory(node: &Name, monitor: &Name) -> Self {
        let bindings = [
            format!("{monitor}._.directory"),
            format!("{monitor}.{node}.directory"),
            format!("{node}.{node}.directory"),
        ];
        let queue = Self::permanent(
            format!("Q.control.{node}._directory"),
            bindings.map(|key| (Exchange::Control, key)),
        );
        Self {
            max_messages: 32,
            max_bytes: 4 << 20,
            ..queue
        }
    }

    pub fn requests(node: &Name) -> Self {
        Self::new(
            format!("Q.control.{node}"),
            ["ask", "outrun"].map(|kind| (Exchange::Control, format!("*.{node}.{kind}"))),
        )
    }

    pub fn replies(node: &Name) -> Self {
        Self::new(
            format!("Q.reply.{node}"),
            [(Exchange::Control, format!("*.{node}.reply"))],
        )
    }

    /// A copy of the notices that match `pattern`, and of all receipts.
    pub fn tail(node: &Name, pattern: &str) -> Self {
        let bindings = [
            (Exchange::Data, pattern.to_owned()),
            (Exchange::Status, "*.receipt.#".to_owned()),
        ];
        let name = format!("Q.control.{node}._tail.{}", uuid::Uuid::new_v4().simple());
        Self {
            temporary: true,
            ..Self::new(name, bindings)
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Binding {
    pub exchange: Exchange,
    pub pattern: String,
}

impl Binding {
    pub fn mail(address: &Address, urgent: bool) -> Self {
        Self {
            exchange: Exchange::Mail,
            pattern: format!("*.{}", mail_words(address, urgent)),
        }
    }
}

/// It stands for the folders in the routing key of a sealed notice. No folder is spelt like it.
pub(crate) const SEALED_WORD: &str = "%sealed";

pub(super) fn mail_words(address: &Address, urgent: bool) -> String {
    format!("{address}{}", if urgent { ".urgent" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_queue_is_named_and_bound_as_documented() {
        let node = "office".parse().unwrap();
        let name = "wind".parse().unwrap();
        let queue = Queue::subscription(
            &"*.grid".parse().unwrap(),
            &["wind.#".into()],
            &node,
            Some(&name),
        );
        assert_eq!(queue.name, "Q._.grid.office.wind");
        let patterns: Vec<_> = queue
            .bindings
            .iter()
            .map(|binding| binding.pattern.as_str())
            .collect();
        assert_eq!(patterns, ["*.grid.wind.#", "*.grid.%sealed", "*.head.grid"]);
    }
}
