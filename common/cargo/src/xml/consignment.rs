//! Reads and writes the Cargo-XML elements that describe a consignment: its waybill and route, its
//! quantity, its dimensions and its ULDs.

use towpath_wire::cause;

use super::element::Element;
use super::value::{measure_element, read_measure};
use crate::model::{Consignment, Dimensions, Quantity, Uld};

/// Reads the route below `parent`, and spells an air waybill's `number` with its dash.
pub(super) fn read_consignment(
    parent: &Element,
    number: String,
    quantity: Quantity,
) -> Consignment {
    let number = fields!(&number, "([0-9]{3})[- ]?([0-9]{8})")
        .map_or(number.clone(), |parts: [_; 2]| parts.join("-"));
    Consignment {
        number,
        origin: parent.code("OriginLocation/ID"),
        destination: parent.code("FinalDestinationLocation/ID"),
        quantity,
    }
}

/// Reads a master air waybill, which is for the whole consignment unless it says otherwise.
pub(super) fn read_master_consignment(parent: &Element, number: String) -> Consignment {
    let mut quantity = read_quantity(
        parent,
        "IncludedTareGrossWeightMeasure",
        "TotalPieceQuantity",
    );
    if quantity.code.is_empty() {
        quantity.code = "T".into();
    }
    read_consignment(parent, number, quantity)
}

pub(super) fn route_elements(consignment: &Consignment) -> [Element; 2] {
    [
        Element::leaf("OriginLocation/ID", &consignment.origin),
        Element::leaf("FinalDestinationLocation/ID", &consignment.destination),
    ]
}

/// `weight` and `pieces` are the names of those elements, which differ between the types.
pub(super) fn read_quantity(parent: &Element, weight: &str, pieces: &str) -> Quantity {
    Quantity {
        code: parent.code("TransportSplitDescription"),
        pieces: parent.get(pieces),
        weight: parent.read_first(weight, read_measure),
        volume: parent.read_first("GrossVolumeMeasure", read_measure),
        density: parent.get("DensityGroupCode"),
        total_pieces: String::new(),
    }
}

/// The weight, under the name `weight`, and then the volume and the density group.
pub(super) fn weight_and_volume_elements(quantity: &Quantity, weight: &str) -> [Element; 3] {
    [
        measure_element(weight, &quantity.weight),
        measure_element("GrossVolumeMeasure", &quantity.volume),
        Element::leaf("DensityGroupCode", &quantity.density),
    ]
}

/// Reads the packages that have a size. Cargo-IMP has no place for others, so they stay unread.
pub(super) fn read_dimensions(parent: &Element) -> Vec<Dimensions> {
    let packages = parent.all("TransportLogisticsPackage").into_iter();
    let has_size = |package: &&Element| {
        package
            .first("LinearSpatialDimension/LengthMeasure")
            .is_some()
    };
    packages.filter(has_size).map(read_package).collect()
}

fn read_package(package: &Element) -> Dimensions {
    let [length, width, height] = ["Length", "Width", "Height"]
        .map(|side| package.get(&format!("LinearSpatialDimension/{side}Measure")));
    let unit = package.read_first("LinearSpatialDimension/LengthMeasure", |length| {
        length.attribute("unitCode").to_owned()
    });
    for side in ["Width", "Height"]
        .iter()
        .filter_map(|side| package.first(&format!("LinearSpatialDimension/{side}Measure")))
    {
        if !side.attribute("unitCode").eq_ignore_ascii_case(&unit) {
            side.block_conversion(cause!(
                "xml-unit-of-side",
                "is in another unit than the length"
            ));
        }
    }
    Dimensions {
        weight: package.read_first("GrossWeightMeasure", read_measure),
        unit,
        length,
        width,
        height,
        pieces: package.get("ItemQuantity"),
    }
}

pub(super) fn dimensions_element(dimensions: &Dimensions) -> Element {
    let side = |name, size| Element::leaf(name, size).with_attribute("unitCode", &dimensions.unit);
    let sides = Element::named("LinearSpatialDimension")
        .child(side("WidthMeasure", &dimensions.width))
        .child(side("LengthMeasure", &dimensions.length))
        .child(side("HeightMeasure", &dimensions.height));
    Element::named("TransportLogisticsPackage")
        .field("ItemQuantity", &dimensions.pieces)
        .child(measure_element("GrossWeightMeasure", &dimensions.weight))
        .child(sides)
}

pub(super) fn read_uld(equipment: &Element) -> Uld {
    Uld {
        serial: equipment.get("ID"),
        kind: equipment.get("CharacteristicCode"),
        space_left: equipment.get("UsedCapacityCode"),
        loading: equipment.get("OperationalStatusCode"),
        remarks: equipment.get("LoadingRemark"),
        owner: equipment.get("OperatingParty/PrimaryID"),
    }
}

pub(super) fn uld_element(name: &str, uld: &Uld) -> Element {
    Element::named(name)
        .field("ID", &uld.serial)
        .field("CharacteristicCode", &uld.kind)
        .field("UsedCapacityCode", &uld.space_left)
        .field("OperationalStatusCode", &uld.loading)
        .field("LoadingRemark", &uld.remarks)
        .field("OperatingParty/PrimaryID", &uld.owner)
}
