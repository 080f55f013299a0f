//! Tables as xlsx, docx and CSV. Text stays text: no cell can become a formula.
//!
//! A table is written in batches of rows, and each batch gives the bytes that are ready. So an export of any length
//! needs the memory of one batch.

mod csv;
mod docx;
mod log;
mod package;
mod xlsx;

use std::str::FromStr;

use anyhow::Result;
use towpath_words::Voice;

pub use log::LogExport;
pub(crate) use log::LogRows;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Xlsx,
    Docx,
    Csv,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(extension: &str) -> Result<Self, Self::Err> {
        match extension.to_lowercase().as_str() {
            "xlsx" => Ok(Self::Xlsx),
            "docx" => Ok(Self::Docx),
            "csv" => Ok(Self::Csv),
            _ => Err("an export's name ends in .xlsx, .docx or .csv"),
        }
    }
}

impl Format {
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            Self::Docx => "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }
}

#[derive(Clone)]
pub(crate) enum ExportCell {
    Text(String),
    Number(u64),
}

pub(crate) type ExportRow = Vec<ExportCell>;

impl<T: AsRef<str>> From<T> for ExportCell {
    fn from(text: T) -> Self {
        // XML has no way to write most control characters, and a cell of Excel has at most 32,767 UTF-16 units.
        let is_unwritable =
            |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
        Self::Text(
            text.as_ref()
                .chars()
                .take(16_000)
                .map(|c| if is_unwritable(c) { ' ' } else { c })
                .collect(),
        )
    }
}

impl ExportCell {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
        }
    }
}

/// What stands above and below the rows.
#[derive(Clone)]
pub(crate) struct ExportLayout {
    title: String,
    headings: ExportRow,
    /// Each gets a row below all others.
    notes: Vec<String>,
}

impl ExportLayout {
    pub(crate) fn new(title: &str, headings: &[&str], voice: Voice) -> Self {
        Self {
            title: format!("{title} ({})", voice.zone.name()),
            headings: headings.iter().map(ExportCell::from).collect(),
            notes: Vec::new(),
        }
    }

    #[must_use]
    pub(crate) fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    fn note_rows(&self) -> Vec<ExportRow> {
        let blanks = || std::iter::repeat_n(ExportCell::from(""), self.headings.len() - 1);
        self.notes
            .iter()
            .map(|note| {
                [ExportCell::from(note)]
                    .into_iter()
                    .chain(blanks())
                    .collect()
            })
            .collect()
    }

    /// For each column, the largest `measure` of its heading and of its cells in these rows.
    fn widest(&self, rows: &[ExportRow], measure: impl Fn(&str) -> usize) -> Vec<usize> {
        let widest = |column: usize| {
            let cells = rows
                .iter()
                .chain([&self.headings])
                .filter_map(|row| row.get(column));
            cells.map(|cell| measure(&cell.text())).max().unwrap_or(0)
        };
        (0..self.headings.len()).map(widest).collect()
    }
}

/// In widths of a digit. Chinese characters and the widest capitals take about two.
fn display_width(text: &str) -> usize {
    let tenths = |c: char| match c {
        'A'..='Z' | 'm' | 'w' => 14,
        '\u{2e80}'.. => 20,
        _ => 10,
    };
    text.chars().map(tenths).sum::<usize>().div_ceil(10)
}

/// One format's way to write a table.
trait TableEncoder: Send {
    /// Returns the bytes that are ready.
    fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>>;

    fn finish(self: Box<Self>) -> Result<Vec<u8>>;

    /// What a file that breaks off ends with. A format that cannot be opened without its proper end needs nothing.
    fn abort(&mut self, _why: &str) -> Vec<u8> {
        Vec::new()
    }
}

pub(crate) struct TableExport {
    format: Format,
    layout: ExportLayout,
    /// It is made with the first rows, which set the widths of the columns.
    encoder: Option<Box<dyn TableEncoder>>,
}

impl TableExport {
    pub(crate) fn new(format: Format, layout: ExportLayout) -> Self {
        Self {
            format,
            layout,
            encoder: None,
        }
    }

    fn take_encoder(&mut self, first_rows: &[ExportRow]) -> Result<Box<dyn TableEncoder>> {
        Ok(match (self.encoder.take(), self.format) {
            (Some(encoder), _) => encoder,
            (None, Format::Xlsx) => Box::new(xlsx::XlsxEncoder::begin(
                &self.layout,
                first_rows,
                xlsx::MAX_ROWS,
            )?),
            (None, Format::Docx) => Box::new(docx::DocxEncoder::begin(&self.layout, first_rows)?),
            (None, Format::Csv) => Box::new(csv::CsvEncoder::begin(&self.layout)?),
        })
    }

    /// Returns the bytes that are ready.
    pub(crate) fn write(&mut self, rows: &[ExportRow]) -> Result<Vec<u8>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let encoder = self.take_encoder(rows)?;
        self.encoder.insert(encoder).write(rows)
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<u8>> {
        let mut bytes = self.write(&self.layout.note_rows())?;
        bytes.extend(self.take_encoder(&[])?.finish()?);
        Ok(bytes)
    }

    /// The last bytes of an export that has failed. With them, the file cannot be taken for a whole one.
    pub(crate) fn abort(&mut self, reason: &str) -> Vec<u8> {
        self.take_encoder(&[])
            .map(|mut encoder| encoder.abort(reason))
            .unwrap_or_default()
    }
}
