//! Reads and writes an FHL, the list of house waybills under one air waybill.

use towpath_wire::cause;

use super::consignment::{
    awb_line_form, format_consignment, format_measure, format_route, parse_consignment_line,
};
use super::field::{code, join_wrapped, number, text, wrap};
use super::segment::{Segment, block_repeated_party_tags, block_repeated_tags};
use super::writer::ImpWriter;
use super::{handling, party, valuation};
use crate::diagnostics::Diagnostics;
use crate::model::*;
use crate::problem::CargoProblem;

/// Segments that apply to all houses of the message, and may occur only once.
const SHARED_TAGS: [&str; 3] = ["SHP", "CNE", "CVD"];

pub(super) fn read(
    segments: &[Segment],
    diagnostics: &mut Diagnostics,
) -> Result<CargoDocument, CargoProblem> {
    let head = &segments[0];
    let found = parse_consignment_line(head.line, head.tag_and_rest().1, diagnostics);
    let master = found.ok_or_else(|| {
        head.error(cause!(
            "form-master-line",
            "MBI/ and {form}",
            form = awb_line_form()
        ))
    })?;
    let mut list = HouseList {
        master,
        ..HouseList::default()
    };
    head.finish(true, diagnostics);
    block_ambiguous_segments(segments, diagnostics);
    let mut is_shipper = true;
    for segment in &segments[1..] {
        let (tag, rest) = segment.tag_and_rest();
        is_shipper = tag == "SHP" || (is_shipper && tag != "CNE");
        let party = if is_shipper {
            &mut list.shipper
        } else {
            &mut list.consignee
        };
        match (tag, list.houses.last_mut()) {
            ("HBS", _) => list.houses.extend(read_house(rest, segment, diagnostics)),
            ("SHP" | "CNE", _) => party::read(party, segment, true, diagnostics),
            ("NAM" | "ADR" | "LOC", _) => party::read_tagged(party, segment, diagnostics),
            ("CVD", _) => match valuation::parse(rest) {
                Some(valuation) => {
                    list.valuation = valuation;
                    segment.finish(true, diagnostics);
                }
                None => segment.finish(false, diagnostics),
            },
            ("TXT", Some(house)) => house.description = join_wrapped(segment.texts(), 65),
            ("HTS", Some(house)) => house.tariff_codes.extend(segment.texts().map(String::from)),
            ("" | "MBI", _) | (_, None) => segment.finish(false, diagnostics),
            (_, Some(house)) => {
                if !handling::read(&mut house.handling, segment, diagnostics) {
                    segment.ignore(diagnostics);
                }
            }
        }
    }
    Ok(CargoDocument::Houses(list.into()))
}

/// Blocks conversion if it is unclear which house a segment belongs to.
fn block_ambiguous_segments(segments: &[Segment], diagnostics: &mut Diagnostics) {
    block_repeated_tags(segments, &SHARED_TAGS, diagnostics, |_| false);
    block_repeated_tags(segments, &["TXT", "COR"], diagnostics, |segment| {
        segment.text.starts_with("HBS")
    });
    block_repeated_party_tags(segments, diagnostics);
    let late_house = segments
        .iter()
        .skip_while(|segment| !SHARED_TAGS.contains(&segment.tag()))
        .find(|segment| segment.tag() == "HBS");
    if let Some(house) = late_house {
        let why = cause!(
            "cargo-house-after-parties",
            "this house follows parties or charges, which may not be its own"
        );
        diagnostics.blockers.push(cause!(
            "in-line",
            "line {line}: {why}",
            line = house.line,
            why
        ));
    }
}

/// Reads an `HBS` segment, in which `rest` follows the tag. Further lines hold handling codes.
fn read_house(rest: &str, segment: &Segment, diagnostics: &mut Diagnostics) -> Option<House> {
    let Some(mut house) = parse_house(rest) else {
        segment.finish(false, diagnostics);
        return None;
    };
    for &(line, text) in &segment.continuations {
        if handling::read_codes(&mut house.handling, text).is_none() {
            diagnostics.unreadable_line(line, text);
        }
    }
    Some(house)
}

fn parse_house(line: &str) -> Option<House> {
    let found = fields!(
        line,
        "([^/]+)/([A-Z]{3})([A-Z]{3})/([0-9]+)/([KL])([0-9.]+)(?:/([0-9]*)(?:/(.*))?)?"
    )?;
    let [
        number,
        origin,
        destination,
        pieces,
        unit,
        value,
        shippers_count,
        goods,
    ] = found.map(String::from);
    let quantity = Quantity {
        pieces,
        weight: Measure { unit, value },
        ..Quantity::default()
    };
    Some(House {
        consignment: Consignment {
            number,
            origin,
            destination,
            quantity,
        },
        shippers_count,
        goods,
        ..House::default()
    })
}

pub(super) fn write(list: &HouseList, out: &mut ImpWriter) {
    out.line("FHL/5");
    out.line(format!("MBI/{}", format_consignment(&list.master)));
    for House {
        consignment,
        shippers_count,
        goods,
        description,
        tariff_codes,
        handling,
    } in &list.houses
    {
        let id = code(&consignment.number, 12);
        let route = format_route(consignment);
        let quantity = &consignment.quantity;
        let goods = text(if goods.is_empty() { description } else { goods }, 15);
        out.line(format!(
            "HBS/{id}/{route}/{}/{}/{}/{goods}",
            number(&quantity.pieces, 4),
            format_measure(&quantity.weight, 7),
            number(shippers_count, 5)
        ));
        out.line(format!("/{}", handling::format_codes(handling)));
        out.segment("TXT", wrap(description, 65, 9));
        out.segment(
            "HTS",
            tariff_codes.iter().take(9).map(|tariff| code(tariff, 18)),
        );
        handling::write_customs(handling, out);
    }
    party::write(&list.shipper, "SHP", false, out);
    party::write(&list.consignee, "CNE", false, out);
    valuation::write(&list.valuation, false, out);
}
