//! Tables as xlsx, docx and CSV. Text stays text: no cell can become a formula.

use std::{io::Cursor, str::FromStr};

use anyhow::Result;
use docx_rs::{Docx, PageMargin, PageOrientationType, Paragraph, Run, Table, TableCell, TableRow, WidthType};
use towpath_wire::log::LogLine;
use towpath_words::Voice;

/// Of one export.
pub(crate) const MOST_ROWS: usize = 10_000;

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

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        // XML has no way to write most control characters.
        let is_unwritable = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
        Self::Text(
            text.as_ref().chars().take(16_000).map(|c| if is_unwritable(c) { ' ' } else { c }).collect(),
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

pub(crate) struct Sheet {
    title: String,
    /// The first holds the headings.
    rows: Vec<Vec<Cell>>,
}

/// For `towpath logs --export`.
pub fn export_log(lines: &[LogLine], format: Format, voice: Voice) -> Result<Vec<u8>> {
    Sheet::of_log(lines, voice).write(format)
}

impl Sheet {
    /// If there are more rows than the limit, the last one says so.
    pub(crate) fn new(
        title: &str,
        headings: &[&str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
        voice: Voice,
    ) -> Self {
        let mut rows = Vec::from_iter(
            [headings.iter().map(Cell::from).collect()].into_iter().chain(rows).take(MOST_ROWS + 2),
        );
        if let Some(last) = rows.get_mut(MOST_ROWS + 1) {
            last.fill("".into());
            last[0] = voice
                .count("Only the newest {n} rows are here; narrow the search for the rest.", MOST_ROWS)
                .into();
        }
        Self { title: format!("{title} ({})", voice.zone.name()), rows }
    }

    pub(crate) fn of_log(lines: &[LogLine], voice: Voice) -> Self {
        let headings = [
            voice.say("Time"),
            voice.say("Node"),
            voice.say("Level"),
            voice.say("Component"),
            voice.say("Message"),
        ];
        let rows = lines.iter().map(|line| {
            [&voice.time(line.at), line.node.as_str(), line.level.as_str(), &line.component, &line.text]
                .map(Cell::from)
                .into()
        });
        Self::new(voice.say("Logs"), &headings, rows, voice)
    }

    pub(crate) fn write(&self, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Xlsx => self.xlsx(),
            Format::Docx => self.docx(),
            Format::Csv => self.csv(),
        }
    }

    /// In characters, by what each column holds.
    fn widths(&self) -> Vec<usize> {
        let width = |column: usize| {
            self.rows.iter().map(|row| row[column].text().len()).max().unwrap_or(0).clamp(6, 60) + 2
        };
        (0..self.rows[0].len()).map(width).collect()
    }

    fn xlsx(&self) -> Result<Vec<u8>> {
        let mut book = rust_xlsxwriter::Workbook::new();
        let plain =
            rust_xlsxwriter::Format::new().set_text_wrap().set_align(rust_xlsxwriter::FormatAlign::Top);
        let (sheet, bold) = (book.add_worksheet(), plain.clone().set_bold());
        for (row, cells) in (0..).zip(&self.rows) {
            for (column, cell) in (0..).zip(cells) {
                match cell {
                    Cell::Text(text) => sheet.write_string_with_format(
                        row,
                        column,
                        text,
                        if row == 0 { &bold } else { &plain },
                    ),
                    Cell::Number(number) => {
                        sheet.write_number_with_format(row, column, *number as f64, &plain)
                    }
                }?;
            }
        }
        for (column, width) in (0..).zip(self.widths()) {
            sheet.set_column_width(column, width as f64)?;
        }
        sheet.set_freeze_panes(1, 0)?.set_repeat_rows(0, 0)?.set_landscape().set_print_fit_to_pages(1, 0);
        sheet.set_header(format!("&L{}&R&P / &N", self.title));
        Ok(book.save_to_buffer()?)
    }

    fn docx(&self) -> Result<Vec<u8>> {
        // A4 on its side, in twentieths of a point.
        let (long, short, margin) = (16_838, 11_906, 720);
        let (widths, room) = (self.widths(), (long - 2 * margin) as usize);
        let widths = Vec::from_iter(widths.iter().map(|width| room * width / widths.iter().sum::<usize>()));
        let rows = self.rows.iter().enumerate().map(|(number, cells)| {
            let cells = cells.iter().zip(&widths).map(|(cell, &width)| {
                let run = Run::new().add_text(cell.text().replace('\n', " ")).size(16);
                let paragraph = Paragraph::new().add_run(if number == 0 { run.bold() } else { run });
                TableCell::new().add_paragraph(paragraph).width(width, WidthType::Dxa)
            });
            TableRow::new(cells.collect()).cant_split()
        });
        let document = Docx::new()
            .page_size(long as u32, short)
            .page_orient(PageOrientationType::Landscape)
            .page_margin(PageMargin::new().top(margin).bottom(margin).left(margin).right(margin))
            .add_paragraph(Paragraph::new().add_run(Run::new().add_text(&self.title).bold().size(28)))
            .add_table(Table::new(rows.collect()).set_grid(widths.clone()).width(room, WidthType::Dxa));
        let mut file = Cursor::new(Vec::new());
        document.build().pack(&mut file)?;
        Ok(file.into_inner())
    }

    fn csv(&self) -> Result<Vec<u8>> {
        // Without the mark, Excel reads UTF-8 as something else.
        let mut writer = csv::Writer::from_writer(Vec::from("\u{feff}"));
        for cells in &self.rows {
            writer.write_record(cells.iter().map(|cell| match cell.text() {
                text if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
                text => text,
            }))?;
        }
        Ok(writer.into_inner()?)
    }
}
