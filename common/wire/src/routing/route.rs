//! Chooses each message's exchange, routing key and expiry.

use std::time::Duration;

use super::queue::mail_words;
use crate::mail::{DeliveryProbe, LetterBatch};
use crate::{Body, Exchange, GroupOffer, Message, Name, Notice, topic};

/// Where a message is published, and how long it is worth delivering.
pub(crate) struct MessageRoute {
    pub(crate) exchange: Exchange,
    pub(crate) routing_key: String,
    pub(crate) expires_after: Option<Duration>,
}

/// The expiry of requests, responses and periodic messages, which are useless when they are late.
const SHORT_EXPIRY: Duration = Duration::from_secs(300);
/// The expiry of a request that any monitor may answer.
const MONITOR_REQUEST_EXPIRY: Duration = Duration::from_secs(5);

impl MessageRoute {
    pub(crate) fn of(message: &Message) -> Self {
        let from = &message.source;
        // A message for everyone has `_` in place of a recipient, which no name can be.
        let to = message.to.as_ref().map_or("_", Name::as_str);
        if message.reply_to.is_some() {
            return Self::control(format!("{from}.{to}.reply")).short_lived();
        }
        match &message.body {
            Body::Files(notice) => Self::of_notice(from, notice),
            Body::Rows(rows) => Self::new(Exchange::Data, format!("{from}.{}", rows.share)),
            Body::Head(head) => Self::status(format!("{from}.head.{}", head.share)).short_lived(),
            Body::Receipts(receipts) => {
                Self::status(format!("{from}.receipt.{to}.{}", receipts.share))
            }
            Body::Progress(progress) => {
                Self::status(format!("{from}.progress.{to}.{}", progress.share))
            }
            Body::Letters(LetterBatch { route: line, .. })
            | Body::DeliveryProbe(DeliveryProbe { route: line, .. }) => {
                let recipient = mail_words(&line.address, line.urgent);
                Self::new(Exchange::Mail, format!("{from}.{recipient}"))
            }
            Body::LetterReceipts(receipts) => {
                // The copy from the outbox is for the monitor only. The letters' sender gets its
                // receipts directly, so that they stay in order with the answers to its probes.
                let to = if message.outbox.is_some() { "_" } else { to };
                Self::status(format!(
                    "{from}.letter-receipt.{to}.{}",
                    receipts.route.from
                ))
            }
            Body::Trails(_) => Self::status(format!("{from}.trails")),
            Body::Summary(summary) => Self::status(format!("{from}.summary.{}", summary.share)),
            Body::OutboxStart(_) => Self::status(format!("{from}.outbox")),
            Body::OutboxHead(_) => Self::status(format!("{from}.outbox")).short_lived(),
            Body::ResendResponse(_) => Self::status(format!("{from}.outbox.{to}")).short_lived(),
            Body::Heartbeat(_) => Self::status(format!("{from}.pulse")).short_lived(),
            Body::Health(_) => Self::status(format!("{from}.health")),
            // Logs and reports may quote rows. So one that is addressed to a monitor must not
            // enter another monitor's queue.
            Body::Log(_) if message.to.is_some() => Self::status(format!("{from}.log.{to}")),
            Body::CommandReport(_) if message.to.is_some() => {
                Self::status(format!("{from}.report.{to}"))
            }
            Body::Log(_) => Self::status(format!("{from}.log")),
            Body::CommandReport(_) => Self::status(format!("{from}.report")),
            Body::Join(_) => Self::control(format!("{from}.{to}.join")).short_lived(),
            Body::StaleSession { .. } => Self::control(format!("{from}.{to}.outrun")).short_lived(),
            Body::Directory(_) | Body::Barrier => Self::control(format!("{from}.{to}.directory")),
            Body::Clock(_) | Body::Register(_) | Body::CatalogueSearch(_)
                if message.to.is_none() =>
            {
                Self::control(format!("{from}._monitor.ask")).expiring(MONITOR_REQUEST_EXPIRY)
            }
            _ => Self::control(format!("{from}.{to}.ask")).short_lived(),
        }
    }

    fn of_notice(from: &Name, notice: &Notice) -> Self {
        let share = &notice.share;
        if let Some(GroupOffer { group, lease_ms }) = &notice.offer {
            // An offer that no member takes must expire before its files are offered again.
            let lease = Duration::from_millis((*lease_ms).into());
            return Self::control(format!("{from}._group.{share}.{group}")).expiring(lease);
        }
        let prefix = format!("{from}.{share}");
        let routing_key = match notice.items.valid.first() {
            Some(item) => topic::key(&prefix, &item.path),
            None => prefix,
        };
        Self::new(Exchange::Data, routing_key)
    }

    fn new(exchange: Exchange, routing_key: String) -> Self {
        Self {
            exchange,
            routing_key,
            expires_after: None,
        }
    }

    fn status(routing_key: String) -> Self {
        Self::new(Exchange::Status, routing_key)
    }

    fn control(routing_key: String) -> Self {
        Self::new(Exchange::Control, routing_key)
    }

    fn expiring(self, expiry: Duration) -> Self {
        Self {
            expires_after: Some(expiry),
            ..self
        }
    }

    fn short_lived(self) -> Self {
        self.expiring(SHORT_EXPIRY)
    }
}
