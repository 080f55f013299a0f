//! Extracts from a message the values that route tables match on.

use std::collections::HashSet;

use serde::Serialize;

use crate::content::MessageContent;
use crate::model::{CargoDocument, Consignment, FlightManifest, StatusUpdate, Waybill};

/// The routing facts of a message. They are the same in both formats, except for type and version.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct RoutingFacts {
    /// The type as written, such as `FFM` or `XFFM`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub version: Option<String>,
    pub carrier: Option<String>,
    /// The flight number with its carrier, such as `FM9374`.
    pub flight: Option<String>,
    pub origin: Option<String>,
    #[serde(rename = "final")]
    pub destination: Option<String>,
    /// The airports between the origin and the destination.
    pub stops: Vec<String>,
    /// The air waybill numbers, each once.
    pub awbs: Vec<String>,
    /// The first status code of a status update, such as `RCS`.
    pub status: Option<String>,
}

impl RoutingFacts {
    pub(crate) fn of(content: &MessageContent) -> Self {
        let mut facts = match content.document.as_ref().map(|(_, document)| document) {
            None => Self::default(),
            Some(CargoDocument::Manifest(manifest)) => of_manifest(manifest),
            Some(CargoDocument::Waybill(waybill)) => of_waybill(waybill),
            Some(CargoDocument::Houses(houses)) => of_consignment(&houses.master),
            Some(CargoDocument::Status(status)) => of_status(status),
        };
        let mut seen = HashSet::new();
        facts
            .awbs
            .retain(|awb| !awb.is_empty() && seen.insert(awb.clone()));
        if let Some(flight) = &facts.flight {
            facts.carrier = Some(flight.chars().take(2).collect());
        }
        facts.kind = content.kind.clone();
        facts.version = content.version.clone();
        facts
    }

    /// The type by its Cargo-IMP name, whichever format the message is in.
    pub fn family(&self) -> Option<&str> {
        self.kind.as_deref().map(family)
    }

    /// The flight in its normal spelling. See [`normalize_flight`].
    pub fn normalized_flight(&self) -> Option<String> {
        self.flight.as_deref().and_then(normalize_flight)
    }
}

/// Maps each spelling of a type to its Cargo-IMP name, so that one rule matches both formats.
pub(crate) fn family(kind: &str) -> &str {
    match kind {
        "XFFM" | "XFWB" | "XFSU" => &kind[1..],
        "XFZB" => "FHL",
        "FSA" => "FSU",
        _ => kind,
    }
}

/// Normalises a flight number: `AF077` and `AF 77` both become `AF77`. Returns `None` if the text
/// is not a flight number.
pub fn normalize_flight(text: &str) -> Option<String> {
    fields!(text, "([A-Z][A-Z0-9]|[0-9][A-Z]) ?0*([0-9]{1,4}[A-Z]?)")
        .map(|parts: [_; 2]| parts.concat())
}

fn of_manifest(manifest: &FlightManifest) -> RoutingFacts {
    let mut stops = Vec::from_iter(manifest.stops.iter().map(|stop| stop.airport.clone()));
    stops.dedup();
    let destination = stops.pop();
    let groups = manifest.stops.iter().flat_map(|stop| &stop.groups);
    let loads = groups.flat_map(|group| &group.loads);
    RoutingFacts {
        flight: first_stated([&manifest.flight]),
        origin: first_stated([&manifest.origin]),
        destination,
        stops,
        awbs: loads.map(|load| load.consignment.number.clone()).collect(),
        ..RoutingFacts::default()
    }
}

fn of_waybill(waybill: &Waybill) -> RoutingFacts {
    let stops = waybill
        .routing
        .iter()
        .map(|hop| hop.airport.clone())
        .filter(|airport| !airport.is_empty())
        .take_while(|airport| *airport != waybill.consignment.destination);
    RoutingFacts {
        flight: first_stated(waybill.flights.iter().map(|(flight, _)| flight)),
        carrier: first_stated(waybill.routing.iter().map(|hop| &hop.carrier)),
        stops: stops.collect(),
        ..of_consignment(&waybill.consignment)
    }
}

fn of_status(status: &StatusUpdate) -> RoutingFacts {
    let events = || status.reports.iter().flat_map(|report| &report.events);
    let codes = events()
        .map(|event| &event.code)
        .filter(|code| !["OSI", "OCI"].contains(&code.as_str()));
    let consignments = || status.reports.iter().map(|report| &report.consignment);
    let of_first = consignments().next().map(of_consignment);
    RoutingFacts {
        flight: first_stated(events().map(|event| &event.flight)),
        status: first_stated(codes),
        awbs: consignments()
            .map(|consignment| consignment.number.clone())
            .collect(),
        ..of_first.unwrap_or_default()
    }
}

fn of_consignment(consignment: &Consignment) -> RoutingFacts {
    RoutingFacts {
        origin: first_stated([&consignment.origin]),
        destination: first_stated([&consignment.destination]),
        awbs: vec![consignment.number.clone()],
        ..RoutingFacts::default()
    }
}

/// The first of the texts that is not empty.
fn first_stated<'a>(texts: impl IntoIterator<Item = &'a String>) -> Option<String> {
    texts.into_iter().find(|text| !text.is_empty()).cloned()
}
