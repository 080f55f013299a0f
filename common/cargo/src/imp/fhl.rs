//! FHL: the house waybills of one air waybill.

use super::{
    Lines, Segment,
    parts::{AWB_LINE, code, number, text, unwrap, wrap},
};
use crate::{Message, Problem, model::*};

pub(super) fn read(segments: &[Segment], message: &mut Message) -> Result<Document, Problem> {
    let head = &segments[0];
    let found = Consignment::from_imp(head.line, head.split().1, message);
    let (master, _) = found.ok_or_else(|| head.error(&format!("MBI/ and {AWB_LINE}")))?;
    let (mut list, mut is_shipper) = (Houses { master, ..Houses::default() }, true);
    head.done(Some(()), message);
    for segment in &segments[1..] {
        let (tag, rest) = segment.split();
        is_shipper = tag == "SHP" || (is_shipper && tag != "CNE");
        let party = if is_shipper { &mut list.shipper } else { &mut list.consignee };
        match (tag, list.houses.last_mut()) {
            ("HBS", _) => match house(rest) {
                Some(mut house) => {
                    for (line, text) in
                        segment.more.iter().filter(|(_, text)| house.handling.read_codes(text).is_none())
                    {
                        message.skip(*line, text);
                    }
                    list.houses.push(house);
                }
                None => segment.done(None, message),
            },
            ("SHP" | "CNE", _) => party.read(segment, true, message),
            ("NAM" | "ADR" | "LOC", _) => party.read_tagged(segment),
            ("CVD", _) => {
                segment.done(Valuation::from_imp(rest).map(|valuation| list.valuation = valuation), message)
            }
            ("TXT", Some(house)) => house.description = unwrap(segment.texts(), 65),
            ("HTS", Some(house)) => house.tariff_codes.extend(segment.texts().map(String::from)),
            (_, house) => {
                if !house.is_some_and(|house| house.handling.read(segment, message)) {
                    segment.done(None, message);
                }
            }
        }
    }
    Ok(Document::Houses(list.into()))
}

fn house(line: &str) -> Option<House> {
    let found =
        fields!(line, "([^/]+)/([A-Z]{3})([A-Z]{3})/([0-9]+)/([KL])([0-9.]+)(?:/([0-9]*)(?:/(.*))?)?")?;
    let [number, origin, destination, pieces, unit, value, shippers_count, goods] = found.map(String::from);
    let quantity = Quantity { pieces, weight: Measure { unit, value }, ..Quantity::default() };
    Some(House {
        consignment: Consignment { number, origin, destination, quantity },
        shippers_count,
        goods,
        ..House::default()
    })
}

pub(super) fn write(list: &Houses, out: &mut Lines) {
    out.put("FHL/5");
    out.put(format!("MBI/{}", list.master.to_imp()));
    for House { consignment, shippers_count, goods, description, tariff_codes, handling } in &list.houses {
        let (id, route, quantity) =
            (code(&consignment.number, 12), consignment.route_to_imp(), &consignment.quantity);
        let goods = text(if goods.is_empty() { description } else { goods }, 15);
        out.put(format!(
            "HBS/{id}/{route}/{}/{}/{}/{goods}",
            number(&quantity.pieces, 4),
            quantity.weight.to_imp(7),
            number(shippers_count, 5)
        ));
        out.put(format!("/{}", handling.codes_to_imp()));
        out.segment("TXT", wrap(description, 65, 9));
        out.segment("HTS", tariff_codes.iter().take(9).map(|tariff| code(tariff, 18)));
        handling.write_customs(out);
    }
    list.shipper.write("SHP", false, out);
    list.consignee.write("CNE", false, out);
    list.valuation.write(false, out);
}
