//! The address of a letter's sender or recipient.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::as_text::serde_as_text;
use crate::{InvalidValue, cause};

/// A mailbox's address of 20 characters, a Type B address of 7, or an AFTN address of 8 letters. It
/// is kept in upper case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(Arc<str>);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is a Type B or AFTN address, which a mailbox can have besides its own.
    pub fn is_alias(&self) -> bool {
        self.0.len() < 20
    }
}

impl FromStr for Address {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let upper = text.trim().to_ascii_uppercase();
        let allowed = |byte: u8| match upper.len() {
            20 => byte.is_ascii_alphanumeric() || byte == b'-',
            7 => byte.is_ascii_alphanumeric(),
            8 => byte.is_ascii_alphabetic(),
            _ => false,
        };
        if upper.is_empty() || !upper.bytes().all(allowed) {
            return Err(InvalidValue(cause!(
                "not-an-address",
                "{text} is not an address: write 20 letters, digits and hyphens, a Type B address of 7, or an AFTN address of 8 letters",
                text = format!("{:?}", format!("{upper:.40}"))
            )));
        }
        Ok(Self(upper.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Address);
