//! How a node talks to other nodes over the bus.
//!
//! Every message is signed and sealed on its way out, and checked and opened on its way in. That
//! happens here and nowhere else, so no role handles a key.
//!
//! Start with [`Messenger`], which publishes messages and makes requests. Then:
//!
//! - [`QueueReader`] reads a queue in batches, and [`serve_requests`] answers other nodes.
//! - [`Outbox`] sends what must not be lost: it commits a message with the change that it reports.
//! - [`Trust`] holds the node's keys and its copy of the monitor's directory.

mod best_effort;
mod directory_queue;
mod inbound;
mod messenger;
mod name_claim;
pub mod outbox;
mod pending_requests;
mod reader;
mod refusal_backoff;
mod request;
mod request_server;
mod silent_queues;
mod trust;

pub use directory_queue::follow_directory;
pub use inbound::Incoming;
pub use messenger::Messenger;
pub use outbox::Outbox;
pub use reader::{IncomingBatch, QueueEvent, QueueReader, read_replies};
pub use refusal_backoff::RefusalBackoff;
pub use request::RequestError;
pub use request_server::{RequestHandler, serve_requests};
pub use trust::{DirectoryReplica, DirectoryView, Identity, Trust};

/// The migrations of the tables in the state that every node has: those of this crate, and the
/// arrivals of `towpath-node`. They share one version number, so they are one list.
pub const NODE_MIGRATIONS: [&str; 4] = [
    include_str!("../migrations/1_arrivals.sql"),
    include_str!("../migrations/2_trust.sql"),
    include_str!("../migrations/3_growing_arrivals.sql"),
    include_str!("../migrations/4_outbox.sql"),
];
