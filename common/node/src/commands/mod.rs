//! The commands that a running node carries out, such as `status`, `verify` and `parked retry`.
//!
//! A command comes over the socket in the state folder (`socket`; [`CommandCall`] is the caller's
//! end), or over the bus as a monitor's order (`orders`). Both lead to `execute`.

mod client;
mod execute;
mod orders;
mod replies;
mod socket;
mod tail;

pub use client::CommandCall;
pub(crate) use orders::obey_order;
pub use replies::ReplySender;
pub(crate) use socket::serve;
pub use tail::tail;
