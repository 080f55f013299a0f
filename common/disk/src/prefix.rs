//! Reads the first bytes of a file while more are appended to it.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
};

use towpath_wire::Hash;

use crate::{FileStamp, FileStat};

const PIECE: u64 = 256 << 10;
/// The bytes that are sampled at each end, and at each of the places between.
const END: u64 = 4096;
const SPOT: u64 = 256;
const SPOTS: u64 = 8;

/// A hash of a few parts of a file's first bytes. Formats that are changed in place nearly always
/// change at an end too, so equal samples are good evidence, though no proof, of a mere append.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PrefixSamples(Hash);

impl PrefixSamples {
    /// `None` if the file is shorter than `length`.
    pub fn of(file: &File, length: u64) -> io::Result<Option<Self>> {
        let head = 0..length.min(END);
        let tail = length.saturating_sub(END).max(head.end)..length;
        let spots = (1..=SPOTS)
            .map(|spot| length / (SPOTS + 1) * spot)
            .map(|start| start..start + SPOT);
        let mut hasher = blake3::Hasher::new();
        let mut buffer = [0; END as usize];
        for range in [head, tail]
            .into_iter()
            .chain(spots.filter(|_| length > 2 * END))
        {
            let bytes = &mut buffer[..(range.end - range.start) as usize];
            match file.read_exact_at(bytes, range.start) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(None),
                read => read?,
            }
            hasher.update(bytes);
        }
        Ok(Some(Self(hasher.finalize().into())))
    }
}

/// What a file had at one moment, known well enough to tell later whether it still begins so.
#[derive(Debug, Clone, Copy)]
pub struct FilePrefix {
    pub stamp: FileStamp,
    samples: PrefixSamples,
}

impl FilePrefix {
    /// `None` if the file is no longer as long as `stamp` says.
    pub fn of(file: &File, stamp: FileStamp) -> io::Result<Option<Self>> {
        Ok(PrefixSamples::of(file, stamp.size)?.map(|samples| Self { stamp, samples }))
    }

    /// Whether the file is unchanged, or has only been appended to.
    pub fn is_start_of(&self, file: &File) -> io::Result<bool> {
        let now = FileStat::of(file)?.stamp;
        Ok(now.inode == self.stamp.inode
            && (now.unwritten_since(&self.stamp) || now.size > self.stamp.size)
            && PrefixSamples::of(file, self.stamp.size)? == Some(self.samples))
    }
}

/// The hash of a file's first bytes, which can go on where it stopped.
#[derive(Clone, Default)]
pub struct RunningHash(Box<blake3::Hasher>);

impl RunningHash {
    /// Reads on to `end`. Returns false if the file is seen to shrink.
    pub fn read_to(&mut self, file: &File, end: u64) -> io::Result<bool> {
        let mut buffer = vec![0; PIECE.min(end.saturating_sub(self.length())) as usize];
        let mut longest = end;
        while self.length() < end {
            let piece = &mut buffer[..PIECE.min(end - self.length()) as usize];
            match file.read_exact_at(piece, self.length()) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
                read => read?,
            }
            self.0.update(piece);
            let size = FileStat::of(file)?.stamp.size;
            if size < std::mem::replace(&mut longest, size) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn length(&self) -> u64 {
        self.0.count()
    }

    pub fn hash(&self) -> Hash {
        self.0.finalize().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_append_leaves_a_prefix_and_its_hash_goes_on() {
        let mut bytes = vec![0; 700_000];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for length in [0, 1, 4096, 8192, 8193, 600_000] {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(&bytes[..length], 0).unwrap();
            let prefix = FilePrefix::of(&file, FileStat::of(&file).unwrap().stamp)
                .unwrap()
                .unwrap();
            let mut running = RunningHash::default();
            assert!(running.read_to(&file, length as u64).unwrap());
            assert_eq!(running.hash(), Hash::of(&bytes[..length]));
            assert!(!running.clone().read_to(&file, length as u64 + 1).unwrap());

            file.write_all_at(&bytes[length..], length as u64).unwrap();
            assert!(prefix.is_start_of(&file).unwrap() && running.read_to(&file, 700_000).unwrap());
            assert_eq!(running.hash(), Hash::of(&bytes));

            for place in [0, length.saturating_sub(1)]
                .into_iter()
                .filter(|_| length > 0)
            {
                file.write_all_at(&[!bytes[place]], place as u64).unwrap();
                assert!(!prefix.is_start_of(&file).unwrap(), "{place} of {length}");
                file.write_all_at(&[bytes[place]], place as u64).unwrap();
            }
        }
    }
}
