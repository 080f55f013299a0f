//! The HTTP server and clients that the roles of a node share.
//!
//! Start with [`HttpListener`], on which a role mounts its routes. It bounds the number of
//! connections and how slow each may be, so no handler has to. [`api`] has what the JSON APIs have in
//! common, and [`HttpClients`] makes the clients for downloads and providers.

pub mod api;
mod clients;
mod connection_limiter;
mod failure;
mod listener;
mod pinning;

pub use clients::{HttpClients, read_authorities};
pub use connection_limiter::{ConnectionLimiter, ConnectionPermit, REQUEST_TIMEOUT};
pub use failure::http_failure;
pub use listener::{Endpoint, HttpListener};
