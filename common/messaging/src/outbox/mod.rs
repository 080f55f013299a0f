//! The durable outbox: the summaries, receipts and trails from which a monitor makes its ledger.
//!
//! Each message is committed together with the change that it reports, and is numbered. [`publish`]
//! sends the messages in order, [`resend`] gives a monitor those that it has missed, and [`trim`]
//! bounds the table. `epochs` lets a monitor notice that a node has been restored from a backup.

mod epochs;
mod publish;
mod resend;
mod table;
mod trim;

pub use epochs::MARK_AS_BACKUP;
pub use publish::publish;
pub use resend::resend;
pub use table::Outbox;
pub use trim::trim;
