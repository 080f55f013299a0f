//! Reads and writes rows in PostgreSQL, MySQL, MariaDB, SQLite, and the databases that ODBC
//! reaches.
//!
//! # Invariants
//!
//! - A value is stored exactly, or its row is refused with a reason. Nothing is rounded or cut
//!   unless a mapping says so.
//! - Every call to a database has a deadline.
//! - The crate knows no broker. Rows come and go as the JSON of a message's `tables`.
//!
//! # Where to start
//!
//! - `value` is one type for the values of all databases, and `table` describes a table.
//! - `dialect` makes each database's SQL, and `driver` holds its connections.
//! - [`Database`] joins the two, and `error` classifies what goes wrong.
//! - `foreign_key` and `ancestry` say how tables depend on each other.
//! - `spool` is a list that overflows into a temporary file.
//! - `mapping` turns source rows into target rows, and `message` is their form on the wire.
//!
//! The producer's `tables::capture` finds the rows that have changed, and the consumer's
//! `sink::database` applies them.

pub mod ancestry;
pub mod database;
pub mod dialect;
pub mod driver;
pub mod error;
pub mod foreign_key;
pub mod mapping;
pub mod message;
pub mod spool;
pub mod table;
pub mod value;

pub use database::Database;
pub use driver::{DatabaseStalled, OpenMode, Watchdog};
pub use error::PermissionDenied;
#[doc(hidden)]
pub use message::schema::message_schema;
pub use value::cell::JsonCell;
