//! Reads an FWB, an air waybill, segment by segment.

use super::{TOTAL_CODES, rates};
use crate::date::PartialDate;
use crate::diagnostics::Diagnostics;
use crate::imp::consignment::{awb_line_form, parse_consignment_line};
use crate::imp::field::{FLIGHT, set_once, split_fields};
use crate::imp::segment::{Segment, block_repeated_party_tags, block_repeated_tags};
use crate::imp::{handling, party, valuation};
use crate::model::*;
use crate::problem::CargoProblem;

/// Segments that may occur only once.
const UNIQUE_TAGS: [&str; 12] = [
    "SHP", "CNE", "NFY", "AGT", "CVD", "PPD", "COL", "CER", "ISU", "CDC", "REF", "COR",
];
/// Segments of one line.
const SINGLE_LINE_TAGS: [&str; 4] = ["CVD", "CER", "ISU", "REF"];
/// Segments in which each line is one entry.
const LIST_TAGS: [&str; 5] = ["FLT", "RTG", "ACC", "RTD", "OTH"];

pub(in crate::imp) fn read(
    segments: &[Segment],
    diagnostics: &mut Diagnostics,
) -> Result<CargoDocument, CargoProblem> {
    if rates::mixes_goods_and_consolidation(segments) {
        diagnostics
            .unread
            .push("which descriptions of the goods are NG, and which NC".into());
    }
    let head = &segments[0];
    let consignment = parse_consignment_line(head.line, head.text, diagnostics)
        .ok_or_else(|| head.error(awb_line_form()))?;
    let mut bill = Waybill {
        consignment,
        ..Waybill::default()
    };
    head.finish(true, diagnostics);
    block_repeated_tags(segments, &UNIQUE_TAGS, diagnostics, |_| false);
    block_repeated_party_tags(segments, diagnostics);

    // `NAM`, `ADR` and `LOC` belong to the party whose tag came last.
    let mut party_tag = "SHP";
    for segment in &segments[1..] {
        match segment.tag_and_rest() {
            (tag @ ("SHP" | "CNE" | "NFY"), _) => {
                party_tag = tag;
                party::read(party_of(&mut bill, tag), segment, tag == "NFY", diagnostics);
            }
            ("NAM" | "ADR" | "LOC", _) => {
                party::read_tagged(party_of(&mut bill, party_tag), segment, diagnostics)
            }
            ("AGT", rest) => bill.agent = read_agent(rest, segment, diagnostics),
            ("PPD", _) => read_totals(segment, bill.prepaid.get_or_insert_default(), diagnostics),
            ("COL", _) => read_totals(segment, bill.collect.get_or_insert_default(), diagnostics),
            ("CDC", rest) => read_currency_conversion(&mut bill, rest, segment, diagnostics),
            // These segments are valid, but Cargo-XML has no place for them.
            (tag @ ("COI" | "SII" | "ARD" | "NOM" | "SRI" | "OPI"), _) => {
                let text = Vec::from_iter(segment.texts()).join("/");
                diagnostics
                    .unread
                    .push(format!("line {}: {tag}/{text}", segment.line));
            }
            (tag, "") if SINGLE_LINE_TAGS.contains(&tag) => segment.finish(true, diagnostics),
            (tag, rest) if SINGLE_LINE_TAGS.contains(&tag) => {
                let is_understood = read_line(&mut bill, tag, rest).is_some();
                segment.finish(is_understood, diagnostics);
            }
            (tag, _) if LIST_TAGS.contains(&tag) => {
                segment.read_lines(diagnostics, |line| read_line(&mut bill, tag, line))
            }
            ("", _) => segment.finish(false, diagnostics),
            _ => {
                if !handling::read(&mut bill.handling, segment, diagnostics) {
                    segment.ignore(diagnostics);
                }
            }
        }
    }
    Ok(CargoDocument::Waybill(bill.into()))
}

fn party_of<'a>(bill: &'a mut Waybill, tag: &str) -> &'a mut Party {
    match tag {
        "SHP" => &mut bill.shipper,
        "CNE" => &mut bill.consignee,
        _ => &mut bill.notify,
    }
}

/// Reads an `AGT` segment: the agent's codes in `rest`, then its name and its place on a line each.
fn read_agent(rest: &str, segment: &Segment, diagnostics: &mut Diagnostics) -> CargoAgent {
    let [account, code, cass, participant] = split_fields(rest);
    let mut lines = segment.continuations.iter();
    let mut next_text = || lines.next().map_or("", |(_, text)| text).to_owned();
    let name = next_text();
    let place = next_text();
    for &(line, text) in lines {
        diagnostics.unreadable_line(line, text);
    }
    if !participant.is_empty() {
        diagnostics
            .unread
            .push(format!("line {}: {participant}", segment.line));
    }
    CargoAgent {
        name,
        place,
        account,
        code,
        cass,
    }
}

/// Reads a `CDC` segment. The model keeps the currency and the rate, but not the converted amounts.
fn read_currency_conversion(
    bill: &mut Waybill,
    rest: &str,
    segment: &Segment,
    diagnostics: &mut Diagnostics,
) {
    let found = fields!(rest, "([A-Z]{3})([0-9.]+)(?:/(.*))?");
    if let Some([currency, rate, amounts]) = found {
        bill.conversion = (currency.into(), rate.into());
        if !amounts.is_empty() {
            diagnostics
                .unread
                .push(format!("line {}: {amounts}", segment.line));
        }
    }
    segment.finish(found.is_some(), diagnostics);
}

fn read_totals(segment: &Segment, totals: &mut ChargeTotals, diagnostics: &mut Diagnostics) {
    segment.read_lines(diagnostics, |line| {
        line.split('/').try_for_each(|field| {
            let [code, amount] = fields!(field, "([A-Z]{2})([0-9.]+)")?;
            let index = TOTAL_CODES.iter().position(|known| *known == code)?;
            set_once(&mut totals[index], amount)
        })
    });
}

/// Reads one line of the segment `tag`. Returns `None` if the line is not understood.
fn read_line(bill: &mut Waybill, tag: &str, line: &str) -> Option<()> {
    match tag {
        "FLT" => {
            let [first, first_day, second, second_day] = fields!(
                line,
                "(",
                FLIGHT,
                ")/([0-9]{2})(?:/(",
                FLIGHT,
                ")/([0-9]{2}))?"
            )?;
            let flights = [(first, first_day), (second, second_day)]
                .into_iter()
                .filter(|(flight, _)| !flight.is_empty());
            bill.flights
                .extend(flights.map(|(flight, day)| (flight.into(), day.into())));
        }
        "RTG" => {
            for field in line.split('/') {
                let [airport, carrier] =
                    fields!(field, "([A-Z]{3})?([A-Z0-9]{2})?")?.map(String::from);
                bill.routing.push(RoutingHop {
                    airport,
                    carrier,
                    ..RoutingHop::default()
                });
            }
        }
        "ACC" => {
            let [code, text] = fields!(line, "([A-Z]{3})/(.*)")?;
            bill.accounting.push((code.into(), text.into()));
        }
        "CVD" => bill.valuation = valuation::parse(line)?,
        "RTD" => rates::read_line(bill, line)?,
        "OTH" => read_other_charges(&mut bill.other_charges, line)?,
        "CER" => bill.shipper_signature = line.into(),
        "ISU" => {
            let [date, place, signature] = split_fields(line);
            bill.issued = Some(PartialDate::from_imp(&date)?);
            bill.issued_at = place;
            bill.carrier_signature = signature;
        }
        "REF" => {
            let [address, reference, participant] = split_fields(line);
            if !address.is_empty() && !participant.is_empty() {
                return None;
            }
            bill.sender = if address.is_empty() {
                participant
            } else {
                address
            };
            bill.reference = reference;
        }
        _ => return None,
    }
    Some(())
}

/// Reads a line such as `P/AWA35MYC2.5`: prepaid or collect, and then charges without separators.
fn read_other_charges(charges: &mut Vec<OtherCharge>, line: &str) -> Option<()> {
    let [payment, mut rest] = fields!(line, "([PC])/(.+)")?;
    while !rest.is_empty() {
        // The charge is cut off before it is matched. A pattern that also captured the rest would
        // scan the whole line for each charge.
        let after = rest
            .get(3..)?
            .trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let [code, due_to, amount] = fields!(
            &rest[..rest.len() - after.len()],
            "([A-Z]{2})([AC])([0-9.]+)"
        )?;
        charges.push(OtherCharge {
            is_prepaid: payment == "P",
            code: code.into(),
            due_to: due_to.into(),
            amount: amount.into(),
        });
        rest = after;
    }
    Some(())
}
