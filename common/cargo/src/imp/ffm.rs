//! Reads and writes an FFM, the manifest of a flight.
//!
//! A flight line is followed by each stop's airport, and each airport by the consignments that are
//! unloaded there. `LAST` ends the manifest, and `CONT` ends a part of it.

use towpath_wire::cause;

use super::consignment::{
    format_consignment, format_dimensions, format_total_pieces, format_uld, format_volume,
    parse_consignment, parse_dimensions, parse_uld,
};
use super::field::{FLIGHT, code, identifier, remarks, split_fields, text};
use super::handling;
use super::segment::{Segment, block_repeated_tags};
use super::writer::ImpWriter;
use crate::date::PartialDate;
use crate::diagnostics::Diagnostics;
use crate::model::*;
use crate::problem::CargoProblem;

/// The tags of an FFM. Any other three letters at the start of a line are an airport.
const TAGS: [&str; 8] = ["ULD", "DIM", "OSI", "COR", "OCI", "SCI", "SSR", "SPH"];

pub(super) fn read(
    segments: &[Segment],
    diagnostics: &mut Diagnostics,
) -> Result<CargoDocument, CargoProblem> {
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
    let departs = PartialDate::from_imp(date);
    let mut manifest = FlightManifest {
        flight: flight.into(),
        departs,
        origin: origin.into(),
        registration,
        first_arrival,
        ..FlightManifest::default()
    };
    head.finish(departs.is_some(), diagnostics);
    let mut has_ended = false;
    for segment in &segments[1..] {
        if !has_ended && ["LAST", "CONT"].contains(&segment.text) {
            has_ended = true;
            let is_whole = part.trim_start_matches('0') == "1" && segment.text == "LAST";
            if !is_whole {
                manifest.part = format!("{part} {}", segment.text);
                diagnostics.blockers.push(cause!(
                    "cargo-manifest-part",
                    "it is part {part} of a manifest in several parts ({ending}), and would pass for the whole manifest",
                    part,
                    ending = segment.text
                ));
            }
            segment.finish(true, diagnostics);
        } else if has_ended && !segment.text.contains('/') {
            // A footer, such as `END`.
            segment.ignore(diagnostics);
        } else if has_ended || read_segment(&mut manifest.stops, segment, diagnostics).is_none() {
            segment.finish(false, diagnostics);
        }
    }
    if !has_ended {
        diagnostics.blockers.push(cause!(
            "cargo-manifest-unended",
            "it does not end with LAST, so it may be only a part of the manifest"
        ));
    }
    block_repeated_tags(segments, &["COR"], diagnostics, |segment| {
        segment.text.starts_with(|c: char| c.is_ascii_digit())
    });
    Ok(CargoDocument::Manifest(manifest))
}

/// Adds one segment to the stops. Returns `None` if the segment is not understood.
fn read_segment(
    stops: &mut Vec<ManifestStop>,
    segment: &Segment,
    diagnostics: &mut Diagnostics,
) -> Option<()> {
    if let Some(stop) = read_stop(segment, diagnostics) {
        stops.push(stop);
        segment.finish(true, diagnostics);
        return Some(());
    }
    let (tag, rest) = segment.tag_and_rest();
    let groups = &mut stops.last_mut()?.groups;
    if let Some(load) = read_load(segment, diagnostics) {
        if groups.is_empty() {
            groups.push(LoadGroup::default());
        }
        groups.last_mut()?.loads.push(load);
        return Some(());
    }
    if tag == "ULD" {
        groups.push(read_uld_group(rest, segment, diagnostics)?);
        return Some(());
    }
    let load = groups.last_mut()?.loads.last_mut()?;
    if tag == "DIM" {
        read_load_details(load, &Vec::from_iter(segment.lines()), diagnostics);
        return Some(());
    }
    handling::read(&mut load.handling, segment, diagnostics).then_some(())
}

/// Returns the stop that the segment starts, if it starts one.
fn read_stop(segment: &Segment, diagnostics: &mut Diagnostics) -> Option<ManifestStop> {
    // An airport can be spelt like a tag, so the shape of the whole line decides.
    const TIME: &str = "(?:/([0-9]{2}[A-Z]{3}[0-9]{4})?)?";
    if let Some([airport, arrives, departs]) =
        fields!(segment.text, "([A-Z]{3})(?:/(?:NIL)?)?", TIME, TIME)
    {
        let [arrives, departs] = [arrives, departs].map(|text| {
            let when = PartialDate::from_imp(text);
            if when.is_none() && !text.is_empty() {
                diagnostics.unreadable_line(segment.line, text);
            }
            when
        });
        return Some(ManifestStop {
            airport: airport.into(),
            arrives,
            departs,
            groups: Vec::new(),
        });
    }
    let (tag, rest) = segment.tag_and_rest();
    if tag.is_empty() || TAGS.contains(&tag) {
        return None;
    }
    // The line is odd, but it must count as a stop. Otherwise the cargo that follows would seem to
    // be unloaded at the stop before.
    diagnostics.unreadable_line(segment.line, rest);
    Some(ManifestStop {
        airport: tag.into(),
        ..ManifestStop::default()
    })
}

/// Returns the consignment that the segment describes, if it starts with an air waybill number.
fn read_load(segment: &Segment, diagnostics: &mut Diagnostics) -> Option<ManifestLoad> {
    let (consignment, rest) = parse_consignment(segment.line, segment.text, diagnostics)?;
    let mut load = ManifestLoad {
        consignment,
        ..ManifestLoad::default()
    };
    // What follows a slash is either handling codes or more of the goods' description.
    let [goods, codes] = split_fields(rest);
    load.goods = if codes.is_empty() || handling::read_codes(&mut load.handling, &codes).is_some() {
        goods
    } else {
        rest.into()
    };
    read_load_details(&mut load, &segment.continuations, diagnostics);
    Some(load)
}

/// Reads a `ULD` segment, in which `rest` follows the tag.
fn read_uld_group(
    rest: &str,
    segment: &Segment,
    diagnostics: &mut Diagnostics,
) -> Option<LoadGroup> {
    let [id, remarks] = split_fields(rest);
    let mut uld = Uld {
        remarks,
        ..parse_uld(&id)?
    };
    let mut onward = Vec::new();
    for &(line, text) in &segment.continuations {
        match parse_hop(text) {
            Some(hop) => onward.push(hop),
            None if fields!(text, "[0-9]") == Some([]) => uld.space_left = text.into(),
            None => diagnostics.unreadable_line(line, text),
        }
    }
    Some(LoadGroup {
        uld: Some(uld),
        onward,
        loads: Vec::new(),
    })
}

/// Reads the further lines of a consignment. They have no tags, so their shape says what each is.
fn read_load_details(
    load: &mut ManifestLoad,
    lines: &[(usize, &str)],
    diagnostics: &mut Diagnostics,
) {
    for &(line, text) in lines {
        if let Some(dimensions) = parse_dimensions(text) {
            load.dimensions.push(dimensions);
        } else if let Some(hop) = parse_hop(text) {
            load.onward.push(hop);
        } else if fields!(text, "[A-Z]") == Some([]) {
            load.priority = text.into();
        } else if handling::read_codes(&mut load.handling, text).is_none() {
            diagnostics.unreadable_line(line, text);
        }
    }
}

/// Parses an onward movement, such as `AMSZZ412/19JUL`.
fn parse_hop(line: &str) -> Option<RoutingHop> {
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
        let carrier_or_flight = if hop.flight.is_empty() {
            code(&hop.carrier, 2)
        } else {
            format!(
                "{}/{}",
                code(&hop.flight, 7),
                hop.date.map(PartialDate::date).unwrap_or_default()
            )
        };
        out.line(format!("/{}{carrier_or_flight}", code(&hop.airport, 3)));
    }
}

pub(super) fn write(manifest: &FlightManifest, out: &mut ImpWriter) {
    let (part, end) = manifest.part.split_once(' ').unwrap_or(("1", "LAST"));
    let at = |when: Option<PartialDate>| when.map(PartialDate::date_and_time).unwrap_or_default();
    let flight = code(&manifest.flight, 7);
    let origin = code(&manifest.origin, 3);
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
        // The bulk comes first, because everything after a ULD's line is in that ULD.
        let (bulk, ulds): (Vec<_>, Vec<_>) =
            stop.groups.iter().partition(|group| group.uld.is_none());
        for group in [bulk, ulds].concat() {
            if let Some(uld) = &group.uld {
                out.line(format!(
                    "ULD/{}/{}",
                    format_uld(uld),
                    text(&uld.remarks, 53)
                ));
                write_hops(&group.onward, out);
                out.line(format!("/{}", code(&uld.space_left, 1)));
            }
            for load in &group.loads {
                write_load(load, out);
            }
        }
    }
    out.line(end);
}

fn write_load(load: &ManifestLoad, out: &mut ImpWriter) {
    let ManifestLoad {
        consignment,
        goods,
        dimensions,
        onward,
        priority,
        handling,
    } = load;
    let quantity = &consignment.quantity;
    out.line(format!(
        "{}{}{}/{}",
        format_consignment(consignment),
        format_volume(quantity),
        format_total_pieces(quantity),
        text(goods, 15)
    ));
    out.line(format!("/{}", handling::format_codes(handling)));
    out.segment("DIM", dimensions.iter().map(format_dimensions));
    write_hops(onward, out);
    out.line(format!("/{}", code(priority, 1)));
    out.segment("OSI", remarks(&handling.remarks, 2));
    out.segment("COR", [code(&handling.customs_origin, 2)]);
    handling::write_customs(handling, out);
}
