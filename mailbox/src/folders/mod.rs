//! A mailbox's four folders on disk: OUT, IN, BAK and ERR.
//!
//! Start with `mail_folder`, which puts files into IN, BAK or ERR exactly once. It collects them in
//! a `staged_batch`, and records a `placement` for each. `guarded` keeps every folder closed while
//! its disk is not mounted. `error_note` and `parked` deal with the contents of ERR.

pub(crate) mod error_note;
pub(crate) mod guarded;
pub(crate) mod mail_folder;
pub(crate) mod parked;
pub(crate) mod placement;
pub(crate) mod staged_batch;
