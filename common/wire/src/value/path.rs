//! A path inside a share, which cannot point outside it.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{percent_decode_str, percent_encode_byte};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Cause, InvalidValue, cause};

/// Names that start with this are Towpath's work files, which are never shared or saved.
pub const WORK_FILE_PREFIX: &str = ".towpath";

/// A relative path whose names are joined by `/`. No name is empty, `.`, `..` or that of a work
/// file. The bytes need not be UTF-8.
///
/// In JSON it is `path`, and also `path_b64` if it is not UTF-8.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "RawPath", into = "RawPath")]
pub struct RelPath(Arc<[u8]>);

impl RelPath {
    const MAX_BYTES: usize = 4095;

    /// The share's own folder. No notice can name it.
    pub fn root() -> Self {
        Self(Arc::new([]))
    }

    /// Checks a path, and rejects one that could leave its folder or reach a work file.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self, InvalidValue> {
        let bytes = bytes.as_ref();
        let reject = |why: Cause| Err(InvalidValue(cause!("path-invalid", "the path {why}", why)));
        if bytes.len() > Self::MAX_BYTES {
            return reject(cause!("path-too-long", "is longer than 4,095 bytes"));
        }
        if bytes.starts_with(b"/") {
            return reject(cause!("path-absolute", "is absolute"));
        }
        for name in bytes.split(|&byte| byte == b'/') {
            if name.is_empty() {
                return reject(cause!("path-empty-name", "has an empty name in it"));
            }
            if matches!(name, b"." | b"..") {
                return reject(cause!("path-has-dots", "has \".\" or \"..\" in it"));
            }
            if name.contains(&0) {
                return reject(cause!("path-has-nul", "has a NUL byte in it"));
            }
            if Self::is_work_file(name) {
                return reject(cause!(
                    "path-reserved",
                    "has a name that starts with .towpath"
                ));
            }
        }
        Ok(Self(bytes.into()))
    }

    /// Whether `name` starts with [`WORK_FILE_PREFIX`]. Letter case is ignored, because some
    /// filesystems ignore it.
    pub fn is_work_file(name: &[u8]) -> bool {
        name.get(..WORK_FILE_PREFIX.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(WORK_FILE_PREFIX.as_bytes()))
    }

    pub fn join(&self, name: &[u8]) -> Result<Self, InvalidValue> {
        if self.is_root() {
            Self::new(name)
        } else {
            Self::new([&self.0, name].join(&b'/'))
        }
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Every name, outermost first.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .split(|&byte| byte == b'/')
            .filter(|name| !name.is_empty())
    }

    /// The last name.
    pub fn name(&self) -> &[u8] {
        self.names().last().unwrap_or_default()
    }

    /// The folder that holds this path. The root is its own parent.
    pub fn parent(&self) -> Self {
        let end = self.0.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        Self(self.0[..end].into())
    }

    /// Whether this path is `other`, or lies below it.
    pub fn is_within(&self, other: &Self) -> bool {
        other.is_root()
            || self
                .0
                .strip_prefix(&*other.0)
                .is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
    }

    /// Returns the path as text for a database. `%` and bytes that are not UTF-8 are written as
    /// `%XX`.
    pub fn to_key(&self) -> String {
        percent_escape(&self.0, |c| c == '%')
    }

    /// Reverses [`Self::to_key`].
    pub fn from_key(key: &str) -> Result<Self, InvalidValue> {
        Self::new(Cow::from(percent_decode_str(key)))
    }
}

/// Writes `%XX` for each byte of a special character, and for each byte that is not UTF-8.
pub(crate) fn percent_escape(bytes: &[u8], is_special: impl Fn(char) -> bool) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_special(c) {
                text.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().iter().copied().map(percent_encode_byte));
    }
    text
}

/// Writes one line that is safe in a log or on a terminal.
impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c.is_control() {
                    write!(f, "{}", c.escape_default())?
                } else {
                    f.write_char(c)?
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

/// A path as JSON spells it, not yet checked.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RawPath {
    pub(crate) path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) path_b64: Option<String>,
}

impl From<RelPath> for RawPath {
    fn from(path: RelPath) -> Self {
        Self {
            path: String::from_utf8_lossy(&path.0).into_owned(),
            path_b64: str::from_utf8(&path.0)
                .is_err()
                .then(|| BASE64_STANDARD.encode(&path.0)),
        }
    }
}

impl TryFrom<RawPath> for RelPath {
    type Error = InvalidValue;

    fn try_from(raw: RawPath) -> Result<Self, InvalidValue> {
        let Some(base64) = raw.path_b64 else {
            return Self::new(raw.path);
        };
        let bytes = BASE64_STANDARD
            .decode(base64)
            .map_err(|_| InvalidValue(cause!("path-not-base64", "`path_b64` is not base64")))?;
        Self::new(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_could_leave_its_folder_is_refused() {
        for bad in [
            "",
            "/etc/x",
            "..",
            "a/../../x",
            "a//b",
            "a/",
            "./a",
            "a\0b",
            "a/.towpath-x",
            ".TOWPATH/x",
        ] {
            assert!(RelPath::new(bad).is_err(), "{bad:?}");
        }
        for good in ["a", "...", "a/..b", "a\\..\\b", "x.towpath", " "] {
            assert!(RelPath::new(good).is_ok(), "{good:?}");
        }
    }

    #[test]
    fn any_path_survives_its_key_and_its_json() {
        let mut rng = fastrand::Rng::with_seed(1);
        let alphabet = b"ab/%2F0.\n\xff\xe4\xb8\xad";
        let mut tried = 0;
        while tried < 2000 {
            let bytes: Vec<u8> = (0..rng.usize(1..12))
                .map(|_| *rng.choice(alphabet).unwrap())
                .collect();
            let Ok(path) = RelPath::new(bytes) else {
                continue;
            };
            assert_eq!(RelPath::from_key(&path.to_key()).unwrap(), path);
            assert_eq!(
                serde_json::from_value::<RelPath>(serde_json::to_value(&path).unwrap()).unwrap(),
                path
            );
            tried += 1;
        }
    }

    #[test]
    fn within_stops_at_name_boundaries() {
        let path = |text| RelPath::new(text).unwrap();
        assert!(path("a/b").is_within(&path("a")));
        assert!(path("a").is_within(&path("a")));
        assert!(path("a").is_within(&RelPath::root()));
        assert!(!path("ab").is_within(&path("a")));
    }

    #[test]
    fn a_shown_path_is_one_printable_line() {
        assert_eq!(
            RelPath::new(b"a\n\x1b[2J\xff").unwrap().to_string(),
            "a\\n\\u{1b}[2J\\xff"
        );
    }
}
