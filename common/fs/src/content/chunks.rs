//! Cuts a file into content-defined chunks, so that a changed file can be fetched as a delta.

use std::fs::File;
use std::io;
use std::ops::Range;

use fastcdc::v2020::FastCDC;
use towpath_platform::PositionedIo;
use towpath_wire::Chunk;

/// Calls `visit` with the offset and the description of each chunk of `range`, until that returns
/// false. `sizes` come from [`Chunk::size_bounds`].
pub fn for_each_chunk(
    file: &File,
    range: Range<u64>,
    sizes: [usize; 3],
    mut visit: impl FnMut(u64, Chunk) -> bool,
) -> io::Result<()> {
    let [min, average, max] = sizes;
    let mut offset = range.start;
    let mut buffer = vec![0; (max * 2).max(1 << 20)];
    while offset < range.end {
        let filled = (range.end - offset).min(buffer.len() as u64) as usize;
        let bytes = &mut buffer[..filled];
        let is_last = offset + filled as u64 == range.end;
        file.read_exact_at(bytes, offset)?;
        // The end of the buffer must not pass for the end of a chunk.
        let cuts = FastCDC::new(bytes, min, average, max);
        for cut in cuts.take_while(|cut| is_last || cut.offset + max <= filled) {
            if !visit(offset, Chunk::of(&bytes[cut.offset..][..cut.length])) {
                return Ok(());
            }
            offset += cut.length as u64;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn reading_in_pieces_cuts_where_reading_at_once_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in [0, 1, 1 << 20, (1 << 20) + 1, 3_500_001] {
            let mut bytes = vec![0; size];
            let mut file = tempfile::tempfile().unwrap();
            random.fill(&mut bytes[..size * 3 / 4]);
            file.write_all(&bytes).unwrap();
            let sizes @ [min, average, max] = Chunk::size_bounds(size as u64);
            let mut found = Vec::new();
            let collect = |offset, chunk| {
                found.push((offset, chunk));
                true
            };
            for_each_chunk(&file, 0..size as u64, sizes, collect).unwrap();
            let whole = FastCDC::new(&bytes, min, average, max);
            assert!(
                whole
                    .map(|cut| (
                        cut.offset as u64,
                        Chunk::of(&bytes[cut.offset..][..cut.length])
                    ))
                    .eq(found)
            );
        }
    }
}
