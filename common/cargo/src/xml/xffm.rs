//! XFFM: a flight's manifest.

use chrono::NaiveDate;
use towpath_wire::cause;

use super::{
    parts::{MissingElement, airport, date, date_element, expect_flight},
    tree::Element,
};
use crate::{date::PartialDate, model::*};

const EQUIPMENT: &str = "UtilizedUnitLoadTransportEquipment";

pub(super) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let movement = root
        .first("LogisticsTransportMovement")
        .filter(|one| !one.get("ID").is_empty())
        .ok_or("LogisticsTransportMovement/ID")?;
    expect_flight(movement);
    movement.ignore_if_one_of("SequenceNumeric", &["1"]);
    movement.ignore_if_one_of("DepartureEvent/DepartureDateTimeTypeCode", &["S"]);
    let stops = root.read_each("ArrivalEvent", |event| {
        event.ignore_if_one_of("ArrivalDateTimeTypeCode", &["S"]);
        event.ignore_if_one_of("DepartureDateTimeTypeCode", &["S"]);
        for cargo in event.all("AssociatedTransportCargo") {
            cargo.ignore_if_one_of(
                "TypeCode",
                if cargo.first(EQUIPMENT).is_some() {
                    &["ULD"]
                } else {
                    &["BLK", "NIL"]
                },
            );
            if let Some(second) = cargo.all(EQUIPMENT).get(1) {
                second.block_conversion(cause!(
                    "xml-uld-twice",
                    "is there twice, so which ULD holds what cannot be told"
                ));
            }
        }
        let [arrives, departs] = ["Arrival", "Departure"]
            .map(|what| date(event, &format!("{what}OccurrenceDateTime"), true));
        let mut groups = event.read_each("AssociatedTransportCargo", |cargo| LoadGroup {
            uld: cargo.first(EQUIPMENT).map(Uld::from_xml),
            onward: cargo.read_first(EQUIPMENT, read_hops),
            loads: cargo.read_each("IncludedMasterConsignment", read_load),
        });
        groups.retain(|group| *group != LoadGroup::default());
        groups.sort_by_key(|group| group.uld.is_some());
        ManifestStop {
            airport: event.code("OccurrenceArrivalLocation/ID"),
            arrives,
            departs,
            groups,
        }
    });
    let manifest = FlightManifest {
        flight: movement.code("ID").replace(' ', ""),
        departs: date(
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
        &[&id(&manifest, NaiveDate::default())],
    );
    Ok(CargoDocument::Manifest(manifest))
}

/// Its flight, date and loading airport.
fn id(manifest: &FlightManifest, today: NaiveDate) -> String {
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

fn read_load(load: &Element) -> ManifestLoad {
    let quantity = Quantity::from_xml(load, "GrossWeightMeasure", "TotalPieceQuantity");
    ManifestLoad {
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

fn read_hops(parent: &Element) -> Vec<RoutingHop> {
    parent.read_each("OnCarriageTransportMovement", |movement| {
        movement.ignore_if_one_of("OnCarriageEvent/DepartureDateTimeTypeCode", &["S"]);
        RoutingHop {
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
fn scheduled(what: &str, when: Option<PartialDate>, today: NaiveDate) -> [Element; 2] {
    [
        date_element(&format!("{what}OccurrenceDateTime"), when, today),
        Element::leaf(&format!("{what}DateTimeTypeCode"), when.map_or("", |_| "S")),
    ]
}

pub(super) fn write(manifest: &FlightManifest, today: NaiveDate) -> Vec<Element> {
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
    let departure = Element::group(
        "DepartureEvent",
        scheduled("Departure", manifest.departs, day),
    )
    .and([airport("OccurrenceDepartureLocation", &manifest.origin)]);
    let movement = Element::group(
        "LogisticsTransportMovement",
        facts.map(|(path, text)| Element::leaf(path, text)),
    )
    .and([departure]);
    let stops = manifest.stops.iter().map(|stop| {
        let groups = stop.groups.iter().map(|group| {
            Element::group(
                "AssociatedTransportCargo",
                [Element::leaf(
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
        Element::group("ArrivalEvent", scheduled("Arrival", stop.arrives, day))
            .and(scheduled("Departure", stop.departs, day))
            .and([airport("OccurrenceArrivalLocation", &stop.airport)])
            .and(groups)
            .and(
                stop.groups
                    .is_empty()
                    .then(|| Element::leaf("AssociatedTransportCargo/TypeCode", "NIL")),
            )
    });
    [
        Element::leaf("BusinessHeaderDocument/ID", id(manifest, today)),
        movement,
    ]
    .into_iter()
    .chain(stops)
    .collect()
}

fn write_load(load: &ManifestLoad, day: NaiveDate) -> Element {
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
    Element::group(
        "IncludedMasterConsignment",
        quantity.measures_to_xml("GrossWeightMeasure"),
    )
    .and(facts.map(|(path, text)| Element::leaf(path, text)))
    .and(load.consignment.route_to_xml())
    .and(load.handling.instructions_to_xml())
    .and(load.handling.customs_to_xml())
    .and(load.dimensions.iter().map(Dimensions::to_xml))
    .and(write_hops(&load.onward, day))
}

fn write_hops(hops: &[RoutingHop], day: NaiveDate) -> impl Iterator<Item = Element> {
    hops.iter().map(move |hop| {
        Element::group(
            "OnCarriageTransportMovement",
            [
                Element::leaf("ID", &hop.flight),
                Element::leaf("CarrierParty/PrimaryID", &hop.carrier),
            ],
        )
        .and([Element::group(
            "OnCarriageEvent",
            scheduled("Departure", hop.date, day),
        )])
        .and([Element::group(
            "ArrivalDestinationEvent",
            [airport("OccurrenceDestinationLocation", &hop.airport)],
        )])
    })
}
