//! Parses and formats the Cargo-IMP fields that describe a consignment: its waybill and route, its
//! quantity, its dimensions and its ULDs.

use towpath_wire::{Cause, cause};

use super::field::{code, number, text};
use crate::diagnostics::Diagnostics;
use crate::model::{Consignment, Dimensions, Measure, Quantity, Uld};

/// The pattern of an optional volume, or of a density group in its place.
const VOLUME: &str = "(?:(MC|CC|CF|CI)([0-9.]+)|DG([0-9]+))?";

/// Describes the form of a waybill line, for error messages.
pub(super) fn awb_line_form() -> Cause {
    cause!(
        "form-waybill-line",
        "an air waybill with its airports and pieces, such as 999-12345675PEKTNA/T2K40.5"
    )
}

/// Parses a line that starts with an air waybill number, and also returns what follows the
/// quantity. An odd quantity is only reported, since routing does not need it.
pub(super) fn parse_consignment<'a>(
    line: usize,
    text: &'a str,
    diagnostics: &mut Diagnostics,
) -> Option<(Consignment, &'a str)> {
    let [prefix, serial, origin, destination, quantity, rest] = fields!(
        text,
        "([0-9]{3})-?([0-9]{8})(?:([A-Z]{3})([A-Z]{3}))?(?:/([^/]*)(?:/(.*))?)?"
    )?;
    let parsed = parse_quantity(quantity);
    if parsed.is_none() && !quantity.is_empty() {
        diagnostics.unreadable_line(line, quantity);
    }
    let consignment = Consignment {
        number: format!("{prefix}-{serial}"),
        origin: origin.into(),
        destination: destination.into(),
        quantity: parsed.unwrap_or_default(),
    };
    Some((consignment, rest))
}

/// Like [`parse_consignment`], for a line that should end with its quantity. Anything after that is
/// recorded as unread.
pub(super) fn parse_consignment_line(
    line: usize,
    text: &str,
    diagnostics: &mut Diagnostics,
) -> Option<Consignment> {
    let (consignment, rest) = parse_consignment(line, text, diagnostics)?;
    if !rest.is_empty() {
        diagnostics.unread_text(line, rest);
    }
    Some(consignment)
}

/// Formats a consignment up to its weight, as in `999-12345675PEKTNA/T2K40.5`.
pub(super) fn format_consignment(consignment: &Consignment) -> String {
    format!(
        "{}{}/{}",
        text(&consignment.number, 20),
        format_route(consignment),
        format_quantity(&consignment.quantity)
    )
}

pub(super) fn format_route(consignment: &Consignment) -> String {
    code(&consignment.origin, 3) + &code(&consignment.destination, 3)
}

/// Parses a field such as `P2K40.5MC0.3T5`: pieces, weight, volume, and the pieces in all.
pub(super) fn parse_quantity(field: &str) -> Option<Quantity> {
    let [
        code,
        pieces,
        unit,
        weight,
        volume_unit,
        volume,
        density,
        total,
    ] = fields!(
        field,
        "([TPSDM])([0-9]+)(?:([KL])([0-9.]+))?",
        VOLUME,
        "(?:T([0-9]+))?"
    )?;
    Some(Quantity {
        code: code.into(),
        pieces: pieces.into(),
        weight: Measure::new(unit, weight),
        volume: Measure::new(volume_unit, volume),
        density: density.into(),
        total_pieces: total.into(),
    })
}

/// Stores a volume or a density group that stands in a field of its own.
pub(super) fn read_volume(quantity: &mut Quantity, field: &str) -> Option<()> {
    let [unit, value, density] = fields!(field, VOLUME)?;
    quantity.volume = Measure::new(unit, value);
    quantity.density = density.into();
    Some(())
}

/// Formats the code, the pieces and the weight. A code that Cargo-IMP lacks becomes T.
pub(super) fn format_quantity(quantity: &Quantity) -> String {
    let code = match quantity.code.as_str() {
        code @ ("P" | "S" | "D" | "M") => code,
        _ => "T",
    };
    match number(&quantity.pieces, 4) {
        "" => String::new(),
        pieces => format!("{code}{pieces}{}", format_measure(&quantity.weight, 7)),
    }
}

/// Formats the volume, or else the density group.
pub(super) fn format_volume(quantity: &Quantity) -> String {
    let volume = format_measure(&quantity.volume, 9);
    if volume.is_empty() {
        format_measure(&Measure::new("DG", &quantity.density), 2)
    } else {
        volume
    }
}

pub(super) fn format_total_pieces(quantity: &Quantity) -> String {
    format_measure(&Measure::new("T", &quantity.total_pieces), 4)
}

/// Formats a unit and a number of at most `width` characters. Empty if either is missing.
pub(super) fn format_measure(measure: &Measure, width: usize) -> String {
    let value = number(&measure.value, width);
    if value.is_empty() || measure.unit.is_empty() {
        return String::new();
    }
    code(&measure.unit, 2) + value
}

/// Parses a line such as `K40/CMT100-60-50/2`.
pub(super) fn parse_dimensions(line: &str) -> Option<Dimensions> {
    let [weight_unit, weight, unit, length, width, height, pieces] = fields!(
        line,
        "(?:([KL])([0-9.]+))?/([A-Z]{3})([0-9]+)-([0-9]+)-([0-9]+)/([0-9]+)"
    )?;
    let [unit, length, width, height, pieces] =
        [unit, length, width, height, pieces].map(String::from);
    Some(Dimensions {
        weight: Measure::new(weight_unit, weight),
        unit,
        length,
        width,
        height,
        pieces,
    })
}

/// Formats dimensions. Cargo-IMP has no decimals for the sides.
pub(super) fn format_dimensions(dimensions: &Dimensions) -> String {
    let sides = [&dimensions.length, &dimensions.width, &dimensions.height]
        .map(|side| number(side.split('.').next().unwrap_or_default(), 5));
    format!(
        "{}/{}{}/{}",
        format_measure(&dimensions.weight, 7),
        code(&dimensions.unit, 3),
        sides.join("-"),
        number(&dimensions.pieces, 4)
    )
}

/// Parses a ULD's id, such as `AKE10024ZZ`, with an optional loading position after a dash.
pub(super) fn parse_uld(field: &str) -> Option<Uld> {
    let found = fields!(
        field,
        "([A-Z][A-Z0-9]{2})([A-Z0-9][0-9]{3,4})([A-Z0-9]{2})(?:-([A-Z]))?"
    )?;
    let [kind, serial, owner, loading] = found.map(String::from);
    Some(Uld {
        kind,
        serial,
        owner,
        loading,
        ..Uld::default()
    })
}

pub(super) fn format_uld(uld: &Uld) -> String {
    let id = format!(
        "{}{}{}-{}",
        code(&uld.kind, 3),
        code(&uld.serial, 5),
        code(&uld.owner, 2),
        code(&uld.loading, 1)
    );
    id.trim_end_matches('-').to_owned()
}
