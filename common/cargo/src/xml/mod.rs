//! Cargo-XML. Elements are known by their local names, and written in the order of the schemas.

mod parts;
mod tree;
mod xffm;
mod xfsu;
mod xfwb;
mod xfzb;

use chrono::{DateTime, Utc};

use crate::{Envelope, Format, Message, Problem, model::Document};
use tree::Element;

/// A type's root element, name in the header, type code and version.
struct Kind(&'static str, &'static str, &'static str, &'static str);

const XFFM: Kind = Kind("FlightManifest", "Transport Loading Report", "122", "2.00");
const XFWB: Kind = Kind("Waybill", "Air Waybill", "740", "3.00");
const MASTER: Kind = Kind("Waybill", "Master Air Waybill", "741", "3.00");
const XFZB: Kind = Kind("HouseWaybill", "House Waybill", "703", "3.00");
const XFSU: Kind = Kind("StatusMessage", "Cargo Status", "34", "3.00");

/// XML of any other kind is no concern of ours, even if it is broken.
pub(crate) fn read(text: &str, first_line: usize, message: &mut Message) -> Result<(), Problem> {
    let name = tree::root_name(text).unwrap_or_default().to_lowercase();
    let (kind, read): (_, fn(&Element) -> _) = match name.trim_end_matches("type") {
        "flightmanifest" => ("XFFM", xffm::read),
        "waybill" => ("XFWB", xfwb::read),
        "housewaybill" => ("XFZB", xfzb::read),
        "statusmessage" => ("XFSU", xfsu::read),
        _ => return Ok(()),
    };
    let root = Element::parse(text, first_line)?;
    let document =
        read(&root).map_err(|place| Problem::new(first_line, format!("this {kind} has no {place}")))?;
    let purpose = root.get("MessageHeaderDocument/PurposeCode");
    message.unread.extend(
        (!["", "creation"].contains(&&*purpose.to_lowercase()))
            .then(|| format!("MessageHeaderDocument/PurposeCode: {purpose}")),
    );
    message.version = Some(root.get("MessageHeaderDocument/VersionID")).filter(|version| !version.is_empty());
    root.pass_over(&["MessageHeaderDocument"]);
    root.unread("", &mut message.unread);
    (message.kind, message.document) = (Some(kind.into()), Some((Format::Xml, document)));
    Ok(())
}

/// Each document is written only when it is asked for, since all of them repeat the parties.
pub(crate) fn write(
    document: &Document,
    envelope: Option<&Envelope>,
    now: DateTime<Utc>,
) -> impl ExactSizeIterator<Item = String> {
    let (Kind(root, name, code, version), count) = match document {
        Document::Manifest(_) => (XFFM, 1),
        Document::Waybill(bill) => (if bill.is_consolidation { MASTER } else { XFWB }, 1),
        Document::Houses(list) => (XFZB, list.houses.len()),
        Document::Status(status) => (XFSU, status.reports.len()),
    };
    let today = now.date_naive();
    let bodies = (0..count).map(move |number| match document {
        Document::Manifest(manifest) => xffm::write(manifest, today),
        Document::Waybill(bill) => xfwb::write(bill, today),
        Document::Houses(list) => xfzb::write(list, &list.houses[number]),
        Document::Status(status) => xfsu::write(&status.reports[number], today),
    });
    let own = if let Document::Waybill(bill) = document { bill.sender.clone() } else { String::new() };
    let from = Some(own)
        .filter(|own| !own.is_empty())
        .or(envelope.and_then(|envelope| Some(envelope.from.as_ref()?.to_string())));
    let to = Vec::from_iter(envelope.iter().flat_map(|envelope| &envelope.to).map(ToString::to_string));
    let party =
        |role, id: &str| Element::group(role, [Element::leaf("PrimaryID", id).marked("schemeID", "C")]);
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
        let header =
            Element::group("MessageHeaderDocument", facts.map(|(name, text)| Element::leaf(name, text)))
                .and([party("SenderParty", from.as_deref().unwrap_or("UNKNOWN"))])
                .and(
                    to.iter()
                        .map(String::as_str)
                        .chain(to.is_empty().then_some("UNKNOWN"))
                        .map(|to| party("RecipientParty", to)),
                );
        let root = Element::group(root, [header])
            .and(body)
            .marked("xmlns:rsm", &format!("iata:{}:1", root.to_lowercase()));
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
        root.marked("xmlns:ram", "iata:datamodel:3").write(0, &mut text);
        text
    })
}
