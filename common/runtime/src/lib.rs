//! How Towpath's tasks run, wait, fail and log. Nothing here knows a broker, a database or a role.
//!
//! Start with [`Scope`]: every task belongs to one, is started again when it fails, and is stopped
//! by being dropped. Then:
//!
//! - [`Periodic`] runs scheduled work, [`Backoff`] spaces retries, and [`time`] is the clock of both.
//! - [`Failure`] says what follows from an error.
//! - [`blocking`] runs calls to a disk, and notices those that hang.
//! - [`Reconciler`] starts and stops the shares, subscriptions and mailboxes that a config names.
//! - [`log`] writes the node's log, and [`UserProgram`] runs a user's hooks.
//! - [`supervisor`] restarts the whole process, and [`crash`] lets a test kill it.

mod backoff;
pub mod crash;
mod failure;
pub mod log;
mod mutex;
mod periodic;
mod program;
mod reconciler;
mod scope;
mod stalls;
pub mod supervisor;
pub mod time;

pub use backoff::{Backoff, jitter};
pub use failure::{Failure, NextAttempt};
pub use mutex::lock;
pub use periodic::Periodic;
pub use program::UserProgram;
pub use reconciler::Reconciler;
pub use scope::Scope;
pub use stalls::{all_stalls, blocking, stall_in_scope, waiting_for_input, watch_for_stalls};
