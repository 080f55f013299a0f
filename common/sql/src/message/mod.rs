//! What the `tables` field of a message holds. The wire crate treats that field as opaque JSON.
//!
//! - [`section`] has the rows of batches, pages and lookups.
//! - [`sums`] has the digests that a verification compares.
//! - [`schema`] publishes the JSON Schema of all messages.

pub(crate) mod schema;
pub mod section;
pub mod sums;
