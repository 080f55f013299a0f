//! Hashes a file on several threads, and notices if the file changes meanwhile.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use blake3::Hasher;
use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use towpath_platform::{FileStat, PositionedIo};
use towpath_wire::Hash;

const READ_BYTES: u64 = 256 << 10;
/// A larger file is hashed in parts, each on a thread of its own.
const MAX_SINGLE_THREAD_BYTES: u64 = 16 << 20;
/// A file that is hashed in parts has at least this many.
const MIN_PARTS: u64 = 4;

/// Hashes the file that `stat` describes. Returns `None` if the file is written to meanwhile.
pub fn hash_file(file: &File, stat: &FileStat) -> io::Result<Option<Hash>> {
    let hasher = ParallelHasher { file, stat };
    let size = stat.stamp.size;
    let hash = match size {
        ..=MAX_SINGLE_THREAD_BYTES => hasher.read(0..size).map(|hasher| hasher.finalize()),
        _ => hasher
            .halves(0..size)
            .map(|(left, right)| hazmat::merge_subtrees_root(&left, &right, Mode::Hash)),
    };
    match hash {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        hash => Ok(Some(hash?.into())),
    }
}

/// Hashes the subtrees of BLAKE3's tree. Any change of the file is reported as `UnexpectedEof`.
struct ParallelHasher<'a> {
    file: &'a File,
    stat: &'a FileStat,
}

impl ParallelHasher<'_> {
    fn halves(
        &self,
        Range { start, end }: Range<u64>,
    ) -> io::Result<(ChainingValue, ChainingValue)> {
        let middle = start + hazmat::left_subtree_len(end - start);
        thread::scope(|scope| {
            let (working, ended) = mpsc::channel::<()>();
            let left = thread::Builder::new().spawn_scoped(scope, move || {
                let _working = working;
                self.subtree(start..middle)
            })?;
            let right = self.subtree(middle..end)?;
            // A thread that does not run for long is reported as hanging on its disk. So this one
            // wakes each second while it waits for the other.
            while ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout)
            {
            }
            Ok((left.join().expect("hashing does not panic")?, right))
        })
    }

    fn subtree(&self, range: Range<u64>) -> io::Result<ChainingValue> {
        if range.end - range.start <= self.stat.stamp.size / MIN_PARTS {
            return Ok(self.read(range)?.finalize_non_root());
        }
        let (left, right) = self.halves(range)?;
        Ok(hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash))
    }

    fn read(&self, Range { start, end }: Range<u64>) -> io::Result<Hasher> {
        let mut hasher = Hasher::new();
        let mut buffer = vec![0; READ_BYTES.min(end - start) as usize];
        hasher.set_input_offset(start);
        // The loop runs once for an empty file too, to check that it is still empty.
        for offset in (start..end.max(1)).step_by(READ_BYTES as usize) {
            let piece = &mut buffer[..READ_BYTES.min(end - offset) as usize];
            self.file.read_exact_at(piece, offset)?;
            hasher.update(piece);
            if !FileStat::of(self.file)?
                .stamp
                .unwritten_since(&self.stat.stamp)
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(hasher)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_has_the_hash_of_its_bytes_until_it_changes() {
        let mut bytes = vec![0; 2 * MAX_SINGLE_THREAD_BYTES as usize + 5];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for size in [
            0,
            1,
            600_000,
            MAX_SINGLE_THREAD_BYTES,
            MAX_SINGLE_THREAD_BYTES + 1,
            MAX_SINGLE_THREAD_BYTES + 1025,
            MAX_SINGLE_THREAD_BYTES / 4 * 7,
            2 * MAX_SINGLE_THREAD_BYTES,
            2 * MAX_SINGLE_THREAD_BYTES + 5,
        ] {
            let file = tempfile::tempfile().unwrap();
            let content = &bytes[..size as usize];
            file.write_all_at(content, 0).unwrap();
            let stat = FileStat::of(&file).unwrap();
            assert_eq!(
                hash_file(&file, &stat).unwrap(),
                Some(Hash::of(content)),
                "{size}"
            );
            for other in [size + 1, size / 2]
                .into_iter()
                .filter(|other| *other != size)
            {
                file.set_len(other).unwrap();
                assert_eq!(
                    hash_file(&file, &stat).unwrap(),
                    None,
                    "{size} became {other}"
                );
            }
        }
    }
}
