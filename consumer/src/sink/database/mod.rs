//! Applies rows to a database. No module outside this folder depends on it.
//!
//! - [`target`] is what a feed uses: it prepares the tables, applies batches together with the
//!   feed's checkpoint, and compares the tables with their source. Start there.
//! - [`mod@write`] writes rows in one transaction, in spite of the target's foreign keys and
//!   triggers.
//! - [`statements`] looks up, inserts, updates and deletes rows of one table.
//! - [`rollup`] keeps tables of totals up to date.
//! - [`copy`] is `towpath copy`, which reads one database and writes straight into another.

pub(crate) mod copy;
mod rollup;
mod statements;
pub mod target;
mod write;
