//! How a node joins a monitor: an operator gives it a token, and it sends the token's secret back
//! with its keys.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PublicKeys, RandomSecret};
use crate::{InvalidValue, Name, cause};

/// The content of the token that `towpath admin invite` prints.
#[derive(Debug, Clone)]
pub struct Invitation {
    pub node: Name,
    pub monitor: Name,
    pub monitor_keys: PublicKeys,
    pub secret: RandomSecret,
}

impl Invitation {
    const TOKEN_PREFIX: &str = "towpath-join";

    /// Returns the token, which contains the secret.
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

/// The error does not repeat the text, which may contain the secret.
impl FromStr for Invitation {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        Self::parse_token(text).ok_or_else(|| {
            InvalidValue(cause!(
                "token-incomplete",
                "that is not a whole token; copy all that `towpath admin invite` printed"
            ))
        })
    }
}

/// A node's request to join. It is sealed for the monitor, which responds with the directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JoinRequest {
    pub keys: PublicKeys,
    /// The secret from the invitation.
    pub secret: RandomSecret,
}
