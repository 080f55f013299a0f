//! Notices of files. A notice gives the new state of some paths, and not edits to them.

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use bytes::Bytes;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::value::path::RawPath;
use crate::{Epoch, GroupOffer, Hash, InvalidValue, Name, Priority, RelPath, ShareId, cause, time};

/// The content of a file of up to this size travels in its notice.
pub const MAX_INLINE_BYTES: u64 = 16 * 1024;
/// The most relays that a file may have passed.
pub const MAX_RELAY_HOPS: usize = 64;

/// Room for the keys of an item's JSON, and for its values of fixed size.
const ITEM_OVERHEAD_BYTES: usize = 450;
/// Two names of 60 bytes, a dot, two quotes and a comma.
const MAX_SHARE_ID_JSON_BYTES: usize = 124;

/// Announces the current state of some paths of a share.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    pub share: Name,
    pub epoch: Epoch,
    /// The share's folder on its producer. It is only shown to people.
    #[serde(default)]
    pub root: String,
    /// The SHA-256 of the file server's self-made certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<String>,
    /// Present if the notice is an offer to a group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<GroupOffer>,
    pub items: ItemList,
}

/// The state of one path, as of `seq`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "RawItem", into = "RawItem")]
pub struct Item {
    pub seq: u64,
    pub path: RelPath,
    pub change: Change,
}

/// Whether a path now has a file.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Put(Put),
    Remove,
}

/// A new version of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Put {
    pub version: Version,
    /// Where the content can be downloaded.
    pub url: Option<String>,
    /// The whole content, which has been checked against the version's size and hash.
    pub content: Option<Bytes>,
    /// The producer keeps this version for `collect` subscriptions, whatever becomes of the file.
    pub held: bool,
    /// This version is held, and its path has changed again since.
    pub superseded: bool,
    /// The `seq` of the path's previous version, for as long as that is held.
    pub previous_seq: Option<u64>,
    /// The file was in the folder before the folder was first shared.
    pub initial: bool,
    /// The file was not finished, and this version is what it held so far.
    pub growing: bool,
    /// This version's content begins with that of the path's previous version.
    pub appended: bool,
    /// How many seconds ago the producer learnt of this version. It is given only if that is more
    /// than a few.
    pub age_seconds: Option<u64>,
    /// The shares through which the file was relayed to this one, starting with its origin.
    pub relay_path: Vec<ShareId>,
    pub priority: Priority,
}

impl From<Version> for Put {
    fn from(version: Version) -> Self {
        Self {
            version,
            url: None,
            content: None,
            held: false,
            superseded: false,
            previous_seq: None,
            initial: false,
            growing: false,
            appended: false,
            age_seconds: None,
            relay_path: Vec::new(),
            priority: Priority::Normal,
        }
    }
}

/// All that is synced of a file, besides its path and its bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Version {
    pub hash: Hash,
    pub size: u64,
    pub mtime: DateTime<Utc>,
    /// The permission bits, without setuid, setgid and sticky.
    pub mode: u32,
}

impl Item {
    /// The new version with its details, or `None` for a removal.
    pub fn put(&self) -> Option<&Put> {
        match &self.change {
            Change::Put(put) => Some(put),
            Change::Remove => None,
        }
    }

    /// The new version, or `None` for a removal.
    pub fn version(&self) -> Option<Version> {
        self.put().map(|put| put.version)
    }

    /// An upper bound for the bytes that this item takes in a message.
    pub fn max_encoded_size(&self) -> usize {
        let path = self.path.as_bytes();
        let needs_no_escape = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
        // JSON may take 6 bytes to escape a byte, and `path_b64` repeats the path.
        let bytes_per_path_byte = if path.iter().all(needs_no_escape) {
            1
        } else {
            8
        };
        let put_bytes = self.put().map_or(0, |put| {
            let relay_bytes = put.relay_path.len() * MAX_SHARE_ID_JSON_BYTES;
            let url_bytes = put.url.as_ref().map_or(0, String::len);
            let base64_bytes = put
                .content
                .as_ref()
                .map_or(0, |content| content.len() / 3 * 4);
            relay_bytes + url_bytes + base64_bytes
        });
        ITEM_OVERHEAD_BYTES + put_bytes + path.len() * bytes_per_path_byte
    }
}

/// The items of one message. An invalid item is set aside, and the others are still used.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "Vec<RawItem>")]
#[schemars(with = "Vec<RawItem>")]
pub struct ItemList {
    #[serde(rename = "good")]
    pub valid: Vec<Item>,
    pub rejected: Vec<RejectedItem>,
}

/// An item that failed its checks.
#[derive(Debug, Clone, PartialEq)]
pub struct RejectedItem {
    pub seq: u64,
    /// The path as the sender wrote it. It is unchecked, so it must never be used to reach a file.
    pub path: String,
    pub reason: InvalidValue,
}

impl ItemList {
    /// The total size of the content that travels in the items.
    pub fn content_bytes(&self) -> usize {
        self.valid
            .iter()
            .filter_map(|item| Some(item.put()?.content.as_ref()?.len()))
            .sum()
    }
}

impl From<Vec<Item>> for ItemList {
    fn from(good: Vec<Item>) -> Self {
        Self {
            valid: good,
            rejected: Vec::new(),
        }
    }
}

impl From<Vec<RawItem>> for ItemList {
    fn from(raw: Vec<RawItem>) -> Self {
        let mut items = Self::default();
        for item in raw {
            let seq = item.seq;
            let path = item.path.clone();
            match item.try_into() {
                Ok(item) => items.valid.push(item),
                Err(reason) => items.rejected.push(RejectedItem { seq, path, reason }),
            }
        }
        items
    }
}

impl Serialize for ItemList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.valid.serialize(serializer)
    }
}

/// The state of one path, as JSON spells it.
#[derive(Serialize, Deserialize, JsonSchema)]
struct RawItem {
    seq: u64,
    #[schemars(extend("enum" = ["put", "remove"]))]
    op: String,
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_b64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtime: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    blake3: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        serialize_with = "serialize_unescaped"
    )]
    content: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    held: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    former: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    follows: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    initial: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    growing: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    appended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    age: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    trail: Vec<ShareId>,
    #[serde(default, skip_serializing_if = "Priority::is_normal")]
    priority: Priority,
}

impl From<Item> for RawItem {
    fn from(item: Item) -> Self {
        let version = item.version();
        let put = item.put();
        let RawPath { path, path_b64 } = item.path.clone().into();
        Self {
            seq: item.seq,
            op: if put.is_some() { "put" } else { "remove" }.into(),
            path,
            path_b64,
            size: version.map(|version| version.size),
            mtime: version.map(|version| version.mtime),
            mode: version.map(|version| version.mode),
            blake3: version.map(|version| version.hash.to_string()),
            url: put.and_then(|put| put.url.clone()),
            held: put.is_some_and(|put| put.held),
            initial: put.is_some_and(|put| put.initial),
            growing: put.is_some_and(|put| put.growing),
            appended: put.is_some_and(|put| put.appended),
            age: put.and_then(|put| put.age_seconds),
            former: put.is_some_and(|put| put.superseded),
            follows: put.and_then(|put| put.previous_seq),
            trail: put.map(|put| put.relay_path.clone()).unwrap_or_default(),
            priority: put.map(|put| put.priority).unwrap_or_default(),
            content: put
                .and_then(|put| put.content.as_ref())
                .map(|content| Simd::standard(PAD).encode(content)),
        }
    }
}

impl TryFrom<RawItem> for Item {
    type Error = InvalidValue;

    fn try_from(raw: RawItem) -> Result<Self, InvalidValue> {
        let change = match raw.op.as_str() {
            "put" => Change::Put(raw.put()?),
            "remove" => Change::Remove,
            _ => {
                return Err(InvalidValue(cause!(
                    "unknown-op",
                    "`op` is neither \"put\" nor \"remove\""
                )));
            }
        };
        let path = RawPath {
            path: raw.path,
            path_b64: raw.path_b64,
        }
        .try_into()?;
        Ok(Self {
            seq: check_fits_i64(raw.seq, "seq")?,
            path,
            change,
        })
    }
}

impl RawItem {
    fn put(&self) -> Result<Put, InvalidValue> {
        let missing = |field: &str| {
            InvalidValue(cause!(
                "item-lacks-field",
                "the item lacks `{field}`",
                field
            ))
        };
        let hash = self
            .blake3
            .as_ref()
            .ok_or_else(|| missing("blake3"))?
            .parse()?;
        let version = Version {
            hash,
            size: check_fits_i64(self.size.ok_or_else(|| missing("size"))?, "size")?,
            mtime: time::check(self.mtime.ok_or_else(|| missing("mtime"))?)?,
            mode: self.mode.map_or(0o644, |mode| mode & 0o777),
        };
        let content = match &self.content {
            Some(base64) => Some(decode_content(base64, &version)?),
            None => None,
        };
        if self.trail.len() > MAX_RELAY_HOPS {
            return Err(InvalidValue(cause!(
                "too-many-relays",
                "the file has passed more than {limit} relays",
                limit = MAX_RELAY_HOPS
            )));
        }
        Ok(Put {
            version,
            url: self.url.clone(),
            content,
            held: self.held,
            superseded: self.former,
            previous_seq: self.follows,
            initial: self.initial,
            growing: self.growing,
            appended: self.appended,
            age_seconds: self.age,
            relay_path: self.trail.clone(),
            priority: self.priority,
        })
    }
}

/// Decodes an item's inline content, and checks that it is the announced version.
fn decode_content(base64: &str, version: &Version) -> Result<Bytes, InvalidValue> {
    let bytes = Simd::standard(PAD)
        .decode(base64)
        .map_err(|_| InvalidValue(cause!("content-not-base64", "`content` is not base64")))?;
    if bytes.len() as u64 != version.size || Hash::of(&bytes) != version.hash {
        return Err(InvalidValue(cause!(
            "content-differs",
            "`content` does not match `size` and `blake3`"
        )));
    }
    Ok(bytes.into())
}

/// Writes base64 without looking for characters to escape. It has none, and looking for them takes
/// longer than the encoding did.
fn serialize_unescaped<S: Serializer>(
    base64: &Option<String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let json = base64
        .as_deref()
        .map(|text| RawValue::from_string(["\"", text, "\""].concat()));
    json.transpose()
        .map_err(Error::custom)?
        .serialize(serializer)
}

/// Rejects a number that SQLite cannot store, since its integers are signed.
fn check_fits_i64(number: u64, field: &str) -> Result<u64, InvalidValue> {
    i64::try_from(number)
        .map(|_| number)
        .map_err(|_| InvalidValue(cause!("field-too-large", "`{field}` is too large", field)))
}
