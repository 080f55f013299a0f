//! A letter's id and file name.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::value::as_text::serde_as_text;
use crate::{Address, Hash, InvalidValue, RelPath, cause};

/// Identifies a letter. The sender chooses it, and it stays the same through every retry.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct LetterId(Arc<str>);

impl LetterId {
    /// Derives an id from `parts`. The same parts always give the same id.
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(Hash::of(&parts.join(&0)).short().into())
    }

    /// Returns an id of the same length that starts with a time. Letters that are sent together are
    /// then neighbours in every index.
    pub fn with_time_prefix(&self, milliseconds: i64) -> Self {
        // The time takes 11 hex digits, which leaves 21 of the id's 32.
        let time = milliseconds.clamp(0, (1 << 44) - 1);
        Self(format!("{time:011x}{:.21}", self.0).into())
    }

    /// Returns the id of the copy that a gateway gets on behalf of `address`.
    pub fn on_behalf_of(&self, address: &Address) -> Self {
        Self(format!("{self}~{address}").into())
    }

    /// The id without the part that [`Self::on_behalf_of`] adds.
    pub fn original(&self) -> &str {
        self.0.split('~').next().unwrap_or_default()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for LetterId {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_~".contains(&byte);
        match text.len() {
            1..=64 if text.bytes().all(allowed) => Ok(Self(text.into())),
            _ => Err(InvalidValue(cause!(
                "not-a-letter-id",
                "a letter's id has 1 to 64 letters, digits, hyphens and underscores"
            ))),
        }
    }
}

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(LetterId);

/// The name of one file, which is never hidden and never a path. In JSON it is `name`, and also
/// `name_b64` if it is not UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "RawFileName", into = "RawFileName")]
pub struct FileName(RelPath);

impl FileName {
    const MAX_BYTES: usize = 255;

    /// Makes a valid name from any bytes, so that no letter is rejected for its name. A forbidden
    /// byte becomes `_`.
    pub fn new(bytes: &[u8]) -> Self {
        let sanitize = |&byte: &u8| {
            if byte == b'/' || byte.is_ascii_control() {
                b'_'
            } else {
                byte
            }
        };
        let mut name = Vec::from_iter(bytes.iter().map(sanitize));
        if name.first().is_none_or(|&first| first == b'.') {
            name.insert(0, b'_');
        }
        let (stem, extension) = split(&name);
        Self::of(stem, extension)
    }

    /// `a.txt` becomes `a.<tag>.txt`.
    pub fn with_tag(&self, tag: &str) -> Self {
        let (stem, extension) = split(self.as_bytes());
        Self::of(stem, &[b".", tag.as_bytes(), extension].concat())
    }

    /// `a.txt` becomes `a.txt<ending>`.
    pub fn with_suffix(&self, ending: &str) -> Self {
        Self::of(self.as_bytes(), ending.as_bytes())
    }

    /// `a.txt` becomes `a<extension>`.
    pub fn with_extension(&self, extension: &str) -> Self {
        Self::of(split(self.as_bytes()).0, extension.as_bytes())
    }

    /// The extension with its dot, or nothing if the name has none.
    pub fn extension(&self) -> &[u8] {
        split(self.as_bytes()).1
    }

    /// Joins `stem` and `ending`. If they are too long together, the stem is shortened by whole
    /// characters.
    fn of(stem: &[u8], ending: &[u8]) -> Self {
        let room = Self::MAX_BYTES - ending.len();
        let end = match str::from_utf8(stem) {
            Ok(text) => text.floor_char_boundary(room),
            Err(_) => room.min(stem.len()),
        };
        Self(RelPath::new([&stem[..end], ending].concat()).expect("it is one visible name"))
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn as_path(&self) -> &RelPath {
        &self.0
    }
}

/// Splits a name into its stem and its extension. An ending of over 16 bytes is no extension.
fn split(name: &[u8]) -> (&[u8], &[u8]) {
    let dot = name
        .iter()
        .rposition(|&byte| byte == b'.')
        .filter(|dot| name.len() - dot <= 16);
    name.split_at(dot.unwrap_or(name.len()))
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.as_bytes()))
    }
}

/// A file name as JSON spells it.
#[derive(Serialize, Deserialize, JsonSchema)]
struct RawFileName {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name_b64: Option<String>,
}

impl From<RawFileName> for FileName {
    fn from(RawFileName { name, name_b64 }: RawFileName) -> Self {
        let exact_bytes = name_b64.and_then(|text| BASE64_STANDARD.decode(text).ok());
        Self::new(&exact_bytes.unwrap_or(name.into()))
    }
}

impl From<FileName> for RawFileName {
    fn from(name: FileName) -> Self {
        let name_b64 = str::from_utf8(name.as_bytes())
            .is_err()
            .then(|| BASE64_STANDARD.encode(name.as_bytes()));
        Self {
            name: name.to_string(),
            name_b64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_make_one_visible_name() {
        for (given, made) in [
            ("a.txt", "a.txt"),
            ("../a\n", "_.._a_"),
            ("", "_"),
            (".towpath", "_.towpath"),
            ("/etc", "_etc"),
        ] {
            assert_eq!(FileName::new(given.as_bytes()).to_string(), made);
        }
        let long = FileName::new(format!("{}.xml", "舱".repeat(200)).as_bytes());
        assert_eq!(
            long.with_tag("2").to_string(),
            format!("{}.2.xml", "舱".repeat(83))
        );

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes = Vec::from_iter(
                (0..random.usize(..300)).map(|_| b"./a\0\xe8\x88"[random.usize(..6)]),
            );
            let name = FileName::new(&bytes)
                .with_tag("tag")
                .with_suffix(".receipt");
            assert!(name.as_bytes().len() <= 255);
            assert_eq!(name.extension(), b".receipt");
            assert_eq!(
                serde_json::from_str::<FileName>(&serde_json::to_string(&name).unwrap()).unwrap(),
                name
            );
        }
    }
}
