//! Orders: commands that the console sends to another node, which runs them and reports back.
//!
//! `service` has the operations that the console offers. `send` is the request and its errors, and
//! `logs` reads a node's own log in pages.

mod logs;
mod send;
mod service;

pub(crate) use logs::LogLinesPage;
pub use service::OrderService;
