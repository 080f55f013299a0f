//! A node's outbox: the numbered messages from which a monitor makes its ledger.
//!
//! A node commits each summary, receipt and trail together with the change that it reports, and
//! keeps the message after sending it. A monitor records the messages in order. If one is missing,
//! the monitor requests all messages from there on again.

mod entry;
mod resend;

pub use entry::{OUTBOX_RETENTION, OutboxHeader, OutboxStart, split_into_messages};
pub use resend::{OutboxGap, ResendRequest, ResendResponse};
