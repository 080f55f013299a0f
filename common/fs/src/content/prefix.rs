//! Tells an append from a rewrite, and hashes a file that keeps growing without reading it twice.

use std::fs::File;
use std::io::{self, ErrorKind};

use towpath_platform::{FileStamp, FileStat, PositionedIo};
use towpath_wire::Hash;

const READ_BYTES: u64 = 256 << 10;
/// The bytes that are sampled at each end of a prefix.
const END_BYTES: u64 = 4096;
/// The size and the number of the samples between the ends.
const SPOT_BYTES: u64 = 256;
const SPOTS: u64 = 8;

/// A hash of a few parts of a file's first bytes. Formats that are changed in place nearly always
/// change at an end too, so equal samples are good evidence, though no proof, of a mere append.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PrefixSamples(Hash);

impl PrefixSamples {
    /// Samples the first `length` bytes. Returns `None` if the file is shorter.
    pub fn of(file: &File, length: u64) -> io::Result<Option<Self>> {
        let head = 0..length.min(END_BYTES);
        let tail = length.saturating_sub(END_BYTES).max(head.end)..length;
        let spots = (1..=SPOTS)
            .map(|spot| length / (SPOTS + 1) * spot)
            .map(|start| start..start + SPOT_BYTES);
        let mut hasher = blake3::Hasher::new();
        let mut buffer = [0; END_BYTES as usize];
        for range in [head, tail]
            .into_iter()
            .chain(spots.filter(|_| length > 2 * END_BYTES))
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

/// The content of a file at one moment, known well enough to tell later whether the file still
/// begins with it.
#[derive(Debug, Clone, Copy)]
pub struct FilePrefix {
    pub stamp: FileStamp,
    samples: PrefixSamples,
}

impl FilePrefix {
    /// Returns `None` if the file is no longer as long as `stamp` says.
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

/// The hash of a file's first bytes, which can be extended as the file grows.
#[derive(Clone, Default)]
pub struct RunningHash(Box<blake3::Hasher>);

impl RunningHash {
    /// Extends the hash to the first `end` bytes. Returns false if the file is seen to shrink.
    pub fn read_to(&mut self, file: &File, end: u64) -> io::Result<bool> {
        let mut buffer = vec![0; READ_BYTES.min(end.saturating_sub(self.length())) as usize];
        let mut last_size = end;
        while self.length() < end {
            let piece = &mut buffer[..READ_BYTES.min(end - self.length()) as usize];
            match file.read_exact_at(piece, self.length()) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(false),
                read => read?,
            }
            self.0.update(piece);
            let size = FileStat::of(file)?.stamp.size;
            if size < last_size {
                return Ok(false);
            }
            last_size = size;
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
