//! Writes one table in the format that was chosen.

use anyhow::Result;

use super::csv::CsvEncoder;
use super::docx::DocxEncoder;
use super::encoder::TableEncoder;
use super::format::ExportFormat;
use super::table::{ExportLayout, ExportRow};
use super::xlsx::{self, XlsxEncoder};

/// A file that is being written. Each call returns the next bytes of the file.
pub(crate) struct TableExport {
    format: ExportFormat,
    layout: ExportLayout,
    /// The encoder is made when the first rows come, because those set the widths of the columns.
    encoder: Option<Box<dyn TableEncoder>>,
}

impl TableExport {
    pub(crate) fn new(format: ExportFormat, layout: ExportLayout) -> Self {
        Self {
            format,
            layout,
            encoder: None,
        }
    }

    fn take_encoder(&mut self, first_rows: &[ExportRow]) -> Result<Box<dyn TableEncoder>> {
        Ok(match (self.encoder.take(), self.format) {
            (Some(encoder), _) => encoder,
            (None, ExportFormat::Xlsx) => Box::new(XlsxEncoder::begin(
                &self.layout,
                first_rows,
                xlsx::MAX_ROWS,
            )?),
            (None, ExportFormat::Docx) => Box::new(DocxEncoder::begin(&self.layout, first_rows)?),
            (None, ExportFormat::Csv) => Box::new(CsvEncoder::begin(&self.layout)?),
        })
    }

    /// Adds rows, and returns the bytes that are ready.
    pub(crate) fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let encoder = self.take_encoder(rows)?;
        self.encoder.insert(encoder).write(rows)
    }

    /// Adds the notes, and returns the rest of the file.
    pub(crate) fn finish(&mut self) -> Result<Vec<u8>> {
        let mut bytes = self.write(&self.layout.note_rows())?;
        bytes.extend(self.take_encoder(&[])?.finish()?);
        Ok(bytes)
    }

    /// Returns the last bytes of an export that has failed. With them, the file cannot be taken for
    /// a complete one.
    pub(crate) fn abort(&mut self, reason: &str) -> Vec<u8> {
        self.take_encoder(&[])
            .map(|mut encoder| encoder.abort(reason))
            .unwrap_or_default()
    }
}
