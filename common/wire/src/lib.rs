//! Towpath's messages, and the one place that turns them into bytes and back.
//!
//! # Invariants
//!
//! - This crate does no IO.
//! - A value from outside is checked once, by its type. Code that holds a [`Name`] or a
//!   [`RelPath`] does not have to check it again.
//! - The JSON spelling of a message never changes. Where the Rust name differs from it,
//!   `#[serde(rename)]` gives the spelling. Readers ignore unknown fields and kinds, so a release
//!   may add both.
//!
//! # Where to start reading
//!
//! Start with `message.rs`, which lists every kind of message. On its way out, a [`Message`] passes
//! through `routing`, which chooses its exchange and routing key, and `codec`, which makes a
//! [`Frame`] of it. `frame` then seals and signs that.
//!
//! | Module | Holds |
//! | --- | --- |
//! | `value` | Checked values: names, paths, hashes, addresses, filters |
//! | `files`, `rows`, [`mail`] | The messages of the three kinds of data |
//! | `packet` | Content that travels over the broker |
//! | `receipt`, `summary`, [`outbox`] | What the monitor's ledger is made from |
//! | [`status`], [`health`], [`log`], [`command`] | Reports on a node, and operators' commands |
//! | [`trust`] | Keys, the signed directory, registration and the catalogue |
//! | [`mod@cause`] | Error messages that can be translated |
//! | [`sr3`] | Sarracenia's notices |

mod backoff;
pub mod cause;
mod codec;
pub mod command;
mod files;
mod frame;
pub mod health;
mod invalid;
pub mod log;
pub mod mail;
mod message;
pub mod outbox;
mod packet;
mod receipt;
mod routing;
mod rows;
mod size_limit;
mod split;
pub mod sr3;
pub mod status;
mod summary;
mod time;
pub mod topic;
pub mod trust;
mod value;

pub use backoff::{Backoff, jitter};
pub use cause::Cause;
pub use codec::{decode, encode, envelope, sent_at, to_json};
pub use files::{
    catch_up::{Head, List, Overdue, Page, Position},
    chunk::{CHUNKS_TYPE, Chunk, ZSTD_TYPE},
    digest::{Buckets, Digest, Digests, Inspect, Inspection},
    group::{Attendance, Offer},
    notice::{Change, INLINE_LIMIT, Item, Items, LONGEST_TRAIL, Notice, Put, Rejected, Version},
};
pub use frame::Frame;
pub use invalid::Invalid;
pub use message::{Body, Clock, Message, Refusal};
pub use packet::{MAX_PACKET, Packet, Read, compress, compresses};
pub use receipt::{Collected, Outcome, Progress, Receipt, Receipts, RefusedRow, RowSource};
pub use routing::{
    exchange::Exchange,
    queue::{Binding, Queue},
};
pub use rows::{Extract, MAX_PARCEL, Parcel, Rows, Select, Touched, Want};
pub use size_limit::MAX_MESSAGE;
pub use split::grouped;
pub use summary::{BatchSummary, FileSummary, Summary, Upstream};
pub use value::{
    address::Address,
    filter::{Filter, Selector},
    hash::Hash,
    name::Name,
    offset::{Epoch, Mark},
    path::{RelPath, WORK_PREFIX},
    priority::Priority,
    share::{Kind, ShareId, SharePattern},
    text_pattern::TextPattern,
};
