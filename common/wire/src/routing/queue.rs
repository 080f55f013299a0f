//! The name, bindings and limits of each kind of queue.

use std::time::Duration;

use crate::{Address, Exchange, Name, SharePattern};

/// Describes a queue that a reader wants the bus to declare.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Queue {
    pub name: String,
    pub bindings: Vec<Binding>,
    pub max_messages: u32,
    pub max_bytes: u32,
    /// When the queue is full, it rejects new messages instead of dropping its oldest.
    pub rejects_when_full: bool,
    /// How many messages the reader may hold without acknowledging them.
    pub prefetch: u16,
    /// The queue is deleted when its reader goes.
    pub temporary: bool,
    /// RabbitMQ deletes the queue when it has had no reader for this long. Set this only if lost
    /// messages are requested again.
    pub unused_timeout: Option<Duration>,
}

impl Queue {
    /// Describes a queue with the default limits.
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
            rejects_when_full: false,
            prefetch: 64,
            temporary: false,
            unused_timeout: Some(Duration::from_secs(30 * 86_400)),
        }
    }

    /// Describes a queue that is never deleted for being unused, because nobody would send its
    /// messages again.
    fn permanent(name: String, bindings: impl IntoIterator<Item = (Exchange, String)>) -> Self {
        Self {
            unused_timeout: None,
            ..Self::new(name, bindings)
        }
    }

    /// A subscription's notices. The heads, which say how many notices there were, follow in the
    /// same queue.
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

    /// The offers to a group. A member holds one offer at a time, which leaves the rest to the
    /// other members.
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

    /// The receipts and progress that subscribers report for this node's shares.
    pub fn status(node: &Name) -> Self {
        let bindings =
            ["receipt", "progress"].map(|kind| (Exchange::Status, format!("*.{kind}.{node}.*")));
        Self::new(format!("Q.status.{node}"), bindings)
    }

    /// A mailbox's urgent letters, or its other letters. Two queues are used instead of message
    /// priorities, because they behave the same on every RabbitMQ.
    pub fn mail(address: &Address, aliases: &[Address], urgent: bool) -> Self {
        let bindings = [address]
            .into_iter()
            .chain(aliases)
            .map(|one| Binding::mail(one, urgent))
            .collect();
        Self {
            bindings,
            rejects_when_full: true,
            ..Self::permanent(format!("Q.mail.{}", mail_words(address, urgent)), [])
        }
    }

    /// The receipts for the letters from one of this node's mailboxes.
    pub fn letter_receipts(node: &Name, address: &Address) -> Self {
        let receipts = (
            Exchange::Status,
            format!("*.letter-receipt.{node}.{address}"),
        );
        Self::new(format!("Q.status.{node}.{address}"), [receipts])
    }

    /// The messages from which a monitor raises alerts. They have their own queue, so that no flood
    /// of receipts can delay them or push them out.
    pub fn alerts(monitor: &Name) -> Self {
        let bindings =
            ["*.health", "*.pulse", "*.head.*"].map(|key| (Exchange::Status, key.to_owned()));
        Self::new(format!("Q.status.{monitor}._alerts"), bindings)
    }

    /// The messages that a monitor records. Its own heartbeats show it how far it has read.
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

    /// The requests that any monitor may answer, and those of nodes that want to join this one.
    pub fn monitor_requests(monitor: &Name) -> Self {
        let bindings = ["*._monitor.ask".to_owned(), format!("*.{monitor}.join")];
        Self::new(
            format!("Q.control.{monitor}._enquiries"),
            bindings.map(|key| (Exchange::Control, key)),
        )
    }

    /// The monitor's directories, and barriers. Each directory replaces those before it, so the
    /// queue keeps only a few.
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

    /// The requests to a node.
    pub fn requests(node: &Name) -> Self {
        Self::new(
            format!("Q.control.{node}"),
            ["ask", "outrun"].map(|kind| (Exchange::Control, format!("*.{node}.{kind}"))),
        )
    }

    /// The responses to a node's requests.
    pub fn replies(node: &Name) -> Self {
        Self::new(
            format!("Q.reply.{node}"),
            [(Exchange::Control, format!("*.{node}.reply"))],
        )
    }

    /// For `towpath tail`: a copy of the notices that match `pattern`, and of all receipts.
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

/// Routes the messages of an exchange whose keys match `pattern` into a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Binding {
    pub exchange: Exchange,
    pub pattern: String,
}

impl Binding {
    /// The binding for letters to `address`, from any node.
    pub fn mail(address: &Address, urgent: bool) -> Self {
        Self {
            exchange: Exchange::Mail,
            pattern: format!("*.{}", mail_words(address, urgent)),
        }
    }
}

/// Replaces the folders in the routing key of a sealed notice. No folder's word can be the same,
/// since `%` in a name is escaped.
pub(crate) const SEALED_WORD: &str = "%sealed";

/// The words that name a mailbox's queue, in routing keys and in the queue's name.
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
