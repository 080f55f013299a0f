//! The row sink for a database. It is the only one whose tables can be compared and repaired.
//!
//! - [`target`] is what a feed uses: it prepares the tables, applies batches together with the
//!   feed's checkpoint, and compares the tables with their source. Start there.
//! - [`pool`] has the connections that a subscription's feeds share.
//! - [`mod@write`] writes rows in one transaction, in spite of the target's foreign keys and
//!   triggers.
//! - [`statements`] looks up, inserts, updates and deletes rows of one table.
//! - [`rollup`] keeps tables of totals up to date.
//! - [`copy`] is `towpath copy`, which reads one database and writes straight into another.

pub(crate) mod copy;
pub(crate) mod pool;
mod rollup;
mod statements;
pub mod target;
mod write;
