//! Writes CSV that Excel reads as UTF-8, and in which it finds no formula.

use anyhow::Result;

use super::encoder::TableEncoder;
use super::table::{ExportCell, ExportLayout, ExportRow};

/// Without this at the start, Excel reads the file in the system's legacy encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) struct CsvEncoder {
    columns: usize,
    /// The bytes that have not been returned yet: at first the byte order mark and the headings.
    ready: Vec<u8>,
}

impl CsvEncoder {
    pub(super) fn begin(layout: &ExportLayout) -> Result<Self> {
        let mut csv = Self {
            columns: layout.headings.len(),
            ready: BYTE_ORDER_MARK.into(),
        };
        csv.ready = csv.write(std::slice::from_ref(&layout.headings))?;
        Ok(csv)
    }
}

/// Returns the cell's text, with an apostrophe in front if a spreadsheet would take it for a
/// formula.
fn without_formula(cell: &ExportCell) -> String {
    let text = cell.text();
    if text.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{text}")
    } else {
        text
    }
}

impl TableEncoder for CsvEncoder {
    fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(std::mem::take(&mut self.ready));
        for row in rows {
            writer.write_record(row.iter().map(without_formula))?;
        }
        Ok(writer.into_inner()?)
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(self.ready)
    }

    fn abort(&mut self, reason: &str) -> Vec<u8> {
        let mut row = vec![ExportCell::from(reason)];
        row.resize(self.columns, ExportCell::from(""));
        self.write(&[row]).unwrap_or_default()
    }
}
