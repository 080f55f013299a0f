//! XFWB: an air waybill.

use chrono::NaiveDate;
use towpath_wire::cause;

use super::{
    parts::{
        CURRENCY, MissingElement, airport, amount_element, date, date_element, expect_flight,
        is_prepaid, require_currency,
    },
    tree::Element,
};
use crate::{date::PartialDate, model::*};

const TOTALS: [&str; 6] = [
    "WeightChargeTotalAmount",
    "ValuationChargeTotalAmount",
    "TaxTotalAmount",
    "AgentTotalDuePayableAmount",
    "CarrierTotalDuePayableAmount",
    "GrandTotalAmount",
];
const AGENT: [&str; 5] = [
    "Name",
    "AccountID",
    "CargoAgentID",
    "FreightForwarderAddress/CityName",
    "SpecifiedCargoAgentLocation/ID",
];
const SUMMATION: &str = "ApplicablePrepaidCollectMonetarySummation";
const MOVEMENT: &str = "SpecifiedLogisticsTransportMovement";
const DEPARTURE: &str = "DepartureEvent/ScheduledOccurrenceDateTime";
const RATE: &str = "ApplicableFreightRateServiceCharge";

pub(super) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let header = root
        .first("BusinessHeaderDocument")
        .filter(|one| !one.get("ID").is_empty())
        .ok_or("BusinessHeaderDocument/ID")?;
    let master = root.first("MasterConsignment").ok_or("MasterConsignment")?;
    master.ignore(&["ApplicableRating/ConsignmentItemQuantity"]);
    let consignment = Consignment::master_from_xml(master, header.get("ID"));
    let mut airport = consignment.origin.clone();
    let legs = master.read_each(MOVEMENT, |leg| {
        expect_flight(leg);
        leg.ignore(&["SequenceNumeric"]);
        leg.ignore_if_one_of("DepartureEvent/OccurrenceDepartureLocation/ID", &[&airport]);
        airport = leg.code("ArrivalEvent/OccurrenceArrivalLocation/ID");
        // An FWB has only the day, and that only beside a flight.
        let departs = (!leg.get("ID").is_empty())
            .then(|| date(leg, DEPARTURE, false))
            .flatten();
        if departs.is_some_and(|departs| departs.time.is_some()) {
            leg.read_first(DEPARTURE, |departs| {
                departs.note_lost_part("the time of day")
            });
        }
        let day = departs.map(PartialDate::day);
        let hop = RoutingHop {
            airport: airport.clone(),
            carrier: leg.code("UsedLogisticsTransportMeans/Name"),
            ..RoutingHop::default()
        };
        (
            (leg.code("ID").replace(' ', ""), day.unwrap_or_default()),
            hop,
        )
    });
    let mut prepaid = None;
    let mut collect = None;
    for summation in on_the_face(master, "ApplicableTotalRating", SUMMATION) {
        let totals = if is_prepaid(summation) {
            &mut prepaid
        } else {
            &mut collect
        };
        if totals
            .replace(TOTALS.map(|name| summation.get(name)))
            .is_some()
        {
            summation.block_conversion(cause!(
                "xml-payment-twice",
                "is there twice for one kind of payment"
            ));
        }
    }
    let items = on_the_face(master, "ApplicableRating", "IncludedMasterConsignmentItem");
    let rates = items
        .into_iter()
        .flat_map(|item| read_item(item, &consignment.quantity.weight.unit))
        .collect();
    header.ignore_if_one_of("IncludedHeaderNote/ContentCode", &["D"]);
    let [name, account, code, place, cass] =
        AGENT.map(|path| master.get(&format!("FreightForwarderParty/{path}")));
    let (issue, exchange) = (
        |path| header.get(&format!("SignatoryCarrierAuthentication/{path}")),
        |name| master.get(&format!("ApplicableDestinationCurrencyExchange/{name}")),
    );
    let bill = Waybill {
        consignment,
        flights: legs
            .iter()
            .map(|(flight, _)| flight.clone())
            .filter(|(flight, _)| !flight.is_empty())
            .collect(),
        routing: legs
            .into_iter()
            .map(|(_, hop)| hop)
            .filter(|hop| *hop != RoutingHop::default())
            .collect(),
        shipper: master.read_first("ConsignorParty", Party::from_xml),
        consignee: master.read_first("ConsigneeParty", Party::from_xml),
        notify: master
            .all("AssociatedParty")
            .into_iter()
            .find(|party| party.read_first("RoleCode", |role| role.has_text("NI")))
            .map(Party::from_xml)
            .unwrap_or_default(),
        agent: CargoAgent {
            name,
            place,
            account,
            code,
            cass,
        },
        handling: Handling::from_xml(master),
        accounting: master.read_each("IncludedAccountingNote", |note| {
            (note.code("ContentCode"), note.get("Content"))
        }),
        valuation: Valuation::from_xml(master),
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
        issued: date(
            header,
            "SignatoryCarrierAuthentication/ActualDateTime",
            false,
        ),
        issued_at: issue("IssueAuthenticationLocation/Name"),
        carrier_signature: issue("Signatory"),
        conversion: (exchange("TargetCurrencyCode"), exchange("ConversionRate")),
        sender: root
            .all("MessageHeaderDocument/SenderParty/PrimaryID")
            .into_iter()
            .find_map(|id| sender(id.peek()).inspect(|_| drop(id.value())))
            .unwrap_or_default(),
        reference: header.get("SenderAssignedID"),
    };
    require_currency(master, &bill.valuation.currency);
    Ok(CargoDocument::Waybill(bill.into()))
}

/// The `parts` of the ratings that stand on the waybill's face. Actual and published ratings stay unread.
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

/// A sender that an FWB can name: a Type B address, or a participant, which may be spelt as in `REUAGT88NAME/FRA01`.
fn sender(id: &str) -> Option<String> {
    let participant = fields!(id, "[A-Z]{3}([A-Z]{3})[0-9]{2}([A-Z0-9]+)/([A-Z]{3})[0-9]*")
        .map(|parts: [_; 3]| parts.join("/"));
    participant.or(fields!(id, "[A-Z0-9]{7}|[A-Z]{1,3}/[^/]+/[A-Z]{3}")
        .filter(|_| id != "UNKNOWN")
        .map(|[]| id.into()))
}

/// A rate line holds one thing about the goods, so an item can make several.
fn read_item(item: &Element, waybill_unit: &str) -> Vec<RateLine> {
    item.ignore(&["SequenceNumeric"]);
    let some = |text: String| Some(text).filter(|text| !text.is_empty());
    let description = Vec::from_iter(
        item.get("NatureIdentificationTransportCargo/Identification")
            .chars(),
    );
    let mut goods = (description
        .chunks(20)
        .map(|line| Goods::Description(String::from_iter(line))))
    .chain(
        Dimensions::all_from_xml(item)
            .into_iter()
            .map(Goods::Dimensions),
    )
    .chain(
        item.first("Information")
            .filter(|note| note.has_text("NDA"))
            .map(|_| Goods::NoDimensions),
    )
    .chain(
        item.first("GrossVolumeMeasure")
            .map(Measure::from_xml)
            .map(Goods::Volume),
    )
    .chain(
        item.read_each("AssociatedUnitLoadTransportEquipment", Uld::from_xml)
            .into_iter()
            .map(Goods::Uld),
    )
    .chain(some(item.get("PackageQuantity")).map(Goods::ShippersCount))
    .chain(
        item.read_each("TypeCode", Element::value)
            .into_iter()
            .map(Goods::TariffCode),
    )
    .chain(some(item.get("OriginCountry/ID")).map(Goods::Country));
    let rate = |name| item.get(&format!("{RATE}/{name}"));
    let weight = item.read_first("GrossWeightMeasure", Measure::from_xml);
    // A chargeable weight has no unit of its own in an FWB.
    let unit = if weight.unit.is_empty() {
        waybill_unit
    } else {
        &weight.unit
    };
    item.read_first(&format!("{RATE}/ChargeableWeightMeasure"), |chargeable| {
        if !chargeable.attribute("unitCode").is_empty()
            && !["", unit].contains(&&*Measure::from_xml(chargeable).unit)
        {
            chargeable.block_conversion(cause!(
                "xml-unit-of-chargeable-weight",
                "is in another unit than the gross weight"
            ));
        }
    });
    let first = RateLine {
        pieces: some(item.get("PieceQuantity"))
            .unwrap_or_else(|| item.code("SpecifiedRateCombinationPointLocation/ID")),
        weight,
        class: rate("CategoryCode"),
        commodity: rate("CommodityItemID"),
        chargeable_weight: rate("ChargeableWeightMeasure"),
        rate: rate("AppliedRate"),
        total: rate("AppliedAmount"),
        goods: goods.next(),
    };
    [first]
        .into_iter()
        .chain(goods.map(|goods| RateLine {
            goods: Some(goods),
            ..RateLine::default()
        }))
        .collect()
}

pub(super) fn write(bill: &Waybill, today: NaiveDate) -> Vec<Element> {
    let (quantity, agent, currency) = (
        &bill.consignment.quantity,
        &bill.agent,
        &bill.valuation.currency,
    );
    let issue = [
        date_element("ActualDateTime", bill.issued, today),
        Element::leaf("Signatory", &bill.carrier_signature),
        Element::leaf("IssueAuthenticationLocation/Name", &bill.issued_at),
    ];
    let header = [
        Element::leaf("ID", &bill.consignment.number),
        Element::leaf("SenderAssignedID", &bill.reference),
        Element::leaf(
            "IncludedHeaderNote/ContentCode",
            if bill.is_consolidation { "C" } else { "D" },
        ),
        Element::leaf(
            "SignatoryConsignorAuthentication/Signatory",
            &bill.shipper_signature,
        ),
        Element::group("SignatoryCarrierAuthentication", issue),
    ];
    let agent = AGENT.into_iter().zip([
        &agent.name,
        &agent.account,
        &agent.code,
        &agent.place,
        &agent.cass,
    ]);
    let notes = bill.accounting.iter().map(|(code, text)| {
        Element::group(
            "IncludedAccountingNote",
            [
                Element::leaf("ContentCode", code),
                Element::leaf("Content", text),
            ],
        )
    });
    let exchange = [
        Element::leaf("TargetCurrencyCode", &bill.conversion.0),
        Element::leaf("ConversionRate", &bill.conversion.1),
    ];
    let charges = bill.other_charges.iter().map(|charge| {
        let about = [
            Element::leaf("ID", &charge.code),
            Element::leaf("PrepaidIndicator", charge.is_prepaid),
            Element::leaf("PartyTypeCode", &charge.due_to),
        ];
        Element::group("ApplicableLogisticsAllowanceCharge", about).and([amount_element(
            "ActualAmount",
            &charge.amount,
            currency,
        )])
    });
    let totals = [(true, &bill.prepaid), (false, &bill.collect)]
        .into_iter()
        .filter_map(|(is_prepaid, totals)| {
            let amounts = TOTALS
                .iter()
                .zip(totals.as_ref()?)
                .map(|(name, amount)| amount_element(name, amount, currency));
            Some(
                Element::group(SUMMATION, [Element::leaf("PrepaidIndicator", is_prepaid)])
                    .and(amounts),
            )
        });
    let master = Element::group("MasterConsignment", bill.valuation.to_xml())
        .and(quantity.measures_to_xml("IncludedTareGrossWeightMeasure"))
        .and([
            Element::leaf("TotalPieceQuantity", &quantity.pieces),
            bill.shipper.to_xml("ConsignorParty", ""),
            bill.consignee.to_xml("ConsigneeParty", ""),
        ])
        .and([
            Element::group(
                "FreightForwarderParty",
                agent.map(|(path, text)| Element::leaf(path, text)),
            ),
            bill.notify.to_xml("AssociatedParty", "NI"),
        ])
        .and(bill.consignment.route_to_xml())
        .and(write_legs(
            bill,
            bill.issued
                .map_or(today, |issued| issued.resolve(today).date()),
        ))
        .and(bill.handling.instructions_to_xml())
        .and(notes)
        .and(bill.handling.customs_to_xml())
        .and([
            Element::leaf(CURRENCY, currency),
            Element::group("ApplicableDestinationCurrencyExchange", exchange),
        ])
        .and([Element::leaf(
            "ApplicableLogisticsServiceCharge/TransportPaymentMethodCode",
            &bill.valuation.charge_code,
        )])
        .and(charges)
        .and([
            Element::group("ApplicableRating", [Element::leaf("TypeCode", "F")]).and(
                (1..)
                    .zip(&bill.rates)
                    .map(|(number, rate)| write_item(number, rate, bill)),
            ),
        ])
        .and([
            Element::group("ApplicableTotalRating", [Element::leaf("TypeCode", "F")]).and(totals),
        ]);
    vec![Element::group("BusinessHeaderDocument", header), master]
}

/// The first flight is taken to be that of the first hop, and so on.
fn write_legs(bill: &Waybill, issued: NaiveDate) -> impl Iterator<Item = Element> {
    (0..bill.flights.len().max(bill.routing.len())).map(move |number| {
        let ((flight, day), hop) = (
            bill.flights.get(number).cloned().unwrap_or_default(),
            bill.routing.get(number).cloned().unwrap_or_default(),
        );
        Element::group(
            MOVEMENT,
            [
                Element::leaf("StageCode", "Main-Carriage"),
                Element::leaf("ModeCode", 4),
                Element::leaf("ID", flight),
                Element::leaf("SequenceNumeric", number + 1),
            ],
        )
        .and([
            Element::leaf("UsedLogisticsTransportMeans/Name", hop.carrier),
            Element::group(
                "ArrivalEvent",
                [airport("OccurrenceArrivalLocation", &hop.airport)],
            ),
        ])
        .and([date_element(DEPARTURE, PartialDate::from_imp(&day), issued)])
    })
}

fn write_item(number: usize, rate: &RateLine, bill: &Waybill) -> Element {
    let (pieces, point) = if rate.pieces.bytes().all(|byte| byte.is_ascii_digit()) {
        (&*rate.pieces, "")
    } else {
        ("", &*rate.pieces)
    };
    // Each kind of goods has its own place among the other elements.
    let mut goods: [Element; 3] = Default::default();
    match &rate.goods {
        None => {}
        Some(Goods::TariffCode(code)) => goods[0] = Element::leaf("TypeCode", code),
        Some(Goods::Volume(volume)) => goods[1] = volume.to_xml("GrossVolumeMeasure"),
        Some(Goods::ShippersCount(count)) => goods[1] = Element::leaf("PackageQuantity", count),
        Some(Goods::NoDimensions) => goods[2] = Element::leaf("Information", "NDA"),
        Some(Goods::Description(text)) => {
            goods[2] = Element::leaf("NatureIdentificationTransportCargo/Identification", text)
        }
        Some(Goods::Country(country)) => goods[2] = Element::leaf("OriginCountry/ID", country),
        Some(Goods::Uld(uld)) => goods[2] = uld.to_xml("AssociatedUnitLoadTransportEquipment"),
        Some(Goods::Dimensions(dimensions)) => goods[2] = dimensions.to_xml(),
    }
    let gross = if rate.weight.unit.is_empty() {
        &bill.consignment.quantity.weight
    } else {
        &rate.weight
    };
    let chargeable = Measure {
        value: rate.chargeable_weight.clone(),
        unit: gross.unit.clone(),
    };
    let charge = [
        Element::leaf("CategoryCode", &rate.class),
        Element::leaf("CommodityItemID", &rate.commodity),
        chargeable.to_xml("ChargeableWeightMeasure"),
        Element::leaf("AppliedRate", &rate.rate),
        amount_element("AppliedAmount", &rate.total, &bill.valuation.currency),
    ];
    let [first, second, third] = goods;
    Element::group(
        "IncludedMasterConsignmentItem",
        [
            Element::leaf("SequenceNumeric", number),
            first,
            rate.weight.to_xml("GrossWeightMeasure"),
            second,
        ],
    )
    .and([
        Element::leaf("PieceQuantity", pieces),
        third,
        Element::group(RATE, charge),
        Element::leaf("SpecifiedRateCombinationPointLocation/ID", point),
    ])
}
