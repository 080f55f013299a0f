//! Decodes and encodes the notices of Sarracenia (sr3), in its format v03.
//!
//! [`decode`] serves a subscription to a Sarracenia feed, and [`encode`] a share that is announced
//! to one.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use chrono::{DateTime, NaiveDateTime, Utc};
use md5::Md5;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::Sha512;
use sha2::digest::DynDigest;

use crate::size_limit::check_message_size;
use crate::{Hash, InvalidValue, RelPath, Version, cause, time, topic};

const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.f";
/// The bytes that are percent-escaped in the path of a URL.
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~');

/// A checked notice of Sarracenia's. It is about one file or folder.
#[derive(Debug, Clone, PartialEq)]
pub struct Sr3Notice {
    pub path: RelPath,
    /// The notice's `pubTime`, by its producer's clock.
    pub published: DateTime<Utc>,
    pub event: Sr3Event,
    /// After a rename: the old path of the file or folder, as the producer's machine knows it.
    pub renamed_from: Option<String>,
}

impl Sr3Notice {
    /// Returns the path before a rename, if that was inside the feed. `base_dir` is the feed's
    /// folder on the producer's machine.
    pub fn previous_path(&self, base_dir: &str) -> Option<RelPath> {
        let old_path = self.renamed_from.as_ref()?;
        // An absolute path starts with a slash, or with a drive letter on Windows.
        let is_absolute = matches!(old_path.as_bytes(), [b'/', ..] | [_, b':', b'/', ..]);
        let base = if is_absolute {
            split_path(base_dir)
        } else {
            Vec::new()
        };
        let previous = join_path(split_path(old_path).strip_prefix(&base[..])?).ok()?;
        (previous != self.path).then_some(previous)
    }
}

/// What has happened to the notice's path.
#[derive(Debug, Clone, PartialEq)]
pub enum Sr3Event {
    File(Sr3File),
    Remove,
    /// A folder was made, or renamed to this path. Its files are found below `url`.
    MakeFolder {
        url: String,
    },
    RemoveFolder,
    Symlink,
}

/// A new or changed file.
#[derive(Debug, Clone, PartialEq)]
pub struct Sr3File {
    /// Without `content`, the hash is not that of the file, and only distinguishes this
    /// announcement from others. The size is 0 if the notice gives none.
    pub version: Version,
    /// Whether the size in `version` is known.
    pub has_size: bool,
    pub checksum: Option<Sr3Checksum>,
    pub url: String,
    /// The whole file, if it came in the notice and matches the announced size and checksum.
    pub content: Option<Bytes>,
}

/// Returns the URL of the file at the path `inside` in the folder at `folder_url`.
pub fn url_below(folder_url: &str, inside: &RelPath) -> String {
    format!(
        "{}/{}",
        folder_url.trim_end_matches('/'),
        percent_encode(inside.as_bytes(), ESCAPED_IN_PATH)
    )
}

/// The checksum of a file, in base64. Sarracenia calls it `identity`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "method", content = "value", rename_all = "lowercase")]
pub enum Sr3Checksum {
    Sha512(String),
    Md5(String),
}

impl Sr3Checksum {
    /// Computes the SHA-512 checksum of `content`.
    pub fn of(content: impl Read) -> io::Result<Self> {
        digest(&mut Sha512::default(), content).map(Self::Sha512)
    }

    /// Whether `content` has this checksum.
    pub fn matches(&self, content: impl Read) -> io::Result<bool> {
        Ok(match self {
            Self::Sha512(value) => digest(&mut Sha512::default(), content)? == *value,
            Self::Md5(value) => digest(&mut Md5::default(), content)? == *value,
        })
    }
}

fn digest(hasher: &mut dyn DynDigest, mut content: impl Read) -> io::Result<String> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(BASE64_STANDARD.encode(hasher.finalize_reset()))
}

/// A notice as JSON spells it. The aliases are the names of Sarracenia 2. Producers may write
/// numbers as text.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawSr3Notice {
    pub_time: String,
    base_url: String,
    rel_path: String,
    /// The path under which subscribers should save the file, instead of `relPath`.
    rename: Option<String>,
    #[serde(alias = "retPath")]
    retrieve_path: Option<String>,
    size: Option<Value>,
    mode: Option<Value>,
    mtime: Option<String>,
    #[serde(alias = "integrity")]
    identity: Option<Value>,
    content: Option<RawSr3Content>,
    #[serde(default)]
    file_op: Map<String, Value>,
    blocks: Option<Value>,
}

#[derive(Deserialize)]
struct RawSr3Content {
    encoding: String,
    value: String,
}

/// Parses and checks the body of a notice.
pub fn decode(body: &[u8]) -> Result<Sr3Notice, InvalidValue> {
    check_message_size(body)?;
    let raw: RawSr3Notice = serde_json::from_slice(body).map_err(|error| {
        InvalidValue(cause!(
            "not-sr3-notice",
            "it is not a v03 notice: {why}; bind only v03 topics",
            why = format!("{:.200}", error.to_string())
        ))
    })?;
    raw.notice().map_err(|why| {
        let path = raw.rel_path.escape_debug().to_string();
        InvalidValue(why.0.with_subject(format!("{path:.200}")))
    })
}

/// Splits a path into names, and drops those that are empty or `.`.
fn split_path(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|name| !matches!(*name, "" | "."))
        .collect()
}

fn join_path(names: &[&str]) -> Result<RelPath, InvalidValue> {
    RelPath::new(names.join("/"))
}

fn parse_time(text: &str) -> Result<DateTime<Utc>, InvalidValue> {
    // sr3 prints the fraction with `%g` and drops the first character. Below 0.0001 that leaves
    // `.00679016e-05` of `6.00679016e-05`, or `e-05` of `6e-05`. The leading digit is lost, so only
    // the whole second is known.
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let known = match text.split_once("e-") {
        Some((time, exponent)) if is_digits(exponent) => time.split('.').next().unwrap_or(time),
        _ => text,
    };
    let parsed = NaiveDateTime::parse_from_str(known, TIME_FORMAT).map_err(|_| {
        InvalidValue(cause!(
            "not-sr3-time",
            "{text} is not a time such as 20260101T060000.5",
            text = format!("{text:.40}")
        ))
    })?;
    time::check(parsed.and_utc())
}

/// Parses a field that is a JSON number, or a number in a string.
fn parse_number(value: &Value, radix: u32, field: &str) -> Result<u64, InvalidValue> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let read = i64::from_str_radix(&text, radix)
        .ok()
        .and_then(|number| number.try_into().ok());
    read.ok_or_else(|| {
        InvalidValue(cause!(
            "field-not-number",
            "its `{field}` is not a number",
            field
        ))
    })
}

impl RawSr3Notice {
    fn notice(&self) -> Result<Sr3Notice, InvalidValue> {
        let method = self
            .identity
            .as_ref()
            .and_then(|identity| identity["method"].as_str());
        // An operation is a key of `fileOp`, or else takes the place of the checksum's method.
        let has_operation = |name| self.file_op.contains_key(name) || method == Some(name);
        let event = if has_operation("remove") && has_operation("directory") {
            Sr3Event::RemoveFolder
        } else if has_operation("remove") {
            Sr3Event::Remove
        } else if has_operation("directory") {
            Sr3Event::MakeFolder { url: self.url() }
        } else if has_operation("link") {
            Sr3Event::Symlink
        } else if self.blocks.is_some() {
            return Err(InvalidValue(cause!(
                "sr3-block",
                "it is one block of a file; have its producer post whole files"
            )));
        } else {
            Sr3Event::File(self.file(method)?)
        };
        Ok(Sr3Notice {
            path: join_path(&split_path(self.rename.as_ref().unwrap_or(&self.rel_path)))?,
            published: parse_time(&self.pub_time)?,
            event,
            renamed_from: self
                .file_op
                .get("rename")
                .and_then(Value::as_str)
                .map(Into::into),
        })
    }

    /// Returns the checksum if its method is SHA-512 or MD5. The other methods give nothing to
    /// check.
    fn checksum(&self, method: Option<&str>) -> Result<Option<Sr3Checksum>, InvalidValue> {
        if !matches!(method, Some("sha512" | "md5")) {
            return Ok(None);
        }
        let parsed = self
            .identity
            .as_ref()
            .map(Sr3Checksum::deserialize)
            .transpose();
        parsed.map_err(|_| {
            InvalidValue(cause!(
                "sr3-identity-without-value",
                "its `identity` has no `value`"
            ))
        })
    }

    fn file(&self, method: Option<&str>) -> Result<Sr3File, InvalidValue> {
        let identity = self.checksum(method)?;
        let size = self
            .size
            .as_ref()
            .map(|size| parse_number(size, 10, "size"))
            .transpose()?;
        let mode = self
            .mode
            .as_ref()
            .map(|mode| parse_number(mode, 8, "mode"))
            .transpose()?;
        let mtime = parse_time(self.mtime.as_ref().unwrap_or(&self.pub_time))?;
        // Inline content can be wrong, for example when its line ends were changed. Then it is
        // ignored, and the file is downloaded.
        let is_as_announced = |bytes: &Bytes| {
            let matches_bytes =
                |checksum: &Sr3Checksum| checksum.matches(&bytes[..]).unwrap_or(false);
            size.is_none_or(|size| size == bytes.len() as u64)
                && identity.as_ref().is_none_or(matches_bytes)
        };
        let content = self
            .content
            .as_ref()
            .and_then(RawSr3Content::bytes)
            .filter(is_as_announced);
        let (hash, size) = match &content {
            Some(bytes) => (Hash::of(bytes), Some(bytes.len() as u64)),
            None => (
                Hash::of(json!([identity, size, mtime]).to_string().as_bytes()),
                size,
            ),
        };
        Ok(Sr3File {
            version: Version {
                hash,
                size: size.unwrap_or(0),
                mtime,
                mode: mode.unwrap_or(0o644) as u32 & 0o777,
            },
            has_size: size.is_some(),
            checksum: identity,
            url: self.url(),
            content,
        })
    }

    fn url(&self) -> String {
        let rest = match self.retrieve_path.as_ref().filter(|path| !path.is_empty()) {
            // A `retrievePath` may have a query, so it is not escaped.
            Some(path) => path.clone(),
            None => utf8_percent_encode(&self.rel_path, ESCAPED_IN_PATH).to_string(),
        };
        format!(
            "{}/{}",
            self.base_url.trim_end_matches('/'),
            rest.trim_start_matches('/')
        )
    }
}

impl RawSr3Content {
    fn bytes(&self) -> Option<Bytes> {
        match self.encoding.as_str() {
            "base64" => BASE64_STANDARD.decode(&self.value).ok().map(Bytes::from),
            "utf-8" => Some(self.value.clone().into()),
            _ => None,
        }
    }
}

/// A file that a Towpath producer announces to Sarracenia.
pub struct Sr3OfferedFile {
    pub version: Version,
    /// What follows the base URL in the file's URL.
    pub retrieve_path: String,
    /// With `None`, the subscriber computes the checksum while it downloads.
    pub checksum: Option<Sr3Checksum>,
    pub content: Option<Bytes>,
}

/// Returns the routing key and the body that announce `file`, or without a file the removal of
/// `path`. Returns `None` if the path is not UTF-8.
pub fn encode(
    base_url: &str,
    path: &RelPath,
    file: Option<Sr3OfferedFile>,
) -> Option<(String, Vec<u8>)> {
    let rel_path = str::from_utf8(path.as_bytes()).ok()?;
    let mut notice = match file {
        Some(file) => file_fields(file),
        None => json!({ "fileOp": { "remove": "" } }),
    };
    notice["pubTime"] = format_time(Utc::now()).into();
    notice["baseUrl"] = base_url.into();
    notice["relPath"] = rel_path.into();
    let folders = rel_path.split('/').take(path.names().count() - 1);
    let words = folders.map(|name| name.replace('#', "%23").replace('*', "%2a"));
    Some((topic::joined("v03", words), notice.to_string().into()))
}

/// Returns the fields of a notice that describe the file.
fn file_fields(file: Sr3OfferedFile) -> Value {
    let identity = match file.checksum {
        Some(checksum) => json!(checksum),
        // `cod` means "calculate on download".
        None => json!({ "method": "cod", "value": "sha512" }),
    };
    let mut fields = json!({
        "retrievePath": file.retrieve_path,
        "size": file.version.size,
        "mtime": format_time(file.version.mtime),
        "atime": format_time(file.version.mtime),
        "mode": format!("{:o}", file.version.mode),
        "identity": identity,
    });
    if let Some(content) = file.content {
        fields["content"] =
            json!({ "encoding": "base64", "value": BASE64_STANDARD.encode(content) });
    }
    fields
}

fn format_time(time: DateTime<Utc>) -> String {
    time.format("%Y%m%dT%H%M%S%.9f").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MD5_OF_HI: &str = "SfaKXIST7CwL9ImCHCH8Ow==";

    fn notice(overrides: Value) -> Result<Sr3Notice, String> {
        let mut notice = json!({"pubTime": "20260101T060000.1234567891", "baseUrl": "http://h/d/", "relPath": "/a//b c#"});
        notice
            .as_object_mut()
            .unwrap()
            .extend(overrides.as_object().unwrap().clone());
        decode(notice.to_string().as_bytes()).map_err(|why| why.to_string())
    }

    fn read(overrides: Value) -> Result<(String, Sr3Event), String> {
        notice(overrides).map(|notice| (notice.path.to_string(), notice.event))
    }

    fn file(overrides: Value) -> Sr3File {
        match read(overrides).unwrap() {
            (_, Sr3Event::File(file)) => file,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn each_operation_is_told_apart() {
        for (overrides, event) in [
            (json!({"fileOp": {"remove": ""}}), Sr3Event::Remove),
            (
                json!({"integrity": {"method": "remove", "value": "x"}}),
                Sr3Event::Remove,
            ),
            (
                json!({"fileOp": {"directory": ""}}),
                Sr3Event::MakeFolder {
                    url: "http://h/d/a//b%20c%23".into(),
                },
            ),
            (
                json!({"fileOp": {"remove": "", "directory": ""}}),
                Sr3Event::RemoveFolder,
            ),
            (json!({"fileOp": {"link": "/etc"}}), Sr3Event::Symlink),
        ] {
            assert_eq!(read(overrides), Ok(("a/b c#".into(), event)));
        }
    }

    #[test]
    fn a_file_is_read_however_its_producer_spells_it() {
        let plain = file(
            json!({"size": "2", "mode": "4755", "identity": {"method": "cod", "value": "sha512"}}),
        );
        assert_eq!(plain.version.size, 2);
        assert_eq!(plain.version.mode, 0o755);
        assert_eq!(plain.checksum, None);
        assert_eq!(
            plain.version.mtime.to_rfc3339(),
            "2026-01-01T06:00:00.123456789+00:00"
        );
        assert_eq!(plain.url, "http://h/d/a//b%20c%23");
        assert_eq!(
            file(json!({"retPath": "get?id=1"})).url,
            "http://h/d/get?id=1"
        );
        assert_eq!(read(json!({"rename": "/as/this"})).unwrap().0, "as/this");
        assert_eq!(file(json!({"rename": "/as/this"})).url, plain.url);
    }

    #[test]
    fn a_time_with_an_exponent_is_its_whole_second() {
        for time in [
            "20260101T000007.00679016e-05",
            "20260101T000007e-05",
            "20260101T000007",
        ] {
            let times = json!({"pubTime": time, "mtime": time});
            assert_eq!(
                notice(times.clone()).unwrap().published.to_rfc3339(),
                "2026-01-01T00:00:07+00:00"
            );
            assert_eq!(
                file(times).version.mtime.to_rfc3339(),
                "2026-01-01T00:00:07+00:00"
            );
        }
    }

    #[test]
    fn a_former_name_is_never_guessed() {
        for (old_name, base_dir, former) in [
            ("/srv/feed/tmp/x", "/srv/feed/", Some("tmp/x")),
            ("/srv/feed/x", "/", Some("srv/feed/x")),
            ("tmp/x", "/srv/feed", Some("tmp/x")),
            ("D:/feed/x", "D:/feed", Some("x")),
            ("/srv/feeder/x", "/srv/feed", None),
            ("/srv/feed/../x", "/srv/feed", None),
        ] {
            let found = notice(json!({"fileOp": {"rename": old_name}}))
                .unwrap()
                .previous_path(base_dir);
            assert_eq!(
                found.map(|path| path.to_string()).as_deref(),
                former,
                "{old_name}"
            );
        }
    }

    #[test]
    fn content_counts_only_if_it_is_what_was_announced() {
        let identity = json!({"method": "md5", "value": MD5_OF_HI});
        let inline = |value| {
            file(json!({"identity": identity, "content": {"encoding": "utf-8", "value": value}}))
        };
        assert_eq!(inline("hi").content, Some("hi".into()));
        assert_eq!(inline("hi").version.hash, Hash::of(b"hi"));
        assert_eq!(inline("ho").content, None);
    }

    #[test]
    fn a_bad_notice_is_refused_with_its_cause() {
        for (overrides, cause) in [
            (json!({"relPath": "../x"}), "\"..\""),
            (json!({"relPath": 5}), "not a v03 notice"),
            (json!({"size": -1}), "b c#: its `size`"),
            (json!({"mtime": "yesterday"}), "not a time"),
            (json!({"identity": {"method": "sha512"}}), "no `value`"),
            (json!({"blocks": {"number": 1}}), "one block"),
        ] {
            assert!(
                read(overrides.clone()).unwrap_err().contains(cause),
                "{overrides}"
            );
        }
    }

    #[test]
    fn what_is_announced_is_read_back() {
        let path = RelPath::new("v1.2/#/f").unwrap();
        let version = Version {
            hash: Hash::of(b"hi"),
            size: 2,
            mtime: parse_time("20260101T060000.5").unwrap(),
            mode: 0o640,
        };
        let offered = Sr3OfferedFile {
            version,
            retrieve_path: "t".into(),
            checksum: Sr3Checksum::of(&b"hi"[..]).ok(),
            content: Some("hi".into()),
        };
        let (key, body) = encode("http://h/", &path, Some(offered)).unwrap();
        assert_eq!(key, "v03.v1.2.%23");
        let notice = decode(&body).unwrap();
        assert_eq!(notice.path, path);
        assert!(matches!(notice.event, Sr3Event::File(file) if file.version == version));
    }
}
