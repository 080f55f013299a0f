//! Reads and writes an FSU (status update) or FSA (status answer): what has happened to a
//! consignment.

use StatusField::*;

use super::consignment::{
    awb_line_form, format_consignment, format_quantity, format_total_pieces, format_uld,
    format_volume, parse_consignment_line, parse_quantity, parse_uld, read_volume,
};
use super::field::{FLIGHT, code, remarks, split_fields, text};
use super::handling;
use super::segment::Segment;
use super::writer::ImpWriter;
use crate::date::{self, PartialDate};
use crate::diagnostics::Diagnostics;
use crate::model::*;
use crate::problem::CargoProblem;

/// A field of a status line. [`layout`] lists them for each status, for both reading and writing.
#[derive(Clone, Copy, PartialEq)]
enum StatusField {
    Flight,
    Carrier,
    /// The flight's date.
    Date,
    /// The event's date and time, perhaps with a day offset.
    Moment,
    Airport,
    /// Two airports: from and to.
    Route,
    /// Pieces and weight.
    Amount,
    Volume,
    Departure,
    Arrival,
    Discrepancy,
    TransferManifest,
    Name,
}

const ON_THE_GROUND: &[StatusField] = &[Moment, Airport, Amount, Name];
const FROM_A_FLIGHT: &[StatusField] = &[Flight, Moment, Airport, Amount, Departure, Arrival];
/// The letters that follow a time to move it by days: the day before, the same day (no letter), and
/// then 1 to 15 days later.
const DAY_OFFSET_LETTERS: &str = "P NSTABCDEFGHIJKL";

/// The fields of a status line, in order. Returns `None` for a status code that is not known.
fn layout(code: &str) -> Option<&'static [StatusField]> {
    Some(match code {
        "RCS" | "FOH" | "NFD" | "AWD" | "DLV" | "DDL" | "CCD" | "TGC" => ON_THE_GROUND,
        "BKD" | "PRE" | "MAN" | "DEP" => &[Flight, Date, Route, Amount, Departure, Arrival, Volume],
        "ARR" | "RCF" | "AWR" | "FIW" => FROM_A_FLIGHT,
        "CRC" => &[Moment, Airport, Amount, Flight, Date, Route],
        "TRM" => &[Carrier, Airport, Amount],
        "TFD" | "RCT" => &[Carrier, Moment, Airport, Amount, TransferManifest],
        "DIS" => &[Flight, Moment, Airport, Discrepancy, Amount],
        _ => return None,
    })
}

pub(super) fn read(
    segments: &[Segment],
    diagnostics: &mut Diagnostics,
) -> Result<CargoDocument, CargoProblem> {
    let mut reports = Vec::<StatusReport>::new();
    for segment in segments {
        if let Some(consignment) = parse_consignment_line(segment.line, segment.text, diagnostics) {
            reports.push(StatusReport {
                consignment,
                events: Vec::new(),
            });
            segment.finish(true, diagnostics);
            continue;
        }
        let report = reports
            .last_mut()
            .ok_or_else(|| segment.error(awb_line_form()))?;
        let events = &mut report.events;
        let (tag, rest) = segment.tag_and_rest();
        if events.is_empty() && ["OSI", "OCI"].contains(&tag) {
            events.push(StatusEvent {
                code: tag.into(),
                ..StatusEvent::default()
            });
        }
        match (tag, events.last_mut()) {
            ("ULD", Some(event)) => segment.read_lines(diagnostics, |line| {
                for id in line.split('/') {
                    event.ulds.push(parse_uld(id)?);
                }
                Some(())
            }),
            ("OSI" | "OCI", Some(event)) => {
                handling::read(&mut event.handling, segment, diagnostics);
            }
            ("" | "ULD", _) => segment.finish(false, diagnostics),
            _ => events.push(read_event(segment, tag, rest, diagnostics)),
        }
    }
    Ok(CargoDocument::Status(StatusUpdate { reports }))
}

/// Reads a status line. If its fields are not understood, the event still has its code, which
/// routing needs. An unknown code is tried with both common layouts.
fn read_event(
    segment: &Segment,
    code: &str,
    line: &str,
    diagnostics: &mut Diagnostics,
) -> StatusEvent {
    let bare = StatusEvent {
        code: code.into(),
        ..StatusEvent::default()
    };
    let layouts = layout(code).map_or(vec![ON_THE_GROUND, FROM_A_FLIGHT], |layout| vec![layout]);
    let found = layouts.into_iter().find_map(|layout| {
        let mut event = bare.clone();
        for (field, text) in layout.iter().zip(line.splitn(layout.len(), '/')) {
            if !text.is_empty() {
                read_field(&mut event, *field, text)?;
            }
        }
        Some(event)
    });
    let Some(mut event) = found else {
        segment.finish(false, diagnostics);
        return bare;
    };
    // The model has one date for an event, so the second date of a CRC is lost.
    if code == "CRC"
        && let Some(date) = line.split('/').nth(4)
        && !date.is_empty()
    {
        diagnostics
            .unread
            .push(format!("line {}: the flight's date {date}", segment.line));
    }
    for (number, &(line, text)) in segment.continuations.iter().enumerate() {
        if number > 0 {
            diagnostics.unreadable_line(line, text);
        } else if ["TFD", "RCT"].contains(&code) {
            [event.party_code, event.name] = split_fields(text);
        } else if read_volume(&mut event.quantity, text).is_none() {
            diagnostics.unreadable_line(line, text);
        }
    }
    event
}

fn parse_day_offset(letter: &str) -> Option<i64> {
    if letter.is_empty() {
        Some(0)
    } else {
        DAY_OFFSET_LETTERS
            .find(letter)
            .map(|place| place as i64 - 1)
    }
}

/// Returns `None` if no letter stands for so many days. The time is then left out, since it would
/// be wrong without its offset.
fn format_day_offset(days: i64) -> Option<String> {
    let letter = DAY_OFFSET_LETTERS
        .chars()
        .nth((days + 1).try_into().ok()?)?;
    Some(if days == 0 {
        String::new()
    } else {
        format!("-{letter}")
    })
}

/// Stores one field in `event`. Returns `None` if the text does not have the field's form.
fn read_field(event: &mut StatusEvent, field: StatusField, text: &str) -> Option<()> {
    let timing = || {
        let [kind, time, letter] = fields!(text, "([SEA])([0-9]{4})(?:-([A-Z]))?")?;
        Some(FlightTime {
            kind: kind.into(),
            time: date::time(time)?,
            days_later: parse_day_offset(letter)?,
        })
    };
    match field {
        Flight => event.flight = fields!(text, FLIGHT).map(|[]| text.into())?,
        Carrier => event.carrier = fields!(text, "[A-Z0-9]{2}").map(|[]| text.into())?,
        // A CRC has its own time first, and then its flight's date.
        Date => event.when = event.when.or(Some(PartialDate::from_imp(text)?)),
        Moment => {
            let (date, letter) = text.split_once('-').unwrap_or((text, ""));
            event.when = Some(PartialDate::from_imp(date)?);
            event.days_later = Some(parse_day_offset(letter)?).filter(|&days| days != 0);
        }
        Airport | Route => {
            let airports: [_; 2] = fields!(text, "([A-Z]{3})([A-Z]{3})?")?;
            event.airports.extend(
                airports
                    .into_iter()
                    .filter(|airport| !airport.is_empty())
                    .map(String::from),
            );
        }
        Amount => event.quantity = parse_quantity(text)?,
        Volume => read_volume(&mut event.quantity, text)?,
        Departure => event.departure = Some(timing()?),
        Arrival => event.arrival = Some(timing()?),
        Discrepancy => event.discrepancy = text.into(),
        TransferManifest => event.manifest = text.into(),
        Name => event.name = text.into(),
    }
    Some(())
}

fn format_field(event: &StatusEvent, field: StatusField, layout: &[StatusField]) -> String {
    let timing = |timing: &FlightTime| {
        Some(format!(
            "{}{}{}",
            code(&timing.kind, 1),
            timing.time.format("%H%M"),
            format_day_offset(timing.days_later)?
        ))
    };
    let airports = |skipped, count| {
        String::from_iter(
            event
                .airports
                .iter()
                .skip(skipped)
                .take(count)
                .map(|airport| code(airport, 3)),
        )
    };
    match field {
        Flight => code(&event.flight, 7),
        Carrier => code(&event.carrier, 2),
        Date => event
            .when
            .filter(|_| !layout.contains(&Moment))
            .map(PartialDate::date)
            .unwrap_or_default(),
        Moment => event
            .when
            .and_then(|when| {
                Some(when.date_and_time() + &format_day_offset(event.days_later.unwrap_or(0))?)
            })
            .unwrap_or_default(),
        Airport => airports(0, 1),
        Route => airports(layout.contains(&Airport).into(), 2),
        Amount => format_quantity(&event.quantity),
        Volume => format_volume(&event.quantity),
        Departure => event
            .departure
            .as_ref()
            .and_then(timing)
            .unwrap_or_default(),
        Arrival => event.arrival.as_ref().and_then(timing).unwrap_or_default(),
        Discrepancy => code(&event.discrepancy, 4),
        TransferManifest => code(&event.manifest, 6),
        Name => text(&event.name, 35),
    }
}

/// Writes an FSU if there is exactly one status, and otherwise an FSA.
pub(super) fn write(status: &StatusUpdate, out: &mut ImpWriter) {
    let events = Vec::from_iter(status.reports.iter().flat_map(|report| &report.events));
    let is_single = matches!(events[..], [only] if only.code != "OSI");
    out.line(if is_single { "FSU/15" } else { "FSA/15" });
    for StatusReport {
        consignment,
        events,
    } in &status.reports
    {
        out.line(format_consignment(consignment) + &format_total_pieces(&consignment.quantity));
        for event in events {
            write_event(event, out);
        }
    }
}

fn write_event(event: &StatusEvent, out: &mut ImpWriter) {
    if !["OSI", "OCI"].contains(&event.code.as_str()) {
        write_status_line(event, out);
    }
    handling::write_customs(&event.handling, out);
    let uld_line = |ulds: &[Uld]| Vec::from_iter(ulds.iter().map(format_uld)).join("/");
    out.segment("ULD", event.ulds.chunks(5).map(uld_line));
    out.segment("OSI", remarks(&event.handling.remarks, 2));
}

fn write_status_line(event: &StatusEvent, out: &mut ImpWriter) {
    let default_layout = if event.flight.is_empty() {
        ON_THE_GROUND
    } else {
        FROM_A_FLIGHT
    };
    let layout = layout(&event.code).unwrap_or(default_layout);
    let fields = layout
        .iter()
        .map(|field| format_field(event, *field, layout));
    let fields = Vec::from_iter(fields).join("/");
    out.line(format!("{}/{fields}", code(&event.code, 3)));
    match event.code.as_str() {
        "TFD" | "RCT" => out.line(format!(
            "/{}/{}",
            code(&event.party_code, 2),
            text(&event.name, 35)
        )),
        "RCS" | "FOH" => out.line(format!("/{}", format_volume(&event.quantity))),
        _ => {}
    }
}
