//! Who a letter is from or for.

use std::{fmt, str::FromStr};

use serde::Serialize;

/// A mailbox's 20 characters, a Type B address of 7, or an AFTN address of 8 letters. It is in upper case.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Address(String);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        match fields!(&upper, "[A-Z0-9-]{20}|[A-Z0-9]{7}|[A-Z]{8}") {
            Some([]) => Ok(Self(upper)),
            None => Err(format!(
                "{upper:.40} is not an address: write 20 letters, digits and hyphens, a Type B address of 7, or an AFTN address of 8 letters"
            )),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
