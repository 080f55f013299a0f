//! Where a feed puts its files or rows. A sink is given its settings, and knows no feed.
//!
//! | Data | Trait | Implemented by | Tests that every sink must pass |
//! | --- | --- | --- | --- |
//! | files | [`FileSink`](file_sink::FileSink) | [`folder`] | `conformance` |
//! | rows | [`RowSink`](row_sink::RowSink) | [`database`] | `row_sink::conformance` |
//!
//! Another kind of destination is one more module here, with one more test in that suite.

#[cfg(test)]
mod conformance;
pub(crate) mod database;
pub(crate) mod file_sink;
pub(crate) mod folder;
pub(crate) mod row_sink;
