//! FFM: a flight's manifest.

use towpath_wire::cause;

use super::{
    Lines, Segment,
    parts::{FLIGHT, code, identifier, remarks, split, text},
};
use crate::{Message, Problem, model::*, when::When};

/// Any other three letters at the start of a line are an airport.
const TAGS: [&str; 8] = ["ULD", "DIM", "OSI", "COR", "OCI", "SCI", "SSR", "SPH"];

pub(super) fn read(segments: &[Segment], message: &mut Message) -> Result<Document, Problem> {
    let head = &segments[0];
    let found = fields!(
        head.text,
        "([0-9]{1,2})/(",
        FLIGHT,
        ")/([^/]*)/([A-Z]{3})(?:/(.*))?"
    );
    let [part, flight, date, origin, rest] = found.ok_or_else(|| {
        head.error(cause!(
            "form-flight-line",
            "a flight line, such as 1/FM9374/18JUL/PEK"
        ))
    })?;
    // The first arrival has three fields, and the registration before it may be left out.
    let [registration, first_arrival] = if rest.matches('/').count() == 2 {
        [String::new(), rest.into()]
    } else {
        split(rest)
    };
    let (flight, origin, departs) = (flight.into(), origin.into(), When::from_imp(date));
    let mut manifest = Manifest {
        flight,
        departs,
        origin,
        registration,
        first_arrival,
        ..Manifest::default()
    };
    head.done(departs.map(drop), message);
    let mut has_ended = false;
    for segment in &segments[1..] {
        if !has_ended && ["LAST", "CONT"].contains(&segment.text) {
            has_ended = true;
            if (part.trim_start_matches('0'), segment.text) != ("1", "LAST") {
                manifest.part = format!("{part} {}", segment.text);
                message.obstacles.push(cause!(
                    "cargo-manifest-part",
                    "it is part {part} of a manifest in several parts ({ending}), and would pass for the whole manifest",
                    part,
                    ending = segment.text
                ));
            }
            segment.done(Some(()), message);
        } else if has_ended && !segment.text.contains('/') {
            message.leave_out(segment);
        } else if has_ended || read_segment(&mut manifest.stops, segment, message).is_none() {
            segment.done(None, message);
        }
    }
    if !has_ended {
        message.obstacles.push(cause!(
            "cargo-manifest-unended",
            "it does not end with LAST, so it may be only a part of the manifest"
        ));
    }
    message.note_repeats(segments, &["COR"], |segment| {
        segment.text.starts_with(|c: char| c.is_ascii_digit())
    });
    Ok(Document::Manifest(manifest))
}

fn read_segment(stops: &mut Vec<Stop>, segment: &Segment, message: &mut Message) -> Option<()> {
    // An airport can be spelt like a tag, so the whole line's shape decides.
    const TIME: &str = "(?:/([0-9]{2}[A-Z]{3}[0-9]{4})?)?";
    if let Some([airport, arrives, departs]) =
        fields!(segment.text, "([A-Z]{3})(?:/(?:NIL)?)?", TIME, TIME)
    {
        let [arrives, departs] = [arrives, departs].map(|text| {
            let when = When::from_imp(text);
            if when.is_none() && !text.is_empty() {
                message.skip(segment.line, text);
            }
            when
        });
        stops.push(Stop {
            airport: airport.into(),
            arrives,
            departs,
            groups: Vec::new(),
        });
        segment.done(Some(()), message);
        return Some(());
    }
    let (tag, rest) = segment.split();
    if !tag.is_empty() && !TAGS.contains(&tag) {
        // Without this stop, its cargo would be unloaded at the one before.
        stops.push(Stop {
            airport: tag.into(),
            arrives: None,
            departs: None,
            groups: Vec::new(),
        });
        message.skip(segment.line, rest);
        segment.done(Some(()), message);
        return Some(());
    }
    let groups = &mut stops.last_mut()?.groups;
    if let Some((consignment, rest)) = Consignment::from_imp(segment.line, segment.text, message) {
        let ([goods, codes], mut load) = (
            split(rest),
            Load {
                consignment,
                ..Load::default()
            },
        );
        load.goods = if codes.is_empty() || load.handling.read_codes(&codes).is_some() {
            goods
        } else {
            rest.into()
        };
        read_more(&mut load, &segment.more, message);
        groups.extend(groups.is_empty().then(Group::default));
        groups.last_mut()?.loads.push(load);
        return Some(());
    }
    if tag == "ULD" {
        let [id, remarks] = split(rest);
        let (mut uld, mut onward) = (
            Uld {
                remarks,
                ..Uld::from_imp(&id)?
            },
            Vec::new(),
        );
        for &(line, text) in &segment.more {
            match hop(text) {
                Some(hop) => onward.push(hop),
                None if fields!(text, "[0-9]") == Some([]) => uld.space_left = text.into(),
                None => message.skip(line, text),
            }
        }
        groups.push(Group {
            uld: Some(uld),
            onward,
            loads: Vec::new(),
        });
        return Some(());
    }
    let load = groups.last_mut()?.loads.last_mut()?;
    if tag == "DIM" {
        read_more(load, &Vec::from_iter(segment.lines()), message);
        return Some(());
    }
    load.handling.read(segment, message).then_some(())
}

/// Lines without a tag are told apart by their shape.
fn read_more(load: &mut Load, lines: &[(usize, &str)], message: &mut Message) {
    for &(line, text) in lines {
        if let Some(dimensions) = Dimensions::from_imp(text) {
            load.dimensions.push(dimensions);
        } else if let Some(hop) = hop(text) {
            load.onward.push(hop);
        } else if fields!(text, "[A-Z]") == Some([]) {
            load.priority = text.into();
        } else if load.handling.read_codes(text).is_none() {
            message.skip(line, text);
        }
    }
}

fn hop(line: &str) -> Option<Hop> {
    let [airport, carrier, number, date] = fields!(
        line,
        "([A-Z]{3})([A-Z0-9]{2})(?:([0-9]{2,4}[A-Z]?)(?:/([0-9]{2}[A-Z]{3}))?)?"
    )?;
    let flight = if number.is_empty() {
        String::new()
    } else {
        format!("{carrier}{number}")
    };
    let date = if date.is_empty() {
        None
    } else {
        Some(When::from_imp(date)?)
    };
    Some(Hop {
        airport: airport.into(),
        carrier: carrier.into(),
        flight,
        date,
    })
}

fn write_hops(hops: &[Hop], out: &mut Lines) {
    for hop in hops.iter().take(3) {
        let by = if hop.flight.is_empty() {
            code(&hop.carrier, 2)
        } else {
            format!(
                "{}/{}",
                code(&hop.flight, 7),
                hop.date.map(When::date).unwrap_or_default()
            )
        };
        out.put(format!("/{}{by}", code(&hop.airport, 3)));
    }
}

pub(super) fn write(manifest: &Manifest, out: &mut Lines) {
    let (part, end) = manifest.part.split_once(' ').unwrap_or(("1", "LAST"));
    let at = |when: Option<When>| when.map(When::date_and_time).unwrap_or_default();
    let (flight, origin) = (code(&manifest.flight, 7), code(&manifest.origin, 3));
    out.put("FFM/8");
    out.put(format!(
        "{part}/{flight}/{}/{origin}/{}/{}",
        at(manifest.departs),
        identifier(&manifest.registration, 10),
        manifest.first_arrival
    ));
    for stop in &manifest.stops {
        out.put(format!(
            "{}/{}/{}/{}",
            code(&stop.airport, 3),
            if stop.groups.is_empty() { "NIL" } else { "" },
            at(stop.arrives),
            at(stop.departs)
        ));
        // What follows a ULD's line is in that ULD.
        let (bulk, ulds): (Vec<_>, Vec<_>) =
            stop.groups.iter().partition(|group| group.uld.is_none());
        for group in [bulk, ulds].concat() {
            if let Some(uld) = &group.uld {
                out.put(format!("ULD/{}/{}", uld.to_imp(), text(&uld.remarks, 53)));
                write_hops(&group.onward, out);
                out.put(format!("/{}", code(&uld.space_left, 1)));
            }
            group.loads.iter().for_each(|load| write_load(load, out));
        }
    }
    out.put(end);
}

fn write_load(
    Load {
        consignment,
        goods,
        dimensions,
        onward,
        priority,
        handling,
    }: &Load,
    out: &mut Lines,
) {
    let quantity = &consignment.quantity;
    out.put(format!(
        "{}{}{}/{}",
        consignment.to_imp(),
        quantity.volume_to_imp(),
        quantity.total_to_imp(),
        text(goods, 15)
    ));
    out.put(format!("/{}", handling.codes_to_imp()));
    out.segment("DIM", dimensions.iter().map(Dimensions::to_imp));
    write_hops(onward, out);
    out.put(format!("/{}", code(priority, 1)));
    out.segment("OSI", remarks(&handling.remarks, 2));
    out.segment("COR", [code(&handling.customs_origin, 2)]);
    handling.write_customs(out);
}
