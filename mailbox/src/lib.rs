//! The mailbox role, which sends and receives letters.
//!
//! A *mailbox* is an address with four folders. A file that a user puts into OUT becomes a
//! *letter*, and then moves to BAK, or to ERR if it fails. Letters from others appear in IN. The
//! sender chooses a letter's recipients, and the recipient converts its format. The broker holds
//! the letter in between, so the two nodes need not run at the same time.
//!
//! # Invariants
//!
//! - The sender keeps a letter until every recipient has sent a receipt, or its deadline passes.
//! - A letter enters IN exactly once, and no file in IN, BAK or ERR is ever replaced.
//! - Letters to one recipient about the same air waybill or flight enter IN in the order in which
//!   they were sent.
//! - A recipient keeps no backlog, and may drop whatever it is not ready for. The sender's delivery
//!   probes find every loss.
//!
//! # Where to start
//!
//! | Module | Contents |
//! | --- | --- |
//! | `role` | [`MailRole`], which starts and stops the mailboxes of a node |
//! | `mailbox` | One mailbox: the list of its tasks, and its status |
//! | `outgoing` | The sender's side, from OUT to the last receipt |
//! | `incoming` | The recipient's side, from the broker to IN |
//! | `folders` | How a file enters IN, BAK or ERR exactly once |
//! | `api` | Sending and receiving over HTTP |
//! | `service`, `context` | What the tasks share: for the whole node, and for one mailbox |
//!
//! Unless a comment says otherwise, a time in an `i64` is in milliseconds since 1970.

mod api;
mod byte_ranges;
mod cleanup;
mod context;
mod duplicate_address;
mod folders;
mod inbox;
mod incoming;
mod mailbox;
mod outgoing;
mod retention;
mod role;
mod service;
mod size_limit;
mod spool;
#[cfg(test)]
mod test_support;

pub use outgoing::intake::route_table::read_routes;
pub use role::MailRole;
pub use spool::SPOOLED_LETTERS;
