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

pub use cause::Cause;
pub use codec::{decode, decode_envelope, decode_sent_at, encode, to_json};
pub use files::catch_up::{JournalOffset, JournalPage, ListRequest, OverdueItem, ShareHead};
pub use files::chunk::{CHUNK_LIST_MEDIA_TYPE, Chunk, ZSTD_MEDIA_TYPE};
pub use files::digest::{
    DigestBuckets, DigestRequest, DigestResponse, InspectionRequest, InspectionResult,
};
pub use files::group::{GroupOffer, LeaseRenewal};
pub use files::notice::{
    Change, Item, ItemList, MAX_INLINE_BYTES, MAX_RELAY_HOPS, Notice, Put, RejectedItem, Version,
};
pub use frame::Frame;
pub use invalid::InvalidValue;
pub use message::{Body, ClockReading, Message, RequestRefusal};
pub use packet::{MAX_PACKET_BYTES, Packet, PacketRequest, compress, is_compressible};
pub use receipt::{
    CollectedChanges, Receipt, ReceiptOutcome, Receipts, RefusedRow, RowSource, SubscriberProgress,
};
pub use routing::exchange::Exchange;
pub use routing::queue::{Binding, Queue};
pub use rows::{
    BlobRef, MAX_BLOB_BYTES, MAX_KEYS_PER_QUERY, RowNotice, RowQuery, RowRequest, RowResult,
    TableChangeCount,
};
pub use size_limit::MAX_MESSAGE_BYTES;
pub use split::split_by_weight;
pub use summary::{BatchSummary, FileSummary, Summary, Upstream};
pub use value::address::Address;
pub use value::filter::{Filter, Selector};
pub use value::hash::Hash;
pub use value::name::Name;
pub use value::offset::{Epoch, StreamOffset};
pub use value::path::{RelPath, WORK_FILE_PREFIX};
pub use value::priority::Priority;
pub use value::share::{ShareId, ShareKind, SharePattern};
pub use value::text_pattern::TextPattern;
