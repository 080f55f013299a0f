//! The role that follows shares and saves them: files into folders, and rows into databases.
//!
//! A *subscription* reads one queue, and has a *feed* for each share that it matches. Everything
//! that is particular to one share happens in its feed.
//!
//! # Invariants
//!
//! - Nothing older replaces something newer, so a duplicate notice is harmless.
//! - A notice is acknowledged only when losing it would do no harm. Whatever the broker loses, the
//!   feed requests from the producer's journal.
//! - A file gets its name only after its hash is checked and its bytes are flushed. Rows are
//!   committed together with their offset.
//! - A receipt follows the flush, and is committed together with its record.
//! - A mirror deletes only what it wrote, and only on evidence from a complete listing or a notice.
//! - One item that fails holds up no other. It is retried, and then parked with a reason.
//!
//! # Where to start
//!
//! | Module | What it does |
//! | --- | --- |
//! | `role` | [`Consumer`]: applies the config and answers commands |
//! | `subscriptions` | decides which subscriptions run, and reads their queues |
//! | `driver` | runs one feed: restarts, progress reports, status, `verify_every`, retirement |
//! | `feed` | the `Feed` trait, and what its kinds share, such as the contact with the producer |
//! | `files`, `tables` | the two kinds of feed |
//! | `notices` | where the notices of files come from, and how they are ordered |
//! | `plan` | decides what to do with one change of a file |
//! | `fetch` | reads content over HTTP or the broker, whole or as a delta |
//! | `sink` | writes files into a destination, safely |
//! | `verify` | compares a destination with its source, and repairs it |
//! | `state` | what is kept in SQLite |

mod driver;
mod feed;
mod fetch;
mod files;
#[cfg(test)]
mod fixture;
mod notices;
mod plan;
mod role;
mod sink;
mod state;
mod subscriptions;
mod tables;
mod verify;

pub use role::Consumer;
pub use sink::database::copy::{CopyReport, RefusedCopyRow, TableCopier};
pub use sink::database::target;
pub use sink::folder::version_store::{KeepReason, KeptVersion, KeptVersions};
