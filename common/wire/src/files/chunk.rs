//! Lists of content-defined chunks, with which a subscriber downloads only what has changed.
//!
//! The same bytes are cut in the same way, wherever in a file they lie.

use bytes::Bytes;

use crate::{Hash, InvalidValue, cause};

/// The media type of a list of chunks.
pub const CHUNK_LIST_MEDIA_TYPE: &str = "application/vnd.towpath.chunks";
/// The media type of a download that is a zstd stream of the requested bytes.
pub const ZSTD_MEDIA_TYPE: &str = "application/vnd.towpath.zstd";

/// The largest chunk that any file is cut into.
const MAX_CHUNK_BYTES: u32 = 4 << 20;

/// Identifies one chunk of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Chunk {
    pub length: u32,
    /// The first 16 bytes of the chunk's BLAKE3 hash.
    pub hash: [u8; 16],
}

impl Chunk {
    /// The size of one chunk's entry in a list.
    pub const ENCODED_BYTES: usize = 20;
    /// The most chunks that one list may have.
    pub const MAX_PER_LIST: usize = 16_384;

    pub fn of(bytes: &[u8]) -> Self {
        let Hash(hash) = Hash::of(bytes);
        Self {
            length: bytes.len() as u32,
            hash: std::array::from_fn(|n| hash[n]),
        }
    }

    /// Returns FastCDC's minimum, average and maximum chunk size for a content of `size` bytes.
    ///
    /// FastCDC looks for no cut within the minimum. Setting that to the average lets it skip two
    /// bytes in three.
    pub fn size_bounds(size: u64) -> [usize; 3] {
        let average = (size / 16_384).next_power_of_two().clamp(8 << 10, 1 << 20) as usize;
        [average, average, average * 4]
    }

    /// Encodes each chunk as its length in big-endian order, followed by its hash.
    pub fn encode_list(chunks: &[Self]) -> Bytes {
        chunks
            .iter()
            .flat_map(|chunk| chunk.length.to_be_bytes().into_iter().chain(chunk.hash))
            .collect()
    }

    /// Decodes and checks a list. `remaining_bytes` is the size of the content from the list's
    /// first chunk to the end.
    pub fn decode_list(list: &[u8], remaining_bytes: u64) -> Result<Vec<Self>, InvalidValue> {
        if list.len() > Self::MAX_PER_LIST * Self::ENCODED_BYTES {
            return Err(InvalidValue(cause!(
                "too-many-chunks",
                "a list has more than {limit} chunks",
                limit = Self::MAX_PER_LIST
            )));
        }
        let (entries, trailing) = list.as_chunks::<{ Self::ENCODED_BYTES }>();
        let decode_entry = |&[a, b, c, d, hash @ ..]: &[u8; Self::ENCODED_BYTES]| Self {
            length: u32::from_be_bytes([a, b, c, d]),
            hash,
        };
        let chunks: Vec<Self> = entries.iter().map(decode_entry).collect();
        let total: u64 = chunks.iter().map(|chunk| u64::from(chunk.length)).sum();
        let has_valid_length = |chunk: &Self| (1..=MAX_CHUNK_BYTES).contains(&chunk.length);
        let is_valid = trailing.is_empty()
            && (1..=remaining_bytes).contains(&total)
            && chunks.iter().all(has_valid_length);
        if !is_valid {
            return Err(InvalidValue(cause!(
                "chunks-unfit",
                "a list of chunks does not fit its file"
            )));
        }
        Ok(chunks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_comes_back_as_written_if_it_fits_its_file() {
        let chunks = [Chunk::of(b"one"), Chunk::of(b"three")];
        let list = Chunk::encode_list(&chunks);
        assert_eq!(Chunk::decode_list(&list, 8).unwrap(), chunks);
        for (list, rest) in [(&list[..], 7), (&list[1..], 8), (&[], 8), (&[0; 20], 8)] {
            assert!(Chunk::decode_list(list, rest).is_err());
        }
    }

    #[test]
    fn a_list_and_a_chunk_have_their_limits() {
        let read = |length, count| {
            let chunk = Chunk {
                length,
                hash: [0; 16],
            };
            Chunk::decode_list(&Chunk::encode_list(&vec![chunk; count]), u64::MAX)
        };
        assert!(read(4 << 20, Chunk::MAX_PER_LIST).is_ok());
        assert!(
            read(1, Chunk::MAX_PER_LIST + 1)
                .unwrap_err()
                .to_string()
                .contains("more than 16384 chunks")
        );
        assert!(read((4 << 20) + 1, 1).is_err());
    }

    #[test]
    fn chunks_grow_with_their_file() {
        assert_eq!(
            [0, 256 << 20, u64::MAX].map(|size| Chunk::size_bounds(size)[1]),
            [8 << 10, 16 << 10, 1 << 20]
        );
    }
}
