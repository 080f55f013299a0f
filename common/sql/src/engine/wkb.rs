//! MySQL stores a geometry as its SRID and then WKB. Extended WKB has the SRID inside.

const HAS_SRID: u32 = 0x2000_0000;

pub(super) fn from_mysql(stored: &[u8]) -> Option<Vec<u8>> {
    let (srid, wkb) = stored.split_first_chunk()?;
    let (order, kind, rest) = header(wkb)?;
    Some(match u32::from_le_bytes(*srid) {
        0 => wkb.to_vec(),
        srid => [&[order][..], &write(order, kind | HAS_SRID), &write(order, srid), rest].concat(),
    })
}

pub(super) fn to_mysql(wkb: &[u8]) -> Option<Vec<u8>> {
    let (order, kind, rest) = header(wkb)?;
    let (srid, rest) = if kind & HAS_SRID == 0 { (&[0; 4], rest) } else { rest.split_first_chunk()? };
    Some([&read(order, *srid).to_le_bytes()[..], &[order], &write(order, kind & !HAS_SRID), rest].concat())
}

fn header(wkb: &[u8]) -> Option<(u8, u32, &[u8])> {
    let (&order, rest) = wkb.split_first()?;
    let (kind, rest) = rest.split_first_chunk()?;
    Some((order, read(order, *kind), rest))
}

fn read(order: u8, bytes: [u8; 4]) -> u32 {
    if order == 0 { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
}

fn write(order: u8, number: u32) -> [u8; 4] {
    if order == 0 { number.to_be_bytes() } else { number.to_le_bytes() }
}
