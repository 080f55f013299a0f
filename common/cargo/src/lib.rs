//! Air-cargo messages: reads them, converts them between Cargo-IMP and Cargo-XML, and chooses their
//! recipients.
//!
//! Cargo-IMP is IATA's line-based telex format, and Cargo-XML is its successor. Both are read into
//! one model, and written from it. Four types are understood: the flight manifest (FFM), the air
//! waybill (FWB), the house list (FHL) and the status update (FSU).
//!
//! # Invariants
//!
//! - This crate does no IO.
//! - A conversion lists every detail that it drops, and fails if the meaning would change.
//! - Splitting fails if a file can be read in two ways, since a wrong cut misdirects a message.
//!
//! # Where to start
//!
//! | Module | Holds |
//! | --- | --- |
//! | `message` | [`CargoMessage`], the entry point for reading |
//! | `split`, `encoding`, `envelope` | the steps before a message's text is parsed |
//! | `imp`, `xml` | the readers and writers of the two formats |
//! | `model`, `date` | what a message says, in neither format |
//! | `convert`, `convert_file`, `diff` | conversion, and the check of its result |
//! | `facts`, `routes` | what routing matches on, and the route tables |

#[macro_use]
mod pattern;

mod content;
mod convert;
mod convert_file;
mod date;
mod diagnostics;
mod diff;
mod encoding;
mod envelope;
mod facts;
mod format;
mod imp;
mod limits;
mod message;
mod model;
mod problem;
mod routes;
mod split;
mod xml;

pub use convert::ConvertedDocuments;
pub use convert_file::convert_file;
pub use encoding::{DecodedText, decode};
pub use envelope::TelexEnvelope;
pub use facts::{RoutingFacts, normalize_flight};
pub use format::CargoFormat;
pub use limits::MAX_CARGO_BYTES;
pub use message::CargoMessage;
pub use problem::CargoProblem;
pub use routes::{ChosenBy, RouteChoice, RouteTable, RouteTableErrors};
pub use split::split;
