//! Content that travels over the broker.
//!
//! A subscriber requests each packet, so no more bytes are on their way than it has asked for.

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Hash, InvalidValue, MAX_MESSAGE_BYTES, Name, cause};

/// The most content that one packet carries. The rest of a message is left for its envelope.
pub const MAX_PACKET_BYTES: u32 = MAX_MESSAGE_BYTES as u32 - 4096;

const ZSTD_LEVEL: i32 = 1;

/// Requests one packet of a file's content, or of the list of its chunks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PacketRequest {
    pub share: Name,
    /// The hash of the whole content.
    pub blake3: Hash,
    /// The offset in the content at which the bytes, or the first chunk, start.
    pub offset: u64,
    /// The most bytes that the packet may hold. It may hold fewer.
    pub length: u32,
    /// Requests the list of chunks instead of the bytes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chunks: bool,
    /// Allows the packet to be compressed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub zstd: bool,
}

/// Some bytes with their checksum.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Packet {
    /// Whether the payload is compressed.
    zstd: bool,
    /// The hash of the payload as it travels, that is after compression.
    blake3: Hash,
    /// The bytes follow the message's JSON, so they need no text encoding.
    #[serde(skip)]
    pub(crate) payload: Bytes,
}

impl Packet {
    /// Makes a packet, and compresses the bytes if that is allowed and makes them smaller.
    pub fn new(bytes: Bytes, allow_zstd: bool) -> Self {
        if allow_zstd && is_compressible(&bytes) {
            let compressed = compress(&bytes);
            if compressed.len() < bytes.len() {
                return Self::with_payload(compressed, true);
            }
        }
        Self::with_payload(bytes, false)
    }

    fn with_payload(payload: Bytes, zstd: bool) -> Self {
        Self {
            zstd,
            blake3: Hash::of(&payload),
            payload,
        }
    }

    /// The size of the payload as it travels.
    pub fn payload_size(&self) -> usize {
        self.payload.len()
    }

    /// Returns the content. Fails if the packet is damaged, or holds more than `limit` bytes.
    pub fn unpack(self, limit: u32) -> Result<Bytes, InvalidValue> {
        self.unpack_if_intact(limit).unwrap_or_else(|| {
            Err(InvalidValue(cause!(
                "packet-damaged",
                "a packet is damaged"
            )))
        })
    }

    /// Returns `None` if the packet was damaged on the way, so that a retry can help. An error
    /// means that the sender made a mistake.
    pub(crate) fn unpack_if_intact(self, limit: u32) -> Option<Result<Bytes, InvalidValue>> {
        let limit = limit.min(MAX_PACKET_BYTES) as usize;
        if Hash::of(&self.payload) != self.blake3 {
            return None;
        }
        let bytes = if self.zstd {
            zstd::bulk::decompress(&self.payload, limit)
                .ok()
                .map(Bytes::from)
        } else {
            Some(self.payload).filter(|payload| payload.len() <= limit)
        };
        Some(bytes.ok_or_else(|| {
            InvalidValue(cause!(
                "packet-too-large",
                "a packet holds more than {limit} bytes, or is not sound zstd",
                limit
            ))
        }))
    }
}

/// Estimates whether compression is worth its time: whether zstd saves a tenth of a sample from the
/// middle of `bytes`.
pub fn is_compressible(bytes: &[u8]) -> bool {
    let margin = bytes.len().saturating_sub(32 << 10) / 2;
    let sample = &bytes[margin..bytes.len() - margin];
    compress(sample).len() * 10 < sample.len() * 9
}

/// Compresses `bytes` into one zstd frame. Such frames can be concatenated into a zstd stream.
pub fn compress(bytes: &[u8]) -> Bytes {
    zstd::bulk::compress(bytes, ZSTD_LEVEL)
        .expect("compressing in memory cannot fail")
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_is_compressed_only_where_that_pays() {
        let mut noise = vec![0; 100_000];
        blake3::Hasher::new().finalize_xof().fill(&mut noise);
        for (bytes, allowed, shrinks) in [
            (noise, true, false),
            (vec![7; 100_000], true, true),
            (vec![7; 100_000], false, false),
        ] {
            let packet = Packet::new(bytes.clone().into(), allowed);
            assert_eq!(packet.payload_size() < bytes.len(), shrinks);
            assert!(packet.clone().unpack(99_999).is_err());
            let damaged = Packet {
                payload: packet.payload.slice(1..),
                ..packet.clone()
            };
            assert!(damaged.unpack(100_000).is_err());
            assert_eq!(packet.unpack(100_000).unwrap(), bytes);
        }
    }
}
