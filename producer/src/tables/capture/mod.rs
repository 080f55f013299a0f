//! Change capture: reads the changed rows of a share's database into its journal, and runs
//! subscribers' row queries.
//!
//! # Invariants
//!
//! - A *round* reads all changes in one snapshot. So a child row never comes without its parent,
//!   and no transaction comes in part.
//! - Changes are acknowledged in the database only after their rows are in the journal.
//! - Where changes may have been missed, the journal says so, and subscribers compare their tables.
//!
//! # Where to start reading
//!
//! | Module | Job |
//! | --- | --- |
//! | `session` | [`CaptureSession`]: the open database, and the steps of a round |
//! | `changes` | the `ChangeSource` trait, with triggers, change table and cursor behind it |
//! | `batches`, `packer` | turn changed keys into batches of rows, and encode those |
//! | `journal`, `state` | where batches go, and what is stored with them to resume |
//! | `checkpoint` | the offset in the user's database, which reveals a restore |
//! | `catalogue`, `coverage` | detect what a change source cannot see, such as a TRUNCATE |
//! | `published_table`, `captured_table` | what of a table is shared, and how it is captured |
//! | `column_check` | keeps a change of columns from publishing a withheld one |
//! | `row_queries`, `checksums`, `bookmark` | respond to subscribers' queries |
//! | `install`, `trigger_logs`, `grants` | `towpath capture`: triggers, their tables, and rights |
//! | `trigger_sql` | each database's SQL for installing, checking and removing the triggers |
//! | `diagnostics` | warnings for `check` and `status` |
//! | `wakeup` | PostgreSQL's NOTIFY, to start a round early |

mod batches;
mod bookmark;
mod captured_table;
mod catalogue;
mod changes;
mod checkpoint;
mod checksums;
mod column_check;
mod coverage;
mod diagnostics;
mod grants;
mod install;
mod journal;
mod packer;
mod published_table;
mod row_queries;
mod session;
mod state;
mod trigger_logs;
mod trigger_sql;
mod wakeup;

pub(super) use checksums::{ChecksumQuery, read_checksums};
pub use diagnostics::find_key_problems;
pub use install::{InstallOptions, TriggerInstaller};
pub(super) use journal::BatchJournal;
pub(super) use packer::PackedSections;
pub(super) use row_queries::EncodedRows;
pub use session::CaptureSession;
pub(super) use wakeup::listen_for_changes;
