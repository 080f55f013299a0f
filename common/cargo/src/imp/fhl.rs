//! FHL: the house waybills of one air waybill.

use towpath_wire::cause;

use super::{
    ImpWriter, Segment,
    parts::{awb_line_form, code, join_wrapped, number, text, wrap},
};
use crate::{Message, Problem, model::*};

pub(super) fn read(segments: &[Segment], message: &mut Message) -> Result<CargoDocument, Problem> {
    let head = &segments[0];
    let found = Consignment::from_whole_line(head.line, head.tag_and_rest().1, message);
    let master = found.ok_or_else(|| {
        head.error(cause!(
            "form-master-line",
            "MBI/ and {form}",
            form = awb_line_form()
        ))
    })?;
    let (mut list, mut is_shipper) = (
        HouseList {
            master,
            ..HouseList::default()
        },
        true,
    );
    head.finish(Some(()), message);
    message.note_repeats(segments, &["SHP", "CNE", "CVD"], |_| false);
    message.note_repeats(segments, &["TXT", "COR"], |segment| {
        segment.text.starts_with("HBS")
    });
    message.note_repeats_in_parties(segments);
    let mut from_parties = segments
        .iter()
        .skip_while(|segment| !["SHP", "CNE", "CVD"].contains(&segment.tag_and_rest().0));
    if let Some(house) = from_parties.find(|segment| segment.tag_and_rest().0 == "HBS") {
        let doubt = cause!(
            "cargo-house-after-parties",
            "this house follows parties or charges, which may not be its own"
        );
        message.blockers.push(cause!(
            "in-line",
            "line {line}: {why}",
            line = house.line,
            why = doubt
        ));
    }
    for segment in &segments[1..] {
        let (tag, rest) = segment.tag_and_rest();
        is_shipper = tag == "SHP" || (is_shipper && tag != "CNE");
        let party = if is_shipper {
            &mut list.shipper
        } else {
            &mut list.consignee
        };
        match (tag, list.houses.last_mut()) {
            ("HBS", _) => match house(rest) {
                Some(mut house) => {
                    for (line, text) in segment
                        .continuations
                        .iter()
                        .filter(|(_, text)| house.handling.read_codes(text).is_none())
                    {
                        message.unreadable_line(*line, text);
                    }
                    list.houses.push(house);
                }
                None => segment.finish(None, message),
            },
            ("SHP" | "CNE", _) => party.read(segment, true, message),
            ("NAM" | "ADR" | "LOC", _) => party.read_tagged(segment, message),
            ("CVD", _) => segment.finish(
                Valuation::from_imp(rest).map(|valuation| list.valuation = valuation),
                message,
            ),
            ("TXT", Some(house)) => house.description = join_wrapped(segment.texts(), 65),
            ("HTS", Some(house)) => house.tariff_codes.extend(segment.texts().map(String::from)),
            ("" | "MBI", _) | (_, None) => segment.finish(None, message),
            (_, Some(house)) => {
                if !house.handling.read(segment, message) {
                    message.ignore_segment(segment);
                }
            }
        }
    }
    Ok(CargoDocument::Houses(list.into()))
}

fn house(line: &str) -> Option<House> {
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
    out.line(format!("MBI/{}", list.master.to_imp()));
    for House {
        consignment,
        shippers_count,
        goods,
        description,
        tariff_codes,
        handling,
    } in &list.houses
    {
        let (id, route, quantity) = (
            code(&consignment.number, 12),
            consignment.route_to_imp(),
            &consignment.quantity,
        );
        let goods = text(if goods.is_empty() { description } else { goods }, 15);
        out.line(format!(
            "HBS/{id}/{route}/{}/{}/{}/{goods}",
            number(&quantity.pieces, 4),
            quantity.weight.to_imp(7),
            number(shippers_count, 5)
        ));
        out.line(format!("/{}", handling.codes_to_imp()));
        out.segment("TXT", wrap(description, 65, 9));
        out.segment(
            "HTS",
            tariff_codes.iter().take(9).map(|tariff| code(tariff, 18)),
        );
        handling.write_customs(out);
    }
    list.shipper.write("SHP", false, out);
    list.consignee.write("CNE", false, out);
    list.valuation.write(false, out);
}
