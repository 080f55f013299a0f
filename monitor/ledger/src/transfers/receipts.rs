//! Reads a message of receipts in the ledger's terms.

use chrono::{DateTime, Utc};
use towpath_wire::{Body, Cause, Message, Receipt, ReceiptOutcome, Receipts};

use crate::columns::{row_id, truncated};
use crate::exceptions::ExceptionOrigin;

/// The feed and the time that all receipts of one message have in common.
pub(super) struct ReceiptContext<'a> {
    pub(super) share: String,
    pub(super) node: &'a str,
    pub(super) subscription: String,
    pub(super) epoch: Option<String>,
    pub(super) at: DateTime<Utc>,
    /// Whether the message is from its node's outbox, and so comes once and in order.
    pub(super) is_numbered: bool,
}

impl<'a> ReceiptContext<'a> {
    /// Returns the context and the receipts of a message, if it has receipts and names their
    /// producer.
    pub(super) fn of(message: &'a Message) -> Option<(Self, &'a [Receipt])> {
        let Body::Receipts(Receipts {
            share,
            subscription,
            epoch,
            items,
            ..
        }) = &message.body
        else {
            return None;
        };
        let feed = Self {
            share: format!("{}.{share}", message.to.as_ref()?),
            node: message.source.as_str(),
            subscription: truncated(subscription, 121),
            epoch: epoch.as_ref().map(ToString::to_string),
            at: message.sent_at,
            is_numbered: message.outbox.is_some(),
        };
        Some((feed, items))
    }

    /// Returns the origin for an exception of this feed.
    pub(super) fn origin(&self, item: Option<i64>) -> ExceptionOrigin<'_> {
        let Self {
            share,
            node,
            subscription,
            at,
            ..
        } = self;
        ExceptionOrigin {
            kind: "transfer",
            node,
            share,
            subscription,
            item,
            at: *at,
        }
    }

    /// Returns the key of the file or row that a receipt is about, which is the same for all its
    /// versions. A malformed item has only its cause to be known by.
    pub(super) fn subject_key(&self, receipt: &Receipt) -> String {
        let subject = match (&receipt.path, &receipt.row) {
            (Some(path), _) => format!("file {}", path.to_key()),
            (_, Some(row)) => format!("row {}", row.id),
            _ => format!("cause {} {:?}", receipt.seq, receipt.reason),
        };
        row_id(&[&self.node, &self.share, &self.subscription, &subject])
    }
}

/// Returns a receipt's outcome as the ledger stores it.
pub(super) fn outcome_of(receipt: &Receipt) -> String {
    if receipt.skipped && receipt.outcome == ReceiptOutcome::Unchanged {
        "skipped".into()
    } else {
        receipt.outcome.to_string()
    }
}

/// Returns a receipt's reason, cut to the length of its column.
pub(super) fn reason_of(receipt: &Receipt) -> Option<Cause> {
    receipt.reason.as_ref().map(|reason| reason.truncated(2000))
}
