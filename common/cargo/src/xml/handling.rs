//! Reads and writes the Cargo-XML elements for handling instructions and customs data.

use super::element::Element;
use crate::model::{CustomsNote, Handling};

/// The paths of the handling codes, the service requests and the remarks.
const INSTRUCTIONS: [&str; 3] = [
    "HandlingSPHInstructions/DescriptionCode",
    "HandlingSSRInstructions/Description",
    "HandlingOSIInstructions/Description",
];
const CUSTOMS_ORIGIN: &str = "AssociatedConsignmentCustomsProcedure/GoodsStatusCode";

pub(super) fn read_handling(parent: &Element) -> Handling {
    let [codes, requests, remarks] =
        INSTRUCTIONS.map(|path| parent.read_each(path, Element::value));
    let customs = parent.read_each("IncludedCustomsNote", |note| CustomsNote {
        code: note.get("ContentCode"),
        value: note.get("Content"),
        subject: note.get("SubjectCode"),
        country: note.get("CountryID"),
    });
    Handling {
        codes,
        requests,
        remarks,
        customs,
        customs_origin: parent.get(CUSTOMS_ORIGIN),
    }
}

pub(super) fn instruction_elements(handling: &Handling) -> impl Iterator<Item = Element> {
    let lists =
        INSTRUCTIONS
            .into_iter()
            .zip([&handling.codes, &handling.requests, &handling.remarks]);
    lists.flat_map(|(path, texts)| texts.iter().map(move |text| Element::leaf(path, text)))
}

pub(super) fn customs_elements(handling: &Handling) -> impl Iterator<Item = Element> {
    let notes = handling.customs.iter().map(|note| {
        Element::named("IncludedCustomsNote")
            .field("ContentCode", &note.code)
            .field("Content", &note.value)
            .field("SubjectCode", &note.subject)
            .field("CountryID", &note.country)
    });
    notes.chain([Element::leaf(CUSTOMS_ORIGIN, &handling.customs_origin)])
}
