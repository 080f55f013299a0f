//! Where each message goes, and the queues in which it waits.

use std::time::Duration;

use crate::{
    Address, Body, Message, Name, Notice, Offer, SharePattern,
    mail::{Letters, Roll},
    topic,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Exchange {
    Data,
    Mail,
    Status,
    Control,
}

impl Exchange {
    pub const ALL: [Self; 4] = [Self::Data, Self::Mail, Self::Status, Self::Control];

    pub fn name(self) -> &'static str {
        match self {
            Self::Data => "towpath.data",
            Self::Mail => "towpath.mail",
            Self::Status => "towpath.status",
            Self::Control => "towpath.control",
        }
    }
}

/// The exchange and routing key of a message, and how long it is worth delivering.
pub(crate) fn route(message: &Message) -> (Exchange, String, Option<Duration>) {
    const SHORT_EXPIRY: Option<Duration> = Some(Duration::from_secs(300));
    let from = &message.source;
    let to = message.to.as_ref().map_or("_", Name::as_str);
    match &message.body {
        _ if message.reply_to.is_some() => (
            Exchange::Control,
            format!("{from}.{to}.reply"),
            SHORT_EXPIRY,
        ),
        // An offer that nobody has taken is gone before its files are offered again.
        Body::Files(Notice {
            share,
            offer: Some(Offer { group, lease_ms }),
            ..
        }) => {
            let expires = Duration::from_millis((*lease_ms).into());
            (
                Exchange::Control,
                format!("{from}._group.{share}.{group}"),
                Some(expires),
            )
        }
        Body::Files(notice) => {
            let share = format!("{from}.{}", notice.share);
            let key = notice
                .items
                .good
                .first()
                .map(|item| topic::key(&share, &item.path));
            (Exchange::Data, key.unwrap_or(share), None)
        }
        Body::Rows(rows) => (Exchange::Data, format!("{from}.{}", rows.share), None),
        Body::Head(head) => (
            Exchange::Status,
            format!("{from}.head.{}", head.share),
            SHORT_EXPIRY,
        ),
        Body::Receipts(receipts) => (
            Exchange::Status,
            format!("{from}.receipt.{to}.{}", receipts.share),
            None,
        ),
        Body::Progress(progress) => (
            Exchange::Status,
            format!("{from}.progress.{to}.{}", progress.share),
            None,
        ),
        Body::Letters(Letters { line, .. }) | Body::Roll(Roll { line, .. }) => (
            Exchange::Mail,
            format!("{from}.{}", mail_words(&line.address, line.urgent)),
            None,
        ),
        Body::LetterReceipts(receipts) => {
            // The letters' sender gets its receipts directly, in order with the answers to its roll calls.
            let to = if message.outbox.is_some() { "_" } else { to };
            (
                Exchange::Status,
                format!("{from}.letter-receipt.{to}.{}", receipts.line.from),
                None,
            )
        }
        Body::Trails(_) => (Exchange::Status, format!("{from}.trails"), None),
        Body::Summary(summary) => (
            Exchange::Status,
            format!("{from}.summary.{}", summary.share),
            None,
        ),
        Body::Started(_) => (Exchange::Status, format!("{from}.outbox"), None),
        Body::OutboxHead(_) => (Exchange::Status, format!("{from}.outbox"), SHORT_EXPIRY),
        Body::Resent(_) => (
            Exchange::Status,
            format!("{from}.outbox.{to}"),
            SHORT_EXPIRY,
        ),
        Body::Pulse(_) => (Exchange::Status, format!("{from}.pulse"), SHORT_EXPIRY),
        Body::Health(_) => (Exchange::Status, format!("{from}.health"), None),
        // These may quote rows, so one that is for a certain monitor goes into no other's queue.
        Body::Log(_) if message.to.is_some() => {
            (Exchange::Status, format!("{from}.log.{to}"), None)
        }
        Body::Report(_) if message.to.is_some() => {
            (Exchange::Status, format!("{from}.report.{to}"), None)
        }
        Body::Log(_) => (Exchange::Status, format!("{from}.log"), None),
        Body::Report(_) => (Exchange::Status, format!("{from}.report"), None),
        Body::Join(_) => (Exchange::Control, format!("{from}.{to}.join"), SHORT_EXPIRY),
        Body::Outrun { .. } => (
            Exchange::Control,
            format!("{from}.{to}.outrun"),
            SHORT_EXPIRY,
        ),
        Body::Directory(_) | Body::Nudge => {
            (Exchange::Control, format!("{from}.{to}.directory"), None)
        }
        Body::Clock(_) | Body::Register(_) | Body::Search(_) if message.to.is_none() => (
            Exchange::Control,
            format!("{from}._monitor.ask"),
            Some(Duration::from_secs(5)),
        ),
        _ => (Exchange::Control, format!("{from}.{to}.ask"), SHORT_EXPIRY),
    }
}

/// It stands for the folders in the routing key of a sealed notice. No folder is spelt like it.
pub(crate) const SEALED_WORD: &str = "%sealed";

fn mail_words(address: &Address, urgent: bool) -> String {
    format!("{address}{}", if urgent { ".urgent" } else { "" })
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
        let mut queue = format!("Q.{}.{node}", from.words("_").join("."));
        queue.extend(name.map(|name| format!(".{name}")));
        let others = if topics.is_empty() { "#" } else { SEALED_WORD };
        let notices = topics
            .iter()
            .map(String::as_str)
            .chain([others])
            .map(|topic| (Exchange::Data, format!("{from}.{topic}")));
        Self::new(
            queue,
            notices.chain([(Exchange::Status, from.words("*").join(".head."))]),
        )
    }

    /// The offers for a group. A member holds one at a time, which leaves the rest to the others.
    pub fn group(from: &SharePattern, group: &Name) -> Self {
        let offers = (
            Exchange::Control,
            format!("{}.{group}", from.words("*").join("._group.")),
        );
        let heads = (Exchange::Status, from.words("*").join(".head."));
        Self {
            prefetch: 1,
            ..Self::new(
                format!("Q.{}._group.{group}", from.words("_").join(".")),
                [offers, heads],
            )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscription_queue_is_named_and_bound_as_documented() {
        let (node, name) = ("office".parse().unwrap(), "wind".parse().unwrap());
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
