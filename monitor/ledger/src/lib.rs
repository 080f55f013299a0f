//! The ledger: what was announced, who saved it, what went wrong, and how the machines did.
//!
//! # Invariants
//!
//! - The ledger records what nodes have committed, and infers nothing. What is missing is shown as
//!   a gap.
//! - Each numbered message from a node's outbox is recorded once and in order. A message from
//!   another program has no number and may come twice, so recording a file or a letter twice
//!   changes nothing.
//! - A group of messages is committed in one transaction, together with the outbox offsets and the
//!   totals that follow from it.
//! - Records are read only through a [`LedgerView`], which takes an `AccessScope`.
//!
//! # Where to start
//!
//! [`LedgerWriter::record`] shows the steps of writing, and [`LedgerView`] lists every query.
//!
//! | Module | Does |
//! | --- | --- |
//! | `writer`, `ledger` | the handle that records, and the handle that the other crates share |
//! | `intake` | chooses the messages to record, and requests those that were missed |
//! | `transfers`, `letters`, `health`, `log`, `verifications` | turn messages into statements |
//! | `exceptions`, `failures`, `totals` | keep what several kinds of message add to |
//! | `read` | the queries, and what each organisation may see |
//! | `retention` | deletes old records |
//! | `store`, `db`, `migrations` | the database, which is SQLite or MySQL |
//! | `cause_fields` | the OpenAPI schemas of fields that hold a cause |

pub mod cause_fields;
mod columns;
mod db;
mod exceptions;
mod failures;
mod findings;
mod health;
mod intake;
mod ledger;
mod letters;
mod log;
mod migrations;
mod read;
mod retention;
mod store;
mod totals;
mod transfers;
mod verifications;
mod writer;
mod writes;

pub use findings::VerificationFindings;
pub use intake::awaited::LedgerProgress;
pub use ledger::{Ledger, check_ledger};
pub use letters::terms::LetterTerm;
pub use read::*;
pub use retention::RetentionPeriods;
pub use totals::TransferAmount;
pub use verifications::VerificationTask;
pub use writer::LedgerWriter;
