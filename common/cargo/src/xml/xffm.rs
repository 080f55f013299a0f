//! XFFM: a flight's manifest.

use chrono::NaiveDate;
use towpath_wire::cause;

use super::{
    parts::{Lacking, airport, date, expect_flight, moment},
    tree::Element as E,
};
use crate::{model::*, when::When};

const EQUIPMENT: &str = "UtilizedUnitLoadTransportEquipment";

pub(super) fn read(root: &E) -> Result<Document, Lacking> {
    let movement = root
        .one("LogisticsTransportMovement")
        .filter(|one| !one.get("ID").is_empty())
        .ok_or("LogisticsTransportMovement/ID")?;
    expect_flight(movement);
    movement.expect("SequenceNumeric", &["1"]);
    movement.expect("DepartureEvent/DepartureDateTimeTypeCode", &["S"]);
    let stops = root.each("ArrivalEvent", |event| {
        event.expect("ArrivalDateTimeTypeCode", &["S"]);
        event.expect("DepartureDateTimeTypeCode", &["S"]);
        for cargo in event.all("AssociatedTransportCargo") {
            cargo.expect(
                "TypeCode",
                if cargo.one(EQUIPMENT).is_some() {
                    &["ULD"]
                } else {
                    &["BLK", "NIL"]
                },
            );
            if let Some(second) = cargo.all(EQUIPMENT).get(1) {
                second.object(cause!(
                    "xml-uld-twice",
                    "is there twice, so which ULD holds what cannot be told"
                ));
            }
        }
        let [arrives, departs] = ["Arrival", "Departure"]
            .map(|what| date(event, &format!("{what}OccurrenceDateTime"), true));
        let mut groups = event.each("AssociatedTransportCargo", |cargo| Group {
            uld: cargo.one(EQUIPMENT).map(Uld::from_xml),
            onward: cargo.with(EQUIPMENT, read_hops),
            loads: cargo.each("IncludedMasterConsignment", read_load),
        });
        groups.retain(|group| *group != Group::default());
        groups.sort_by_key(|group| group.uld.is_some());
        Stop {
            airport: event.code("OccurrenceArrivalLocation/ID"),
            arrives,
            departs,
            groups,
        }
    });
    let manifest = Manifest {
        flight: movement.code("ID").replace(' ', ""),
        departs: date(
            movement,
            "DepartureEvent/DepartureOccurrenceDateTime",
            false,
        ),
        origin: movement.code("DepartureEvent/OccurrenceDepartureLocation/ID"),
        registration: movement.get("UsedLogisticsTransportMeans/Name"),
        stops,
        ..Manifest::default()
    };
    root.expect(
        "BusinessHeaderDocument/ID",
        &[&id(&manifest, NaiveDate::default())],
    );
    Ok(Document::Manifest(manifest))
}

/// Its flight, date and loading airport.
fn id(manifest: &Manifest, today: NaiveDate) -> String {
    let day = manifest
        .departs
        .map_or(today, |when| when.resolve(today).date());
    format!(
        "{}{}{}",
        manifest.flight,
        day.format("%Y%m%d"),
        manifest.origin
    )
}

fn read_load(load: &E) -> Load {
    let quantity = Quantity::from_xml(load, "GrossWeightMeasure", "TotalPieceQuantity");
    Load {
        consignment: Consignment::from_xml(
            load,
            load.get("TransportContractDocument/ID"),
            quantity,
        ),
        goods: load.get("SummaryDescription"),
        dimensions: Dimensions::all_from_xml(load),
        onward: read_hops(load),
        priority: load.code("MovementPriorityCode"),
        handling: Handling::from_xml(load),
    }
}

fn read_hops(parent: &E) -> Vec<Hop> {
    parent.each("OnCarriageTransportMovement", |movement| {
        movement.expect("OnCarriageEvent/DepartureDateTimeTypeCode", &["S"]);
        Hop {
            airport: movement.code("ArrivalDestinationEvent/OccurrenceDestinationLocation/ID"),
            carrier: movement.code("CarrierParty/PrimaryID"),
            flight: movement.code("ID"),
            date: date(
                movement,
                "OnCarriageEvent/DepartureOccurrenceDateTime",
                false,
            ),
        }
    })
}

/// A time, and that it is a scheduled one.
fn scheduled(what: &str, when: Option<When>, today: NaiveDate) -> [E; 2] {
    [
        moment(&format!("{what}OccurrenceDateTime"), when, today),
        E::leaf(&format!("{what}DateTimeTypeCode"), when.map_or("", |_| "S")),
    ]
}

pub(super) fn write(manifest: &Manifest, today: NaiveDate) -> Vec<E> {
    let day = manifest
        .departs
        .map_or(today, |when| when.resolve(today).date());
    let facts = [
        ("StageCode", "Main-Carriage"),
        ("ModeCode", "4"),
        ("ID", &manifest.flight),
        ("SequenceNumeric", "1"),
        ("UsedLogisticsTransportMeans/Name", &manifest.registration),
    ];
    let departure = E::group(
        "DepartureEvent",
        scheduled("Departure", manifest.departs, day),
    )
    .and([airport("OccurrenceDepartureLocation", &manifest.origin)]);
    let movement = E::group(
        "LogisticsTransportMovement",
        facts.map(|(path, text)| E::leaf(path, text)),
    )
    .and([departure]);
    let stops = manifest.stops.iter().map(|stop| {
        let groups = stop.groups.iter().map(|group| {
            E::group(
                "AssociatedTransportCargo",
                [E::leaf(
                    "TypeCode",
                    if group.uld.is_some() { "ULD" } else { "BLK" },
                )],
            )
            .and(
                group
                    .uld
                    .iter()
                    .map(|uld| uld.to_xml(EQUIPMENT).and(write_hops(&group.onward, day))),
            )
            .and(group.loads.iter().map(|load| write_load(load, day)))
        });
        E::group("ArrivalEvent", scheduled("Arrival", stop.arrives, day))
            .and(scheduled("Departure", stop.departs, day))
            .and([airport("OccurrenceArrivalLocation", &stop.airport)])
            .and(groups)
            .and(
                stop.groups
                    .is_empty()
                    .then(|| E::leaf("AssociatedTransportCargo/TypeCode", "NIL")),
            )
    });
    [
        E::leaf("BusinessHeaderDocument/ID", id(manifest, today)),
        movement,
    ]
    .into_iter()
    .chain(stops)
    .collect()
}

fn write_load(load: &Load, day: NaiveDate) -> E {
    let Consignment {
        number, quantity, ..
    } = &load.consignment;
    let facts = [
        ("TotalPieceQuantity", &quantity.pieces),
        ("SummaryDescription", &load.goods),
        ("TransportSplitDescription", &quantity.code),
        ("MovementPriorityCode", &load.priority),
        ("TransportContractDocument/ID", number),
    ];
    E::group(
        "IncludedMasterConsignment",
        quantity.measures_to_xml("GrossWeightMeasure"),
    )
    .and(facts.map(|(path, text)| E::leaf(path, text)))
    .and(load.consignment.route_to_xml())
    .and(load.handling.instructions_to_xml())
    .and(load.handling.customs_to_xml())
    .and(load.dimensions.iter().map(Dimensions::to_xml))
    .and(write_hops(&load.onward, day))
}

fn write_hops(hops: &[Hop], day: NaiveDate) -> impl Iterator<Item = E> {
    hops.iter().map(move |hop| {
        E::group(
            "OnCarriageTransportMovement",
            [
                E::leaf("ID", &hop.flight),
                E::leaf("CarrierParty/PrimaryID", &hop.carrier),
            ],
        )
        .and([E::group(
            "OnCarriageEvent",
            scheduled("Departure", hop.date, day),
        )])
        .and([E::group(
            "ArrivalDestinationEvent",
            [airport("OccurrenceDestinationLocation", &hop.airport)],
        )])
    })
}
