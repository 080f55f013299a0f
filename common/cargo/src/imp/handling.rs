//! Reads and writes the Cargo-IMP segments for handling instructions and customs data.

use super::field::{code, text};
use super::segment::Segment;
use super::writer::ImpWriter;
use crate::diagnostics::Diagnostics;
use crate::model::{CustomsNote, Handling};

/// Adds a segment to `handling`. Returns `false`, and does nothing, if the segment is of another
/// kind.
pub(super) fn read(
    handling: &mut Handling,
    segment: &Segment,
    diagnostics: &mut Diagnostics,
) -> bool {
    match segment.tag() {
        "SPH" => segment.read_lines(diagnostics, |line| read_codes(handling, line)),
        "SSR" => handling.requests.extend(segment.texts().map(String::from)),
        "OSI" => handling.remarks.extend(segment.texts().map(String::from)),
        "COR" => handling.customs_origin = String::from_iter(segment.texts()),
        "OCI" => segment.read_lines(diagnostics, |line| {
            let [country, subject, code, value] =
                fields!(line, "([A-Z]{2})?/([A-Z]{3})?/([A-Z0-9]{1,2})?/(.*)")?.map(String::from);
            handling.customs.push(CustomsNote {
                country,
                subject,
                code,
                value,
            });
            Some(())
        }),
        _ => return false,
    }
    true
}

/// Adds three-character handling codes, which may have slashes between them. Returns `None` if the
/// line holds anything else.
pub(super) fn read_codes(handling: &mut Handling, line: &str) -> Option<()> {
    let [] = fields!(line, "(?:[A-Z0-9]{3}/?)+")?;
    let joined = line.replace('/', "");
    let codes = joined.as_bytes().chunks(3);
    handling
        .codes
        .extend(codes.map(|code| String::from_utf8_lossy(code).into_owned()));
    Some(())
}

/// Formats up to nine codes. One that does not have three characters is left out, never cut.
pub(super) fn format_codes(handling: &Handling) -> String {
    let codes = handling
        .codes
        .iter()
        .map(|text| code(text, 4))
        .filter(|code| code.len() == 3)
        .take(9);
    Vec::from_iter(codes).join("/")
}

pub(super) fn write_customs(handling: &Handling, out: &mut ImpWriter) {
    let format_note = |note: &CustomsNote| {
        [
            code(&note.country, 2),
            code(&note.subject, 3),
            code(&note.code, 2),
            text(&note.value, 35),
        ]
        .join("/")
    };
    let notes = handling
        .customs
        .iter()
        .filter(|note| !note.value.is_empty());
    out.segment("OCI", notes.map(format_note));
}
