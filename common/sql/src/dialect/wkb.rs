//! MySQL stores a geometry as its SRID and then WKB. Extended WKB has the SRID inside.

const HAS_SRID: u32 = 0x2000_0000;
const LITTLE_ENDIAN: u8 = 1;
/// How deep collections may lie in each other.
const MAX_DEPTH: u32 = 32;

pub(super) fn from_mysql(stored: &[u8]) -> Option<Vec<u8>> {
    let (srid, wkb) = stored.split_first_chunk()?;
    let (order, kind, rest) = header(wkb)?;
    Some(match u32::from_le_bytes(*srid) {
        0 => wkb.to_vec(),
        srid => [
            &[order][..],
            &write_u32(order, kind | HAS_SRID),
            &write_u32(order, srid),
            rest,
        ]
        .concat(),
    })
}

pub(super) fn to_mysql(wkb: &[u8]) -> Option<Vec<u8>> {
    let (order, kind, rest) = header(wkb)?;
    let (srid, rest) = if kind & HAS_SRID == 0 {
        (&[0; 4], rest)
    } else {
        rest.split_first_chunk()?
    };
    Some(
        [
            &read_u32(order, *srid).to_le_bytes()[..],
            &[order],
            &write_u32(order, kind & !HAS_SRID),
            rest,
        ]
        .concat(),
    )
}

/// Whether MySQL could read this geometry again. It stores whatever bytes it is given, but it knows
/// no third
/// dimension, no curve, no other byte order, and nothing empty but a collection.
pub(super) fn suits_mysql(wkb: &[u8]) -> bool {
    to_mysql(wkb)
        .is_some_and(|stored| after_geometry(&stored[4..], MAX_DEPTH).is_some_and(<[u8]>::is_empty))
}

/// The bytes that follow the geometry with which `wkb` starts.
fn after_geometry(wkb: &[u8], depth: u32) -> Option<&[u8]> {
    let (LITTLE_ENDIAN, kind, rest) = header(wkb)? else {
        return None;
    };
    let depth = depth.checked_sub(1)?;
    match kind {
        1 => after_point(rest),
        2 => after_list(rest, 1, after_point),
        3 => after_list(rest, 1, |ring| after_list(ring, 1, after_point)),
        4..=6 => after_list(rest, 1, |part| after_geometry(part, depth)),
        7 => after_list(rest, 0, |part| after_geometry(part, depth)),
        _ => None,
    }
}

fn after_list(wkb: &[u8], min: u32, after_item: impl Fn(&[u8]) -> Option<&[u8]>) -> Option<&[u8]> {
    let (count, rest) = wkb.split_first_chunk()?;
    let count = Some(u32::from_le_bytes(*count)).filter(|count| *count >= min)?;
    (0..count).try_fold(rest, |rest, _| after_item(rest))
}

/// An empty point has NaN for its coordinates.
fn after_point(wkb: &[u8]) -> Option<&[u8]> {
    (0..2).try_fold(wkb, |rest, _| {
        let (coordinate, rest) = rest.split_first_chunk()?;
        f64::from_le_bytes(*coordinate).is_finite().then_some(rest)
    })
}

fn header(wkb: &[u8]) -> Option<(u8, u32, &[u8])> {
    let (&order, rest) = wkb.split_first()?;
    let (kind, rest) = rest.split_first_chunk()?;
    Some((order, read_u32(order, *kind), rest))
}

fn read_u32(order: u8, bytes: [u8; 4]) -> u32 {
    if order == 0 {
        u32::from_be_bytes(bytes)
    } else {
        u32::from_le_bytes(bytes)
    }
}

fn write_u32(order: u8, number: u32) -> [u8; 4] {
    if order == 0 {
        number.to_be_bytes()
    } else {
        number.to_le_bytes()
    }
}
