//! XFZB: one house waybill.

use towpath_wire::cause;

use super::{
    parts::{CURRENCY, Lacking, require_currency},
    tree::Element as E,
};
use crate::model::*;

const ITEM: &str = "IncludedHouseConsignmentItem";
const GOODS: &str = "NatureIdentificationTransportCargo/Identification";
const WEIGHT: &str = "IncludedTareGrossWeightMeasure";

pub(super) fn read(root: &E) -> Result<Document, Lacking> {
    let master = root
        .one("MasterConsignment")
        .filter(|one| !one.get("TransportContractDocument/ID").is_empty());
    let master = master.ok_or("MasterConsignment/TransportContractDocument/ID")?;
    let mut list = Houses {
        master: Consignment::master_from_xml(master, master.get("TransportContractDocument/ID")),
        ..Houses::default()
    };
    if let Some(house) = master.one("IncludedHouseConsignment") {
        house.pass_over(&[&format!("{ITEM}/SequenceNumeric")]);
        house.expect("ID", &[&root.get("BusinessHeaderDocument/ID")]);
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
            tariff_codes: house.each(&format!("{ITEM}/TypeCode"), E::value),
            handling: Handling::from_xml(house),
        });
        (list.shipper, list.consignee) = (
            house.with("ConsignorParty", Party::from_xml),
            house.with("ConsigneeParty", Party::from_xml),
        );
        list.valuation = Valuation::from_xml(house);
        require_currency(house, &list.valuation.currency);
    }
    if let Some(second) = master.all("IncludedHouseConsignment").get(1) {
        second.object(cause!(
            "xml-second-house",
            "is there twice, though an XFZB holds one house"
        ));
    }
    Ok(Document::Houses(list.into()))
}

pub(super) fn write(list: &Houses, house: &House) -> Vec<E> {
    let (own, whole) = (&house.consignment.quantity, &list.master.quantity);
    let item = E::group(ITEM, [E::leaf("SequenceNumeric", 1)])
        .and(
            house
                .tariff_codes
                .iter()
                .map(|code| E::leaf("TypeCode", code)),
        )
        .and([E::leaf(GOODS, &house.goods)]);
    let included = E::group(
        "IncludedHouseConsignment",
        [E::leaf("ID", &house.consignment.number)],
    )
    .and(list.valuation.to_xml())
    .and([
        own.weight.to_xml(WEIGHT),
        E::leaf("PackageQuantity", &house.shippers_count),
        E::leaf("TotalPieceQuantity", &own.pieces),
    ])
    .and([E::leaf(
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
    .and([E::leaf(CURRENCY, &list.valuation.currency), item]);
    let master = E::group(
        "MasterConsignment",
        [
            whole.weight.to_xml(WEIGHT),
            E::leaf("TotalPieceQuantity", &whole.pieces),
        ],
    )
    .and([E::leaf("TransportContractDocument/ID", &list.master.number)])
    .and(list.master.route_to_xml())
    .and([included]);
    vec![
        E::leaf("BusinessHeaderDocument/ID", &house.consignment.number),
        master,
    ]
}
