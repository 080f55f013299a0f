//! Reads an XFWB, an air waybill.

use towpath_wire::cause;

use super::{DEPARTURE, MOVEMENT, SUMMATION, TOTALS, rates};
use crate::date::PartialDate;
use crate::model::*;
use crate::xml::consignment::read_master_consignment;
use crate::xml::element::{Element, MissingElement};
use crate::xml::handling::read_handling;
use crate::xml::party::read_party;
use crate::xml::valuation::read_valuation;
use crate::xml::value::{ignore_flight_mode, is_prepaid, read_date, require_currency};

pub(in crate::xml) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let header = root
        .first("BusinessHeaderDocument")
        .filter(|element| !element.get("ID").is_empty())
        .ok_or("BusinessHeaderDocument/ID")?;
    let master = root.first("MasterConsignment").ok_or("MasterConsignment")?;
    master.ignore(&["ApplicableRating/ConsignmentItemQuantity"]);
    let consignment = read_master_consignment(master, header.get("ID"));
    let (flights, routing) = read_legs(master, &consignment.origin);
    let (prepaid, collect) = read_totals(master);
    let items = on_the_face(master, "ApplicableRating", "IncludedMasterConsignmentItem");
    let rates = items
        .into_iter()
        .flat_map(|item| rates::read_item(item, &consignment.quantity.weight.unit))
        .collect();
    header.ignore_if_one_of("IncludedHeaderNote/ContentCode", &["D"]);
    let issue = |path| header.get(&format!("SignatoryCarrierAuthentication/{path}"));
    let exchange = |name| master.get(&format!("ApplicableDestinationCurrencyExchange/{name}"));
    let bill = Waybill {
        consignment,
        flights,
        routing,
        shipper: master.read_first("ConsignorParty", read_party),
        consignee: master.read_first("ConsigneeParty", read_party),
        notify: master
            .all("AssociatedParty")
            .into_iter()
            .find(|party| party.read_first("RoleCode", |role| role.has_text("NI")))
            .map(read_party)
            .unwrap_or_default(),
        agent: read_agent(master),
        handling: read_handling(master),
        accounting: master.read_each("IncludedAccountingNote", |note| {
            (note.code("ContentCode"), note.get("Content"))
        }),
        valuation: read_valuation(master),
        is_consolidation: header
            .all("IncludedHeaderNote/ContentCode")
            .iter()
            .any(|code| code.has_text("C")),
        rates,
        other_charges: master.read_each("ApplicableLogisticsAllowanceCharge", |charge| {
            OtherCharge {
                is_prepaid: is_prepaid(charge),
                code: charge.code("ID"),
                due_to: charge.code("PartyTypeCode"),
                amount: charge.get("ActualAmount"),
            }
        }),
        prepaid,
        collect,
        shipper_signature: header.get("SignatoryConsignorAuthentication/Signatory"),
        issued: read_date(
            header,
            "SignatoryCarrierAuthentication/ActualDateTime",
            false,
        ),
        issued_at: issue("IssueAuthenticationLocation/Name"),
        carrier_signature: issue("Signatory"),
        conversion: (exchange("TargetCurrencyCode"), exchange("ConversionRate")),
        sender: read_sender(root),
        reference: header.get("SenderAssignedID"),
    };
    require_currency(master, &bill.valuation.currency);
    Ok(CargoDocument::Waybill(bill.into()))
}

/// Reads the legs of the route. Returns the flights, each with its day of the month, and the hops.
fn read_legs(master: &Element, origin: &str) -> (Vec<(String, String)>, Vec<RoutingHop>) {
    let mut flights = Vec::new();
    let mut routing = Vec::new();
    let mut airport = origin.to_owned();
    for leg in master.all(MOVEMENT) {
        ignore_flight_mode(leg);
        leg.ignore(&["SequenceNumeric"]);
        leg.ignore_if_one_of("DepartureEvent/OccurrenceDepartureLocation/ID", &[&airport]);
        airport = leg.code("ArrivalEvent/OccurrenceArrivalLocation/ID");
        let flight = leg.code("ID").replace(' ', "");
        // An FWB has a date only beside a flight, and of that date only the day.
        if !flight.is_empty() {
            let departs = read_date(leg, DEPARTURE, false);
            if departs.is_some_and(|departs| departs.time.is_some()) {
                leg.read_first(DEPARTURE, |departs| {
                    departs.note_lost_part("the time of day")
                });
            }
            flights.push((flight, departs.map(PartialDate::day).unwrap_or_default()));
        }
        let hop = RoutingHop {
            airport: airport.clone(),
            carrier: leg.code("UsedLogisticsTransportMeans/Name"),
            ..RoutingHop::default()
        };
        if hop != RoutingHop::default() {
            routing.push(hop);
        }
    }
    (flights, routing)
}

/// Returns the sums of the prepaid charges, and those of the charges to collect.
fn read_totals(master: &Element) -> (Option<ChargeTotals>, Option<ChargeTotals>) {
    let mut prepaid = None;
    let mut collect = None;
    for summation in on_the_face(master, "ApplicableTotalRating", SUMMATION) {
        let totals = if is_prepaid(summation) {
            &mut prepaid
        } else {
            &mut collect
        };
        let earlier = totals.replace(TOTALS.map(|name| summation.get(name)));
        if earlier.is_some() {
            summation.block_conversion(cause!(
                "xml-payment-twice",
                "is there twice for one kind of payment"
            ));
        }
    }
    (prepaid, collect)
}

fn read_agent(master: &Element) -> CargoAgent {
    let get = |path| master.get(&format!("FreightForwarderParty/{path}"));
    CargoAgent {
        name: get("Name"),
        account: get("AccountID"),
        code: get("CargoAgentID"),
        place: get("FreightForwarderAddress/CityName"),
        cass: get("SpecifiedCargoAgentLocation/ID"),
    }
}

/// Returns the `parts` of the ratings that are printed on the face of the waybill (type F). Actual
/// and published ratings stay unread.
fn on_the_face<'a>(master: &'a Element, rating: &str, parts: &str) -> Vec<&'a Element> {
    let is_on_the_face = |rating: &&Element| {
        rating
            .first("TypeCode")
            .is_none_or(|code| code.has_text("F"))
    };
    master
        .all(rating)
        .into_iter()
        .filter(is_on_the_face)
        .flat_map(|rating| rating.all(parts))
        .collect()
}

/// Reads the first sender that an FWB can name. Any others stay unread.
fn read_sender(root: &Element) -> String {
    for id in root.all("MessageHeaderDocument/SenderParty/PrimaryID") {
        if let Some(sender) = parse_sender(id.peek()) {
            id.mark_read();
            return sender;
        }
    }
    String::new()
}

/// Accepts a Type B address or a participant. A participant may also be spelt as in
/// `REUAGT88NAME/FRA01`.
fn parse_sender(id: &str) -> Option<String> {
    if let Some([kind, name, airport]) =
        fields!(id, "[A-Z]{3}([A-Z]{3})[0-9]{2}([A-Z0-9]+)/([A-Z]{3})[0-9]*")
    {
        return Some(format!("{kind}/{name}/{airport}"));
    }
    let is_sender = fields!(id, "[A-Z0-9]{7}|[A-Z]{1,3}/[^/]+/[A-Z]{3}") == Some([]);
    (is_sender && id != "UNKNOWN").then(|| id.into())
}
