//! Reads and writes an XFFM, the manifest of a flight.

use chrono::NaiveDate;
use towpath_wire::cause;

use super::consignment::{
    dimensions_element, read_consignment, read_dimensions, read_quantity, read_uld, route_elements,
    uld_element, weight_and_volume_elements,
};
use super::element::{Element, MissingElement};
use super::handling::{customs_elements, instruction_elements, read_handling};
use super::value::{airport_element, date_element, ignore_flight_mode, read_date};
use crate::date::PartialDate;
use crate::model::*;

const EQUIPMENT: &str = "UtilizedUnitLoadTransportEquipment";

pub(super) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let movement = root
        .first("LogisticsTransportMovement")
        .filter(|element| !element.get("ID").is_empty())
        .ok_or("LogisticsTransportMovement/ID")?;
    ignore_flight_mode(movement);
    movement.ignore_if_one_of("SequenceNumeric", &["1"]);
    movement.ignore_if_one_of("DepartureEvent/DepartureDateTimeTypeCode", &["S"]);
    let stops = root.read_each("ArrivalEvent", read_stop);
    let manifest = FlightManifest {
        flight: movement.code("ID").replace(' ', ""),
        departs: read_date(
            movement,
            "DepartureEvent/DepartureOccurrenceDateTime",
            false,
        ),
        origin: movement.code("DepartureEvent/OccurrenceDepartureLocation/ID"),
        registration: movement.get("UsedLogisticsTransportMeans/Name"),
        stops,
        ..FlightManifest::default()
    };
    root.ignore_if_one_of(
        "BusinessHeaderDocument/ID",
        &[&document_id(&manifest, NaiveDate::default())],
    );
    Ok(CargoDocument::Manifest(manifest))
}

fn read_stop(event: &Element) -> ManifestStop {
    event.ignore_if_one_of("ArrivalDateTimeTypeCode", &["S"]);
    event.ignore_if_one_of("DepartureDateTimeTypeCode", &["S"]);
    let mut groups = event.read_each("AssociatedTransportCargo", read_group);
    groups.retain(|group| *group != LoadGroup::default());
    // The bulk comes first, as it does in Cargo-IMP.
    groups.sort_by_key(|group| group.uld.is_some());
    ManifestStop {
        airport: event.code("OccurrenceArrivalLocation/ID"),
        arrives: read_date(event, "ArrivalOccurrenceDateTime", true),
        departs: read_date(event, "DepartureOccurrenceDateTime", true),
        groups,
    }
}

fn read_group(cargo: &Element) -> LoadGroup {
    let uld = cargo.first(EQUIPMENT).map(read_uld);
    let usual_types: &[&str] = if uld.is_some() {
        &["ULD"]
    } else {
        &["BLK", "NIL"]
    };
    cargo.ignore_if_one_of("TypeCode", usual_types);
    if let Some(second) = cargo.all(EQUIPMENT).get(1) {
        second.block_conversion(cause!(
            "xml-uld-twice",
            "is there twice, so which ULD holds what cannot be told"
        ));
    }
    LoadGroup {
        uld,
        onward: cargo.read_first(EQUIPMENT, read_hops),
        loads: cargo.read_each("IncludedMasterConsignment", read_load),
    }
}

fn departure_day(manifest: &FlightManifest, today: NaiveDate) -> NaiveDate {
    manifest
        .departs
        .map_or(today, |when| when.resolve(today).date())
}

/// The document's id, which is made of the flight, its date and the airport of loading.
fn document_id(manifest: &FlightManifest, today: NaiveDate) -> String {
    let day = departure_day(manifest, today);
    format!(
        "{}{}{}",
        manifest.flight,
        day.format("%Y%m%d"),
        manifest.origin
    )
}

fn read_load(load: &Element) -> ManifestLoad {
    let quantity = read_quantity(load, "GrossWeightMeasure", "TotalPieceQuantity");
    ManifestLoad {
        consignment: read_consignment(load, load.get("TransportContractDocument/ID"), quantity),
        goods: load.get("SummaryDescription"),
        dimensions: read_dimensions(load),
        onward: read_hops(load),
        priority: load.code("MovementPriorityCode"),
        handling: read_handling(load),
    }
}

fn read_hops(parent: &Element) -> Vec<RoutingHop> {
    parent.read_each("OnCarriageTransportMovement", |movement| {
        movement.ignore_if_one_of("OnCarriageEvent/DepartureDateTimeTypeCode", &["S"]);
        RoutingHop {
            airport: movement.code("ArrivalDestinationEvent/OccurrenceDestinationLocation/ID"),
            carrier: movement.code("CarrierParty/PrimaryID"),
            flight: movement.code("ID"),
            date: read_date(
                movement,
                "OnCarriageEvent/DepartureOccurrenceDateTime",
                false,
            ),
        }
    })
}

/// A time, and the code which says that it is a scheduled one. `what` is `Arrival` or `Departure`.
fn scheduled(what: &str, when: Option<PartialDate>, today: NaiveDate) -> [Element; 2] {
    [
        date_element(&format!("{what}OccurrenceDateTime"), when, today),
        Element::leaf(&format!("{what}DateTimeTypeCode"), when.map_or("", |_| "S")),
    ]
}

/// Returns the elements that follow the message header.
pub(super) fn write(manifest: &FlightManifest, today: NaiveDate) -> Vec<Element> {
    let day = departure_day(manifest, today);
    let departure = Element::named("DepartureEvent")
        .children(scheduled("Departure", manifest.departs, day))
        .child(airport_element(
            "OccurrenceDepartureLocation",
            &manifest.origin,
        ));
    let movement = Element::named("LogisticsTransportMovement")
        .field("StageCode", "Main-Carriage")
        .field("ModeCode", 4)
        .field("ID", &manifest.flight)
        .field("SequenceNumeric", 1)
        .field("UsedLogisticsTransportMeans/Name", &manifest.registration)
        .child(departure);
    let id = Element::leaf("BusinessHeaderDocument/ID", document_id(manifest, today));
    let mut body = vec![id, movement];
    body.extend(manifest.stops.iter().map(|stop| stop_element(stop, day)));
    body
}

/// Dates without a month or year are completed near `day`, the day of the flight.
fn stop_element(stop: &ManifestStop, day: NaiveDate) -> Element {
    let event = Element::named("ArrivalEvent")
        .children(scheduled("Arrival", stop.arrives, day))
        .children(scheduled("Departure", stop.departs, day))
        .child(airport_element("OccurrenceArrivalLocation", &stop.airport));
    if stop.groups.is_empty() {
        event.field("AssociatedTransportCargo/TypeCode", "NIL")
    } else {
        event.children(stop.groups.iter().map(|group| group_element(group, day)))
    }
}

fn group_element(group: &LoadGroup, day: NaiveDate) -> Element {
    let uld = group
        .uld
        .as_ref()
        .map(|uld| uld_element(EQUIPMENT, uld).children(hop_elements(&group.onward, day)));
    Element::named("AssociatedTransportCargo")
        .field("TypeCode", if uld.is_some() { "ULD" } else { "BLK" })
        .children(uld)
        .children(group.loads.iter().map(|load| load_element(load, day)))
}

fn load_element(load: &ManifestLoad, day: NaiveDate) -> Element {
    let quantity = &load.consignment.quantity;
    Element::named("IncludedMasterConsignment")
        .children(weight_and_volume_elements(quantity, "GrossWeightMeasure"))
        .field("TotalPieceQuantity", &quantity.pieces)
        .field("SummaryDescription", &load.goods)
        .field("TransportSplitDescription", &quantity.code)
        .field("MovementPriorityCode", &load.priority)
        .field("TransportContractDocument/ID", &load.consignment.number)
        .children(route_elements(&load.consignment))
        .children(instruction_elements(&load.handling))
        .children(customs_elements(&load.handling))
        .children(load.dimensions.iter().map(dimensions_element))
        .children(hop_elements(&load.onward, day))
}

fn hop_elements(hops: &[RoutingHop], day: NaiveDate) -> impl Iterator<Item = Element> {
    hops.iter().map(move |hop| {
        let departure = scheduled("Departure", hop.date, day);
        let destination = airport_element("OccurrenceDestinationLocation", &hop.airport);
        Element::named("OnCarriageTransportMovement")
            .field("ID", &hop.flight)
            .field("CarrierParty/PrimaryID", &hop.carrier)
            .child(Element::named("OnCarriageEvent").children(departure))
            .child(Element::named("ArrivalDestinationEvent").child(destination))
    })
}
