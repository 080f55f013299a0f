//! The `hold` setting: keeps a copy of each version until every collector has fetched it, even if
//! the file is replaced or deleted first.
//!
//! - `spool` stores the copies. The detector makes them while it hashes.
//! - `release` decides when a copy is no longer needed.
//!
//! The list of held versions is part of the journal, in `journal::held`.

pub(super) mod release;
pub(crate) mod spool;
