//! Reads and writes an XFSU, which says what has happened to one consignment.

use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use towpath_wire::cause;

use super::consignment::{
    read_consignment, read_quantity, read_uld, route_elements, uld_element,
    weight_and_volume_elements,
};
use super::element::{Element, MissingElement};
use super::handling::{customs_elements, instruction_elements, read_handling};
use super::value::{airport_element, measure_element, read_date};
use crate::date::PartialDate;
use crate::model::*;

const MOVEMENT: &str = "SpecifiedLogisticsTransportMovement";
const EQUIPMENT: &str = "UtilizedUnitLoadTransportEquipment";
/// The statuses that have only their flight's date, and no time of their own.
const UNTIMED: [&str; 4] = ["BKD", "PRE", "MAN", "DEP"];

/// The name of the element that holds the other party of a status.
fn party_path(code: &str) -> &'static str {
    match code {
        "NFD" => "NotifiedParty",
        "DLV" | "DDL" | "AWD" => "DeliveryParty",
        "TFD" => "AssociatedTransferredFromParty",
        _ => "AssociatedReceivedFromParty",
    }
}

pub(super) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let master = root
        .first("MasterConsignment")
        .filter(|element| !element.get("TransportContractDocument/ID").is_empty());
    let master = master.ok_or("MasterConsignment/TransportContractDocument/ID")?;
    root.ignore_if_one_of(
        "BusinessHeaderDocument/ID",
        &[&master.get("TransportContractDocument/ID")],
    );
    master.ignore_if_one_of("TransportContractDocument/TypeCode", &["740", "741"]);
    master.for_each_descendant(&|element| {
        if element.name == "IncludedHouseConsignment"
            || (element.name == "TypeCode" && element.peek() == "703")
        {
            element.block_conversion(cause!(
                "xml-status-of-house",
                "is about a house waybill, and an FSU would say it of the whole air waybill"
            ));
        }
    });
    let quantity = read_master_quantity(master);
    let events = master.read_each("ReportedStatus", |status| {
        let code = status.code("ReasonCode");
        let events = status.read_each("AssociatedStatusConsignment", |one| read_event(&code, one));
        if events.is_empty() {
            vec![StatusEvent {
                code,
                ..StatusEvent::default()
            }]
        } else {
            events
        }
    });
    let consignment =
        read_consignment(master, master.get("TransportContractDocument/ID"), quantity);
    let events = events.into_iter().flatten().collect();
    Ok(CargoDocument::Status(StatusUpdate {
        reports: vec![StatusReport {
            consignment,
            events,
        }],
    }))
}

/// Reads the quantity that the statuses are about. The total is kept only if it says more than the
/// pieces do.
fn read_master_quantity(master: &Element) -> Quantity {
    let mut quantity = read_quantity(master, "GrossWeightMeasure", "PieceQuantity");
    let total = master.get("TotalPieceQuantity");
    let differs_from_total = total != quantity.pieces;
    if quantity.code.is_empty() && !total.is_empty() && differs_from_total {
        master.block_conversion(cause!("xml-part-without-split", "has fewer pieces than its total and no TransportSplitDescription, so an FSU would call it whole"));
    }
    if quantity.code != "T" || differs_from_total {
        quantity.total_pieces = total;
    }
    quantity
}

fn read_event(code: &str, status: &Element) -> StatusEvent {
    let movement = |path: &str| status.code(&format!("{MOVEMENT}/{path}"));
    let is_timed = !UNTIMED.contains(&code);
    let kind_of_time = format!("{MOVEMENT}/SpecifiedEvent/DateTimeTypeCode");
    status.ignore_if_one_of(&kind_of_time, &[if is_timed { "A" } else { "S" }]);
    for kind in status.all(&kind_of_time) {
        if is_timed && ["E", "S"].iter().any(|planned| kind.has_text(planned)) {
            kind.block_conversion(cause!(
                "xml-planned-status",
                "makes it a plan, and an FSU would say that {code} has happened",
                code
            ));
        }
    }
    let when = read_date(
        status,
        &format!("{MOVEMENT}/SpecifiedEvent/OccurrenceDateTime"),
        is_timed,
    );
    StatusEvent {
        code: code.into(),
        flight: movement("ID").replace(' ', ""),
        carrier: movement("CarrierParty/PrimaryID"),
        when,
        days_later: None,
        airports: status.read_each(&format!("{MOVEMENT}/SpecifiedLocation"), |place| {
            place.code("ID")
        }),
        quantity: read_quantity(status, "GrossWeightMeasure", "PieceQuantity"),
        departure: read_flight_time(status, "Departure", when),
        arrival: read_flight_time(status, "Arrival", when),
        discrepancy: status.code("DiscrepancyDescriptionCode"),
        manifest: status.get("AssociatedManifestDocument/ID"),
        party_code: status.read_first(party_path(code), |party| party.code("PrimaryID")),
        name: status.read_first(party_path(code), |party| party.get("Name")),
        ulds: status.read_each(EQUIPMENT, read_uld),
        handling: read_handling(status),
    }
}

/// Reads the time of the flight's `Departure` or `Arrival`, as `what` says. Cargo-IMP gives it
/// relative to the event's date, so without that date it stays unread.
fn read_flight_time(
    status: &Element,
    what: &str,
    event_date: Option<PartialDate>,
) -> Option<FlightTime> {
    let day = event_date?.resolve(NaiveDate::default()).date();
    let path = format!("{MOVEMENT}/{what}Event/{what}OccurrenceDateTime");
    let at = read_date(status, &path, true)?;
    let Some(time) = at.time else {
        status.read_first(&path, |element| element.note_lost_part("the date"));
        return None;
    };
    Some(FlightTime {
        kind: status.code(&format!("{MOVEMENT}/{what}Event/{what}DateTimeTypeCode")),
        time,
        days_later: (at.resolve(day).date() - day).num_days(),
    })
}

/// Returns the elements that follow the message header.
pub(super) fn write(report: &StatusReport, today: NaiveDate) -> Vec<Element> {
    let consignment = &report.consignment;
    let quantity = &consignment.quantity;
    let total = if quantity.total_pieces.is_empty() && quantity.code == "T" {
        &quantity.pieces
    } else {
        &quantity.total_pieces
    };
    let waybill = Element::named("TransportContractDocument")
        .field("ID", &consignment.number)
        .field("TypeCode", 740);
    let statuses = report.events.iter().map(|event| {
        Element::named("ReportedStatus")
            .field("ReasonCode", &event.code)
            .child(event_element(event, today))
    });
    let master = Element::named("MasterConsignment")
        .child(measure_element("GrossWeightMeasure", &quantity.weight))
        .field("PieceQuantity", &quantity.pieces)
        .field("TotalPieceQuantity", total)
        .field("TransportSplitDescription", &quantity.code)
        .child(waybill)
        .children(route_elements(consignment))
        .children(statuses);
    vec![
        Element::leaf("BusinessHeaderDocument/ID", &consignment.number),
        master,
    ]
}

fn event_element(event: &StatusEvent, today: NaiveDate) -> Element {
    let quantity = &event.quantity;
    let other_party = Element::named(party_path(&event.code))
        .field("PrimaryID", &event.party_code)
        .field("Name", &event.name);
    Element::named("AssociatedStatusConsignment")
        .children(weight_and_volume_elements(quantity, "GrossWeightMeasure"))
        .field("PieceQuantity", &quantity.pieces)
        .field("TransportSplitDescription", &quantity.code)
        .field("DiscrepancyDescriptionCode", &event.discrepancy)
        .field("AssociatedManifestDocument/ID", &event.manifest)
        .child(movement_element(event, today))
        .child(other_party)
        .children(instruction_elements(&event.handling))
        .children(customs_elements(&event.handling))
        .children(event.ulds.iter().map(|uld| uld_element(EQUIPMENT, uld)))
}

/// The flight, the places and the times of an event.
fn movement_element(event: &StatusEvent, today: NaiveDate) -> Element {
    let at = event.when.map(|when| when.resolve(today));
    let flight_time = |what: &str, flight_time: &Option<FlightTime>| {
        let FlightTime {
            kind,
            time,
            days_later,
        } = flight_time.as_ref()?;
        let time = at?.date().and_time(*time) + TimeDelta::days(*days_later);
        Some(Element::named(format!("{what}Event")).children(time_elements(what, time, kind)))
    };
    let own_time = at.map(|at| {
        let kind = if UNTIMED.contains(&event.code.as_str()) {
            "S"
        } else {
            "A"
        };
        let time = at + TimeDelta::days(event.days_later.unwrap_or(0));
        Element::named("SpecifiedEvent").children(time_elements("", time, kind))
    });
    let airports = event
        .airports
        .iter()
        .map(|code| airport_element("SpecifiedLocation", code));
    Element::named(MOVEMENT)
        .field("ID", &event.flight)
        .children(flight_time("Arrival", &event.arrival))
        .children(flight_time("Departure", &event.departure))
        .field("CarrierParty/PrimaryID", &event.carrier)
        .children(airports)
        .children(own_time)
}

/// A time and its `kind`: S for scheduled, E for estimated, A for actual.
fn time_elements(prefix: &str, time: NaiveDateTime, kind: &str) -> [Element; 2] {
    [
        Element::leaf(&format!("{prefix}OccurrenceDateTime"), time.format("%FT%T")),
        Element::leaf(&format!("{prefix}DateTimeTypeCode"), kind),
    ]
}
