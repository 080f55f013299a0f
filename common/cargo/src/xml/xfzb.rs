//! XFZB: one house waybill.

use towpath_wire::cause;

use super::{
    parts::{CURRENCY, MissingElement, require_currency},
    tree::Element,
};
use crate::model::*;

const ITEM: &str = "IncludedHouseConsignmentItem";
const GOODS: &str = "NatureIdentificationTransportCargo/Identification";
const WEIGHT: &str = "IncludedTareGrossWeightMeasure";

pub(super) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let master = root
        .first("MasterConsignment")
        .filter(|one| !one.get("TransportContractDocument/ID").is_empty());
    let master = master.ok_or("MasterConsignment/TransportContractDocument/ID")?;
    let mut list = HouseList {
        master: Consignment::master_from_xml(master, master.get("TransportContractDocument/ID")),
        ..HouseList::default()
    };
    if let Some(house) = master.first("IncludedHouseConsignment") {
        house.ignore(&[&format!("{ITEM}/SequenceNumeric")]);
        house.ignore_if_one_of("ID", &[&root.get("BusinessHeaderDocument/ID")]);
        let (goods, summary) = (
            house.get(&format!("{ITEM}/{GOODS}")),
            house.get("SummaryDescription"),
        );
        let consignment = Consignment::from_xml(
            house,
            String::new(),
            Quantity::from_xml(house, WEIGHT, "TotalPieceQuantity"),
        );
        list.houses.push(House {
            consignment: Consignment {
                number: root.get("BusinessHeaderDocument/ID"),
                ..consignment
            },
            shippers_count: house.get("PackageQuantity"),
            description: if summary == goods && goods.len() <= 15 {
                String::new()
            } else {
                summary
            },
            goods,
            tariff_codes: house.read_each(&format!("{ITEM}/TypeCode"), Element::value),
            handling: Handling::from_xml(house),
        });
        (list.shipper, list.consignee) = (
            house.read_first("ConsignorParty", Party::from_xml),
            house.read_first("ConsigneeParty", Party::from_xml),
        );
        list.valuation = Valuation::from_xml(house);
        require_currency(house, &list.valuation.currency);
    }
    if let Some(second) = master.all("IncludedHouseConsignment").get(1) {
        second.block_conversion(cause!(
            "xml-second-house",
            "is there twice, though an XFZB holds one house"
        ));
    }
    Ok(CargoDocument::Houses(list.into()))
}

pub(super) fn write(list: &HouseList, house: &House) -> Vec<Element> {
    let (own, whole) = (&house.consignment.quantity, &list.master.quantity);
    let item = Element::group(ITEM, [Element::leaf("SequenceNumeric", 1)])
        .and(
            house
                .tariff_codes
                .iter()
                .map(|code| Element::leaf("TypeCode", code)),
        )
        .and([Element::leaf(GOODS, &house.goods)]);
    let included = Element::group(
        "IncludedHouseConsignment",
        [Element::leaf("ID", &house.consignment.number)],
    )
    .and(list.valuation.to_xml())
    .and([
        own.weight.to_xml(WEIGHT),
        Element::leaf("PackageQuantity", &house.shippers_count),
        Element::leaf("TotalPieceQuantity", &own.pieces),
    ])
    .and([Element::leaf(
        "SummaryDescription",
        if house.description.is_empty() {
            &house.goods
        } else {
            &house.description
        },
    )])
    .and([
        list.shipper.to_xml("ConsignorParty", ""),
        list.consignee.to_xml("ConsigneeParty", ""),
    ])
    .and(house.consignment.route_to_xml())
    .and(house.handling.instructions_to_xml())
    .and(house.handling.customs_to_xml())
    .and([Element::leaf(CURRENCY, &list.valuation.currency), item]);
    let master = Element::group(
        "MasterConsignment",
        [
            whole.weight.to_xml(WEIGHT),
            Element::leaf("TotalPieceQuantity", &whole.pieces),
        ],
    )
    .and([Element::leaf(
        "TransportContractDocument/ID",
        &list.master.number,
    )])
    .and(list.master.route_to_xml())
    .and([included]);
    vec![
        Element::leaf("BusinessHeaderDocument/ID", &house.consignment.number),
        master,
    ]
}
