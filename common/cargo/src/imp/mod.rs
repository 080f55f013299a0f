//! Reads and writes Cargo-IMP, the line-based format. One reader serves all versions of a type, and
//! the latest version is written.
//!
//! `ffm`, `fwb`, `fhl` and `fsu` each handle one type. They read from `segment` and write to
//! `writer`. `consignment`, `handling`, `party` and `valuation` hold what several types share, and
//! `field` fits text into the format's characters and widths.

mod consignment;
mod ffm;
mod fhl;
mod field;
mod fsu;
mod fwb;
mod handling;
mod party;
mod segment;
mod valuation;
mod writer;

use segment::Segment;
use towpath_wire::cause;
use writer::ImpWriter;

use crate::content::MessageContent;
use crate::diagnostics::Diagnostics;
use crate::envelope::NumberedLine;
use crate::format::CargoFormat;
use crate::limits::MAX_FIELDS;
use crate::model::CargoDocument;
use crate::problem::CargoProblem;

/// The most bytes in one message, without its line ends. The limit is lower than that for XML,
/// because a few bytes of Cargo-IMP can make a large part of the model.
const MAX_IMP_BYTES: usize = 1 << 20;

/// Reads a message that starts with its type line. Text of any other type is no error: `content`
/// then gets no document.
pub(crate) fn read(
    lines: &[NumberedLine],
    content: &mut MessageContent,
    diagnostics: &mut Diagnostics,
) -> Result<(), CargoProblem> {
    let Some((first, heading)) = lines.first() else {
        return Ok(());
    };
    let heading = heading.trim().to_uppercase();
    let Some([kind, version]) = fields!(&heading, "([A-Z]{3})(?:/([0-9]{1,3}))?") else {
        return Ok(());
    };
    content.kind = Some(kind.into());
    content.version = (!version.is_empty()).then(|| version.to_owned());
    let (read, versions): (fn(&[Segment], &mut Diagnostics) -> _, _) = match kind {
        "FFM" => (ffm::read, 5..=8),
        "FWB" => (fwb::read, 16..=17),
        "FHL" => (fhl::read, 4..=5),
        "FSU" | "FSA" => (fsu::read, 12..=15),
        _ => return Ok(()),
    };
    let is_known_version = version
        .parse()
        .is_ok_and(|version| versions.contains(&version));
    if !is_known_version {
        diagnostics.warn(
            *first,
            cause!(
                "cargo-unknown-version",
                "{heading} is read like the versions {first} to {last}",
                heading,
                first = versions.start(),
                last = versions.end()
            ),
        );
    }
    let body = body_lines(lines, diagnostics)?;
    let segments = Segment::group(&body);
    if segments.is_empty() {
        return Err(CargoProblem::new(
            *first,
            cause!("nothing-follows", "nothing follows {heading}", heading),
        ));
    }
    for segment in segments
        .iter()
        .filter(|segment| segment.text.starts_with("PART/"))
    {
        diagnostics.blockers.push(cause!(
            "cargo-part-of-message",
            "{text} makes it one part of a longer message",
            text = format!("{:.20}", segment.text)
        ));
    }
    content.document = Some((CargoFormat::Imp, read(&segments, diagnostics)?));
    Ok(())
}

/// Returns the lines between the type line and the next message, in upper case. Fails if the
/// message exceeds a limit.
fn body_lines(
    lines: &[NumberedLine],
    diagnostics: &mut Diagnostics,
) -> Result<Vec<(usize, String)>, CargoProblem> {
    let mut body = Vec::new();
    let mut bytes = 0;
    let mut field_count = 0;
    for (place, (line, text)) in lines.iter().enumerate() {
        let upper = text.trim_start().trim_end_matches('=').to_uppercase();
        if place > 0 && fields!(&upper, "(?:FFM|FWB|FHL|FSU|FSA)/[0-9]{1,3}") == Some([]) {
            diagnostics.has_more_messages = true;
            break;
        }
        bytes += text.len();
        field_count += text.split('/').count();
        if bytes > MAX_IMP_BYTES || field_count > MAX_FIELDS {
            let cause = cause!(
                "cargo-imp-too-large",
                "it has more than 1 MiB or {limit} fields of Cargo-IMP; send it in parts",
                limit = MAX_FIELDS
            );
            return Err(CargoProblem::of_file(cause));
        }
        if place > 0 {
            body.push((*line, upper));
        }
    }
    Ok(body)
}

/// Writes a document in the latest version of its type.
pub(crate) fn write(document: &CargoDocument) -> String {
    let mut out = ImpWriter::default();
    match document {
        CargoDocument::Manifest(manifest) => ffm::write(manifest, &mut out),
        CargoDocument::Waybill(waybill) => fwb::write(waybill, &mut out),
        CargoDocument::Houses(houses) => fhl::write(houses, &mut out),
        CargoDocument::Status(status) => fsu::write(status, &mut out),
    }
    out.into_text()
}
