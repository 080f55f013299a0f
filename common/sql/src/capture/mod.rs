//! What only the capture of changes needs from a database.
//!
//! - [`triggers`] makes the SQL that installs, checks and removes Towpath's triggers.

pub(crate) mod triggers;
