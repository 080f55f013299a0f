//! FFM: a flight's manifest.

use towpath_wire::cause;

use super::{
    ImpWriter, Segment,
    parts::{FLIGHT, code, identifier, remarks, split_fields, text},
};
use crate::{Message, Problem, date::PartialDate, model::*};

/// Any other three letters at the start of a line are an airport.
const TAGS: [&str; 8] = ["ULD", "DIM", "OSI", "COR", "OCI", "SCI", "SSR", "SPH"];

pub(super) fn read(segments: &[Segment], message: &mut Message) -> Result<CargoDocument, Problem> {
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
        split_fields(rest)
    };
    let (flight, origin, departs) = (flight.into(), origin.into(), PartialDate::from_imp(date));
    let mut manifest = FlightManifest {
        flight,
        departs,
        origin,
        registration,
        first_arrival,
        ..FlightManifest::default()
    };
    head.finish(departs.map(drop), message);
    let mut has_ended = false;
    for segment in &segments[1..] {
        if !has_ended && ["LAST", "CONT"].contains(&segment.text) {
            has_ended = true;
            if (part.trim_start_matches('0'), segment.text) != ("1", "LAST") {
                manifest.part = format!("{part} {}", segment.text);
                message.blockers.push(cause!(
                    "cargo-manifest-part",
                    "it is part {part} of a manifest in several parts ({ending}), and would pass for the whole manifest",
                    part,
                    ending = segment.text
                ));
            }
            segment.finish(Some(()), message);
        } else if has_ended && !segment.text.contains('/') {
            message.ignore_segment(segment);
        } else if has_ended || read_segment(&mut manifest.stops, segment, message).is_none() {
            segment.finish(None, message);
        }
    }
    if !has_ended {
        message.blockers.push(cause!(
            "cargo-manifest-unended",
            "it does not end with LAST, so it may be only a part of the manifest"
        ));
    }
    message.note_repeats(segments, &["COR"], |segment| {
        segment.text.starts_with(|c: char| c.is_ascii_digit())
    });
    Ok(CargoDocument::Manifest(manifest))
}

fn read_segment(
    stops: &mut Vec<ManifestStop>,
    segment: &Segment,
    message: &mut Message,
) -> Option<()> {
    // An airport can be spelt like a tag, so the whole line's shape decides.
    const TIME: &str = "(?:/([0-9]{2}[A-Z]{3}[0-9]{4})?)?";
    if let Some([airport, arrives, departs]) =
        fields!(segment.text, "([A-Z]{3})(?:/(?:NIL)?)?", TIME, TIME)
    {
        let [arrives, departs] = [arrives, departs].map(|text| {
            let when = PartialDate::from_imp(text);
            if when.is_none() && !text.is_empty() {
                message.unreadable_line(segment.line, text);
            }
            when
        });
        stops.push(ManifestStop {
            airport: airport.into(),
            arrives,
            departs,
            groups: Vec::new(),
        });
        segment.finish(Some(()), message);
        return Some(());
    }
    let (tag, rest) = segment.tag_and_rest();
    if !tag.is_empty() && !TAGS.contains(&tag) {
        // Without this stop, its cargo would be unloaded at the one before.
        stops.push(ManifestStop {
            airport: tag.into(),
            arrives: None,
            departs: None,
            groups: Vec::new(),
        });
        message.unreadable_line(segment.line, rest);
        segment.finish(Some(()), message);
        return Some(());
    }
    let groups = &mut stops.last_mut()?.groups;
    if let Some((consignment, rest)) = Consignment::from_imp(segment.line, segment.text, message) {
        let ([goods, codes], mut load) = (
            split_fields(rest),
            ManifestLoad {
                consignment,
                ..ManifestLoad::default()
            },
        );
        load.goods = if codes.is_empty() || load.handling.read_codes(&codes).is_some() {
            goods
        } else {
            rest.into()
        };
        read_more(&mut load, &segment.continuations, message);
        groups.extend(groups.is_empty().then(LoadGroup::default));
        groups.last_mut()?.loads.push(load);
        return Some(());
    }
    if tag == "ULD" {
        let [id, remarks] = split_fields(rest);
        let (mut uld, mut onward) = (
            Uld {
                remarks,
                ..Uld::from_imp(&id)?
            },
            Vec::new(),
        );
        for &(line, text) in &segment.continuations {
            match hop(text) {
                Some(hop) => onward.push(hop),
                None if fields!(text, "[0-9]") == Some([]) => uld.space_left = text.into(),
                None => message.unreadable_line(line, text),
            }
        }
        groups.push(LoadGroup {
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
fn read_more(load: &mut ManifestLoad, lines: &[(usize, &str)], message: &mut Message) {
    for &(line, text) in lines {
        if let Some(dimensions) = Dimensions::from_imp(text) {
            load.dimensions.push(dimensions);
        } else if let Some(hop) = hop(text) {
            load.onward.push(hop);
        } else if fields!(text, "[A-Z]") == Some([]) {
            load.priority = text.into();
        } else if load.handling.read_codes(text).is_none() {
            message.unreadable_line(line, text);
        }
    }
}

fn hop(line: &str) -> Option<RoutingHop> {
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
        Some(PartialDate::from_imp(date)?)
    };
    Some(RoutingHop {
        airport: airport.into(),
        carrier: carrier.into(),
        flight,
        date,
    })
}

fn write_hops(hops: &[RoutingHop], out: &mut ImpWriter) {
    for hop in hops.iter().take(3) {
        let by = if hop.flight.is_empty() {
            code(&hop.carrier, 2)
        } else {
            format!(
                "{}/{}",
                code(&hop.flight, 7),
                hop.date.map(PartialDate::date).unwrap_or_default()
            )
        };
        out.line(format!("/{}{by}", code(&hop.airport, 3)));
    }
}

pub(super) fn write(manifest: &FlightManifest, out: &mut ImpWriter) {
    let (part, end) = manifest.part.split_once(' ').unwrap_or(("1", "LAST"));
    let at = |when: Option<PartialDate>| when.map(PartialDate::date_and_time).unwrap_or_default();
    let (flight, origin) = (code(&manifest.flight, 7), code(&manifest.origin, 3));
    out.line("FFM/8");
    out.line(format!(
        "{part}/{flight}/{}/{origin}/{}/{}",
        at(manifest.departs),
        identifier(&manifest.registration, 10),
        manifest.first_arrival
    ));
    for stop in &manifest.stops {
        out.line(format!(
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
                out.line(format!("ULD/{}/{}", uld.to_imp(), text(&uld.remarks, 53)));
                write_hops(&group.onward, out);
                out.line(format!("/{}", code(&uld.space_left, 1)));
            }
            group.loads.iter().for_each(|load| write_load(load, out));
        }
    }
    out.line(end);
}

fn write_load(
    ManifestLoad {
        consignment,
        goods,
        dimensions,
        onward,
        priority,
        handling,
    }: &ManifestLoad,
    out: &mut ImpWriter,
) {
    let quantity = &consignment.quantity;
    out.line(format!(
        "{}{}{}/{}",
        consignment.to_imp(),
        quantity.volume_to_imp(),
        quantity.total_to_imp(),
        text(goods, 15)
    ));
    out.line(format!("/{}", handling.codes_to_imp()));
    out.segment("DIM", dimensions.iter().map(Dimensions::to_imp));
    write_hops(onward, out);
    out.line(format!("/{}", code(priority, 1)));
    out.segment("OSI", remarks(&handling.remarks, 2));
    out.segment("COR", [code(&handling.customs_origin, 2)]);
    handling.write_customs(out);
}
