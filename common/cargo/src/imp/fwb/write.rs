//! Writes an FWB, an air waybill, with its segments in the order of the standard.

use super::{TOTAL_CODES, rates};
use crate::date::PartialDate;
use crate::imp::consignment::{format_consignment, format_measure, format_volume};
use crate::imp::field::{code, identifier, number, remarks, split_fields, text};
use crate::imp::writer::ImpWriter;
use crate::imp::{handling, party, valuation};
use crate::model::{CargoAgent, ChargeTotals, Measure, OtherCharge, Waybill};

pub(in crate::imp) fn write(bill: &Waybill, out: &mut ImpWriter) {
    let handling = &bill.handling;
    out.line("FWB/17");
    out.line(format_consignment(&bill.consignment) + &format_volume(&bill.consignment.quantity));
    write_flights_and_routing(bill, out);
    party::write(&bill.shipper, "SHP", true, out);
    party::write(&bill.consignee, "CNE", true, out);
    write_agent(&bill.agent, out);
    out.segment("SSR", remarks(&handling.requests, 3));
    party::write(&bill.notify, "NFY", false, out);
    let accounting = bill
        .accounting
        .iter()
        .take(6)
        .map(|(kind, note)| format!("{}/{}", code(kind, 3), text(note, 34)));
    out.segment("ACC", accounting);
    valuation::write(&bill.valuation, true, out);
    rates::write(bill, out);
    write_other_charges(&bill.other_charges, out);
    if let Some(totals) = &bill.prepaid {
        write_totals("PPD", totals, out);
    }
    if let Some(totals) = &bill.collect {
        write_totals("COL", totals, out);
    }
    out.segment("CER", [text(&bill.shipper_signature, 20)]);
    out.segment("ISU", bill.issued.map(|date| format_issue(date, bill)));
    out.segment("OSI", remarks(&handling.remarks, 3));
    write_reference(bill, out);
    out.segment("COR", [code(&handling.customs_origin, 2)]);
    out.segment("SPH", [handling::format_codes(handling)]);
    handling::write_customs(handling, out);
}

fn write_flights_and_routing(bill: &Waybill, out: &mut ImpWriter) {
    let flights = bill
        .flights
        .iter()
        .filter(|(_, day)| !day.is_empty())
        .take(2)
        .map(|(flight, day)| format!("{}/{day}", code(flight, 7)));
    out.segment("FLT", [Vec::from_iter(flights).join("/")]);
    let hops = bill
        .routing
        .iter()
        .take(3)
        .map(|hop| code(&hop.airport, 3) + &code(&hop.carrier, 2));
    out.segment("RTG", [Vec::from_iter(hops).join("/")]);
}

fn write_agent(agent: &CargoAgent, out: &mut ImpWriter) {
    if agent.name.is_empty() {
        return;
    }
    let codes = format!(
        "{}/{}/{}",
        identifier(&agent.account, 14),
        code(&agent.code, 7),
        code(&agent.cass, 4)
    );
    out.segment(
        "AGT",
        [codes, text(&agent.name, 35), text(&agent.place, 17)],
    );
}

/// Each line holds up to three charges, which are all prepaid or all collect.
fn write_other_charges(charges: &[OtherCharge], out: &mut ImpWriter) {
    let format_charge = |charge: &OtherCharge| {
        code(&charge.code, 2) + &code(&charge.due_to, 1) + number(&charge.amount, 12)
    };
    let format_line = |charges: &[OtherCharge]| {
        let payment = if charges[0].is_prepaid { "P" } else { "C" };
        let charges = String::from_iter(charges.iter().map(format_charge));
        format!("{payment}/{charges}")
    };
    let lines = charges
        .chunk_by(|a, b| a.is_prepaid == b.is_prepaid)
        .flat_map(|alike| alike.chunks(3));
    out.segment("OTH", lines.map(format_line));
}

/// The first three sums stand on the tag's line, and the other three on the next.
fn write_totals(tag: &str, totals: &ChargeTotals, out: &mut ImpWriter) {
    let fields = TOTAL_CODES
        .iter()
        .zip(totals)
        .map(|(code, amount)| format_measure(&Measure::new(code, amount), 12));
    let fields = Vec::from_iter(fields);
    let line = |fields: &[String]| {
        let stated = fields.iter().filter(|field| !field.is_empty());
        String::from_iter(stated.map(|field| format!("/{field}")))
    };
    out.line(format!("{tag}{}", line(&fields[..3])));
    out.line(line(&fields[3..]));
}

fn format_issue(date: PartialDate, bill: &Waybill) -> String {
    [
        date.date_and_year(),
        text(&bill.issued_at, 17),
        text(&bill.carrier_signature, 20),
    ]
    .join("/")
}

/// The sender is either a Type B address, or a participant with three fields.
fn write_reference(bill: &Waybill, out: &mut ImpWriter) {
    let reference = identifier(&bill.reference, 15);
    match split_fields(&bill.sender) {
        [address, second, _] if second.is_empty() => {
            out.line(format!("REF/{}/{reference}", code(&address, 7)))
        }
        [kind, name, airport] => out.line(format!(
            "REF//{reference}/{}/{}/{}",
            code(&kind, 3),
            code(&name, 17),
            code(&airport, 3)
        )),
    }
}
