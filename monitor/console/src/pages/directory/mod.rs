//! The pages of the catalogue of shares, and of the directory: requests for shares, members,
//! rights, route tables and the audit log.
//!
//! A form that changes something sends the version that it showed as `seen`. The API refuses the
//! change if somebody else has made one meanwhile.

pub(super) mod audit;
pub(super) mod catalogue;
pub(super) mod members;
mod request_row;
pub(super) mod requests;
pub(super) mod rights;
pub(super) mod routes;
mod suggestions;
