//! Reads and writes an XFZB, which holds one house waybill. An FHL with several houses becomes
//! several of these.

use towpath_wire::cause;

use super::consignment::{
    read_consignment, read_master_consignment, read_quantity, route_elements,
};
use super::element::{Element, MissingElement};
use super::handling::{customs_elements, instruction_elements, read_handling};
use super::party::{party_element, read_party};
use super::valuation::{CURRENCY, read_valuation, valuation_elements};
use super::value::{measure_element, require_currency};
use crate::model::*;

const ITEM: &str = "IncludedHouseConsignmentItem";
const GOODS: &str = "NatureIdentificationTransportCargo/Identification";
const WEIGHT: &str = "IncludedTareGrossWeightMeasure";

pub(super) fn read(root: &Element) -> Result<CargoDocument, MissingElement> {
    let master = root
        .first("MasterConsignment")
        .filter(|element| !element.get("TransportContractDocument/ID").is_empty());
    let master = master.ok_or("MasterConsignment/TransportContractDocument/ID")?;
    let mut list = HouseList {
        master: read_master_consignment(master, master.get("TransportContractDocument/ID")),
        ..HouseList::default()
    };
    if let Some(house) = master.first("IncludedHouseConsignment") {
        list.houses
            .push(read_house(house, root.get("BusinessHeaderDocument/ID")));
        list.shipper = house.read_first("ConsignorParty", read_party);
        list.consignee = house.read_first("ConsigneeParty", read_party);
        list.valuation = read_valuation(house);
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

fn read_house(house: &Element, number: String) -> House {
    house.ignore(&[&format!("{ITEM}/SequenceNumeric")]);
    house.ignore_if_one_of("ID", &[&number]);
    let goods = house.get(&format!("{ITEM}/{GOODS}"));
    let summary = house.get("SummaryDescription");
    // An FHL has 15 characters for the goods, and needs a description only for more than that.
    let is_summary_redundant = summary == goods && goods.len() <= 15;
    let quantity = read_quantity(house, WEIGHT, "TotalPieceQuantity");
    House {
        // The number is set apart, so that it is never respelt like that of an air waybill.
        consignment: Consignment {
            number,
            ..read_consignment(house, String::new(), quantity)
        },
        shippers_count: house.get("PackageQuantity"),
        description: if is_summary_redundant {
            String::new()
        } else {
            summary
        },
        goods,
        tariff_codes: house.read_each(&format!("{ITEM}/TypeCode"), Element::value),
        handling: read_handling(house),
    }
}

/// Returns the elements that follow the message header, for one house of the list.
pub(super) fn write(list: &HouseList, house: &House) -> Vec<Element> {
    let quantity = &list.master.quantity;
    let master = Element::named("MasterConsignment")
        .child(measure_element(WEIGHT, &quantity.weight))
        .field("TotalPieceQuantity", &quantity.pieces)
        .field("TransportContractDocument/ID", &list.master.number)
        .children(route_elements(&list.master))
        .child(house_element(list, house));
    vec![
        Element::leaf("BusinessHeaderDocument/ID", &house.consignment.number),
        master,
    ]
}

fn house_element(list: &HouseList, house: &House) -> Element {
    let quantity = &house.consignment.quantity;
    let summary = if house.description.is_empty() {
        &house.goods
    } else {
        &house.description
    };
    let tariff_codes = house
        .tariff_codes
        .iter()
        .map(|code| Element::leaf("TypeCode", code));
    let item = Element::named(ITEM)
        .field("SequenceNumeric", 1)
        .children(tariff_codes)
        .field(GOODS, &house.goods);
    Element::named("IncludedHouseConsignment")
        .field("ID", &house.consignment.number)
        .children(valuation_elements(&list.valuation))
        .child(measure_element(WEIGHT, &quantity.weight))
        .field("PackageQuantity", &house.shippers_count)
        .field("TotalPieceQuantity", &quantity.pieces)
        .field("SummaryDescription", summary)
        .child(party_element("ConsignorParty", &list.shipper, ""))
        .child(party_element("ConsigneeParty", &list.consignee, ""))
        .children(route_elements(&house.consignment))
        .children(instruction_elements(&house.handling))
        .children(customs_elements(&house.handling))
        .field(CURRENCY, &list.valuation.currency)
        .child(item)
}
