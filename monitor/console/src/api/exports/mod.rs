//! The API's lists as xlsx, docx or CSV files.
//!
//! Each export takes the query of its list, and has all entries that match, whatever `limit` is. It
//! calls the list's own handler page by page, so it shows the caller no more than the list does.

pub(super) mod alerts;
mod common;
pub(super) mod exceptions;
pub(super) mod letters;
pub(super) mod logs;
pub(super) mod totals;
pub(super) mod transfers;
