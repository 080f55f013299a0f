//! Route tables, and the choice of a letter's recipients.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use towpath_wire::{Address, Cause, cause};

use crate::{Facts, LARGEST, Message, Problem};

/// The columns that a rule matches on, each with its weight.
const COLUMNS: [(&str, u32); 8] = [
    ("type", 0),
    ("sender", 1),
    ("origin", 2),
    ("carrier", 4),
    ("flight", 8),
    ("stop1", 16),
    ("stop2", 32),
    ("final", 64),
];
const TYPE: usize = 0;
const SENDER: usize = 1;
const CARRIER: usize = 3;
const FLIGHT: usize = 4;

const MAX_RULES: usize = 100_000;
/// As many as a spreadsheet has. It may save them all, empty.
const MAX_COLUMNS: usize = 16_384;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Routes(Vec<RouteRule>);

#[derive(Debug, thiserror::Error)]
#[error("{}", Cause::joined(". ", .0.iter().take(20).map(|problem| Cause::shown(problem))))]
pub struct BadRows(pub Vec<Problem>);

#[derive(Debug, Clone, PartialEq)]
struct RouteRule {
    line: usize,
    /// By column. An empty one matches anything.
    cells: [String; 8],
    to: Vec<Address>,
    is_fixed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Choice {
    /// Those whom fixed rules name come last.
    pub to: Vec<Address>,
    /// Those whom fixed rules name.
    #[serde(skip)]
    pub fixed: Vec<Address>,
    pub by: By,
    /// Of the rules that won by content.
    pub weight: u32,
    pub reasons: Vec<Cause>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Sender,
    /// Only fixed rules matched.
    System,
    Content,
}

/// The one name of a type, whichever format it is in.
fn family(kind: &str) -> &str {
    match kind {
        "XFFM" | "XFWB" | "XFSU" => &kind[1..],
        "XFZB" => "FHL",
        "FSA" => "FSU",
        _ => kind,
    }
}

impl Facts {
    /// Its type, by the name that it has in Cargo-IMP.
    pub fn family(&self) -> Option<&str> {
        self.kind.as_deref().map(family)
    }

    pub fn plain_flight(&self) -> Option<String> {
        self.flight.as_deref().and_then(plain_flight)
    }
}

/// AF077 and AF77 are one flight, which is spelt AF77.
pub fn plain_flight(text: &str) -> Option<String> {
    fields!(text, "([A-Z][A-Z0-9]|[0-9][A-Z]) ?0*([0-9]{1,4}[A-Z]?)")
        .map(|parts: [_; 2]| parts.concat())
}

impl Routes {
    /// The text of a table's file. A byte order mark is honoured. A file that is not UTF-8 is taken for GBK, in which
    /// a Chinese spreadsheet saves `是`. All other cells that count are ASCII, so another code page spoils only notes.
    pub fn decode(bytes: &[u8]) -> String {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let in_gbk =
            || encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(bytes);
        is_malformed
            .then(in_gbk)
            .flatten()
            .unwrap_or(text)
            .into_owned()
    }

    pub fn rule_count(&self) -> usize {
        self.0.len()
    }

    /// Whether a fixed rule sends this sender's messages of some type, and no others, to someone.
    pub fn has_fixed_rule_by_type(&self, sender: &[Address]) -> bool {
        self.0.iter().any(
            |RouteRule {
                 cells, is_fixed, ..
             }| {
                let is_for_sender = cells[SENDER].is_empty()
                    || sender
                        .iter()
                        .any(|address| address.as_str() == cells[SENDER]);
                *is_fixed && !cells[TYPE].is_empty() && is_for_sender
            },
        )
    }

    /// Reads a table as a spreadsheet saves it. It names every row that is wrong.
    pub fn parse(text: &str) -> Result<Self, BadRows> {
        if text.len() > LARGEST {
            return Err(BadRows(vec![Problem::new(
                0,
                cause!(
                    "routes-too-large",
                    "a route table has at most 8 MiB; remove notes or rules"
                ),
            )]));
        }
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let headed = [b',', b';', b'\t', b'|'].into_iter().find_map(|separator| {
            let mut rows = rows(&text, separator);
            let header = rows.by_ref().take(50).find(|(_, cells)| {
                ["TYPE", "TO"]
                    .iter()
                    .all(|name| cells.iter().any(|cell| cell == name))
            })?;
            Some((header, rows, separator))
        });
        let lacking = || {
            let cause = match text.contains('\0') {
                true => {
                    cause!(
                        "routes-not-text",
                        "it has zero bytes, as a workbook has, or UTF-16 without a byte order mark; save it as CSV in UTF-8"
                    )
                }
                false => {
                    cause!(
                        "routes-without-header",
                        "there is no header with the columns `type` and `to`; write type,sender,origin,carrier,flight,stop1,stop2,final,to, and save it as CSV"
                    )
                }
            };
            BadRows(vec![Problem::new(1, cause)])
        };
        let ((line, header), mut rows, separator) = headed.ok_or_else(lacking)?;
        let header = Vec::from_iter(
            header
                .iter()
                .map(|name| name.to_lowercase().replace([' ', '_'], "")),
        );
        let (mut problems, mut places) = (Vec::new(), HashMap::new());
        for (place, name) in header
            .iter()
            .enumerate()
            .filter(|(_, name)| !name.is_empty())
        {
            if !COLUMNS.iter().any(|(known, _)| known == name)
                && !["to", "fixed", "note"].contains(&name.as_str())
            {
                let known = COLUMNS.map(|(name, _)| name).join(", ");
                problems.push(Problem::new(
                    line,
                    cause!(
                        "routes-unknown-column",
                        "there is no column {name}; the columns are {known}, to, fixed and note",
                        name = format!("{name:.40}"),
                        known
                    ),
                ));
            } else if *places.entry(name.as_str()).or_insert(place) != place {
                problems.push(Problem::new(
                    line,
                    cause!(
                        "routes-column-twice",
                        "the column {name} is there twice; remove one",
                        name
                    ),
                ));
            }
        }
        let rules = rows.by_ref().take(MAX_RULES).filter_map(|(line, cells)| {
            RouteRule::read(line, &header, &places, &cells, separator.into())
                .map_err(|cause| problems.push(Problem::new(line, cause)))
                .ok()
        });
        let rules = rules.collect();
        if let Some((line, _)) = rows.next() {
            let cause = cause!(
                "routes-too-many-rules",
                "a table has at most {limit} rules; leave cells empty to match more with fewer",
                limit = MAX_RULES
            );
            problems.insert(0, Problem::new(line, cause));
        }
        if problems.is_empty() {
            Ok(Self(rules))
        } else {
            Err(BadRows(problems))
        }
    }

    /// `sender` is an address with its aliases, and `named` are the recipients that it has named apart from the
    /// envelope. `None` if nobody would get it.
    pub fn choose(
        &self,
        message: &Message,
        sender: &[Address],
        named: &[Address],
    ) -> Option<Choice> {
        let facts = message.facts();
        let [stop1, stop2] = [0, 1].map(|number| facts.stops.get(number).cloned());
        let (kind, flight) = (facts.family().map(str::to_owned), facts.plain_flight());
        let values = [
            kind,
            None,
            facts.origin,
            facts.carrier,
            flight,
            stop1,
            stop2,
            facts.destination,
        ];
        let matches = |rule: &&RouteRule| {
            rule.cells
                .iter()
                .enumerate()
                .all(|(column, cell)| match column {
                    _ if cell.is_empty() => true,
                    SENDER => sender.iter().any(|address| address.as_str() == cell),
                    _ => Some(cell) == values[column].as_ref(),
                })
        };
        let (fixed, mut content): (Vec<_>, Vec<_>) = self
            .0
            .iter()
            .filter(matches)
            .partition(|rule| rule.is_fixed);

        let named = if named.is_empty() {
            message
                .envelope
                .as_ref()
                .map_or(&[][..], |envelope| &envelope.to)
        } else {
            named
        };
        let is_misspelt = message
            .envelope
            .as_ref()
            .is_some_and(|envelope| !envelope.misspelt.is_empty());
        let weight = content
            .iter()
            .map(|rule| rule.weight())
            .max()
            .filter(|_| named.is_empty() && !is_misspelt && message.format().is_some());
        content.retain(|rule| Some(rule.weight()) == weight);
        let (mut seen, rules) = (BTreeSet::new(), [&content[..], &fixed].concat());
        let fixed = Vec::from_iter(BTreeSet::from_iter(
            fixed.iter().flat_map(|rule| rule.to.clone()),
        ));
        let to = Vec::from_iter(
            named
                .iter()
                .chain(rules.iter().flat_map(|rule| &rule.to))
                .filter(|to| seen.insert(*to))
                .cloned(),
        );
        let by = match (named, weight) {
            ([_, ..], _) => By::Sender,
            (_, Some(_)) => By::Content,
            _ => By::System,
        };
        let own = (by == By::Sender).then(|| {
            cause!(
                "route-named-by-sender",
                "the sender names {to}",
                to = list(named)
            )
        });
        let reasons = own
            .into_iter()
            .chain(rules.iter().map(|rule| rule.reason()))
            .collect();
        (!to.is_empty()).then_some(Choice {
            to,
            fixed,
            by,
            weight: weight.unwrap_or(0),
            reasons,
        })
    }
}

fn list(addresses: &[Address]) -> String {
    Vec::from_iter(addresses.iter().map(Address::to_string)).join(" ")
}

/// Those that are not blank, each with its line, and its cells in upper case. One that is too wide has one too many.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let rows = reader.into_records().flatten().map(|row| {
        // A row's position is that of the empty lines before it.
        let (line, start) = row
            .position()
            .map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        let line = line
            + text.as_bytes()[start..]
                .iter()
                .take_while(|&&byte| byte == b'\n')
                .count();
        let cells = row.iter().take(MAX_COLUMNS + 1);
        (
            line,
            Vec::from_iter(cells.map(|cell| cell.trim().trim_matches('"').to_uppercase())),
        )
    });
    rows.filter(|(_, cells)| cells.len() > MAX_COLUMNS || cells.iter().any(|cell| !cell.is_empty()))
}

impl RouteRule {
    /// `places` says where in the header each known column is.
    fn read(
        line: usize,
        header: &[String],
        places: &HashMap<&str, usize>,
        row: &[String],
        separator: char,
    ) -> Result<Self, Cause> {
        if row.len().max(header.len()) > MAX_COLUMNS {
            return Err(cause!(
                "routes-too-many-columns",
                "the table has more than {limit} columns; remove the empty ones",
                limit = MAX_COLUMNS
            ));
        }
        let before_to = places.get("to").map_or(2, |&place| place.max(2));
        if row
            .iter()
            .flat_map(|cell| cell.lines().skip(1))
            .any(|line| line.matches(separator).count() >= before_to)
        {
            return Err(cause!(
                "routes-open-quote",
                "a quotation mark is not closed, so later rows are part of a cell; close it"
            ));
        }
        if let Some((_, stray)) = row.iter().enumerate().find(|(place, cell)| {
            !cell.is_empty() && header.get(*place).is_none_or(String::is_empty)
        }) {
            return Err(cause!(
                "routes-stray-cell",
                "{stray} stands under no heading; put spaces between the addresses in `to`",
                stray = format!("{stray:.40}")
            ));
        }
        let cell = |name: &str| {
            places
                .get(name)
                .and_then(|&place| row.get(place))
                .map_or("", String::as_str)
        };
        let mut cells = COLUMNS.map(|(name, _)| cell(name).trim_matches('*').to_owned());
        for (text, (name, _)) in cells
            .iter()
            .zip(COLUMNS)
            .filter(|(text, _)| !text.is_empty())
        {
            let (fits, form) = match name {
                "type" => (
                    fields!(text, "[A-Z]{3,4}") == Some([]),
                    cause!("form-type", "a type's letters alone, such as FWB"),
                ),
                "sender" => (
                    text.parse::<Address>().map(|_| true).map_err(Cause::from)?,
                    Cause::default(),
                ),
                "carrier" => (
                    fields!(text, "[A-Z0-9]{2}") == Some([]),
                    cause!("form-carrier", "a carrier's two characters, such as FM"),
                ),
                "flight" => continue,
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
        }
        cells[TYPE] = family(&cells[TYPE]).to_owned();
        if !cells[FLIGHT].is_empty() {
            let whole = plain_flight(&cells[FLIGHT])
                .or_else(|| plain_flight(&cells[CARRIER..=FLIGHT].concat()));
            let whole = whole.filter(|whole| whole.starts_with(&cells[CARRIER]));
            cells[FLIGHT] = whole.ok_or_else(|| {
                cause!(
                    "routes-bad-flight",
                    "flight is {flight}; write it with the row's carrier, such as FM9374",
                    flight = format!("{:.40}", cells[FLIGHT])
                )
            })?;
        }
        let to = cell("to")
            .split([' ', ',', ';', '\n', '\u{a0}', '\u{3000}', '、', '，', '；'])
            .filter(|word| !word.is_empty());
        let to = to
            .map(str::parse)
            .collect::<Result<Vec<Address>, _>>()
            .map_err(Cause::from)?;
        let is_fixed = match cell("fixed") {
            "" | "NO" | "N" | "FALSE" | "0" | "否" => false,
            "YES" | "Y" | "TRUE" | "1" | "X" | "FIXED" | "是" => true,
            other => {
                return Err(cause!(
                    "routes-bad-fixed",
                    "fixed is {text}; write yes, or leave it empty",
                    text = format!("{other:.40}")
                ));
            }
        };
        match () {
            () if to.is_empty() => Err(cause!(
                "routes-no-recipient",
                "`to` is empty; name who gets these messages"
            )),
            () if is_fixed && !cells[2..].concat().is_empty() => Err(cause!(
                "routes-fixed-with-content",
                "a fixed rule matches only on type and sender; empty its other cells"
            )),
            () if !is_fixed
                && !["", "FFM", "FWB", "FHL", "FSU"].contains(&cells[TYPE].as_str()) =>
            {
                Err(cause!(
                    "routes-type-needs-fixed",
                    "only FFM, FWB, FHL and FSU are routed by content; mark a rule for {kind} as fixed",
                    kind = cells[TYPE]
                ))
            }
            () => Ok(Self {
                line,
                cells,
                to,
                is_fixed,
            }),
        }
    }

    fn filled(&self) -> impl Iterator<Item = (&str, &String, u32)> {
        COLUMNS
            .into_iter()
            .zip(&self.cells)
            .filter(|(_, cell)| !cell.is_empty())
            .map(|((name, weight), cell)| (name, cell, weight))
    }

    fn weight(&self) -> u32 {
        self.filled().map(|(.., weight)| weight).sum()
    }

    fn reason(&self) -> Cause {
        let cells = Vec::from_iter(
            self.filled()
                .map(|(name, cell, _)| format!("{name} {cell}")),
        )
        .join(", ");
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
            to = list(&self.to)
        )
    }
}
