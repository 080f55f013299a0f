//! A node's state: one SQLite file with a single writer, and the job table in it.
//!
//! This crate knows no role. Each role brings its own tables through [`Store::migrate`].
//!
//! # Invariants
//!
//! - A [`Batch`] takes effect whole or not at all, and is on disk when [`Store::commit`] returns.
//! - Batches apply in the order of the calls that commit them.
//! - A job stays in the table, also across restarts, until it is finished or parked.
//!
//! # Where to start
//!
//! | Module | Contents |
//! | --- | --- |
//! | `store`, `batch` | Opening the state, reading it, and committing changes |
//! | `writer`, `wakers` | The connection that writes, and the notifications after a commit |
//! | `job`, `job_table`, `scheduler` | Jobs, their table, and running the jobs that are due |
//! | `parked` | What an operator can do with a job that has been parked |
//! | `format`, `compact` | Refusing the state of a later release, and freeing disk space |

mod batch;
mod compact;
mod format;
mod job;
mod job_table;
mod parked;
mod scheduler;
mod store;
mod values;
mod wakers;
mod writer;

pub use batch::{Batch, StoreQuery};
pub use compact::compact;
pub use format::check_format;
pub use job::{Job, JobBacklog, NewJob};
pub use job_table::JobTable;
pub use parked::ParkedJob;
pub use scheduler::{JobLane, JobScheduler};
pub use store::Store;
pub use values::{datetime_from_millis, json_rows, now};
