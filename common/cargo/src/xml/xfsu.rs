//! XFSU: what has become of a consignment.

use chrono::{NaiveDate, TimeDelta};
use towpath_wire::cause;

use super::{
    parts::{MissingElement, airport, date},
    tree::Element,
};
use crate::model::*;

const MOVEMENT: &str = "SpecifiedLogisticsTransportMovement";
const EQUIPMENT: &str = "UtilizedUnitLoadTransportEquipment";
/// These have only their flight's date.
const UNTIMED: [&str; 4] = ["BKD", "PRE", "MAN", "DEP"];

/// Where the other party of a status stands.
fn party(code: &str) -> &'static str {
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
        .filter(|one| !one.get("TransportContractDocument/ID").is_empty());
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
    let quantity = Quantity::from_xml(master, "GrossWeightMeasure", "PieceQuantity");
    let total_pieces = Some(master.get("TotalPieceQuantity"))
        .filter(|total| quantity.code != "T" || *total != quantity.pieces);
    let quantity = Quantity {
        total_pieces: total_pieces.unwrap_or_default(),
        ..quantity
    };
    if quantity.code.is_empty()
        && ![quantity.pieces.as_str(), ""].contains(&quantity.total_pieces.as_str())
    {
        master.block_conversion(cause!(
            "xml-part-without-split",
            "has fewer pieces than its total and no TransportSplitDescription, so an FSU would call it whole"
        ));
    }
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
        Consignment::from_xml(master, master.get("TransportContractDocument/ID"), quantity);
    let events = events.into_iter().flatten().collect();
    Ok(CargoDocument::Status(StatusUpdate {
        reports: vec![StatusReport {
            consignment,
            events,
        }],
    }))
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
    let when = date(
        status,
        &format!("{MOVEMENT}/SpecifiedEvent/OccurrenceDateTime"),
        is_timed,
    );
    let timing = |what: &str| {
        let (day, at) = (
            when?.resolve(NaiveDate::default()).date(),
            date(
                status,
                &format!("{MOVEMENT}/{what}Event/{what}OccurrenceDateTime"),
                true,
            )?,
        );
        if at.time.is_none() {
            status.read_first(
                &format!("{MOVEMENT}/{what}Event/{what}OccurrenceDateTime"),
                |at| at.note_lost_part("the date"),
            );
            return None;
        }
        let kind = movement(&format!("{what}Event/{what}DateTimeTypeCode"));
        Some(FlightTime {
            kind,
            time: at.time?,
            days_later: (at.resolve(day).date() - day).num_days(),
        })
    };
    StatusEvent {
        code: code.into(),
        flight: movement("ID").replace(' ', ""),
        carrier: movement("CarrierParty/PrimaryID"),
        when,
        days_later: None,
        airports: status.read_each(&format!("{MOVEMENT}/SpecifiedLocation"), |place| {
            place.code("ID")
        }),
        quantity: Quantity::from_xml(status, "GrossWeightMeasure", "PieceQuantity"),
        departure: timing("Departure"),
        arrival: timing("Arrival"),
        discrepancy: status.code("DiscrepancyDescriptionCode"),
        manifest: status.get("AssociatedManifestDocument/ID"),
        party_code: status.read_first(party(code), |party| party.code("PrimaryID")),
        name: status.read_first(party(code), |party| party.get("Name")),
        ulds: status.read_each(EQUIPMENT, Uld::from_xml),
        handling: Handling::from_xml(status),
    }
}

pub(super) fn write(
    StatusReport {
        consignment,
        events,
    }: &StatusReport,
    today: NaiveDate,
) -> Vec<Element> {
    let quantity = &consignment.quantity;
    let total = if quantity.total_pieces.is_empty() && quantity.code == "T" {
        &quantity.pieces
    } else {
        &quantity.total_pieces
    };
    let master = Element::group(
        "MasterConsignment",
        [
            quantity.weight.to_xml("GrossWeightMeasure"),
            Element::leaf("PieceQuantity", &quantity.pieces),
        ],
    )
    .and([
        Element::leaf("TotalPieceQuantity", total),
        Element::leaf("TransportSplitDescription", &quantity.code),
    ])
    .and([Element::group(
        "TransportContractDocument",
        [
            Element::leaf("ID", &consignment.number),
            Element::leaf("TypeCode", 740),
        ],
    )])
    .and(consignment.route_to_xml())
    .and(events.iter().map(|event| {
        Element::group(
            "ReportedStatus",
            [
                Element::leaf("ReasonCode", &event.code),
                write_event(event, today),
            ],
        )
    }));
    vec![
        Element::leaf("BusinessHeaderDocument/ID", &consignment.number),
        master,
    ]
}

fn write_event(event: &StatusEvent, today: NaiveDate) -> Element {
    let (at, quantity) = (event.when.map(|when| when.resolve(today)), &event.quantity);
    let stamp = |what: &str, time: chrono::NaiveDateTime, days, kind: &str| {
        let time = (time + TimeDelta::days(days)).format("%FT%T");
        [
            Element::leaf(&format!("{what}OccurrenceDateTime"), time),
            Element::leaf(&format!("{what}DateTimeTypeCode"), kind),
        ]
    };
    let timings = [("Arrival", &event.arrival), ("Departure", &event.departure)]
        .into_iter()
        .filter_map(|(what, timing)| {
            let FlightTime {
                kind,
                time,
                days_later,
            } = timing.as_ref()?;
            Some(Element::group(
                &format!("{what}Event"),
                stamp(what, at?.date().and_time(*time), *days_later, kind),
            ))
        });
    let kind = if UNTIMED.contains(&event.code.as_str()) {
        "S"
    } else {
        "A"
    };
    let movement = Element::group(MOVEMENT, [Element::leaf("ID", &event.flight)])
        .and(timings)
        .and([Element::leaf("CarrierParty/PrimaryID", &event.carrier)])
        .and(
            event
                .airports
                .iter()
                .map(|code| airport("SpecifiedLocation", code)),
        )
        .and(at.map(|at| {
            Element::group(
                "SpecifiedEvent",
                stamp("", at, event.days_later.unwrap_or(0), kind),
            )
        }));
    Element::group(
        "AssociatedStatusConsignment",
        quantity.measures_to_xml("GrossWeightMeasure"),
    )
    .and([
        Element::leaf("PieceQuantity", &quantity.pieces),
        Element::leaf("TransportSplitDescription", &quantity.code),
    ])
    .and([
        Element::leaf("DiscrepancyDescriptionCode", &event.discrepancy),
        Element::leaf("AssociatedManifestDocument/ID", &event.manifest),
        movement,
    ])
    .and([Element::group(
        party(&event.code),
        [
            Element::leaf("PrimaryID", &event.party_code),
            Element::leaf("Name", &event.name),
        ],
    )])
    .and(event.handling.instructions_to_xml())
    .and(event.handling.customs_to_xml())
    .and(event.ulds.iter().map(|uld| uld.to_xml(EQUIPMENT)))
}
