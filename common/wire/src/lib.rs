//! What nodes say to each other, and the one place that turns it into bytes and back.
//!
//! This crate does no IO. Every value that comes from outside is checked here, once, by its type:
//! code that holds a [`Name`] or a [`RelPath`] need not doubt it.

mod address;
mod backoff;
mod catch_up;
pub mod cause;
mod chunk;
mod codec;
pub mod command;
mod filter;
mod group;
mod grouping;
mod hash;
pub mod health;
pub mod log;
pub mod mail;
mod message;
mod name;
mod notice;
pub mod outbox;
mod packet;
mod path;
mod priority;
mod receipt;
mod route;
mod rows;
pub mod sr3;
pub mod status;
mod summary;
mod text_pattern;
mod time;
pub mod topic;
pub mod trust;

pub use address::Address;
pub use backoff::{Backoff, jitter};
pub use catch_up::{
    Buckets, Digest, Digests, Head, Inspect, Inspection, List, Overdue, Page, Position,
};
pub use cause::Cause;
pub use chunk::{CHUNKS_TYPE, Chunk, ZSTD_TYPE};
pub use codec::{Frame, MAX_MESSAGE, decode, encode, envelope, sent_at, to_json};
pub use filter::{Filter, Selector};
pub use group::{Attendance, Offer};
pub use grouping::grouped;
pub use hash::Hash;
pub use message::{Body, Clock, Message, Refusal};
pub use name::{Epoch, Name, ShareId, SharePattern};
pub use notice::{
    Change, INLINE_LIMIT, Item, Items, LONGEST_TRAIL, Notice, Put, Rejected, Version,
};
pub use packet::{MAX_PACKET, Packet, Read, compress, compresses};
pub use path::{RelPath, WORK_PREFIX};
pub use priority::Priority;
pub use receipt::{Collected, Outcome, Progress, Receipt, Receipts, RefusedRow, RowSource};
pub use route::{Binding, Exchange, Queue};
pub use rows::{Extract, Kind, MAX_PARCEL, Mark, Parcel, Rows, Select, Touched, Want};
pub use summary::{BatchSummary, FileSummary, Summary, Upstream};
pub use text_pattern::TextPattern;

/// Why a value from outside was refused, in words for the person who must mend it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub Cause);

/// Makes serde read and write a type through its `FromStr` and `Display`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
use serde_as_text;
