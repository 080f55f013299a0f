//! Rows between PostgreSQL, MySQL or MariaDB, SQLite and what ODBC reaches, exactly or not at all.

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
pub use driver::{Access, Stalled, Watchdog};
pub use error::Denied;
#[doc(hidden)]
pub use message::schema::message_schema;
pub use sink::{
    copy::{Copied, Copier, Refused},
    target,
};
use source_paths::*;
pub use value::cell::Cell;
