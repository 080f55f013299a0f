use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PublicKeys, Secret};
use crate::{Invalid, Name, cause};

/// What a token holds.
#[derive(Debug, Clone)]
pub struct Invitation {
    pub node: Name,
    pub monitor: Name,
    pub monitor_keys: PublicKeys,
    pub secret: Secret,
}

impl Invitation {
    const TOKEN_PREFIX: &str = "towpath-join";

    pub fn token(&self) -> String {
        let Self {
            node,
            monitor,
            monitor_keys,
            secret,
        } = self;
        format!(
            "{}.{node}.{monitor}.{monitor_keys}.{}",
            Self::TOKEN_PREFIX,
            String::from(secret.clone())
        )
    }

    fn parse_token(token: &str) -> Option<Self> {
        let parts = Vec::from_iter(token.trim().split('.'));
        let [Self::TOKEN_PREFIX, node, monitor, keys, secret] = parts[..] else {
            return None;
        };
        Some(Self {
            node: node.parse().ok()?,
            monitor: monitor.parse().ok()?,
            monitor_keys: keys.parse().ok()?,
            secret: secret.to_owned().try_into().ok()?,
        })
    }
}

/// Its error does not repeat the text.
impl FromStr for Invitation {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::parse_token(text).ok_or_else(|| {
            Invalid(cause!(
                "token-incomplete",
                "that is not a whole token; copy all that `towpath admin invite` printed"
            ))
        })
    }
}

/// It is sealed for the monitor, and answered with the directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Join {
    pub keys: PublicKeys,
    pub secret: Secret,
}
