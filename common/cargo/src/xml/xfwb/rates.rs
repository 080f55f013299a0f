//! Converts between the items of an XFWB and the rate lines of the model.

use towpath_wire::cause;

use crate::model::{Goods, Measure, RateLine, Waybill};
use crate::xml::consignment::{dimensions_element, read_dimensions, read_uld, uld_element};
use crate::xml::element::Element;
use crate::xml::value::{amount_element, measure_element, read_measure};

const RATE: &str = "ApplicableFreightRateServiceCharge";

/// Reads one item. It can give several rate lines, because each holds only one fact about the
/// goods. The first line has the charges.
pub(super) fn read_item(item: &Element, waybill_unit: &str) -> Vec<RateLine> {
    item.ignore(&["SequenceNumeric"]);
    let mut goods = read_goods(item).into_iter();
    let rate = |name| item.get(&format!("{RATE}/{name}"));
    let weight = item.read_first("GrossWeightMeasure", read_measure);
    // In an FWB, the chargeable weight has no unit of its own.
    let unit = if weight.unit.is_empty() {
        waybill_unit
    } else {
        &weight.unit
    };
    item.read_first(&format!("{RATE}/ChargeableWeightMeasure"), |chargeable| {
        require_unit(chargeable, unit)
    });
    let mut pieces = item.get("PieceQuantity");
    if pieces.is_empty() {
        pieces = item.code("SpecifiedRateCombinationPointLocation/ID");
    }
    let mut lines = vec![RateLine {
        pieces,
        weight,
        class: rate("CategoryCode"),
        commodity: rate("CommodityItemID"),
        chargeable_weight: rate("ChargeableWeightMeasure"),
        rate: rate("AppliedRate"),
        total: rate("AppliedAmount"),
        goods: goods.next(),
    }];
    lines.extend(goods.map(|goods| RateLine {
        goods: Some(goods),
        ..RateLine::default()
    }));
    lines
}

fn read_goods(item: &Element) -> Vec<Goods> {
    let description = item.get("NatureIdentificationTransportCargo/Identification");
    let characters = Vec::from_iter(description.chars());
    // A rate line holds 20 characters of description.
    let lines = characters.chunks(20).map(String::from_iter);
    let mut goods = Vec::from_iter(lines.map(Goods::Description));
    goods.extend(read_dimensions(item).into_iter().map(Goods::Dimensions));
    if item.read_first("Information", |note| note.has_text("NDA")) {
        goods.push(Goods::NoDimensions);
    }
    if let Some(volume) = item.first("GrossVolumeMeasure") {
        goods.push(Goods::Volume(read_measure(volume)));
    }
    goods.extend(
        item.read_each("AssociatedUnitLoadTransportEquipment", |uld| {
            Goods::Uld(read_uld(uld))
        }),
    );
    let count = item.get("PackageQuantity");
    if !count.is_empty() {
        goods.push(Goods::ShippersCount(count));
    }
    goods.extend(item.read_each("TypeCode", |code| Goods::TariffCode(code.value())));
    let country = item.get("OriginCountry/ID");
    if !country.is_empty() {
        goods.push(Goods::Country(country));
    }
    goods
}

/// Blocks conversion if the chargeable weight states another unit than `unit`.
fn require_unit(chargeable: &Element, unit: &str) {
    if chargeable.attribute("unitCode").is_empty() {
        return;
    }
    let stated = read_measure(chargeable).unit;
    if !stated.is_empty() && stated != unit {
        chargeable.block_conversion(cause!(
            "xml-unit-of-chargeable-weight",
            "is in another unit than the gross weight"
        ));
    }
}

/// Writes one rate line as the item with this sequence `number`.
pub(super) fn item_element(number: usize, rate: &RateLine, bill: &Waybill) -> Element {
    let is_count = rate.pieces.bytes().all(|byte| byte.is_ascii_digit());
    let pieces = if is_count { &rate.pieces } else { "" };
    let combination_point = if is_count { "" } else { &rate.pieces };
    // The schema puts each kind of goods at one of three places among the other elements.
    let mut before_weight = Element::default();
    let mut after_weight = Element::default();
    let mut after_pieces = Element::default();
    match &rate.goods {
        None => {}
        Some(Goods::TariffCode(code)) => before_weight = Element::leaf("TypeCode", code),
        Some(Goods::Volume(volume)) => after_weight = measure_element("GrossVolumeMeasure", volume),
        Some(Goods::ShippersCount(count)) => after_weight = Element::leaf("PackageQuantity", count),
        Some(Goods::NoDimensions) => after_pieces = Element::leaf("Information", "NDA"),
        Some(Goods::Description(text)) => {
            after_pieces = Element::leaf("NatureIdentificationTransportCargo/Identification", text)
        }
        Some(Goods::Country(country)) => after_pieces = Element::leaf("OriginCountry/ID", country),
        Some(Goods::Uld(uld)) => {
            after_pieces = uld_element("AssociatedUnitLoadTransportEquipment", uld)
        }
        Some(Goods::Dimensions(dimensions)) => after_pieces = dimensions_element(dimensions),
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
    let charge = Element::named(RATE)
        .field("CategoryCode", &rate.class)
        .field("CommodityItemID", &rate.commodity)
        .child(measure_element("ChargeableWeightMeasure", &chargeable))
        .field("AppliedRate", &rate.rate)
        .child(amount_element(
            "AppliedAmount",
            &rate.total,
            &bill.valuation.currency,
        ));
    Element::named("IncludedMasterConsignmentItem")
        .field("SequenceNumeric", number)
        .child(before_weight)
        .child(measure_element("GrossWeightMeasure", &rate.weight))
        .child(after_weight)
        .field("PieceQuantity", pieces)
        .child(after_pieces)
        .child(charge)
        .field(
            "SpecifiedRateCombinationPointLocation/ID",
            combination_point,
        )
}
