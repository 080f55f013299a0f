//! The hash that identifies a file's content.

use std::fmt;
use std::str::FromStr;

use super::as_text::serde_as_text;
use crate::{InvalidValue, cause};

/// A BLAKE3 hash, written as 64 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// The first 128 bits in hex, for names in which the whole hash would be too long.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..16])
    }
}

impl From<blake3::Hash> for Hash {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl FromStr for Hash {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        blake3::Hash::from_hex(text)
            .map(Self::from)
            .map_err(|_| InvalidValue(cause!("not-a-hash", "a hash is 64 hex digits")))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

serde_as_text!(Hash);
