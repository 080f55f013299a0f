//! Writes an XFWB, an air waybill.

use chrono::NaiveDate;

use super::{DEPARTURE, MOVEMENT, SUMMATION, TOTALS, rates};
use crate::date::PartialDate;
use crate::model::{CargoAgent, ChargeTotals, OtherCharge, Waybill};
use crate::xml::consignment::{route_elements, weight_and_volume_elements};
use crate::xml::element::Element;
use crate::xml::handling::{customs_elements, instruction_elements};
use crate::xml::party::party_element;
use crate::xml::valuation::{CURRENCY, valuation_elements};
use crate::xml::value::{airport_element, amount_element, date_element};

/// Returns the elements that follow the message header.
pub(in crate::xml) fn write(bill: &Waybill, today: NaiveDate) -> Vec<Element> {
    vec![
        business_header(bill, today),
        master_consignment(bill, today),
    ]
}

fn business_header(bill: &Waybill, today: NaiveDate) -> Element {
    let issue = Element::named("SignatoryCarrierAuthentication")
        .child(date_element("ActualDateTime", bill.issued, today))
        .field("Signatory", &bill.carrier_signature)
        .field("IssueAuthenticationLocation/Name", &bill.issued_at);
    let consolidation_or_direct = if bill.is_consolidation { "C" } else { "D" };
    Element::named("BusinessHeaderDocument")
        .field("ID", &bill.consignment.number)
        .field("SenderAssignedID", &bill.reference)
        .field("IncludedHeaderNote/ContentCode", consolidation_or_direct)
        .field(
            "SignatoryConsignorAuthentication/Signatory",
            &bill.shipper_signature,
        )
        .child(issue)
}

fn master_consignment(bill: &Waybill, today: NaiveDate) -> Element {
    let quantity = &bill.consignment.quantity;
    let currency = &bill.valuation.currency;
    let issued = bill
        .issued
        .map_or(today, |issued| issued.resolve(today).date());
    let notes = bill.accounting.iter().map(|(code, text)| {
        Element::named("IncludedAccountingNote")
            .field("ContentCode", code)
            .field("Content", text)
    });
    let (target_currency, conversion_rate) = &bill.conversion;
    let exchange = Element::named("ApplicableDestinationCurrencyExchange")
        .field("TargetCurrencyCode", target_currency)
        .field("ConversionRate", conversion_rate);
    let charges = bill
        .other_charges
        .iter()
        .map(|charge| charge_element(charge, currency));
    let items = (1..)
        .zip(&bill.rates)
        .map(|(number, rate)| rates::item_element(number, rate, bill));
    let rating = Element::named("ApplicableRating")
        .field("TypeCode", "F")
        .children(items);
    let total_rating = Element::named("ApplicableTotalRating")
        .field("TypeCode", "F")
        .children(totals_element(&bill.prepaid, true, currency))
        .children(totals_element(&bill.collect, false, currency));

    Element::named("MasterConsignment")
        .children(valuation_elements(&bill.valuation))
        .children(weight_and_volume_elements(
            quantity,
            "IncludedTareGrossWeightMeasure",
        ))
        .field("TotalPieceQuantity", &quantity.pieces)
        .child(party_element("ConsignorParty", &bill.shipper, ""))
        .child(party_element("ConsigneeParty", &bill.consignee, ""))
        .child(agent_element(&bill.agent))
        .child(party_element("AssociatedParty", &bill.notify, "NI"))
        .children(route_elements(&bill.consignment))
        .children(leg_elements(bill, issued))
        .children(instruction_elements(&bill.handling))
        .children(notes)
        .children(customs_elements(&bill.handling))
        .field(CURRENCY, currency)
        .child(exchange)
        .field(
            "ApplicableLogisticsServiceCharge/TransportPaymentMethodCode",
            &bill.valuation.charge_code,
        )
        .children(charges)
        .child(rating)
        .child(total_rating)
}

fn agent_element(agent: &CargoAgent) -> Element {
    Element::named("FreightForwarderParty")
        .field("Name", &agent.name)
        .field("AccountID", &agent.account)
        .field("CargoAgentID", &agent.code)
        .field("FreightForwarderAddress/CityName", &agent.place)
        .field("SpecifiedCargoAgentLocation/ID", &agent.cass)
}

/// An FWB lists flights and hops separately, so they are paired in order. A flight's day is
/// completed near the day on which the waybill was `issued`.
fn leg_elements(bill: &Waybill, issued: NaiveDate) -> impl Iterator<Item = Element> {
    let leg_count = bill.flights.len().max(bill.routing.len());
    (0..leg_count).map(move |index| {
        let (flight, day) = bill.flights.get(index).cloned().unwrap_or_default();
        let hop = bill.routing.get(index).cloned().unwrap_or_default();
        let destination = airport_element("OccurrenceArrivalLocation", &hop.airport);
        Element::named(MOVEMENT)
            .field("StageCode", "Main-Carriage")
            .field("ModeCode", 4)
            .field("ID", flight)
            .field("SequenceNumeric", index + 1)
            .field("UsedLogisticsTransportMeans/Name", hop.carrier)
            .child(Element::named("ArrivalEvent").child(destination))
            .child(date_element(DEPARTURE, PartialDate::from_imp(&day), issued))
    })
}

fn charge_element(charge: &OtherCharge, currency: &str) -> Element {
    Element::named("ApplicableLogisticsAllowanceCharge")
        .field("ID", &charge.code)
        .field("PrepaidIndicator", charge.is_prepaid)
        .field("PartyTypeCode", &charge.due_to)
        .child(amount_element("ActualAmount", &charge.amount, currency))
}

fn totals_element(
    totals: &Option<ChargeTotals>,
    is_prepaid: bool,
    currency: &str,
) -> Option<Element> {
    let amounts = TOTALS
        .iter()
        .zip(totals.as_ref()?)
        .map(|(name, amount)| amount_element(name, amount, currency));
    Some(
        Element::named(SUMMATION)
            .field("PrepaidIndicator", is_prepaid)
            .children(amounts),
    )
}
