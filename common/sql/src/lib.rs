//! Rows between PostgreSQL, MySQL or MariaDB, and SQLite, exactly or not at all.
//!
//! An `engine` turns its rows into `value`s. A `plan` maps each to the target's columns, `fit` makes
//! it a value of the column's type or refuses it, and `write` stores what differs.

mod copy;
mod database;
mod engine;
mod filter;
mod fit;
mod literal;
mod plan;
mod rule;
mod table;
mod value;
mod write;

pub use copy::{Copied, Copier, Refused};
pub use database::{Access, Database};
