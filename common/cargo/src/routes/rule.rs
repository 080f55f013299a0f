//! One row of a route table: how its cells are checked, and which messages it matches.

use towpath_wire::{Address, Cause, cause};

use crate::facts::{RoutingFacts, family, normalize_flight};

/// The columns that a rule matches on, each with its weight. A rule weighs as much as its filled
/// columns together.
pub(super) const COLUMNS: [(&str, u32); 8] = [
    ("type", 0),
    ("sender", 1),
    ("origin", 2),
    ("carrier", 4),
    ("flight", 8),
    ("stop1", 16),
    ("stop2", 32),
    ("final", 64),
];
// Indexes into `COLUMNS`.
const TYPE: usize = 0;
const SENDER: usize = 1;
const CARRIER: usize = 3;
const FLIGHT: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct RouteRule {
    line: usize,
    /// The cells in the order of [`COLUMNS`]. An empty cell matches anything.
    cells: [String; 8],
    pub(super) to: Vec<Address>,
    /// Whether the rule applies even when the sender or a heavier rule has chosen recipients.
    pub(super) is_fixed: bool,
}

impl RouteRule {
    /// Checks a row. `cell` returns the row's text in the column of a given name.
    pub(super) fn read<'a>(line: usize, cell: impl Fn(&str) -> &'a str) -> Result<Self, Cause> {
        let mut cells = COLUMNS.map(|(name, _)| cell(name).trim_matches('*').to_owned());
        for (text, (name, _)) in cells.iter().zip(COLUMNS) {
            if !text.is_empty() {
                check_cell(name, text)?;
            }
        }
        cells[TYPE] = family(&cells[TYPE]).to_owned();
        if !cells[FLIGHT].is_empty() {
            cells[FLIGHT] = read_flight(&cells[CARRIER], &cells[FLIGHT])?;
        }
        let to = read_recipients(cell("to"))?;
        let is_fixed = read_fixed(cell("fixed"))?;

        if to.is_empty() {
            return Err(cause!(
                "routes-no-recipient",
                "`to` is empty; name who gets these messages"
            ));
        }
        let matches_content = cells[SENDER + 1..].iter().any(|cell| !cell.is_empty());
        if is_fixed && matches_content {
            return Err(cause!(
                "routes-fixed-with-content",
                "a fixed rule matches only on type and sender; empty its other cells"
            ));
        }
        if !is_fixed && !["", "FFM", "FWB", "FHL", "FSU"].contains(&cells[TYPE].as_str()) {
            return Err(cause!(
                "routes-type-needs-fixed",
                "only FFM, FWB, FHL and FSU are routed by content; mark a rule for {kind} as fixed",
                kind = cells[TYPE]
            ));
        }
        Ok(Self {
            line,
            cells,
            to,
            is_fixed,
        })
    }

    /// Whether the rule matches a message with these [`column_values`] from `sender`.
    pub(super) fn matches(&self, values: &[Option<String>; 8], sender: &[Address]) -> bool {
        self.cells
            .iter()
            .enumerate()
            .all(|(column, cell)| match column {
                SENDER => self.matches_sender(sender),
                _ => cell.is_empty() || Some(cell) == values[column].as_ref(),
            })
    }

    /// `sender` is an address with its aliases, and the rule may name any of them.
    pub(super) fn matches_sender(&self, sender: &[Address]) -> bool {
        let cell = &self.cells[SENDER];
        cell.is_empty() || sender.iter().any(|address| address.as_str() == cell)
    }

    pub(super) fn names_type(&self) -> bool {
        !self.cells[TYPE].is_empty()
    }

    /// The name, text and weight of each cell that is not empty.
    fn filled(&self) -> impl Iterator<Item = (&str, &String, u32)> {
        COLUMNS
            .into_iter()
            .zip(&self.cells)
            .filter(|(_, cell)| !cell.is_empty())
            .map(|((name, weight), cell)| (name, cell, weight))
    }

    pub(super) fn weight(&self) -> u32 {
        self.filled().map(|(.., weight)| weight).sum()
    }

    /// Explains to users why this rule added its recipients.
    pub(super) fn reason(&self) -> Cause {
        let cells = self
            .filled()
            .map(|(name, cell, _)| format!("{name} {cell}"));
        let cells = Vec::from_iter(cells).join(", ");
        let cells = if cells.is_empty() {
            cause!("route-anything", "anything")
        } else {
            cells.into()
        };
        let how = if self.is_fixed {
            cause!("route-fixed", "fixed")
        } else {
            cause!("route-weight", "weight {weight}", weight = self.weight())
        };
        cause!(
            "route-rule-matches",
            "line {line} ({how}) matches {cells}, and names {to}",
            line = self.line,
            how,
            cells,
            to = join_addresses(&self.to)
        )
    }
}

/// A message's facts in the order of [`COLUMNS`]. The sender is left out, since it is not a fact of
/// the message.
pub(super) fn column_values(facts: RoutingFacts) -> [Option<String>; 8] {
    let kind = facts.family().map(str::to_owned);
    let flight = facts.normalized_flight();
    let stop1 = facts.stops.first().cloned();
    let stop2 = facts.stops.get(1).cloned();
    [
        kind,
        None,
        facts.origin,
        facts.carrier,
        flight,
        stop1,
        stop2,
        facts.destination,
    ]
}

pub(super) fn join_addresses(addresses: &[Address]) -> String {
    Vec::from_iter(addresses.iter().map(Address::to_string)).join(" ")
}

/// Checks the form of a cell that is not empty, in the column `name`.
fn check_cell(name: &str, text: &str) -> Result<(), Cause> {
    let (fits, form) = match name {
        "type" => (
            fields!(text, "[A-Z]{3,4}") == Some([]),
            cause!("form-type", "a type's letters alone, such as FWB"),
        ),
        "sender" => return text.parse::<Address>().map(drop).map_err(Cause::from),
        "carrier" => (
            fields!(text, "[A-Z0-9]{2}") == Some([]),
            cause!("form-carrier", "a carrier's two characters, such as FM"),
        ),
        // A flight is checked together with its carrier, by `read_flight`.
        "flight" => return Ok(()),
        _ => (
            fields!(text, "[A-Z]{3}") == Some([]),
            cause!("form-airport", "an airport's three letters, such as PEK"),
        ),
    };
    if !fits {
        return Err(cause!(
            "routes-bad-cell",
            "{name} is {text}; write {form}",
            name,
            text = format!("{text:.40}"),
            form
        ));
    }
    Ok(())
}

/// Normalises a flight, which may be written with its carrier or as a bare number beside one.
fn read_flight(carrier: &str, flight: &str) -> Result<String, Cause> {
    normalize_flight(flight)
        .or_else(|| normalize_flight(&[carrier, flight].concat()))
        .filter(|whole| whole.starts_with(carrier))
        .ok_or_else(|| {
            cause!(
                "routes-bad-flight",
                "flight is {flight}; write it with the row's carrier, such as FM9374",
                flight = format!("{flight:.40}")
            )
        })
}

fn read_recipients(cell: &str) -> Result<Vec<Address>, Cause> {
    cell.split([' ', ',', ';', '\n', '\u{a0}', '\u{3000}', '、', '，', '；'])
        .filter(|word| !word.is_empty())
        .map(|word| word.parse::<Address>().map_err(Cause::from))
        .collect()
}

fn read_fixed(cell: &str) -> Result<bool, Cause> {
    match cell {
        "" | "NO" | "N" | "FALSE" | "0" | "否" => Ok(false),
        "YES" | "Y" | "TRUE" | "1" | "X" | "FIXED" | "是" => Ok(true),
        other => Err(cause!(
            "routes-bad-fixed",
            "fixed is {text}; write yes, or leave it empty",
            text = format!("{other:.40}")
        )),
    }
}
