//! Reads a file line by line, and recognises the lines at which a message can start or end.

use std::borrow::Cow;

use towpath_wire::{Cause, cause};

use crate::problem::CargoProblem;
use crate::xml;

/// The control character "start of heading", which opens a frame.
const SOH: u8 = 1;
/// The control character "end of text", which closes a frame.
const ETX: u8 = 3;
pub(super) const UTF_8_BOM: &[u8] = "\u{feff}".as_bytes();

/// The types that this crate parses. They have a fixed grammar, so they never quote another
/// message.
const READ_TYPES: [&str; 5] = ["FFM", "FWB", "FHL", "FSU", "FSA"];
/// Other Cargo-IMP types that quote nothing. FNA and FMA are left out: they repeat the message that
/// they answer.
const OTHER_IMP_TYPES: [&str; 9] = [
    "FFR", "FFA", "FBL", "FBR", "FSR", "FWR", "FZA", "FZB", "FUM",
];
/// Messages of flight operations, whose type line has no version.
const OPERATIONAL_TYPES: [&str; 16] = [
    "MVT", "MVA", "DIV", "LDM", "CPM", "UCM", "SCM", "UWS", "NTM", "PNL", "ADL", "PSM", "PTM",
    "BSM", "ASM", "SSM",
];

/// An iterator over the lines of a file. It skips lines that hold only punctuation or nothing.
/// Clone it to look ahead.
#[derive(Clone)]
pub(super) struct LineCursor<'a> {
    pub(super) bytes: &'a [u8],
    offset: usize,
    number: usize,
}

/// One line of a file.
pub(super) struct ScannedLine<'a> {
    pub(super) number: usize,
    pub(super) offset: usize,
    /// The text, without control characters and spaces at its ends.
    pub(super) text: Cow<'a, str>,
    pub(super) has_soh: bool,
    pub(super) has_etx: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AddressLineKind {
    /// A priority code stands before the addresses, as on the first line of an envelope.
    WithPriority,
    Plain,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum OriginLineKind {
    /// A Type B address with a time. Ordinary text is very unlikely to look like that.
    Certain,
    /// Ordinary text could look the same.
    Possible,
}

/// A place to which a [`LineCursor`] can return.
#[derive(Clone, Copy)]
pub(super) struct LineStart {
    offset: usize,
    number: usize,
}

impl<'a> Iterator for LineCursor<'a> {
    type Item = ScannedLine<'a>;

    fn next(&mut self) -> Option<ScannedLine<'a>> {
        while self.offset < self.bytes.len() {
            let offset = self.offset;
            let number = self.number;
            let raw = self.take_raw();
            let has_soh = raw.strip_prefix(UTF_8_BOM).unwrap_or(raw).first() == Some(&SOH);
            let has_etx = raw.last() == Some(&ETX);
            let is_padding = |c: char| c.is_control() || c == ' ' || c == '\u{feff}';
            let text = match String::from_utf8_lossy(raw) {
                Cow::Borrowed(text) => Cow::from(text.trim_matches(is_padding)),
                Cow::Owned(text) => Cow::from(text.trim_matches(is_padding).to_owned()),
            };
            let is_filler = text.chars().all(|c| c.is_ascii() && !c.is_alphanumeric());
            if has_soh || has_etx || !is_filler {
                return Some(ScannedLine {
                    number,
                    offset,
                    text,
                    has_soh,
                    has_etx,
                });
            }
        }
        None
    }
}

impl<'a> LineCursor<'a> {
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            offset: 0,
            number: 1,
        }
    }

    /// Takes the bytes of the next line. Frames need no line end between them, so a line also ends
    /// before SOH, after ETX, and in the middle of `NNNNZCZC`.
    fn take_raw(&mut self) -> &'a [u8] {
        let rest = &self.bytes[self.offset..];
        let skipped = if rest.starts_with(UTF_8_BOM) {
            UTF_8_BOM.len()
        } else {
            0
        };
        let end_at = |(place, byte): (usize, &u8)| match *byte {
            b'\n' | b'\r' | ETX => Some(place + 1),
            SOH if place > skipped => Some(place),
            _ => None,
        };
        let length = if rest.starts_with(b"NNNNZCZC") {
            4
        } else {
            rest.iter()
                .enumerate()
                .find_map(end_at)
                .unwrap_or(rest.len())
        };
        self.advance(length);
        &rest[..length]
    }

    /// Skips `length` bytes, and counts the lines in them.
    pub(super) fn advance(&mut self, length: usize) {
        self.number += self.bytes[self.offset..][..length]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        self.offset += length;
    }

    pub(super) fn go_to(&mut self, start: LineStart) {
        self.offset = start.offset;
        self.number = start.number;
    }
}

impl ScannedLine<'_> {
    /// A problem that quotes this line, followed by `what`.
    pub(super) fn problem(&self, what: Cause) -> CargoProblem {
        CargoProblem::new(
            self.number,
            cause!(
                "quoted-line",
                "\"{text}\" {what}",
                text = format!("{:.40}", self.text),
                what
            ),
        )
    }

    pub(super) fn start(&self) -> LineStart {
        LineStart {
            offset: self.offset,
            number: self.number,
        }
    }

    /// Whether this line ends a message.
    pub(super) fn is_end(&self) -> bool {
        self.has_etx || self.text.eq_ignore_ascii_case("NNNN")
    }

    /// Whether this is the `ZCZC` line that starts a telex.
    pub(super) fn is_heading(&self) -> bool {
        self.text
            .get(..4)
            .is_some_and(|start| start.eq_ignore_ascii_case("ZCZC"))
    }

    /// Whether this line can only be the start of a new message.
    pub(super) fn is_opening(&self) -> bool {
        self.has_soh
            || self.is_heading()
            || ["=HEADER", "=PRIORITY", "=DESTINATION"]
                .iter()
                .any(|keyword| self.text.starts_with(keyword))
    }

    /// The type, if this is the type line of a message that cannot quote another.
    pub(super) fn kind(&self) -> Option<&'static str> {
        let (name, rest) = self.text.split_at_checked(3)?;
        let find = |types: &[&'static str]| {
            types
                .iter()
                .copied()
                .find(|kind| kind.eq_ignore_ascii_case(name))
        };
        match rest.strip_prefix('/') {
            Some(version) if is_digits(version, 1..=3) => {
                find(&READ_TYPES).or(find(&OTHER_IMP_TYPES))
            }
            None if rest.is_empty() => find(&OPERATIONAL_TYPES),
            _ => None,
        }
    }

    /// Like [`Self::kind`], for the first line of a message's text. There three letters cannot be
    /// an airport, so the version may be missing.
    pub(super) fn first_kind(&self) -> Option<&'static str> {
        self.kind().or(READ_TYPES
            .into_iter()
            .find(|kind| self.text.eq_ignore_ascii_case(kind)))
    }

    /// Whether the line ends like a type line. That happens when files without a final line end are
    /// concatenated.
    pub(super) fn ends_with_type(&self) -> bool {
        self.text.rsplit_once('/').is_some_and(|(before, version)| {
            is_digits(version, 1..=2) && READ_TYPES.iter().any(|kind| before.ends_with(kind))
        })
    }

    /// Whether a Cargo-XML document of a known type starts on this line.
    pub(super) fn starts_xml(&self, lines: &LineCursor) -> bool {
        self.text.starts_with('<') && xml::is_cargo(&lines.bytes[self.offset..])
    }

    /// Classifies a line that holds only addresses. Returns `None` for any other line.
    pub(super) fn addresses(&self) -> Option<AddressLineKind> {
        let mut words = self.text.split_ascii_whitespace().peekable();
        let has_priority = words.next_if(|word| word.len() == 2).is_some();
        let is_address = |word: &str| {
            (7..=8).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        let kind = if has_priority {
            AddressLineKind::WithPriority
        } else {
            AddressLineKind::Plain
        };
        (words.peek().is_some() && words.all(is_address)).then_some(kind)
    }

    /// Classifies a line that looks like an envelope's origin line. Returns `None` for any other
    /// line.
    pub(super) fn origin(&self) -> Option<OriginLineKind> {
        let may_be_origin = self.text.starts_with('.')
            || self
                .text
                .get(..6)
                .is_some_and(|time| is_digits(time, 6..=6));
        if !may_be_origin {
            return None;
        }
        let upper = self.text.to_ascii_uppercase();
        let [timed] = fields!(
            &upper,
            r"\.[A-Z0-9]{7}(?:( *(?:../)?[0-9]{6}).*| .*)?|[0-9]{6} +[A-Z]{8}(?: .*)?"
        )?;
        Some(if timed.is_empty() {
            OriginLineKind::Possible
        } else {
            OriginLineKind::Certain
        })
    }
}

fn is_digits(text: &str, count: std::ops::RangeInclusive<usize>) -> bool {
    count.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}
