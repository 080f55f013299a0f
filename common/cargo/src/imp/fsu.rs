//! FSU and FSA: what has become of a consignment.

use super::{
    ImpWriter, Segment,
    parts::{FLIGHT, awb_line_form, code, remarks, split_fields, text},
};
use crate::{
    Message, Problem,
    date::{self, PartialDate},
    model::*,
};
use StatusField::*;

/// A field of a status line. One table of them serves for reading and for writing.
#[derive(Clone, Copy, PartialEq)]
enum StatusField {
    Flight,
    Carrier,
    Date,
    Moment,
    Airport,
    Route,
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
/// The letters for a day before, and for 0 to 15 days later.
const DAY_OFFSET_LETTERS: &str = "P NSTABCDEFGHIJKL";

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

pub(super) fn read(segments: &[Segment], message: &mut Message) -> Result<CargoDocument, Problem> {
    let mut reports = Vec::<StatusReport>::new();
    for segment in segments {
        if let Some(consignment) = Consignment::from_whole_line(segment.line, segment.text, message)
        {
            reports.push(StatusReport {
                consignment,
                events: Vec::new(),
            });
            segment.finish(Some(()), message);
            continue;
        }
        let (events, (tag, rest)) = (
            &mut reports
                .last_mut()
                .ok_or_else(|| segment.error(awb_line_form()))?
                .events,
            segment.tag_and_rest(),
        );
        if events.is_empty() && ["OSI", "OCI"].contains(&tag) {
            events.push(StatusEvent {
                code: tag.into(),
                ..StatusEvent::default()
            });
        }
        match (tag, events.last_mut()) {
            ("ULD", Some(event)) => segment.read_lines(message, |line| {
                line.split('/')
                    .try_for_each(|id| Uld::from_imp(id).map(|uld| event.ulds.push(uld)))
            }),
            ("OSI" | "OCI", Some(event)) => drop(event.handling.read(segment, message)),
            ("" | "ULD", _) => segment.finish(None, message),
            _ => events.push(read_event(segment, tag, rest, message)),
        }
    }
    Ok(CargoDocument::Status(StatusUpdate { reports }))
}

/// A status whose line is odd keeps its code.
fn read_event(segment: &Segment, code: &str, line: &str, message: &mut Message) -> StatusEvent {
    let bare = StatusEvent {
        code: code.into(),
        ..StatusEvent::default()
    };
    let layouts = layout(code).map_or(vec![ON_THE_GROUND, FROM_A_FLIGHT], |layout| vec![layout]);
    let found = layouts.into_iter().find_map(|layout| {
        let (mut event, fields) = (bare.clone(), line.splitn(layout.len(), '/'));
        layout
            .iter()
            .zip(fields)
            .filter(|(_, text)| !text.is_empty())
            .try_for_each(|(field, text)| event.read(*field, text))
            .map(|()| event)
    });
    let Some(mut event) = found else {
        segment.finish(None, message);
        return bare;
    };
    if let Some(date) = line
        .split('/')
        .nth(4)
        .filter(|date| code == "CRC" && !date.is_empty())
    {
        message
            .unread
            .push(format!("line {}: the flight's date {date}", segment.line));
    }
    for (number, &(line, text)) in segment.continuations.iter().enumerate() {
        if number > 0 {
            message.unreadable_line(line, text);
        } else if ["TFD", "RCT"].contains(&code) {
            [event.party_code, event.name] = split_fields(text);
        } else if event.quantity.read_volume(text).is_none() {
            message.unreadable_line(line, text);
        }
    }
    event
}

fn days(letter: &str) -> Option<i64> {
    if letter.is_empty() {
        Some(0)
    } else {
        DAY_OFFSET_LETTERS
            .find(letter)
            .map(|place| place as i64 - 1)
    }
}

/// `None` if no letter says that. The time is then left out, since it would be wrong.
fn shift(days: i64) -> Option<String> {
    let letter = DAY_OFFSET_LETTERS
        .chars()
        .nth((days + 1).try_into().ok()?)?;
    Some(if days == 0 {
        String::new()
    } else {
        format!("-{letter}")
    })
}

impl StatusEvent {
    fn read(&mut self, field: StatusField, text: &str) -> Option<()> {
        let timing = || {
            let [kind, time, letter] = fields!(text, "([SEA])([0-9]{4})(?:-([A-Z]))?")?;
            Some(FlightTime {
                kind: kind.into(),
                time: date::time(time)?,
                days_later: days(letter)?,
            })
        };
        match field {
            Flight => self.flight = fields!(text, FLIGHT).map(|[]| text.into())?,
            Carrier => self.carrier = fields!(text, "[A-Z0-9]{2}").map(|[]| text.into())?,
            // A CRC has its own time first, and then its flight's date.
            Date => self.when = self.when.or(Some(PartialDate::from_imp(text)?)),
            Moment => {
                let (date, letter) = text.split_once('-').unwrap_or((text, ""));
                (self.when, self.days_later) = (
                    Some(PartialDate::from_imp(date)?),
                    Some(days(letter)?).filter(|&days| days != 0),
                );
            }
            Airport | Route => {
                let airports: [_; 2] = fields!(text, "([A-Z]{3})([A-Z]{3})?")?;
                self.airports.extend(
                    airports
                        .into_iter()
                        .filter(|airport| !airport.is_empty())
                        .map(String::from),
                );
            }
            Amount => self.quantity = Quantity::from_imp(text)?,
            Volume => self.quantity.read_volume(text)?,
            Departure => self.departure = Some(timing()?),
            Arrival => self.arrival = Some(timing()?),
            Discrepancy => self.discrepancy = text.into(),
            TransferManifest => self.manifest = text.into(),
            Name => self.name = text.into(),
        }
        Some(())
    }

    fn write(&self, field: StatusField, layout: &[StatusField]) -> String {
        let timing = |timing: &FlightTime| {
            Some(format!(
                "{}{}{}",
                code(&timing.kind, 1),
                timing.time.format("%H%M"),
                shift(timing.days_later)?
            ))
        };
        let airports = |skipped, count| {
            String::from_iter(
                self.airports
                    .iter()
                    .skip(skipped)
                    .take(count)
                    .map(|airport| code(airport, 3)),
            )
        };
        match field {
            Flight => code(&self.flight, 7),
            Carrier => code(&self.carrier, 2),
            Date => self
                .when
                .filter(|_| !layout.contains(&Moment))
                .map(PartialDate::date)
                .unwrap_or_default(),
            Moment => self
                .when
                .and_then(|when| Some(when.date_and_time() + &shift(self.days_later.unwrap_or(0))?))
                .unwrap_or_default(),
            Airport => airports(0, 1),
            Route => airports(layout.contains(&Airport).into(), 2),
            Amount => self.quantity.to_imp(),
            Volume => self.quantity.volume_to_imp(),
            Departure => self.departure.as_ref().and_then(timing).unwrap_or_default(),
            Arrival => self.arrival.as_ref().and_then(timing).unwrap_or_default(),
            Discrepancy => code(&self.discrepancy, 4),
            TransferManifest => code(&self.manifest, 6),
            Name => text(&self.name, 35),
        }
    }
}

/// An FSU has one status, so several make an FSA.
pub(super) fn write(status: &StatusUpdate, out: &mut ImpWriter) {
    let events = Vec::from_iter(status.reports.iter().flat_map(|report| &report.events));
    out.line(if matches!(events[..], [only] if only.code != "OSI") {
        "FSU/15"
    } else {
        "FSA/15"
    });
    for StatusReport {
        consignment,
        events,
    } in &status.reports
    {
        out.line(consignment.to_imp() + &consignment.quantity.total_to_imp());
        for event in events {
            if !["OSI", "OCI"].contains(&event.code.as_str()) {
                let layout = layout(&event.code).unwrap_or(if event.flight.is_empty() {
                    ON_THE_GROUND
                } else {
                    FROM_A_FLIGHT
                });
                out.line(format!(
                    "{}/{}",
                    code(&event.code, 3),
                    Vec::from_iter(layout.iter().map(|field| event.write(*field, layout)))
                        .join("/")
                ));
                match event.code.as_str() {
                    "TFD" | "RCT" => out.line(format!(
                        "/{}/{}",
                        code(&event.party_code, 2),
                        text(&event.name, 35)
                    )),
                    "RCS" | "FOH" => out.line(format!("/{}", event.quantity.volume_to_imp())),
                    _ => {}
                }
            }
            event.handling.write_customs(out);
            out.segment(
                "ULD",
                event
                    .ulds
                    .chunks(5)
                    .map(|some| Vec::from_iter(some.iter().map(Uld::to_imp)).join("/")),
            );
            out.segment("OSI", remarks(&event.handling.remarks, 2));
        }
    }
}
