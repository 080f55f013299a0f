//! The messages with which a share of files is synced.
//!
//! - `notice`: a producer announces changes. Start here.
//! - `catch_up`: a subscriber requests the changes that it has missed.
//! - `digest`: a subscriber verifies that both sides have the same files.
//! - `chunk`: a subscriber downloads only the parts of a file that it does not have.
//! - `group`: several nodes divide a share's files among themselves.

pub(crate) mod catch_up;
pub(crate) mod chunk;
pub(crate) mod digest;
pub(crate) mod group;
pub(crate) mod notice;
