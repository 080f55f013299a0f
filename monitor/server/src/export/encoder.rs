//! x

use anyhow::Result;

use super::table::ExportRow;

/// One format's way to write a table.
pub(super) trait TableEncoder: Send {
    /// Returns the bytes that are ready.
    fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>>;

    fn finish(self: Box<Self>) -> Result<Vec<u8>>;

    /// What a file that breaks off ends with. A format that cannot be opened without its proper end needs nothing.
    fn abort(&mut self, _why: &str) -> Vec<u8> {
        Vec::new()
    }
}
