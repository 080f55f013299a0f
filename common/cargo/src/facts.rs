//! What routing needs to know of a message.

use std::collections::HashSet;

use serde::Serialize;

use crate::{
    Message,
    model::{CargoDocument, Consignment},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Facts {
    /// As written, such as `FFM` or `XFFM`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub version: Option<String>,
    pub carrier: Option<String>,
    /// With its carrier.
    pub flight: Option<String>,
    pub origin: Option<String>,
    #[serde(rename = "final")]
    pub destination: Option<String>,
    pub stops: Vec<String>,
    pub awbs: Vec<String>,
    pub status: Option<String>,
}

/// The first that is not empty.
fn first<'a>(texts: impl IntoIterator<Item = &'a String>) -> Option<String> {
    texts.into_iter().find(|text| !text.is_empty()).cloned()
}

fn of_awb(consignment: &Consignment) -> Facts {
    let Consignment {
        number,
        origin,
        destination,
        ..
    } = consignment;
    Facts {
        origin: first([origin]),
        destination: first([destination]),
        awbs: vec![number.clone()],
        ..Facts::default()
    }
}

impl Message {
    pub fn facts(&self) -> Facts {
        let mut facts = match self.document.as_ref().map(|(_, document)| document) {
            None => Facts::default(),
            Some(CargoDocument::Manifest(manifest)) => {
                let mut stops =
                    Vec::from_iter(manifest.stops.iter().map(|stop| stop.airport.clone()));
                stops.dedup();
                let loads = manifest
                    .stops
                    .iter()
                    .flat_map(|stop| &stop.groups)
                    .flat_map(|group| &group.loads);
                let awbs = loads.map(|load| load.consignment.number.clone()).collect();
                let (flight, origin) = (first([&manifest.flight]), first([&manifest.origin]));
                Facts {
                    flight,
                    origin,
                    destination: stops.pop(),
                    stops,
                    awbs,
                    ..Facts::default()
                }
            }
            Some(CargoDocument::Waybill(waybill)) => {
                let airports = waybill
                    .routing
                    .iter()
                    .map(|hop| hop.airport.clone())
                    .filter(|airport| !airport.is_empty());
                Facts {
                    flight: first(waybill.flights.iter().map(|(flight, _)| flight)),
                    carrier: first(waybill.routing.iter().map(|hop| &hop.carrier)),
                    stops: airports
                        .take_while(|airport| *airport != waybill.consignment.destination)
                        .collect(),
                    ..of_awb(&waybill.consignment)
                }
            }
            Some(CargoDocument::Houses(houses)) => of_awb(&houses.master),
            Some(CargoDocument::Status(status)) => {
                let events = || status.reports.iter().flat_map(|report| &report.events);
                Facts {
                    flight: first(events().map(|event| &event.flight)),
                    status: first(
                        events()
                            .map(|event| &event.code)
                            .filter(|code| !["OSI", "OCI"].contains(&code.as_str())),
                    ),
                    awbs: status
                        .reports
                        .iter()
                        .map(|report| report.consignment.number.clone())
                        .collect(),
                    ..status
                        .reports
                        .first()
                        .map(|report| of_awb(&report.consignment))
                        .unwrap_or_default()
                }
            }
        };
        let mut seen = HashSet::new();
        facts
            .awbs
            .retain(|awb| !awb.is_empty() && seen.insert(awb.clone()));
        let carrier = facts
            .flight
            .as_ref()
            .map(|flight| flight.chars().take(2).collect())
            .or(facts.carrier);
        Facts {
            kind: self.kind.clone(),
            version: self.version.clone(),
            carrier,
            ..facts
        }
    }
}
