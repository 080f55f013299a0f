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
pub(crate) enum Cell {
    Text(String),
    Number(u64),
}

pub(crate) type Row = Vec<Cell>;

impl<T: AsRef<str>> From<T> for Cell {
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

impl Cell {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
        }
    }
}

/// What stands above and below the rows.
#[derive(Clone)]
pub(crate) struct Head {
    title: String,
    headings: Row,
    /// Each gets a row below all others.
    notes: Vec<String>,
}

impl Head {
    pub(crate) fn new(title: &str, headings: &[&str], voice: Voice) -> Self {
        Self {
            title: format!("{title} ({})", voice.zone.name()),
            headings: headings.iter().map(Cell::from).collect(),
            notes: Vec::new(),
        }
    }

    #[must_use]
    pub(crate) fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    fn note_rows(&self) -> Vec<Row> {
        let blanks = || std::iter::repeat_n(Cell::from(""), self.headings.len() - 1);
        self.notes
            .iter()
            .map(|note| [Cell::from(note)].into_iter().chain(blanks()).collect())
            .collect()
    }

    /// For each column, the largest `measure` of its heading and of its cells in these rows.
    fn widest(&self, rows: &[Row], measure: impl Fn(&str) -> usize) -> Vec<usize> {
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
fn width(text: &str) -> usize {
    let tenths = |c: char| match c {
        'A'..='Z' | 'm' | 'w' => 14,
        '\u{2e80}'.. => 20,
        _ => 10,
    };
    text.chars().map(tenths).sum::<usize>().div_ceil(10)
}

/// One format's way to write a table.
trait Encoder: Send {
    /// Returns the bytes that are ready.
    fn write(&mut self, rows: &[Row]) -> Result<Vec<u8>>;

    fn finish(self: Box<Self>) -> Result<Vec<u8>>;

    /// What a file that breaks off ends with. A format that cannot be opened without its proper end needs nothing.
    fn break_off(&mut self, _why: &str) -> Vec<u8> {
        Vec::new()
    }
}

pub(crate) struct Export {
    format: Format,
    head: Head,
    /// It is made with the first rows, which set the widths of the columns.
    encoder: Option<Box<dyn Encoder>>,
}

impl Export {
    pub(crate) fn new(format: Format, head: Head) -> Self {
        Self {
            format,
            head,
            encoder: None,
        }
    }

    fn take_encoder(&mut self, first_rows: &[Row]) -> Result<Box<dyn Encoder>> {
        Ok(match (self.encoder.take(), self.format) {
            (Some(encoder), _) => encoder,
            (None, Format::Xlsx) => {
                Box::new(xlsx::Xlsx::begin(&self.head, first_rows, xlsx::MAX_ROWS)?)
            }
            (None, Format::Docx) => Box::new(docx::Docx::begin(&self.head, first_rows)?),
            (None, Format::Csv) => Box::new(csv::Csv::begin(&self.head)?),
        })
    }

    /// Returns the bytes that are ready.
    pub(crate) fn write(&mut self, rows: &[Row]) -> Result<Vec<u8>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let encoder = self.take_encoder(rows)?;
        self.encoder.insert(encoder).write(rows)
    }

    pub(crate) fn finish(&mut self) -> Result<Vec<u8>> {
        let mut bytes = self.write(&self.head.note_rows())?;
        bytes.extend(self.take_encoder(&[])?.finish()?);
        Ok(bytes)
    }

    /// The last bytes of an export that has failed. With them, the file cannot be taken for a whole one.
    pub(crate) fn break_off(&mut self, why: &str) -> Vec<u8> {
        self.take_encoder(&[])
            .map(|mut encoder| encoder.break_off(why))
            .unwrap_or_default()
    }
}
