//! Converts geometries between MySQL's storage format and extended WKB (well-known binary).
//!
//! MySQL stores four bytes of SRID, and then plain WKB. Extended WKB, which Towpath uses, has the
//! SRID after the geometry's type.

/// The flag in a geometry's type which says that an SRID follows.
const HAS_SRID: u32 = 0x2000_0000;
const LITTLE_ENDIAN: u8 = 1;
/// How deeply collections may be nested.
const MAX_DEPTH: u32 = 32;

const POINT: u32 = 1;
const LINE_STRING: u32 = 2;
const POLYGON: u32 = 3;
const MULTI_POINT: u32 = 4;
const MULTI_POLYGON: u32 = 6;
const COLLECTION: u32 = 7;

/// The start of a geometry in WKB.
struct WkbHeader {
    byte_order: u8,
    /// The geometry's type, with its flags.
    kind: u32,
}

/// Converts MySQL's format to extended WKB. `None` if the value is too short.
pub(super) fn from_mysql(stored: &[u8]) -> Option<Vec<u8>> {
    let (srid, wkb) = stored.split_first_chunk()?;
    let (WkbHeader { byte_order, kind }, body) = split_header(wkb)?;
    let srid = u32::from_le_bytes(*srid);
    if srid == 0 {
        return Some(wkb.to_vec());
    }
    let kind = write_u32(byte_order, kind | HAS_SRID);
    let srid = write_u32(byte_order, srid);
    Some([&[byte_order][..], &kind, &srid, body].concat())
}

/// Converts extended WKB to MySQL's format. `None` if the value is too short.
pub(super) fn to_mysql(wkb: &[u8]) -> Option<Vec<u8>> {
    let (WkbHeader { byte_order, kind }, rest) = split_header(wkb)?;
    let (srid, body) = if kind & HAS_SRID == 0 {
        (&[0; 4], rest)
    } else {
        rest.split_first_chunk()?
    };
    let srid = read_u32(byte_order, *srid).to_le_bytes();
    let kind = write_u32(byte_order, kind & !HAS_SRID);
    Some([&srid[..], &[byte_order], &kind, body].concat())
}

/// Whether MySQL could read this geometry again.
///
/// MySQL stores any bytes that it is given. But it knows no third dimension, no curve, no
/// big-endian order, and no empty geometry except a collection.
pub(super) fn suits_mysql(wkb: &[u8]) -> bool {
    to_mysql(wkb)
        .is_some_and(|stored| after_geometry(&stored[4..], MAX_DEPTH).is_some_and(<[u8]>::is_empty))
}

/// The bytes that follow the geometry at the start of `wkb`. `None` if MySQL cannot read that one.
fn after_geometry(wkb: &[u8], depth: u32) -> Option<&[u8]> {
    let (header, body) = split_header(wkb)?;
    if header.byte_order != LITTLE_ENDIAN {
        return None;
    }
    let depth = depth.checked_sub(1)?;
    match header.kind {
        POINT => after_point(body),
        LINE_STRING => after_list(body, 1, after_point),
        POLYGON => after_list(body, 1, |ring| after_list(ring, 1, after_point)),
        MULTI_POINT..=MULTI_POLYGON => after_list(body, 1, |part| after_geometry(part, depth)),
        COLLECTION => after_list(body, 0, |part| after_geometry(part, depth)),
        _ => None,
    }
}

/// The bytes that follow a counted list, which must have at least `min` items.
fn after_list(wkb: &[u8], min: u32, after_item: impl Fn(&[u8]) -> Option<&[u8]>) -> Option<&[u8]> {
    let (count, rest) = wkb.split_first_chunk()?;
    let count = Some(u32::from_le_bytes(*count)).filter(|count| *count >= min)?;
    (0..count).try_fold(rest, |rest, _| after_item(rest))
}

/// The bytes that follow a point's two coordinates. An empty point has NaN for those, and is
/// refused.
fn after_point(wkb: &[u8]) -> Option<&[u8]> {
    (0..2).try_fold(wkb, |rest, _| {
        let (coordinate, rest) = rest.split_first_chunk()?;
        f64::from_le_bytes(*coordinate).is_finite().then_some(rest)
    })
}

fn split_header(wkb: &[u8]) -> Option<(WkbHeader, &[u8])> {
    let (&byte_order, rest) = wkb.split_first()?;
    let (kind, rest) = rest.split_first_chunk()?;
    let kind = read_u32(byte_order, *kind);
    Some((WkbHeader { byte_order, kind }, rest))
}

fn read_u32(byte_order: u8, bytes: [u8; 4]) -> u32 {
    if byte_order == 0 {
        u32::from_be_bytes(bytes)
    } else {
        u32::from_le_bytes(bytes)
    }
}

fn write_u32(byte_order: u8, number: u32) -> [u8; 4] {
    if byte_order == 0 {
        number.to_be_bytes()
    } else {
        number.to_le_bytes()
    }
}
