//! Passwords, keys and tokens.

use std::fmt;

use toml::de::DeValue;
use towpath_wire::cause;
use url::Url;

use crate::reader::{ConfigSource, FromToml, TomlSection, ValueError, parse_text};

/// A password, key or token. `Debug` hides it, and it has no `Display`.
#[derive(Clone, PartialEq)]
pub struct SecretText(String);

impl SecretText {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// An HTTP URL that is treated as a secret, because it may hold a key.
pub(crate) struct SecretUrl(pub(crate) SecretText);

impl FromToml for SecretUrl {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            let url = Url::parse(text.trim())
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"));
            url.map(|url| Self(SecretText(url.into()))).ok_or_else(|| {
                cause!(
                    "config-link",
                    "write a URL that starts with https:// or http://"
                )
            })
        })
    }
}

impl FromToml for SecretText {
    fn read(value: &DeValue, _: &ConfigSource) -> Result<Self, ValueError> {
        parse_text(value, |text| {
            if text.trim().is_empty() {
                Err(cause!("config-empty", "it is empty"))
            } else {
                Ok(Self(text.trim().into()))
            }
        })
    }
}

/// The tokens with which programs use a share's HTTP API.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ApiTokens {
    pub read: Option<SecretText>,
    /// Only a share of a folder can have this one.
    pub write: Option<SecretText>,
}

impl ApiTokens {
    pub fn all(&self) -> impl Iterator<Item = &SecretText> {
        self.read.iter().chain(&self.write)
    }
}

/// Reads a token, and rejects one that is short enough to guess.
pub(crate) fn read_token(section: &mut TomlSection, key: &'static str) -> Option<SecretText> {
    let token: SecretText = section.get(key)?;
    if token.reveal().len() < 16 || !token.reveal().is_ascii() {
        section.reject(
            key,
            cause!(
                "config-weak-token",
                "write 16 or more random letters and digits, as from `openssl rand -hex 16`"
            ),
        );
    }
    Some(token)
}
