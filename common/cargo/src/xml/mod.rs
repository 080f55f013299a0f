//! Cargo-XML. Elements are known by their local names, and written in the order of the schemas.

mod parts;
mod tree;
mod xffm;
mod xfsu;
mod xfwb;
mod xfzb;

use chrono::{DateTime, Utc};

use crate::{Envelope, Format, Message, Problem, model::CargoDocument};
use parts::MissingElement;
use towpath_wire::cause;
use tree::Element;
pub(crate) use tree::length;

/// A type's root element, name in the header, type code and version.
struct XmlMessageType(&'static str, &'static str, &'static str, &'static str);

const XFFM: XmlMessageType =
    XmlMessageType("FlightManifest", "Transport Loading Report", "122", "2.00");
const XFWB: XmlMessageType = XmlMessageType("Waybill", "Air Waybill", "740", "3.00");
const MASTER: XmlMessageType = XmlMessageType("Waybill", "Master Air Waybill", "741", "3.00");
const XFZB: XmlMessageType = XmlMessageType("HouseWaybill", "House Waybill", "703", "3.00");
const XFSU: XmlMessageType = XmlMessageType("StatusMessage", "Cargo Status", "34", "3.00");

type ReadXmlDocument = fn(&Element) -> Result<CargoDocument, MissingElement>;

/// The type of the document that these bytes start with, and its reader.
fn reader(bytes: &[u8]) -> Option<(&'static str, ReadXmlDocument)> {
    match tree::root_name(bytes)?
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

/// XML of any other kind is no concern of ours, even if it is broken.
pub(crate) fn read(text: &str, first_line: usize, message: &mut Message) -> Result<(), Problem> {
    let Some((kind, read)) = reader(text.as_bytes()) else {
        return Ok(());
    };
    let root = Element::parse(text, first_line)?;
    let document = read(&root).map_err(|place| {
        Problem::new(
            first_line,
            cause!("xml-lacks-part", "this {kind} has no {place}", kind, place),
        )
    })?;
    let rest = length(text.as_bytes())
        .and_then(|length| text.get(length..))
        .unwrap_or_default();
    message.has_more_messages |= rest.contains(|c: char| c.is_alphanumeric() && c != 'N');
    message.version =
        Some(root.get("MessageHeaderDocument/VersionID")).filter(|version| !version.is_empty());
    read_header(&root, &document);
    for second in ["MasterConsignment", "LogisticsTransportMovement"]
        .iter()
        .filter_map(|name| root.all(name).get(1).copied())
    {
        second.block_conversion(cause!("xml-twice", "is there twice"));
    }
    root.report("", message);
    (message.kind, message.document) = (Some(kind.into()), Some((Format::Xml, document)));
    Ok(())
}

/// Marks as read what the header has in common with the one that [`write`] would make.
fn read_header(root: &Element, document: &CargoDocument) {
    let id = root
        .first("BusinessHeaderDocument/ID")
        .map_or("", Element::peek);
    for header in root.all("MessageHeaderDocument") {
        for purpose in header.all("PurposeCode") {
            if !["", "Creation", "Original", "9"]
                .iter()
                .any(|new| purpose.has_text(new))
            {
                purpose.block_conversion(cause!(
                    "xml-purpose",
                    "cannot be said in Cargo-IMP, where it would pass for a new message"
                ));
            }
        }
        header.ignore(&["Name", "IssueDateTime"]);
        header.ignore_if_one_of("ID", &[id]);
        header.ignore_if_one_of("TypeCode", &[kind_of(document).2]);
        header.ignore_if_one_of("SenderParty/PrimaryID", &["UNKNOWN"]);
        header.ignore_if_one_of("RecipientParty/PrimaryID", &["UNKNOWN"]);
    }
}

fn kind_of(document: &CargoDocument) -> XmlMessageType {
    match document {
        CargoDocument::Manifest(_) => XFFM,
        CargoDocument::Waybill(bill) if bill.is_consolidation => MASTER,
        CargoDocument::Waybill(_) => XFWB,
        CargoDocument::Houses(_) => XFZB,
        CargoDocument::Status(_) => XFSU,
    }
}

/// Each document is written only when it is asked for, since all of them repeat the parties.
pub(crate) fn write(
    document: &CargoDocument,
    envelope: Option<&Envelope>,
    now: DateTime<Utc>,
) -> impl ExactSizeIterator<Item = String> {
    let XmlMessageType(root, name, code, version) = kind_of(document);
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
    let own = if let CargoDocument::Waybill(bill) = document {
        bill.sender.clone()
    } else {
        String::new()
    };
    let from = Some(own)
        .filter(|own| !own.is_empty())
        .or(envelope.and_then(|envelope| Some(envelope.from.as_ref()?.to_string())));
    let to = Vec::from_iter(
        envelope
            .iter()
            .flat_map(|envelope| &envelope.to)
            .map(ToString::to_string),
    );
    let party = |role, id: &str| {
        Element::group(
            role,
            [Element::leaf("PrimaryID", id).with_attribute("schemeID", "C")],
        )
    };
    bodies.map(move |body| {
        let (id, issued) = (body[0].get("ID"), now.format("%FT%TZ").to_string());
        let facts = [
            ("ID", &*id),
            ("Name", name),
            ("TypeCode", code),
            ("IssueDateTime", &issued),
            ("PurposeCode", "Creation"),
            ("VersionID", version),
        ];
        // The schemas want both parties, and a bare Cargo-IMP message names neither.
        let header = Element::group(
            "MessageHeaderDocument",
            facts.map(|(name, text)| Element::leaf(name, text)),
        )
        .and([party("SenderParty", from.as_deref().unwrap_or("UNKNOWN"))])
        .and(
            to.iter()
                .map(String::as_str)
                .chain(to.is_empty().then_some("UNKNOWN"))
                .map(|to| party("RecipientParty", to)),
        );
        let root = Element::group(root, [header])
            .and(body)
            .with_attribute("xmlns:rsm", &format!("iata:{}:1", root.to_lowercase()));
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        root.with_attribute("xmlns:ram", "iata:datamodel:3")
            .write(0, &mut text);
        text
    })
}
