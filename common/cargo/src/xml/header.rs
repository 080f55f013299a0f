//! The root element and the message header, which all types of Cargo-XML have in common.

use chrono::{DateTime, Utc};
use towpath_wire::cause;

use super::element::Element;
use crate::envelope::TelexEnvelope;
use crate::model::CargoDocument;

/// The schemas require a sender and a recipient, but Cargo-IMP without an envelope names neither.
const UNKNOWN_PARTY: &str = "UNKNOWN";

/// How a type of document identifies itself.
struct XmlMessageType {
    root: &'static str,
    name: &'static str,
    code: &'static str,
    version: &'static str,
}

const XFFM: XmlMessageType = XmlMessageType {
    root: "FlightManifest",
    name: "Transport Loading Report",
    code: "122",
    version: "2.00",
};
const XFWB: XmlMessageType = XmlMessageType {
    root: "Waybill",
    name: "Air Waybill",
    code: "740",
    version: "3.00",
};
const MASTER_XFWB: XmlMessageType = XmlMessageType {
    root: "Waybill",
    name: "Master Air Waybill",
    code: "741",
    version: "3.00",
};
const XFZB: XmlMessageType = XmlMessageType {
    root: "HouseWaybill",
    name: "House Waybill",
    code: "703",
    version: "3.00",
};
const XFSU: XmlMessageType = XmlMessageType {
    root: "StatusMessage",
    name: "Cargo Status",
    code: "34",
    version: "3.00",
};

fn type_of(document: &CargoDocument) -> XmlMessageType {
    match document {
        CargoDocument::Manifest(_) => XFFM,
        CargoDocument::Waybill(bill) if bill.is_consolidation => MASTER_XFWB,
        CargoDocument::Waybill(_) => XFWB,
        CargoDocument::Houses(_) => XFZB,
        CargoDocument::Status(_) => XFSU,
    }
}

/// Checks a header that was read. Whatever [`XmlHeader`] would write anyway is not listed as lost.
/// An update or a deletion blocks conversion.
pub(super) fn check(root: &Element, document: &CargoDocument) {
    let id = root
        .first("BusinessHeaderDocument/ID")
        .map_or("", Element::peek);
    for header in root.all("MessageHeaderDocument") {
        for purpose in header.all("PurposeCode") {
            let is_new = ["", "Creation", "Original", "9"]
                .iter()
                .any(|code| purpose.has_text(code));
            if !is_new {
                purpose.block_conversion(cause!(
                    "xml-purpose",
                    "cannot be said in Cargo-IMP, where it would pass for a new message"
                ));
            }
        }
        header.ignore(&["Name", "IssueDateTime"]);
        header.ignore_if_one_of("ID", &[id]);
        header.ignore_if_one_of("TypeCode", &[type_of(document).code]);
        header.ignore_if_one_of("SenderParty/PrimaryID", &[UNKNOWN_PARTY]);
        header.ignore_if_one_of("RecipientParty/PrimaryID", &[UNKNOWN_PARTY]);
    }
}

/// What the headers of all documents of one conversion share.
pub(super) struct XmlHeader {
    message_type: XmlMessageType,
    issued: String,
    sender: String,
    recipients: Vec<String>,
}

impl XmlHeader {
    /// A waybill's own sender takes precedence over the envelope's.
    pub(super) fn new(
        document: &CargoDocument,
        envelope: Option<&TelexEnvelope>,
        now: DateTime<Utc>,
    ) -> Self {
        let envelope_sender = envelope.and_then(|envelope| envelope.from.as_ref());
        let sender = match (document, envelope_sender) {
            (CargoDocument::Waybill(bill), _) if !bill.sender.is_empty() => bill.sender.clone(),
            (_, Some(address)) => address.to_string(),
            (_, None) => UNKNOWN_PARTY.to_owned(),
        };
        let addresses = envelope.iter().flat_map(|envelope| &envelope.to);
        let mut recipients = Vec::from_iter(addresses.map(ToString::to_string));
        if recipients.is_empty() {
            recipients.push(UNKNOWN_PARTY.to_owned());
        }
        Self {
            message_type: type_of(document),
            issued: now.format("%FT%TZ").to_string(),
            sender,
            recipients,
        }
    }

    /// Returns the root element, which holds the header and then `body`. The first element of
    /// `body` must be the business header, whose id the message header repeats.
    pub(super) fn wrap(&self, body: Vec<Element>) -> Element {
        let XmlMessageType {
            root,
            name,
            code,
            version,
        } = self.message_type;
        let party = |role, id: &str| {
            let id = Element::leaf("PrimaryID", id).with_attribute("schemeID", "C");
            Element::named(role).child(id)
        };
        let header = Element::named("MessageHeaderDocument")
            .field("ID", body[0].get("ID"))
            .field("Name", name)
            .field("TypeCode", code)
            .field("IssueDateTime", &self.issued)
            .field("PurposeCode", "Creation")
            .field("VersionID", version)
            .child(party("SenderParty", &self.sender))
            .children(self.recipients.iter().map(|to| party("RecipientParty", to)));
        Element::named(root)
            .child(header)
            .children(body)
            .with_attribute("xmlns:rsm", &format!("iata:{}:1", root.to_lowercase()))
            .with_attribute("xmlns:ram", "iata:datamodel:3")
    }
}
