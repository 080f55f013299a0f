//! Where a feed of files puts them.
//!
//! Start at the [`FileSink`](file_sink::FileSink) trait. [`folder`] implements it for a local
//! folder. Another kind of destination is one more module here, with one more test in
//! `conformance`. A sink is given its root and its settings, and knows no feed.

#[cfg(test)]
mod conformance;
pub(crate) mod database;
pub(crate) mod file_sink;
pub(crate) mod folder;
