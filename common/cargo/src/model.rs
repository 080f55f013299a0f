//! The model: what a cargo message says, independent of its format.
//!
//! A text that the message does not state is empty. Numbers stay text, so that no digit changes.
//! Codes and units are those of Cargo-IMP.
//!
//! The names of the fields are visible to users: the `diff` module finds fields by name, and prints
//! those names when it lists lost details. So a pair or an array here cannot become a struct
//! without changing that output.

use chrono::{NaiveDate, NaiveTime};
use serde::Serialize;

use crate::date::PartialDate;

/// The content of a message of one of the four known types.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum CargoDocument {
    Manifest(FlightManifest),
    Waybill(Box<Waybill>),
    Houses(Box<HouseList>),
    Status(StatusUpdate),
}

/// Whether an air waybill number has the right check digit: the last digit must be the first seven
/// digits of the serial, modulo 7.
pub(crate) fn has_check_digit(awb: &str) -> bool {
    fields!(awb, "[0-9]{3}-([0-9]{7})([0-9])").is_some_and(|[serial, check]| {
        serial.parse().ok().map(|serial: u32| serial % 7) == check.parse().ok()
    })
}

/// A weight or a volume with its unit.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Measure {
    pub(crate) unit: String,
    pub(crate) value: String,
}

impl Measure {
    pub(crate) fn new(unit: &str, value: &str) -> Self {
        Self {
            unit: unit.into(),
            value: value.into(),
        }
    }
}

/// How much cargo there is.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Quantity {
    /// T for the whole consignment, P for a part, and so on.
    pub(crate) code: String,
    pub(crate) pieces: String,
    pub(crate) weight: Measure,
    pub(crate) volume: Measure,
    pub(crate) density: String,
    /// The pieces of the whole consignment, where this quantity is only a part.
    pub(crate) total_pieces: String,
}

/// A shipment that travels under one waybill.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Consignment {
    /// The number of the air waybill, or of a house waybill.
    pub(crate) number: String,
    pub(crate) origin: String,
    pub(crate) destination: String,
    pub(crate) quantity: Quantity,
}

/// The size of a number of equal pieces.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Dimensions {
    pub(crate) weight: Measure,
    pub(crate) unit: String,
    pub(crate) length: String,
    pub(crate) width: String,
    pub(crate) height: String,
    pub(crate) pieces: String,
}

/// A unit load device: an aircraft container or pallet.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Uld {
    pub(crate) kind: String,
    pub(crate) serial: String,
    pub(crate) owner: String,
    pub(crate) loading: String,
    pub(crate) remarks: String,
    pub(crate) space_left: String,
}

/// One line of customs or security information (OCI).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct CustomsNote {
    pub(crate) country: String,
    pub(crate) subject: String,
    pub(crate) code: String,
    pub(crate) value: String,
}

/// Handling instructions and customs data, which all four types can give for a consignment.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Handling {
    /// Special handling codes (SPH), such as `PER` for perishables.
    pub(crate) codes: Vec<String>,
    /// Special service requests (SSR).
    pub(crate) requests: Vec<String>,
    /// Other service information (OSI).
    pub(crate) remarks: Vec<String>,
    pub(crate) customs: Vec<CustomsNote>,
    pub(crate) customs_origin: String,
}

/// A shipper, a consignee, or someone to notify.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Party {
    pub(crate) name: String,
    pub(crate) account: String,
    pub(crate) street: String,
    pub(crate) place: String,
    pub(crate) state: String,
    pub(crate) country: String,
    pub(crate) post_code: String,
    /// Pairs of a kind (TE for telephone, FX for fax, TL for telex) and a number.
    pub(crate) contacts: Vec<(String, String)>,
}

/// One leg of a route: the airport that it goes to, and the carrier or flight.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct RoutingHop {
    pub(crate) airport: String,
    pub(crate) carrier: String,
    pub(crate) flight: String,
    pub(crate) date: Option<PartialDate>,
}

/// The currency, the terms of payment and the declared values (CVD).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Valuation {
    pub(crate) currency: String,
    pub(crate) charge_code: String,
    /// Two letters, each P (prepaid) or C (collect): for the weight charges, then for the others.
    pub(crate) payment: String,
    /// The declared values for carriage, customs and insurance. Each is empty if not declared.
    pub(crate) values: [String; 3],
}

/// What one flight carries (FFM and XFFM).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct FlightManifest {
    /// Set only for one part of a manifest in several parts, such as `2 LAST`.
    pub(crate) part: String,
    /// The flight number with its carrier.
    pub(crate) flight: String,
    pub(crate) departs: Option<PartialDate>,
    pub(crate) origin: String,
    pub(crate) registration: String,
    /// The country, time and airport of the first arrival, with slashes between.
    pub(crate) first_arrival: String,
    pub(crate) stops: Vec<ManifestStop>,
}

/// An airport on the flight, with the cargo that is unloaded there.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ManifestStop {
    pub(crate) airport: String,
    pub(crate) arrives: Option<PartialDate>,
    pub(crate) departs: Option<PartialDate>,
    pub(crate) groups: Vec<LoadGroup>,
}

/// The cargo in one ULD or, without a ULD, the bulk cargo.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct LoadGroup {
    pub(crate) uld: Option<Uld>,
    pub(crate) onward: Vec<RoutingHop>,
    pub(crate) loads: Vec<ManifestLoad>,
}

/// One consignment on a manifest.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ManifestLoad {
    pub(crate) consignment: Consignment,
    pub(crate) goods: String,
    pub(crate) dimensions: Vec<Dimensions>,
    pub(crate) onward: Vec<RoutingHop>,
    pub(crate) priority: String,
    pub(crate) handling: Handling,
}

/// An air waybill (FWB and XFWB).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Waybill {
    pub(crate) consignment: Consignment,
    /// Pairs of a flight number and its day of the month.
    pub(crate) flights: Vec<(String, String)>,
    pub(crate) routing: Vec<RoutingHop>,
    pub(crate) shipper: Party,
    pub(crate) consignee: Party,
    pub(crate) notify: Party,
    pub(crate) agent: CargoAgent,
    pub(crate) handling: Handling,
    /// Pairs of an accounting code and its text.
    pub(crate) accounting: Vec<(String, String)>,
    pub(crate) valuation: Valuation,
    pub(crate) is_consolidation: bool,
    pub(crate) rates: Vec<RateLine>,
    pub(crate) other_charges: Vec<OtherCharge>,
    pub(crate) prepaid: Option<ChargeTotals>,
    pub(crate) collect: Option<ChargeTotals>,
    pub(crate) shipper_signature: String,
    pub(crate) issued: Option<PartialDate>,
    pub(crate) issued_at: String,
    pub(crate) carrier_signature: String,
    /// The destination's currency, and its exchange rate.
    pub(crate) conversion: (String, String),
    /// A Type B address, or a participant's kind, code and airport with slashes between.
    pub(crate) sender: String,
    pub(crate) reference: String,
}

/// The freight forwarder that issued a waybill.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct CargoAgent {
    pub(crate) name: String,
    pub(crate) place: String,
    pub(crate) account: String,
    pub(crate) code: String,
    /// The agent's location code in CASS, IATA's settlement system.
    pub(crate) cass: String,
}

/// One line of a waybill's rate description (RTD).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct RateLine {
    /// The number of pieces, or else the airport at which rates are combined.
    pub(crate) pieces: String,
    pub(crate) weight: Measure,
    pub(crate) class: String,
    pub(crate) commodity: String,
    pub(crate) chargeable_weight: String,
    pub(crate) rate: String,
    pub(crate) total: String,
    pub(crate) goods: Option<Goods>,
}

/// The one fact about the goods that a rate line can hold.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Goods {
    Description(String),
    Dimensions(Dimensions),
    NoDimensions,
    Volume(Measure),
    Uld(Uld),
    ShippersCount(String),
    TariffCode(String),
    Country(String),
}

/// A charge other than for weight (OTH).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct OtherCharge {
    pub(crate) is_prepaid: bool,
    pub(crate) code: String,
    /// Who gets the money: A for the agent, C for the carrier.
    pub(crate) due_to: String,
    pub(crate) amount: String,
}

/// The sums of a waybill's charges, in this order: weight, valuation, tax, due to the agent, due to
/// the carrier, and the grand total.
pub(crate) type ChargeTotals = [String; 6];

/// The house waybills that are consolidated under one air waybill (FHL and XFZB).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct HouseList {
    pub(crate) master: Consignment,
    pub(crate) houses: Vec<House>,
    pub(crate) shipper: Party,
    pub(crate) consignee: Party,
    pub(crate) valuation: Valuation,
}

/// One house waybill.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct House {
    pub(crate) consignment: Consignment,
    pub(crate) shippers_count: String,
    pub(crate) goods: String,
    pub(crate) description: String,
    pub(crate) tariff_codes: Vec<String>,
    pub(crate) handling: Handling,
}

/// What has happened to some consignments (FSU, FSA and XFSU).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StatusUpdate {
    pub(crate) reports: Vec<StatusReport>,
}

impl StatusUpdate {
    /// Returns the same events with their dates as Cargo-XML gives them. There each event has its
    /// own date, where Cargo-IMP may give the flight's date and a number of days after it.
    pub(crate) fn with_whole_dates(&self, today: NaiveDate) -> Self {
        let mut status = self.clone();
        for event in status
            .reports
            .iter_mut()
            .flat_map(|report| &mut report.events)
        {
            let Some(days) = event.days_later.take() else {
                continue;
            };
            event.when = event.when.map(|when| when.days_later(days, today));
            for timing in event.departure.iter_mut().chain(&mut event.arrival) {
                timing.days_later -= days;
            }
        }
        status
    }
}

/// The events of one consignment.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StatusReport {
    pub(crate) consignment: Consignment,
    pub(crate) events: Vec<StatusEvent>,
}

/// One status of a consignment, such as "received from the shipper" (RCS).
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StatusEvent {
    /// The status code. Remarks or customs data that follow no status get the code OSI or OCI.
    pub(crate) code: String,
    pub(crate) flight: String,
    /// The carrier that receives or hands over the consignment.
    pub(crate) carrier: String,
    pub(crate) when: Option<PartialDate>,
    /// How many days after `when` the event happened.
    pub(crate) days_later: Option<i64>,
    /// One airport, or the airports of departure and arrival.
    pub(crate) airports: Vec<String>,
    pub(crate) quantity: Quantity,
    pub(crate) departure: Option<FlightTime>,
    pub(crate) arrival: Option<FlightTime>,
    pub(crate) discrepancy: String,
    pub(crate) manifest: String,
    /// The other party's carrier code.
    pub(crate) party_code: String,
    /// The other party's name.
    pub(crate) name: String,
    pub(crate) ulds: Vec<Uld>,
    pub(crate) handling: Handling,
}

/// A time of departure or arrival.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct FlightTime {
    /// S for scheduled, E for estimated, A for actual.
    pub(crate) kind: String,
    pub(crate) time: NaiveTime,
    /// How many days after the event's date the time is.
    pub(crate) days_later: i64,
}
