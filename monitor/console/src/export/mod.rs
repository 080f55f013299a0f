//! Writes tables as xlsx, docx and CSV files. Text stays text: no cell can become a formula.
//!
//! A table is written in batches of rows, and each batch returns the bytes that are ready. So an
//! export of any length needs the memory of only one batch.
//!
//! Start at [`TableExport`] in `writer`. It takes the types of `table`, and passes them to the
//! `encoder` of one `format`: `csv`, `xlsx` or `docx`. The last two share `package`. `log` turns
//! log lines into such a table.

mod csv;
mod docx;
mod encoder;
mod format;
mod log;
mod package;
mod table;
mod writer;
mod xlsx;

pub use format::ExportFormat;
pub use log::LogExport;
pub(crate) use log::LogRows;
pub(crate) use table::{ExportCell, ExportLayout, ExportRow};
pub(crate) use writer::TableExport;
