//! Epochs, and offsets in the streams that have them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::as_text::serde_as_text;
use crate::{InvalidValue, cause};

/// Identifies one run of a journal. Sequence numbers of two epochs cannot be compared.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Epoch(Arc<str>);

impl Epoch {
    pub fn random() -> Self {
        Self(format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Epoch {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.len() {
            1..=64 => Ok(Self(text.into())),
            _ => Err(InvalidValue(cause!(
                "not-an-epoch",
                "an epoch has 1 to 64 bytes"
            ))),
        }
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Epoch);

/// An offset in a stream of batches of rows, or in an outbox. After a restore a `seq` can occur
/// twice, but never in the same epoch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StreamOffset {
    pub epoch: Epoch,
    pub seq: u64,
}

impl fmt::Display for StreamOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.epoch, self.seq)
    }
}
