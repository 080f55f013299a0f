//! Air-cargo messages: reading them, converting them, and choosing their recipients. This crate does no IO.
//!
//! Cargo-IMP and Cargo-XML are both read into one model, and written from it.

/// The groups of a pattern that matches the whole text. One that took no part is empty.
macro_rules! fields {
    ($text:expr, $($pattern:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
            regex_lite::Regex::new(&["^(?:", $($pattern),+, ")$"].concat()).expect("the pattern is valid")
        });
        $crate::groups(&PATTERN, $text)
    }};
}

mod convert;
mod date;
mod diff;
mod encoding;
mod envelope;
mod facts;
mod imp;
mod model;
mod routes;
mod split;
mod xml;

use std::fmt;

use serde::Serialize;

pub use convert::{Converted, Format, convert_file};
pub use encoding::{Decoded, decode};
pub use envelope::Envelope;
pub use facts::Facts;
pub use routes::{BadRows, By, Choice, Routes, plain_flight};
pub use split::split;

use model::CargoDocument;
use towpath_wire::{Cause, cause};

/// No cargo message or route table is larger. Any other file that is can only travel as it is.
pub const LARGEST: usize = 8 << 20;
fn too_large() -> Cause {
    cause!(
        "too-large-to-read",
        "it is over 8 MiB, so it is not looked into"
    )
}

const MAX_WARNINGS: usize = 100;

fn groups<'a, const N: usize>(pattern: &regex_lite::Regex, text: &'a str) -> Option<[&'a str; N]> {
    let found = pattern.captures(text)?;
    Some(std::array::from_fn(|group| {
        found.get(group + 1).map_or("", |part| part.as_str())
    }))
}

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Serialize, thiserror::Error)]
pub struct Problem {
    /// From 1. It is 0 for the file as a whole.
    pub line: usize,
    pub cause: Cause,
}

impl Problem {
    fn new(line: usize, cause: impl Into<Cause>) -> Self {
        Self {
            line,
            cause: cause.into(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 {
            self.cause.fmt(f)
        } else {
            write!(
                f,
                "{}",
                cause!(
                    "in-line",
                    "line {line}: {why}",
                    line = self.line,
                    why = self.cause
                )
            )
        }
    }
}

/// What could be made of a file.
#[derive(Debug, Default)]
pub struct Message {
    pub envelope: Option<Envelope>,
    /// Odd things that did not stop the reading.
    pub warnings: Vec<Problem>,
    /// Its type and version as written, even if the type is unknown.
    kind: Option<String>,
    version: Option<String>,
    /// Only the four known types have one.
    document: Option<(Format, CargoDocument)>,
    /// What it holds that the model has no place for.
    unread: Vec<String>,
    /// Why any conversion would change its meaning, each with the place in the message.
    blockers: Vec<Cause>,
    /// The file goes on after the message's end.
    has_more_messages: bool,
    is_too_large: bool,
}

impl Message {
    /// It fails only past a limit, or for a message of a known type whose flight or air waybill cannot be told.
    pub fn read(bytes: &[u8]) -> Result<Self, Problem> {
        let (message, problem) = Self::read_what_can_be(bytes);
        problem.map_or(Ok(message), Err)
    }

    /// A message that cannot be read still has its envelope and type.
    pub fn read_what_can_be(bytes: &[u8]) -> (Self, Option<Problem>) {
        let mut message = Self::default();
        let problem = message.fill(bytes).err();
        (message, problem)
    }

    fn fill(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        if bytes.len() > LARGEST {
            self.is_too_large = true;
            self.warn(0, too_large());
            return Ok(());
        }
        let Decoded { text, fault } = decode(bytes);
        let text = text.trim_start_matches('\u{feff}');
        let body = envelope::open(text, self)?;
        match body.first() {
            Some((first, line)) if line.trim_start().starts_with('<') => {
                let start = text.find(line.trim()).unwrap_or(0);
                xml::read(&text[start..], *first, self)?
            }
            _ => imp::read(&body, self)?,
        }
        if self.has_more_messages && (self.envelope.is_some() || self.document.is_some()) {
            self.warn(
                0,
                cause!(
                    "cargo-sequel",
                    "more follows the end of the message, and is not looked into"
                ),
            );
        }
        if let Some(fault) = fault.filter(|_| self.document.is_some()) {
            self.warn(0, &fault);
            self.blockers.insert(0, fault);
        }
        for awb in self
            .facts()
            .awbs
            .iter()
            .filter(|awb| !model::has_check_digit(awb))
        {
            self.warn(
                0,
                cause!(
                    "cargo-check-digit",
                    "the check digit of {awb} is wrong",
                    awb
                ),
            );
        }
        Ok(())
    }

    fn warn(&mut self, line: usize, cause: impl Into<Cause>) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(Problem::new(line, cause));
        }
    }
}
