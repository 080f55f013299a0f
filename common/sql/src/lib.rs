//! Rows between PostgreSQL, MySQL or MariaDB, SQLite and what ODBC reaches, exactly or not at all.
//!
//! An `engine` turns its rows into `value`s. A `source` finds those that changed, and packs them as
//! `section`s for a `target`. There a `plan` maps each to the target's columns, `fit` makes it a value
//! of the column's type or refuses it, and `write` stores what differs. `copy` does the last steps alone.

mod ancestry;
mod cell;
mod copy;
mod database;
mod digest;
mod engine;
mod error;
mod filter;
mod fit;
mod foreign_key;
mod literal;
mod liveness;
mod notes;
mod page;
mod plan;
mod rights;
mod rollup;
mod rule;
mod schema;
mod section;
pub mod source;
mod spool;
mod storage;
mod sums;
mod table;
pub mod target;
mod value;
mod watchdog;
mod write;

pub use cell::Cell;
pub use copy::{Copied, Copier, Refused};
pub use database::{Access, Database};
pub use error::Denied;
#[doc(hidden)]
pub use schema::message_schema;
pub use watchdog::{Stalled, Watchdog};
