//! Cuts a file into content-defined chunks.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use fastcdc::v2020::FastCDC;
use towpath_wire::Chunk;

/// Gives `each` the offset and chunk of one piece of `range` after another, while it returns true.
/// `sizes` are from [`Chunk::size_bounds`].
pub fn for_each_chunk(
    file: &File,
    range: Range<u64>,
    sizes: [usize; 3],
    mut each: impl FnMut(u64, Chunk) -> bool,
) -> io::Result<()> {
    let ([least, average, greatest], mut offset) = (sizes, range.start);
    let mut buffer = vec![0; (greatest * 2).max(1 << 20)];
    while offset < range.end {
        let filled = (range.end - offset).min(buffer.len() as u64) as usize;
        let (bytes, is_last) = (&mut buffer[..filled], offset + filled as u64 == range.end);
        file.read_exact_at(bytes, offset)?;
        // The end of the buffer must not pass for the end of a chunk.
        let cuts = FastCDC::new(bytes, least, average, greatest);
        for cut in cuts.take_while(|cut| is_last || cut.offset + greatest <= filled) {
            if !each(offset, Chunk::of(&bytes[cut.offset..][..cut.length])) {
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
            let (mut bytes, mut file) = (vec![0; size], tempfile::tempfile().unwrap());
            random.fill(&mut bytes[..size * 3 / 4]);
            file.write_all(&bytes).unwrap();
            let (sizes @ [least, average, greatest], mut found) =
                (Chunk::size_bounds(size as u64), Vec::new());
            let collect = |offset, chunk| {
                found.push((offset, chunk));
                true
            };
            for_each_chunk(&file, 0..size as u64, sizes, collect).unwrap();
            let whole = FastCDC::new(&bytes, least, average, greatest);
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
