//! Writes and copies files so that long runs of zeros take no room.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use towpath_platform::{PositionedIo, file};

const BLOCK: u64 = 4096;

/// Adds `bytes` to a file that ends at `end`, and leaves a hole for each block of zeros. Returns
/// how many bytes it had to write.
pub fn append_sparse(file: &File, end: u64, bytes: &[u8]) -> io::Result<u64> {
    static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];
    let to_boundary = (end.next_multiple_of(BLOCK) - end) as usize;
    let (head, rest) = bytes.split_at(to_boundary.min(bytes.len()));
    let mut unwritten = 0..0;
    let mut written = 0;
    let mut write = |range: std::ops::Range<usize>| {
        written += range.len() as u64;
        file.write_all_at(&bytes[range.clone()], end + range.start as u64)
    };
    for block in [head].into_iter().chain(rest.chunks(BLOCK as usize)) {
        let next = unwritten.end + block.len();
        if block == &ZEROS[..block.len()] {
            write(unwritten)?;
            unwritten = next..next;
        } else {
            unwritten.end = next;
        }
    }
    if unwritten.is_empty() {
        file.set_len(end + bytes.len() as u64)?;
    }
    write(unwritten)?;
    Ok(written)
}

/// Fills the empty file `to` from `from`: by sharing blocks where the filesystem can, and otherwise
/// by copying up to `size` bytes. Holes stay holes.
pub fn copy_contents(mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
    if file::share_blocks(from, to).is_ok() {
        return Ok(());
    }
    let source_size = from.metadata()?.len();
    let has_holes = file::allocated_bytes(from)? < source_size;
    if has_holes {
        copy_around_holes(from, to, size.min(source_size))?;
    } else {
        from.rewind()?;
        io::copy(&mut from.take(size), &mut to)?;
    }
    to.rewind()
}

fn copy_around_holes(mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
    let mut offset = 0;
    loop {
        let start = file::next_data(from, offset)?.unwrap_or(size);
        if start >= size {
            // A source that was cut short meanwhile must not seem to end in zeros.
            return to.set_len(size.min(from.metadata()?.len()));
        }
        offset = file::next_hole(from, start)?.clamp(start + 1, size);
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(offset - start), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_survive_writing_in_any_pieces_and_copying() {
        let mut content = vec![0; 3 << 20];
        for offset in [0, 4095, 4096, 1_000_001] {
            content[offset] = 7;
        }
        for piece_size in [1000, 4096, 70_001, content.len()] {
            let [written, copied] = [(); 2].map(|()| tempfile::tempfile().unwrap());
            for (number, piece) in content.chunks(piece_size).enumerate() {
                append_sparse(&written, (number * piece_size) as u64, piece).unwrap();
            }
            copy_contents(&written, &copied, u64::MAX).unwrap();
            for mut file in [&written, &copied] {
                let mut read = Vec::new();
                file.rewind().unwrap();
                file.read_to_end(&mut read).unwrap();
                assert!(read == content, "pieces of {piece_size}");
                assert!(
                    file::allocated_bytes(file).unwrap() < 1 << 20,
                    "pieces of {piece_size}"
                );
            }
        }
    }
}
