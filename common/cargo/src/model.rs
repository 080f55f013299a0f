//! What a cargo message says, in neither format.
//!
//! A text that the message does not state is empty. Numbers stay text, so that no digit changes. Codes and units
//! are Cargo-IMP's.

use chrono::{NaiveDate, NaiveTime};
use serde::Serialize;

use crate::date::PartialDate;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum CargoDocument {
    Manifest(FlightManifest),
    Waybill(Box<Waybill>),
    Houses(Box<HouseList>),
    Status(StatusUpdate),
}

/// The last digit is the first seven of the serial, modulo 7.
pub(crate) fn has_check_digit(awb: &str) -> bool {
    fields!(awb, "[0-9]{3}-([0-9]{7})([0-9])").is_some_and(|[serial, check]| {
        serial.parse().ok().map(|serial: u32| serial % 7) == check.parse().ok()
    })
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Measure {
    pub(crate) unit: String,
    pub(crate) value: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Quantity {
    /// T for the whole consignment, P for a part, and so on.
    pub(crate) code: String,
    pub(crate) pieces: String,
    pub(crate) weight: Measure,
    pub(crate) volume: Measure,
    pub(crate) density: String,
    /// Of the whole consignment, where this is a part.
    pub(crate) total_pieces: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Consignment {
    /// Of the air waybill, or of a house waybill.
    pub(crate) number: String,
    pub(crate) origin: String,
    pub(crate) destination: String,
    pub(crate) quantity: Quantity,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Dimensions {
    pub(crate) weight: Measure,
    pub(crate) unit: String,
    pub(crate) length: String,
    pub(crate) width: String,
    pub(crate) height: String,
    pub(crate) pieces: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Uld {
    pub(crate) kind: String,
    pub(crate) serial: String,
    pub(crate) owner: String,
    pub(crate) loading: String,
    pub(crate) remarks: String,
    pub(crate) space_left: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct CustomsNote {
    pub(crate) country: String,
    pub(crate) subject: String,
    pub(crate) code: String,
    pub(crate) value: String,
}

/// What all four types can say about a consignment besides.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Handling {
    pub(crate) codes: Vec<String>,
    pub(crate) requests: Vec<String>,
    pub(crate) remarks: Vec<String>,
    pub(crate) customs: Vec<CustomsNote>,
    pub(crate) customs_origin: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Party {
    pub(crate) name: String,
    pub(crate) account: String,
    pub(crate) street: String,
    pub(crate) place: String,
    pub(crate) state: String,
    pub(crate) country: String,
    pub(crate) post_code: String,
    /// TE, FX or TL, with the number.
    pub(crate) contacts: Vec<(String, String)>,
}

/// One movement: to this airport, by this carrier or flight.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct RoutingHop {
    pub(crate) airport: String,
    pub(crate) carrier: String,
    pub(crate) flight: String,
    pub(crate) date: Option<PartialDate>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Valuation {
    pub(crate) currency: String,
    pub(crate) charge_code: String,
    /// P or C for the weight charges, and then for the others.
    pub(crate) payment: String,
    /// For carriage, customs and insurance. Empty if none is declared.
    pub(crate) values: [String; 3],
}

/// FFM and XFFM.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct FlightManifest {
    /// Only for one part of several, such as `2 LAST`.
    pub(crate) part: String,
    /// With its carrier.
    pub(crate) flight: String,
    pub(crate) departs: Option<PartialDate>,
    pub(crate) origin: String,
    pub(crate) registration: String,
    /// Country, time and airport.
    pub(crate) first_arrival: String,
    pub(crate) stops: Vec<ManifestStop>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ManifestStop {
    pub(crate) airport: String,
    pub(crate) arrives: Option<PartialDate>,
    pub(crate) departs: Option<PartialDate>,
    pub(crate) groups: Vec<LoadGroup>,
}

/// The bulk, or one ULD.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct LoadGroup {
    pub(crate) uld: Option<Uld>,
    pub(crate) onward: Vec<RoutingHop>,
    pub(crate) loads: Vec<ManifestLoad>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct ManifestLoad {
    pub(crate) consignment: Consignment,
    pub(crate) goods: String,
    pub(crate) dimensions: Vec<Dimensions>,
    pub(crate) onward: Vec<RoutingHop>,
    pub(crate) priority: String,
    pub(crate) handling: Handling,
}

/// FWB and XFWB.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct Waybill {
    pub(crate) consignment: Consignment,
    /// Each with its day of the month.
    pub(crate) flights: Vec<(String, String)>,
    pub(crate) routing: Vec<RoutingHop>,
    pub(crate) shipper: Party,
    pub(crate) consignee: Party,
    pub(crate) notify: Party,
    pub(crate) agent: CargoAgent,
    pub(crate) handling: Handling,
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
    /// The destination's currency, and its rate.
    pub(crate) conversion: (String, String),
    /// A Type B address, or a participant's kind, code and airport with slashes between.
    pub(crate) sender: String,
    pub(crate) reference: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct CargoAgent {
    pub(crate) name: String,
    pub(crate) place: String,
    pub(crate) account: String,
    pub(crate) code: String,
    pub(crate) cass: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct RateLine {
    /// Or the airport at which rates are combined.
    pub(crate) pieces: String,
    pub(crate) weight: Measure,
    pub(crate) class: String,
    pub(crate) commodity: String,
    pub(crate) chargeable_weight: String,
    pub(crate) rate: String,
    pub(crate) total: String,
    pub(crate) goods: Option<Goods>,
}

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

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct OtherCharge {
    pub(crate) is_prepaid: bool,
    pub(crate) code: String,
    /// A for the agent, C for the carrier.
    pub(crate) due_to: String,
    pub(crate) amount: String,
}

/// For weight, valuation, tax, the agent, the carrier, and in all.
pub(crate) type ChargeTotals = [String; 6];

/// FHL and XFZB.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct HouseList {
    pub(crate) master: Consignment,
    pub(crate) houses: Vec<House>,
    pub(crate) shipper: Party,
    pub(crate) consignee: Party,
    pub(crate) valuation: Valuation,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct House {
    pub(crate) consignment: Consignment,
    pub(crate) shippers_count: String,
    pub(crate) goods: String,
    pub(crate) description: String,
    pub(crate) tariff_codes: Vec<String>,
    pub(crate) handling: Handling,
}

/// FSU, FSA and XFSU.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StatusUpdate {
    pub(crate) reports: Vec<StatusReport>,
}

impl StatusUpdate {
    /// The same as Cargo-XML says it: each event has its own date, and not its flight's with the days since.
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

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StatusReport {
    pub(crate) consignment: Consignment,
    pub(crate) events: Vec<StatusEvent>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct StatusEvent {
    /// Remarks or customs data that follow no status have the code OSI or OCI.
    pub(crate) code: String,
    pub(crate) flight: String,
    /// The carrier that receives or gives it.
    pub(crate) carrier: String,
    pub(crate) when: Option<PartialDate>,
    /// How many days after `when` it happened.
    pub(crate) days_later: Option<i64>,
    /// One, or from and to.
    pub(crate) airports: Vec<String>,
    pub(crate) quantity: Quantity,
    pub(crate) departure: Option<FlightTime>,
    pub(crate) arrival: Option<FlightTime>,
    pub(crate) discrepancy: String,
    pub(crate) manifest: String,
    /// The other party: its carrier code, and its name.
    pub(crate) party_code: String,
    pub(crate) name: String,
    pub(crate) ulds: Vec<Uld>,
    pub(crate) handling: Handling,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(crate) struct FlightTime {
    /// S for scheduled, E for estimated, A for actual.
    pub(crate) kind: String,
    pub(crate) time: NaiveTime,
    /// After the event's date.
    pub(crate) days_later: i64,
}
