//! Reads a route table from CSV, in the many forms in which spreadsheets save it.

use std::collections::HashMap;

use towpath_wire::{Cause, cause};

use super::rule::{COLUMNS, RouteRule};
use crate::limits::MAX_CARGO_BYTES;
use crate::problem::CargoProblem;

const MAX_RULES: usize = 100_000;
/// As many columns as a spreadsheet has, since it may save them all, even if they are empty.
const MAX_COLUMNS: usize = 16_384;

/// Returns the rules of a table, or all its problems.
pub(super) fn rules(text: &str) -> Result<Vec<RouteRule>, Vec<CargoProblem>> {
    if text.len() > MAX_CARGO_BYTES {
        return Err(vec![CargoProblem::of_file(cause!(
            "routes-too-large",
            "a route table has at most 8 MiB; remove notes or rules"
        ))]);
    }
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    // The right separator is the one with which a header is found. A title may stand above that.
    for separator in [b',', b';', b'\t', b'|'] {
        let mut rows = rows(&text, separator);
        let header = rows.by_ref().take(50).find(|(_, cells)| is_header(cells));
        if let Some((line, cells)) = header {
            let mut problems = Vec::new();
            let header = RouteHeader::read(line, &cells, separator.into(), &mut problems);
            let rules = read_rules(&header, rows, &mut problems);
            return if problems.is_empty() {
                Ok(rules)
            } else {
                Err(problems)
            };
        }
    }
    Err(vec![CargoProblem::new(1, missing_header(&text))])
}

fn is_header(cells: &[String]) -> bool {
    ["TYPE", "TO"]
        .iter()
        .all(|name| cells.iter().any(|cell| cell == name))
}

fn missing_header(text: &str) -> Cause {
    if text.contains('\0') {
        cause!(
            "routes-not-text",
            "it has zero bytes, as a workbook has, or UTF-16 without a byte order mark; save it as CSV in UTF-8"
        )
    } else {
        cause!(
            "routes-without-header",
            "there is no header with the columns `type` and `to`; write type,sender,origin,carrier,flight,stop1,stop2,final,to, and save it as CSV"
        )
    }
}

fn read_rules(
    header: &RouteHeader,
    mut rows: impl Iterator<Item = (usize, Vec<String>)>,
    problems: &mut Vec<CargoProblem>,
) -> Vec<RouteRule> {
    let mut rules = Vec::new();
    for (line, row) in rows.by_ref().take(MAX_RULES) {
        let rule = header
            .check_shape(&row)
            .and_then(|()| RouteRule::read(line, |name| header.cell(&row, name)));
        match rule {
            Ok(rule) => rules.push(rule),
            Err(cause) => problems.push(CargoProblem::new(line, cause)),
        }
    }
    if let Some((line, _)) = rows.next() {
        let cause = cause!(
            "routes-too-many-rules",
            "a table has at most {limit} rules; leave cells empty to match more with fewer",
            limit = MAX_RULES
        );
        problems.insert(0, CargoProblem::new(line, cause));
    }
    rules
}

/// The header row, which says where each column is.
struct RouteHeader {
    /// The headings in lower case, without spaces and underscores.
    names: Vec<String>,
    /// The index of each known column.
    indexes: HashMap<String, usize>,
    separator: char,
}

impl RouteHeader {
    /// Reads the headings, and adds unknown and repeated ones to `problems`.
    fn read(
        line: usize,
        cells: &[String],
        separator: char,
        problems: &mut Vec<CargoProblem>,
    ) -> Self {
        let names = Vec::from_iter(
            cells
                .iter()
                .map(|name| name.to_lowercase().replace([' ', '_'], "")),
        );
        let mut indexes = HashMap::new();
        for (index, name) in names.iter().enumerate() {
            if name.is_empty() {
                continue;
            }
            let is_known = COLUMNS.iter().any(|(known, _)| known == name)
                || ["to", "fixed", "note"].contains(&name.as_str());
            if !is_known {
                let known = COLUMNS.map(|(name, _)| name).join(", ");
                problems.push(CargoProblem::new(
                    line,
                    cause!(
                        "routes-unknown-column",
                        "there is no column {name}; the columns are {known}, to, fixed and note",
                        name = format!("{name:.40}"),
                        known
                    ),
                ));
            } else if indexes.contains_key(name) {
                problems.push(CargoProblem::new(
                    line,
                    cause!(
                        "routes-column-twice",
                        "the column {name} is there twice; remove one",
                        name
                    ),
                ));
            } else {
                indexes.insert(name.clone(), index);
            }
        }
        Self {
            names,
            indexes,
            separator,
        }
    }

    /// A row's cell in the column `name`. It is empty if the table has no such column.
    fn cell<'a>(&self, row: &'a [String], name: &str) -> &'a str {
        let cell = self.indexes.get(name).and_then(|&index| row.get(index));
        cell.map_or("", String::as_str)
    }

    /// Refuses a row whose cells do not line up with the headings.
    fn check_shape(&self, row: &[String]) -> Result<(), Cause> {
        if row.len().max(self.names.len()) > MAX_COLUMNS {
            return Err(cause!(
                "routes-too-many-columns",
                "the table has more than {limit} columns; remove the empty ones",
                limit = MAX_COLUMNS
            ));
        }
        // A cell may have several lines. One with enough separators to reach `to` is really a row.
        let cells_before_to = self.indexes.get("to").map_or(2, |&index| index.max(2));
        let mut further_lines = row.iter().flat_map(|cell| cell.lines().skip(1));
        if further_lines.any(|line| line.matches(self.separator).count() >= cells_before_to) {
            return Err(cause!(
                "routes-open-quote",
                "a quotation mark is not closed, so later rows are part of a cell; close it"
            ));
        }
        let stray = row.iter().enumerate().find(|(index, cell)| {
            !cell.is_empty() && self.names.get(*index).is_none_or(String::is_empty)
        });
        if let Some((_, stray)) = stray {
            return Err(cause!(
                "routes-stray-cell",
                "{stray} stands under no heading; put spaces between the addresses in `to`",
                stray = format!("{stray:.40}")
            ));
        }
        Ok(())
    }
}

/// Returns the rows that are not blank, each with its line number and its cells in upper case. A
/// row that is too wide keeps one cell over the limit, so that it can be refused.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let rows = reader.into_records().flatten().map(|row| {
        // The reader gives a row the position of the empty lines before it.
        let (line, start) = row
            .position()
            .map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        let empty_lines = text.as_bytes()[start..]
            .iter()
            .take_while(|&&byte| byte == b'\n')
            .count();
        let cells = row
            .iter()
            .take(MAX_COLUMNS + 1)
            .map(|cell| cell.trim().trim_matches('"').to_uppercase());
        (line + empty_lines, Vec::from_iter(cells))
    });
    rows.filter(|(_, cells)| cells.len() > MAX_COLUMNS || cells.iter().any(|cell| !cell.is_empty()))
}
