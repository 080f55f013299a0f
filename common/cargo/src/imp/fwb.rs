//! FWB: an air waybill.

use super::{
    ImpWriter, Segment,
    parts::{FLIGHT, awb_line_form, code, identifier, number, remarks, split_fields, text},
};
use crate::{Message, Problem, date::PartialDate, model::*};

const TOTALS: [&str; 6] = ["WT", "VC", "TX", "OA", "OC", "CT"];
/// The segments that have one line, and those that have several.
const SINGLE_LINES: [&str; 4] = ["CVD", "CER", "ISU", "REF"];
const LISTS: [&str; 5] = ["FLT", "RTG", "ACC", "RTD", "OTH"];
const MAX_RATE_LINES: usize = 12;

pub(super) fn read(segments: &[Segment], message: &mut Message) -> Result<CargoDocument, Problem> {
    let rates = || {
        segments
            .iter()
            .filter(|segment| segment.tag_and_rest().0 == "RTD")
            .flat_map(Segment::texts)
    };
    if ["NG", "NC"]
        .iter()
        .all(|kind| rates().any(|line| line.split('/').take(2).any(|field| field == *kind)))
    {
        message
            .unread
            .push("which descriptions of the goods are NG, and which NC".into());
    }
    let head = &segments[0];
    let consignment = Consignment::from_whole_line(head.line, head.text, message)
        .ok_or_else(|| head.error(awb_line_form()))?;
    let (mut bill, mut party) = (
        Waybill {
            consignment,
            ..Waybill::default()
        },
        "SHP",
    );
    head.finish(Some(()), message);
    let once = [
        "SHP", "CNE", "NFY", "AGT", "CVD", "PPD", "COL", "CER", "ISU", "CDC", "REF", "COR",
    ];
    message.note_repeats(segments, &once, |_| false);
    message.note_repeats_in_parties(segments);
    for segment in &segments[1..] {
        match segment.tag_and_rest() {
            (tag @ ("SHP" | "CNE" | "NFY"), _) => {
                party = tag;
                bill.party(tag).read(segment, tag == "NFY", message);
            }
            ("NAM" | "ADR" | "LOC", _) => bill.party(party).read_tagged(segment, message),
            ("AGT", rest) => {
                let ([account, code, cass, participant], mut lines) = (
                    split_fields(rest),
                    segment
                        .continuations
                        .iter()
                        .map(|(_, text)| text.to_string()),
                );
                bill.agent = CargoAgent {
                    name: lines.next().unwrap_or_default(),
                    place: lines.next().unwrap_or_default(),
                    account,
                    code,
                    cass,
                };
                segment
                    .continuations
                    .iter()
                    .skip(2)
                    .for_each(|&(line, text)| message.unreadable_line(line, text));
                message.unread.extend(
                    (!participant.is_empty())
                        .then(|| format!("line {}: {participant}", segment.line)),
                );
            }
            ("PPD", _) => read_totals(segment, bill.prepaid.get_or_insert_default(), message),
            ("COL", _) => read_totals(segment, bill.collect.get_or_insert_default(), message),
            ("CDC", rest) => {
                let found = fields!(rest, "([A-Z]{3})([0-9.]+)(?:/(.*))?").map(
                    |[currency, rate, amounts]| {
                        bill.conversion = (currency.into(), rate.into());
                        message.unread.extend(
                            (!amounts.is_empty())
                                .then(|| format!("line {}: {amounts}", segment.line)),
                        );
                    },
                );
                segment.finish(found, message);
            }
            // These are lawful, and Cargo-XML has no place for them.
            ("COI" | "SII" | "ARD" | "NOM" | "SRI" | "OPI", _) => {
                message.unread.push(format!(
                    "line {}: {}/{}",
                    segment.line,
                    segment.tag_and_rest().0,
                    Vec::from_iter(segment.texts()).join("/")
                ));
            }
            _ if bill.handling.read(segment, message) => {}
            (tag, "") if SINGLE_LINES.contains(&tag) => segment.finish(Some(()), message),
            (tag, rest) if SINGLE_LINES.contains(&tag) => {
                segment.finish(bill.read_line(tag, rest), message)
            }
            (tag, _) if LISTS.contains(&tag) => {
                segment.read_lines(message, |line| bill.read_line(tag, line))
            }
            ("", _) => segment.finish(None, message),
            _ => message.ignore_segment(segment),
        }
    }
    Ok(CargoDocument::Waybill(bill.into()))
}

fn read_totals(segment: &Segment, totals: &mut ChargeTotals, message: &mut Message) {
    segment.read_lines(message, |line| {
        line.split('/').try_for_each(|field| {
            let [code, amount] = fields!(field, "([A-Z]{2})([0-9.]+)")?;
            set_once(
                &mut totals[TOTALS.iter().position(|known| *known == code)?],
                amount,
            )
        })
    });
}

/// `None` if the field has a value already.
fn set_once(field: &mut String, value: &str) -> Option<()> {
    field.is_empty().then(|| *field = value.into())
}

impl Waybill {
    fn party(&mut self, tag: &str) -> &mut Party {
        match tag {
            "SHP" => &mut self.shipper,
            "CNE" => &mut self.consignee,
            _ => &mut self.notify,
        }
    }

    fn read_line(&mut self, tag: &str, line: &str) -> Option<()> {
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
                self.flights
                    .extend(flights.map(|(flight, day)| (flight.into(), day.into())));
            }
            "RTG" => {
                for field in line.split('/') {
                    let [airport, carrier] =
                        fields!(field, "([A-Z]{3})?([A-Z0-9]{2})?")?.map(String::from);
                    self.routing.push(RoutingHop {
                        airport,
                        carrier,
                        ..RoutingHop::default()
                    });
                }
            }
            "ACC" => self.accounting.push(
                fields!(line, "([A-Z]{3})/(.*)").map(|[code, text]| (code.into(), text.into()))?,
            ),
            "CVD" => self.valuation = Valuation::from_imp(line)?,
            "RTD" => self.read_rate(line)?,
            "OTH" => {
                let [payment, mut rest] = fields!(line, "([PC])/(.+)")?;
                while !rest.is_empty() {
                    // A pattern for what follows too would go through the whole line for each charge.
                    let after = rest
                        .get(3..)?
                        .trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
                    let [code, due_to, amount] = fields!(
                        &rest[..rest.len() - after.len()],
                        "([A-Z]{2})([AC])([0-9.]+)"
                    )?;
                    self.other_charges.push(OtherCharge {
                        is_prepaid: payment == "P",
                        code: code.into(),
                        due_to: due_to.into(),
                        amount: amount.into(),
                    });
                    rest = after;
                }
            }
            "CER" => self.shipper_signature = line.into(),
            "ISU" => {
                let [date, place, signature] = split_fields(line);
                (self.issued_at, self.carrier_signature, self.issued) =
                    (place, signature, Some(PartialDate::from_imp(&date)?));
            }
            "REF" => {
                let [address, reference, participant] = split_fields(line);
                if !address.is_empty() && !participant.is_empty() {
                    return None;
                }
                (self.sender, self.reference) = (
                    if address.is_empty() {
                        participant
                    } else {
                        address
                    },
                    reference,
                );
            }
            _ => return None,
        }
        Some(())
    }

    /// A line with a number starts a rate line. One without has the goods of the one before.
    fn read_rate(&mut self, line: &str) -> Option<()> {
        let line = format!("/{line}");
        let [number, columns, kind, goods] = fields!(
            &line,
            "(?:/([0-9]{1,2}))?((?:/[^N/][^/]*)*)(?:/N([A-Z])/(.*))?"
        )?
        .map(String::from);
        if !number.is_empty() {
            self.rates.push(RateLine::default());
        }
        let rate = self.rates.last_mut()?;
        for column in columns.split('/').skip(1) {
            let (letter, value) = column.split_at_checked(1)?;
            let field = match letter {
                "P" => &mut rate.pieces,
                "K" | "L" => {
                    rate.weight.unit = letter.into();
                    &mut rate.weight.value
                }
                "C" => &mut rate.class,
                "S" => &mut rate.commodity,
                "W" => &mut rate.chargeable_weight,
                "R" => &mut rate.rate,
                "T" => &mut rate.total,
                _ => return None,
            };
            set_once(field, value)?;
        }
        if !kind.is_empty() && rate.goods.is_some() {
            return None;
        }
        self.is_consolidation |= kind == "C";
        rate.goods = Some(match kind.as_str() {
            "" => return Some(()),
            "G" | "C" => Goods::Description(goods),
            "D" if goods.trim_start_matches('/') == "NDA" => Goods::NoDimensions,
            "D" => Goods::Dimensions(Dimensions::from_imp(&goods)?),
            "V" => Goods::Volume(
                fields!(&goods, "([A-Z]{2})([0-9.]+)")
                    .map(|[unit, value]| Measure::new(unit, value))?,
            ),
            "U" => Goods::Uld(Uld::from_imp(&goods)?),
            "S" => Goods::ShippersCount(goods),
            "H" => Goods::TariffCode(goods),
            "O" => Goods::Country(goods),
            _ => return None,
        });
        Some(())
    }
}

pub(super) fn write(bill: &Waybill, out: &mut ImpWriter) {
    let (agent, handling) = (&bill.agent, &bill.handling);
    out.line("FWB/17");
    out.line(bill.consignment.to_imp() + &bill.consignment.quantity.volume_to_imp());
    let flights = bill
        .flights
        .iter()
        .filter(|(_, day)| !day.is_empty())
        .take(2)
        .map(|(flight, day)| format!("{}/{day}", code(flight, 7)));
    out.segment("FLT", [Vec::from_iter(flights).join("/")]);
    out.segment(
        "RTG",
        [Vec::from_iter(
            bill.routing
                .iter()
                .take(3)
                .map(|hop| code(&hop.airport, 3) + &code(&hop.carrier, 2)),
        )
        .join("/")],
    );
    bill.shipper.write("SHP", true, out);
    bill.consignee.write("CNE", true, out);
    if !agent.name.is_empty() {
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
    out.segment("SSR", remarks(&handling.requests, 3));
    bill.notify.write("NFY", false, out);
    out.segment(
        "ACC",
        bill.accounting
            .iter()
            .take(6)
            .map(|(kind, note)| format!("{}/{}", code(kind, 3), text(note, 34))),
    );
    bill.valuation.write(true, out);
    write_rates(bill, out);
    let charges = bill
        .other_charges
        .chunk_by(|a, b| a.is_prepaid == b.is_prepaid)
        .flat_map(|alike| alike.chunks(3));
    let charge = |one: &OtherCharge| {
        format!(
            "{}{}{}",
            code(&one.code, 2),
            code(&one.due_to, 1),
            number(&one.amount, 12)
        )
    };
    out.segment(
        "OTH",
        charges.map(|some| {
            format!(
                "{}/{}",
                if some[0].is_prepaid { "P" } else { "C" },
                String::from_iter(some.iter().map(charge))
            )
        }),
    );
    for (tag, totals) in [("PPD", &bill.prepaid), ("COL", &bill.collect)] {
        let Some(totals) = totals else { continue };
        let fields = Vec::from_iter(
            TOTALS
                .iter()
                .zip(totals)
                .map(|(code, amount)| Measure::new(code, amount).to_imp(12)),
        );
        let line = |fields: &[String]| {
            String::from_iter(
                fields
                    .iter()
                    .filter(|field| !field.is_empty())
                    .map(|field| format!("/{field}")),
            )
        };
        out.line(format!("{tag}{}", line(&fields[..3])));
        out.line(line(&fields[3..]));
    }
    out.segment("CER", [text(&bill.shipper_signature, 20)]);
    let issue = |date: PartialDate| {
        [
            date.date_and_year(),
            text(&bill.issued_at, 17),
            text(&bill.carrier_signature, 20),
        ]
        .join("/")
    };
    out.segment("ISU", bill.issued.map(issue));
    out.segment("OSI", remarks(&handling.remarks, 3));
    match (split_fields(&bill.sender), identifier(&bill.reference, 15)) {
        ([address, none, _], reference) if none.is_empty() => {
            out.line(format!("REF/{}/{reference}", code(&address, 7)))
        }
        ([kind, name, airport], reference) => out.line(format!(
            "REF//{reference}/{}/{}/{}",
            code(&kind, 3),
            code(&name, 17),
            code(&airport, 3)
        )),
    }
    out.segment("COR", [code(&handling.customs_origin, 2)]);
    out.segment("SPH", [handling.codes_to_imp()]);
    handling.write_customs(out);
}

/// Where there are too many, lines without charges give way from the end.
fn write_rates(bill: &Waybill, out: &mut ImpWriter) {
    let columns = |rate: &RateLine| {
        let codes = [
            ("P", code(&rate.pieces, 4)),
            ("", rate.weight.to_imp(7)),
            ("C", code(&rate.class, 1)),
            ("S", code(&rate.commodity, 7)),
        ];
        let numbers = [
            ("W", &rate.chargeable_weight, 7),
            ("R", &rate.rate, 8),
            ("T", &rate.total, 12),
        ];
        let all = codes
            .into_iter()
            .chain(numbers.map(|(letter, value, width)| (letter, number(value, width).to_owned())));
        Vec::from_iter(
            all.filter(|(_, value)| !value.is_empty())
                .map(|(letter, value)| format!("{letter}{value}")),
        )
        .join("/")
    };
    let mut rates = Vec::from_iter(bill.rates.iter().map(|rate| (columns(rate), &rate.goods)));
    let mut width = MAX_RATE_LINES.saturating_sub(
        rates
            .iter()
            .filter(|(columns, _)| !columns.is_empty())
            .count(),
    );
    rates.retain(|(columns, _)| {
        !columns.is_empty() || width.checked_sub(1).map(|left| width = left).is_some()
    });
    let lines = (1..=MAX_RATE_LINES)
        .zip(rates)
        .flat_map(|(line, (columns, goods))| {
            let goods = goods.as_ref().map_or(String::new(), |goods| match goods {
                Goods::Description(words) => {
                    format!(
                        "N{}/{}",
                        if bill.is_consolidation { "C" } else { "G" },
                        text(words, 20)
                    )
                }
                Goods::Dimensions(dimensions) => format!("ND/{}", dimensions.to_imp()),
                Goods::NoDimensions => "ND//NDA".into(),
                Goods::Volume(volume) => format!("NV/{}", volume.to_imp(9)),
                Goods::Uld(uld) => format!("NU/{}", uld.to_imp()),
                Goods::ShippersCount(count) => format!("NS/{}", number(count, 5)),
                Goods::TariffCode(tariff) => format!("NH/{}", code(tariff, 18)),
                Goods::Country(country) => format!("NO/{}", code(country, 2)),
            });
            if columns.is_empty() {
                [format!("{line}/{goods}"), String::new()]
            } else {
                [format!("{line}/{columns}"), goods]
            }
        });
    out.segment("RTD", lines);
}
