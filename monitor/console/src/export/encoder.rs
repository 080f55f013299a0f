//! What each file format implements.

use anyhow::Result;

use super::table::ExportRow;

/// Writes a table in one format, from front to back.
pub(super) trait TableEncoder: Send {
    /// Adds rows, and returns the bytes that are ready.
    fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>>;

    /// Returns the rest of the file.
    fn finish(self: Box<Self>) -> Result<Vec<u8>>;

    /// Returns the last bytes of a file that cannot be completed. A format that cannot be opened
    /// without its proper end needs none.
    fn abort(&mut self, _why: &str) -> Vec<u8> {
        Vec::new()
    }
}
