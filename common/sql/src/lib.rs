//! Reads and writes rows in PostgreSQL, MySQL, MariaDB, SQLite, and the databases that ODBC
//! reaches.
//!
//! # Invariants
//!
//! - A value is stored exactly, or its row is refused with a reason. Nothing is rounded or cut
//!   unless a mapping says so.
//! - Rows are committed in the same transaction as the checkpoint that covers them.
//! - Every call to a database has a deadline.
//! - The crate knows no broker. Rows come and go as the JSON of a message's `tables`.
//! - The core never depends on `source`, `capture` or `sink`.
//!
//! # Where to start
//!
//! The core, which both roles need:
//!
//! - `value` is one type for the values of all databases, and `table` describes a table.
//! - `dialect` makes each database's SQL, and `driver` holds its connections.
//! - [`Database`] joins the two, and `error` classifies what goes wrong.
//! - `mapping` turns source rows into target rows, and `message` is their form on the wire.
//!
//! For the producer, [`source`] finds the rows that have changed, with the triggers of `capture`.
//!
//! For the consumer, `sink` applies rows to a database. Its entry point is [`target::Target`].

mod ancestry;
mod capture;
mod database;
mod dialect;
mod driver;
mod error;
mod foreign_key;
mod mapping;
mod message;
mod sink;
pub mod source;
mod source_paths;
mod spool;
mod table;
mod value;

pub use database::Database;
pub use driver::{DatabaseStalled, OpenMode, Watchdog};
pub use error::PermissionDenied;
#[doc(hidden)]
pub use message::schema::message_schema;
pub use sink::copy::{CopyReport, RefusedCopyRow, TableCopier};
pub use sink::target;
use source_paths::*;
pub use value::cell::JsonCell;
