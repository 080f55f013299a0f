//! The parts of an exported table, whatever its format: cells, rows, headings and notes.

use towpath_words::Locale;

pub(crate) type ExportRow = Vec<ExportCell>;

/// One cell. Make a text with `From`, which removes what the formats cannot hold.
#[derive(Clone)]
pub(crate) enum ExportCell {
    Text(String),
    Number(u64),
}

impl<T: AsRef<str>> From<T> for ExportCell {
    fn from(text: T) -> Self {
        // XML cannot hold most control characters. A cell of Excel has at most 32,767 UTF-16 units,
        // and a character may take two.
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
    pub(super) fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
        }
    }
}

/// What stands above and below the rows.
#[derive(Clone)]
pub(crate) struct ExportLayout {
    pub(super) title: String,
    pub(super) headings: ExportRow,
    /// Warnings, each of which gets a row below all others.
    pub(super) notes: Vec<String>,
}

impl ExportLayout {
    /// Makes a layout whose title names the time zone of the table's times.
    pub(crate) fn new(title: &str, headings: &[&str], locale: Locale) -> Self {
        Self {
            title: format!("{title} ({})", locale.zone.name()),
            headings: headings.iter().map(ExportCell::from).collect(),
            notes: Vec::new(),
        }
    }

    #[must_use]
    pub(crate) fn with_notes(self, notes: Vec<String>) -> Self {
        Self { notes, ..self }
    }

    pub(super) fn note_rows(&self) -> Vec<ExportRow> {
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

    /// Returns for each column the largest `measure` of its heading and of its cells in these rows.
    pub(super) fn widest(&self, rows: &[ExportRow], measure: impl Fn(&str) -> usize) -> Vec<usize> {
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

/// Estimates the width of a text, in widths of a digit. A Chinese character takes two, and a
/// capital or another wide letter somewhat more than one.
pub(super) fn display_width(text: &str) -> usize {
    let tenths = |c: char| match c {
        'A'..='Z' | 'm' | 'w' => 14,
        '\u{2e80}'.. => 20,
        _ => 10,
    };
    text.chars().map(tenths).sum::<usize>().div_ceil(10)
}
