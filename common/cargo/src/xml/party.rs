//! Reads and writes the name and address of a shipper, a consignee or a party to notify, in
//! Cargo-XML.

use super::element::Element;
use crate::model::Party;

/// Each kind of contact in Cargo-IMP, and its element.
const CONTACTS: [[&str; 2]; 3] = [
    ["TE", "DirectTelephoneCommunication"],
    ["FX", "FaxCommunication"],
    ["TL", "TelexCommunication"],
];

pub(super) fn read_party(party: &Element) -> Party {
    let address = |name| party.get(&format!("PostalStructuredAddress/{name}"));
    // The state's name is read only if it has no code. Otherwise the name is listed as lost.
    let mut state = address("CountrySubDivisionID");
    if state.is_empty() {
        state = address("CountrySubDivisionName");
    }
    let mut contacts = Vec::new();
    for contact in party.all("DefinedTradeContact") {
        for [kind, name] in CONTACTS {
            let path = format!("{name}/CompleteNumber");
            contacts.extend(contact.read_each(&path, |number| (kind.to_owned(), number.value())));
        }
    }
    Party {
        name: party.get("Name"),
        account: party.get("AccountID"),
        street: address("StreetName"),
        place: address("CityName"),
        state,
        country: address("CountryID"),
        post_code: address("PostcodeCode"),
        contacts,
    }
}

/// `role` is empty for the shipper and the consignee, whose elements' names say what they are.
pub(super) fn party_element(name: &str, party: &Party, role: &str) -> Element {
    let address = Element::named("PostalStructuredAddress")
        .field("PostcodeCode", &party.post_code)
        .field("StreetName", &party.street)
        .field("CityName", &party.place)
        .field("CountryID", &party.country)
        .field("CountrySubDivisionName", &party.state);
    let contacts = party.contacts.iter().filter_map(|(kind, number)| {
        let [_, name] = CONTACTS.iter().find(|[known, _]| known == kind)?;
        Some(Element::leaf(
            &format!("DefinedTradeContact/{name}/CompleteNumber"),
            number,
        ))
    });
    let role = if party.name.is_empty() { "" } else { role };
    Element::named(name)
        .field("Name", &party.name)
        .field("AccountID", &party.account)
        .field("RoleCode", role)
        .child(address)
        .children(contacts)
}
