//! Reads and writes Cargo-XML. Elements are found by their local names, and written in the order
//! that the schemas prescribe.
//!
//! `xffm`, `xfwb`, `xfzb` and `xfsu` each handle one type, and `header` handles the header of all.
//! They work on the `element` tree, which `parse` builds. `consignment`, `handling`, `party`,
//! `valuation` and `value` hold what several types share.

mod consignment;
mod element;
mod handling;
mod header;
mod parse;
mod party;
mod valuation;
mod value;
mod xffm;
mod xfsu;
mod xfwb;
mod xfzb;

use chrono::{DateTime, Utc};
use element::{Element, MissingElement};
use header::XmlHeader;
pub(crate) use parse::length;
use towpath_wire::cause;

use crate::content::MessageContent;
use crate::diagnostics::Diagnostics;
use crate::envelope::TelexEnvelope;
use crate::format::CargoFormat;
use crate::model::CargoDocument;
use crate::problem::CargoProblem;

type ReadXmlDocument = fn(&Element) -> Result<CargoDocument, MissingElement>;

/// Returns the type of the document that `bytes` start with, and the function that reads it.
fn reader(bytes: &[u8]) -> Option<(&'static str, ReadXmlDocument)> {
    match parse::root_name(bytes)?
        .to_lowercase()
        .trim_end_matches("type")
    {
        "flightmanifest" => Some(("XFFM", xffm::read)),
        "waybill" => Some(("XFWB", xfwb::read)),
        "housewaybill" => Some(("XFZB", xfzb::read)),
        "statusmessage" => Some(("XFSU", xfsu::read)),
        _ => None,
    }
}

/// Whether these bytes start with a document of a known type. Its root must begin within 16 KiB.
pub(crate) fn is_cargo(bytes: &[u8]) -> bool {
    reader(&bytes[..bytes.len().min(16 << 10)]).is_some()
}

/// Reads a document into `content`. XML of any other type is no error, even if it is broken:
/// `content` then gets no document. `first_line` is the number of the text's first line.
pub(crate) fn read(
    text: &str,
    first_line: usize,
    content: &mut MessageContent,
    diagnostics: &mut Diagnostics,
) -> Result<(), CargoProblem> {
    let Some((kind, read)) = reader(text.as_bytes()) else {
        return Ok(());
    };
    let root = parse::tree(text, first_line)?;
    let document = read(&root).map_err(|place| {
        CargoProblem::new(
            first_line,
            cause!("xml-lacks-part", "this {kind} has no {place}", kind, place),
        )
    })?;
    let rest = length(text.as_bytes())
        .and_then(|length| text.get(length..))
        .unwrap_or_default();
    // What follows the document may be a telex's `NNNN`.
    diagnostics.has_more_messages |= rest.contains(|c: char| c.is_alphanumeric() && c != 'N');
    let version = root.get("MessageHeaderDocument/VersionID");
    header::check(&root, &document);
    for name in ["MasterConsignment", "LogisticsTransportMovement"] {
        if let Some(second) = root.all(name).get(1) {
            second.block_conversion(cause!("xml-twice", "is there twice"));
        }
    }
    root.report("", diagnostics);
    *content = MessageContent {
        kind: Some(kind.into()),
        version: (!version.is_empty()).then_some(version),
        document: Some((CargoFormat::Xml, document)),
    };
    Ok(())
}

/// Returns the XML documents for `document`. Each is written only when the iterator reaches it,
/// since all of them repeat the parties, and together they may be very large.
pub(crate) fn write(
    document: &CargoDocument,
    envelope: Option<&TelexEnvelope>,
    now: DateTime<Utc>,
) -> impl ExactSizeIterator<Item = String> {
    let header = XmlHeader::new(document, envelope, now);
    let count = match document {
        CargoDocument::Manifest(_) | CargoDocument::Waybill(_) => 1,
        CargoDocument::Houses(list) => list.houses.len(),
        CargoDocument::Status(status) => status.reports.len(),
    };
    let today = now.date_naive();
    let bodies = (0..count).map(move |number| match document {
        CargoDocument::Manifest(manifest) => xffm::write(manifest, today),
        CargoDocument::Waybill(bill) => xfwb::write(bill, today),
        CargoDocument::Houses(list) => xfzb::write(list, &list.houses[number]),
        CargoDocument::Status(status) => xfsu::write(&status.reports[number], today),
    });
    bodies.map(move |body| {
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        header.wrap(body).write(0, &mut text);
        text
    })
}
