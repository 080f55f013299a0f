//! The keys under which the notices of an approved share are sealed.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RandomSecret;
use crate::value::as_text::serde_as_text;
use crate::{InvalidValue, Name, cause};

/// Identifies one of the keys that a share has had.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct KeyId {
    pub share: Name,
    number: u64,
}

/// A key that a producer gives to the nodes that are approved for a share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareKey {
    pub key_id: KeyId,
    pub(crate) key: RandomSecret,
}

impl ShareKey {
    pub fn random(share: Name) -> Self {
        Self {
            key_id: KeyId {
                share,
                number: uuid::Uuid::new_v4().as_u64_pair().1,
            },
            key: RandomSecret::random(),
        }
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:016x}", self.share, self.number)
    }
}

impl FromStr for KeyId {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let parts = text
            .split_once('.')
            .and_then(|(share, number)| Some((share, u64::from_str_radix(number, 16).ok()?)));
        let (share, number) = parts.ok_or_else(|| {
            InvalidValue(cause!("not-a-key-id", "a key's id is <share>.<hex digits>"))
        })?;
        Ok(Self {
            share: share.parse()?,
            number,
        })
    }
}

serde_as_text!(KeyId);
