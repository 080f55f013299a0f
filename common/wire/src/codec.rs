//! Turns a [`Message`] into a [`Frame`] and back. No other code does that.
//!
//! A frame's body is one JSON object. Two things bypass serde, for speed: a packet's raw bytes
//! follow the JSON, and the `tables` of rows are copied in and out as JSON text.

use std::collections::BTreeMap;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cause::beside;
use crate::frame::PAYLOAD_AT_HEADER;
use crate::mail::LetterBatch;
use crate::message::VERSION;
use crate::routing::route::MessageRoute;
use crate::size_limit::check_message_size;
use crate::{
    Body, Frame, InvalidValue, MAX_MESSAGE_BYTES, Message, Name, RowNotice, RowResult, cause,
};

/// A response repeats its request's id, and a response with a full packet has little room to spare.
const MAX_ID_BYTES: usize = 255;
/// A larger message is sent without the codes of its causes, so that codes never take a message
/// past the size limit.
const MAX_BYTES_WITH_CODES: usize = MAX_MESSAGE_BYTES - (64 << 10);
/// The first bytes of every zstd frame.
const ZSTD_MAGIC: [u8; 4] = 0xFD2F_B528_u32.to_le_bytes();

/// Makes the frame for a message, not yet sealed or signed. Fails if it would be too large.
pub fn encode(message: &Message) -> Result<Frame, InvalidValue> {
    let route = MessageRoute::of(message);
    let mut body = to_json(message)?;
    let mut headers = BTreeMap::new();
    if let Body::Packet(packet)
    | Body::Letters(LetterBatch {
        packet: Some(packet),
        ..
    }) = &message.body
    {
        headers.insert(PAYLOAD_AT_HEADER.to_owned(), body.len().to_string());
        body.extend_from_slice(&packet.payload);
    }
    check_message_size(&body)?;
    Ok(Frame {
        exchange: route.exchange,
        routing_key: route.routing_key,
        headers,
        body: body.into(),
        expires_after: route.expires_after,
    })
}

/// Returns the message's JSON without a packet's payload, and without checking its size.
pub fn to_json(message: &Message) -> Result<Vec<u8>, InvalidValue> {
    let unwritable = |error: serde_json::Error| InvalidValue(error.to_string().into());
    let mut json = serde_json::to_vec(message).map_err(unwritable)?;
    if json.len() > MAX_BYTES_WITH_CODES && memchr::memmem::find(&json, br#"_coded":"#).is_some() {
        let mut fields = serde_json::to_value(message).map_err(unwritable)?;
        beside::remove_codes(&mut fields);
        json = serde_json::to_vec(&fields).map_err(unwritable)?;
    }
    let tables = match &message.body {
        Body::Rows(RowNotice { tables, .. }) | Body::RowResult(RowResult { tables, .. }) => {
            tables.as_ref()
        }
        _ => None,
    };
    let Some(tables) = tables else {
        return Ok(json);
    };
    // The rows are JSON already, so they are spliced in as the object's last field.
    let without_closing_brace = &json[..json.len() - 1];
    Ok([without_closing_brace, br#","tables":"#, tables, b"}"].concat())
}

/// Parses and checks a frame that is not sealed, or has been unsealed. It does not check the
/// signature.
pub fn decode(frame: &Frame) -> Result<Message, InvalidValue> {
    check_message_size(&frame.body)?;
    if frame.body.starts_with(&ZSTD_MAGIC) {
        return Err(InvalidValue(cause!(
            "message-compressed",
            "the message is compressed, and is damaged or would be over 1 MiB"
        )));
    }
    let mut json = frame.body.clone();
    let payload_at = frame
        .headers
        .get(PAYLOAD_AT_HEADER)
        .and_then(|at| at.parse().ok())
        .unwrap_or(usize::MAX);
    let payload = json.split_off(payload_at.min(json.len()));
    let tables = take_tables(&mut json);
    let mut message: Message =
        serde_json::from_slice(&json).map_err(|error| explain_parse_error(&json, &error))?;
    check_envelope(&message, frame)?;
    match &mut message.body {
        Body::Packet(packet)
        | Body::Letters(LetterBatch {
            packet: Some(packet),
            ..
        }) => packet.payload = payload,
        Body::Rows(rows) => rows.tables = tables,
        Body::RowResult(result) => result.tables = tables,
        _ => {}
    }
    Ok(message)
}

/// Says why `json` is not a message. Another format version explains any other error, so it is
/// looked for first.
fn explain_parse_error(json: &[u8], error: &serde_json::Error) -> InvalidValue {
    #[derive(Deserialize)]
    struct WithVersion {
        v: u32,
    }
    if let Ok(WithVersion { v }) = serde_json::from_slice(json)
        && v != VERSION
    {
        return unsupported_version(v);
    }
    if error.is_data() {
        InvalidValue(cause!(
            "message-breaks-format",
            "the message breaks the format: {why}",
            why = format!("{:.200}", error.to_string())
        ))
    } else {
        InvalidValue(cause!(
            "message-not-json",
            "the message is not JSON: {why}",
            why = error
        ))
    }
}

/// Checks the fields that every message has.
fn check_envelope(message: &Message, frame: &Frame) -> Result<(), InvalidValue> {
    if message.v != VERSION {
        return Err(unsupported_version(message.v));
    }
    if message.id.len() > MAX_ID_BYTES {
        return Err(InvalidValue(cause!(
            "message-id-too-long",
            "the message's `id` is longer than {limit} bytes",
            limit = MAX_ID_BYTES
        )));
    }
    if !is_routed_from(frame, &message.source) {
        return Err(InvalidValue(cause!(
            "message-wrong-source",
            "the message claims to be from {node}, but its routing key is not",
            node = message.source
        )));
    }
    Ok(())
}

/// Whether the frame's routing key starts with `source`. The broker can restrict a login to its
/// own routing keys, but cannot check the source that a body names.
fn is_routed_from(frame: &Frame, source: &Name) -> bool {
    frame.routing_key.split('.').next() == Some(source.as_str())
}

/// Cuts the value of `tables` out of `json`, and leaves `null` in its place. So the rows are parsed
/// only once, by the crate that knows their types.
fn take_tables(json: &mut Bytes) -> Option<Bytes> {
    #[derive(Deserialize)]
    struct WithTables<'a> {
        #[serde(borrow)]
        tables: &'a RawValue,
    }
    // Most messages have no rows, and a search finds that out faster than a parse.
    memchr::memmem::find(json, br#""tables""#)?;
    let found: WithTables = serde_json::from_slice(json).ok()?;
    let tables = json.slice_ref(found.tables.get().as_bytes());
    let start = tables.as_ptr().addr() - json.as_ptr().addr();
    *json = [&json[..start], b"null", &json[start + tables.len()..]]
        .concat()
        .into();
    Some(tables)
}

/// Reads only the `id` and `source` of a message that [`decode`] rejects, so that its sender can be
/// answered. Returns `None` if they are unreadable, or the routing key names another sender.
pub fn decode_envelope(frame: &Frame) -> Option<Message> {
    #[derive(Deserialize)]
    struct IdAndSource {
        id: String,
        source: Name,
    }
    let IdAndSource { id, source } = serde_json::from_slice(&frame.body).ok()?;
    if !is_routed_from(frame, &source) {
        return None;
    }
    Some(Message {
        id,
        ..Message::new(source, None, Body::Unknown)
    })
}

/// Reads only the `sent_at` of a message, even if the rest of it is invalid.
pub fn decode_sent_at(frame: &Frame) -> Option<DateTime<Utc>> {
    #[derive(Deserialize)]
    struct WithSentAt {
        sent_at: DateTime<Utc>,
    }
    // `serde_json::from_slice` would reject the payload that may follow the JSON.
    let mut json = serde_json::Deserializer::from_slice(&frame.body);
    Some(WithSentAt::deserialize(&mut json).ok()?.sent_at)
}

fn unsupported_version(v: u32) -> InvalidValue {
    InvalidValue(cause!(
        "message-other-version",
        "the message has format version {version}, and this release reads {known}: upgrade Towpath",
        version = v,
        known = VERSION
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Exchange, Hash, MAX_PACKET_BYTES, Notice, Packet};

    fn put(path: &str) -> Value {
        json!({"seq": 1, "op": "put", "path": path, "size": 2, "mtime": "2026-01-01T00:00:00Z",
               "mode": 0o4755, "blake3": Hash::of(b"hi"), "content": "aGk=", "later": true})
    }

    fn notice(items: Value) -> Value {
        json!({"v": 1, "kind": "files", "source": "jx", "share": "grid", "epoch": "e", "items": items})
    }

    fn read(key: &str, body: impl ToString) -> Result<Message, InvalidValue> {
        decode(&Frame {
            exchange: Exchange::Data,
            routing_key: key.into(),
            headers: BTreeMap::new(),
            body: body.to_string().into(),
            expires_after: None,
        })
    }

    fn files(message: Message) -> Notice {
        match message.body {
            Body::Files(notice) => notice,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_notice_comes_back_as_it_was_sent() {
        let message = read("jx.grid", notice(json!([put("temp/a.b/c")]))).unwrap();
        let frame = encode(&message).unwrap();
        assert_eq!(frame.exchange, Exchange::Data);
        assert_eq!(frame.routing_key, "jx.grid.temp.a%2Eb");
        assert_eq!(decode(&frame).unwrap(), message);
        assert_eq!(files(message).items.valid[0].version().unwrap().mode, 0o755);
    }

    #[test]
    fn rows_are_plain_json_and_come_back_as_they_were_written() {
        let tables = r#"[{"table": "t", "rows": [[1.10, "}"]]}]"#;
        let marks = r#""epoch": "e", "seq": 2, "after": {"epoch": "d", "seq": 1}"#;
        let body = format!(
            r#"{{"v": 1, "tables": {tables}, "kind": "rows", "source": "jx", "share": "rain", {marks}}}"#
        );
        let message = read("jx.rain", body).unwrap();
        assert!(matches!(&message.body, Body::Rows(rows) if rows.tables == Some(tables.into())));
        let frame = encode(&message).unwrap();
        assert_eq!(
            serde_json::from_slice::<Value>(&frame.body).unwrap()["tables"][0]["table"],
            "t"
        );
        assert_eq!(frame.routing_key, "jx.rain");
        assert_eq!(decode(&frame).unwrap(), message);
    }

    #[test]
    fn the_largest_packet_fits_a_message_and_travels_raw() {
        let name = || "n".repeat(60).parse().unwrap();
        let packet = Packet::new(vec![0xff; MAX_PACKET_BYTES as usize].into(), false);
        let message = Message {
            reply_to: Some("f".repeat(32)),
            ..Message::new(name(), Some(name()), Body::Packet(packet))
        };
        assert!(decode(&encode(&message).unwrap()).unwrap() == message);
    }

    #[test]
    fn a_bad_item_spoils_no_other() {
        let mut forged = put("forged");
        forged["content"] = json!("aG8=");
        let bare = json!({"seq": 3, "op": "put", "path": "bare"});
        let json = notice(json!([put("../x"), forged, bare, put("good")]));
        let items = files(read("jx.grid", json).unwrap()).items;
        assert_eq!(items.valid.len(), 1);
        let reasons: Vec<_> = items
            .rejected
            .iter()
            .map(|item| item.reason.to_string())
            .collect();
        assert_eq!(
            reasons,
            [
                "the path has \".\" or \"..\" in it",
                "`content` does not match `size` and `blake3`",
                "the item lacks `blake3`"
            ]
        );
    }

    #[test]
    fn a_bad_message_is_refused_with_its_cause() {
        let cases = [
            ("jx.grid", "<html>".to_owned(), "not JSON"),
            (
                "jx.grid",
                json!({"v": 1, "kind": "files", "source": "jx"}).to_string(),
                "missing field `share`",
            ),
            ("jx.grid", json!({"v": 2}).to_string(), "format version 2"),
            (
                "other.grid",
                notice(json!([])).to_string(),
                "claims to be from jx",
            ),
            (
                "jx.grid",
                " ".repeat(MAX_MESSAGE_BYTES + 1),
                "limit is 1 MiB",
            ),
            (
                "jx.grid",
                format!("{{\"x\":{}", "[".repeat(100_000)),
                "recursion limit",
            ),
        ];
        for (key, body, cause) in cases {
            let error = read(key, body).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_later_kind_is_no_error() {
        let message = read(
            "jx.grid",
            json!({"v": 1, "kind": "hologram", "source": "jx", "x": 1}),
        )
        .unwrap();
        assert_eq!(message.body, Body::Unknown);
    }

    #[test]
    fn an_item_weighs_no_less_than_its_json() {
        for path in ["a", &"\u{1}".repeat(900), &"温".repeat(80)] {
            let item = files(read("jx.grid", notice(json!([put(path)]))).unwrap())
                .items
                .valid
                .remove(0);
            assert!(item.max_encoded_size() >= serde_json::to_vec(&item).unwrap().len());
        }
    }
}
