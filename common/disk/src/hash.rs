//! Hashes a file, provided that it stays as it is.

use std::{
    fs::File,
    io::{self, ErrorKind},
    ops::Range,
    os::unix::fs::FileExt,
    sync::mpsc,
    thread,
    time::Duration,
};

use blake3::{
    Hasher,
    hazmat::{self, ChainingValue, HasherExt, Mode},
};
use towpath_wire::Hash;

use crate::FileStat;

const PIECE: u64 = 256 << 10;
/// A larger file is hashed in parts, each on a thread of its own.
const ALONE: u64 = 16 << 20;
/// No part is longer than the file divided by this.
const PARTS: u64 = 4;

/// `None` if the file is written to meanwhile.
pub fn hash_file(file: &File, stat: &FileStat) -> io::Result<Option<Hash>> {
    let (reader, size) = (ParallelHasher { file, stat }, stat.stamp.size);
    let hash = match size {
        ..=ALONE => reader.read(0..size).map(|hasher| hasher.finalize()),
        _ => reader
            .halves(0..size)
            .map(|(left, right)| hazmat::merge_subtrees_root(&left, &right, Mode::Hash)),
    };
    match hash {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        hash => Ok(Some(hash?.into())),
    }
}

/// It takes any change of the file for an early end.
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
            // A thread that sleeps for long is taken for one that hangs on its disk.
            while ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout)
            {
            }
            Ok((left.join().expect("hashing does not panic")?, right))
        })
    }

    fn subtree(&self, range: Range<u64>) -> io::Result<ChainingValue> {
        if range.end - range.start <= self.stat.stamp.size / PARTS {
            return Ok(self.read(range)?.finalize_non_root());
        }
        let (left, right) = self.halves(range)?;
        Ok(hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash))
    }

    fn read(&self, Range { start, end }: Range<u64>) -> io::Result<Hasher> {
        let (mut hasher, mut buffer) = (Hasher::new(), vec![0; PIECE.min(end - start) as usize]);
        hasher.set_input_offset(start);
        // Even an empty file must be seen to stay so.
        for offset in (start..end.max(1)).step_by(PIECE as usize) {
            let piece = &mut buffer[..PIECE.min(end - offset) as usize];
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
        let mut bytes = vec![0; 2 * ALONE as usize + 5];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for size in [
            0,
            1,
            600_000,
            ALONE,
            ALONE + 1,
            ALONE + 1025,
            ALONE / 4 * 7,
            2 * ALONE,
            2 * ALONE + 5,
        ] {
            let (file, content) = (tempfile::tempfile().unwrap(), &bytes[..size as usize]);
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
