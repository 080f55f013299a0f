//! Tests that each value is accepted at its limit and rejected past it. The messages are the
//! examples in `docs/messages`.

use std::path::Path;

use serde_json::{Value, json};
use towpath_wire::trust::{SealFor, ShareKey};
use towpath_wire::{
    Body, Exchange, Frame, InvalidValue, MAX_MESSAGE_BYTES, MAX_RELAY_HOPS, Message, Name, RelPath,
    decode, encode, topic,
};

/// The one time that all examples use.
const TIME: &str = "2026-01-01T06:00:00Z";

fn examples() -> impl Iterator<Item = String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/messages");
    folder
        .read_dir()
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap())
}

fn frame(body: String) -> Frame {
    let parsed = body.parse::<Value>().unwrap_or_default();
    let key = parsed["source"].as_str().unwrap_or("centre").into();
    Frame {
        exchange: Exchange::Data,
        routing_key: key,
        headers: Default::default(),
        body: body.into(),
        expires_after: None,
    }
}

/// Decodes a frame. An invalid item, or an invalid message inside a resend response, is an error
/// too.
fn read(frame: &Frame) -> Result<Message, InvalidValue> {
    let message = decode(frame)?;
    if let Body::ResendResponse(resent) = &message.body {
        for inner in &resent.messages {
            decode(&self::frame(inner.to_string()))?;
        }
    }
    let rejected = match &message.body {
        Body::Files(notice) => notice.items.rejected.first(),
        Body::JournalPage(page) => page.items.rejected.first(),
        _ => None,
    };
    match rejected {
        Some(item) => Err(item.reason.clone()),
        None => Ok(message),
    }
}

/// Returns the example of a notice, with `value` at the JSON pointer.
fn notice(pointer: &str, value: Value) -> Frame {
    let mut notice: Value =
        serde_json::from_str(include_str!("../../../docs/messages/files.json")).unwrap();
    *notice.pointer_mut(pointer).unwrap() = value;
    frame(notice.to_string())
}

/// Returns a valid message of exactly `size` bytes.
fn padded(size: usize) -> Frame {
    let example = include_str!("../../../docs/messages/head.json");
    frame(example.to_owned() + &" ".repeat(size - example.len()))
}

#[track_caller]
fn assert_limit(limit: usize, cause: &str, make: impl Fn(usize) -> Frame) {
    read(&make(limit)).unwrap();
    let refusal = read(&make(limit + 1)).unwrap_err().to_string();
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn every_example_comes_back_as_it_was_read() {
    for example in examples() {
        let message =
            read(&frame(example.clone())).unwrap_or_else(|why| panic!("{why}: {example}"));
        assert_ne!(message.body, Body::Unknown);
        assert_eq!(decode(&encode(&message).unwrap()), Ok(message));
    }
}

#[test]
fn a_message_has_its_limits() {
    assert_limit(MAX_MESSAGE_BYTES, "limit is 1 MiB", padded);
    assert_limit(255, "`id` is longer than 255", |length| {
        notice("/id", "i".repeat(length).into())
    });
    assert_limit(64, "epoch has 1 to 64", |length| {
        notice("/epoch", "e".repeat(length).into())
    });
    assert_limit(127, "recursion limit", |depth| {
        let open = "[".repeat(depth - 1);
        let close = "]".repeat(depth - 1);
        frame(format!(
            r#"{{"v": 1, "kind": "nudge", "source": "centre", "later": {open}{close}}}"#
        ))
    });
}

#[test]
fn an_item_has_its_limits() {
    assert_limit(4095, "longer than 4,095", |length| {
        notice("/items/0/path", "p".repeat(length).into())
    });
    assert_limit(MAX_RELAY_HOPS, "64 relays", |count| {
        notice("/items/0/trail", vec!["a.b"; count].into())
    });
    for field in ["/items/1/seq", "/items/1/size"] {
        assert_limit(i64::MAX as usize, "too large", |number| {
            notice(field, number.into())
        });
    }
}

#[test]
fn names_and_topics_have_their_limits() {
    assert_eq!(
        [60, 61].map(|length| "n".repeat(length).parse::<Name>().is_ok()),
        [true, false]
    );
    assert_eq!(
        [133, 134].map(|length| topic::check(&"t".repeat(length)).is_ok()),
        [true, false]
    );
    let deepest = RelPath::new("a/".repeat(2047) + "b").unwrap();
    assert_eq!(topic::key("a.b", &deepest).len(), 255);
}

#[test]
fn a_sealed_message_is_unpacked_up_to_the_limit_of_any_other() {
    let key = ShareKey::random("grid".parse().unwrap());
    assert_limit(MAX_MESSAGE_BYTES, "would be over 1 MiB", |size| {
        let mut sealed = padded(size);
        sealed.seal(SealFor::Share(&key)).unwrap();
        assert!(sealed.body.len() < 1000);
        sealed.unsealed_with(&key).unwrap()
    });
}

#[test]
fn no_time_comes_near_the_end_of_the_calendar() {
    for example in examples() {
        for (place, _) in example.match_indices(TIME) {
            let with = |time| {
                read(&frame(
                    [&example[..place], time, &example[place + TIME.len()..]].concat(),
                ))
            };
            for time in [
                "0000-01-01T00:00:00Z",
                "9999-12-31T23:59:59-12:00",
                "+10000-12-31T23:59:59Z",
            ] {
                with(time).unwrap();
            }
            for time in ["-0001-12-31T23:59:59Z", "+10001-01-01T00:00:00Z"] {
                let refusal = with(time).expect_err(&example[..place]).to_string();
                assert!(refusal.contains("the limits are 0 and 10000"), "{refusal}");
            }
        }
    }
}

#[test]
fn a_report_holds_no_report() {
    let report =
        |replies| json!({"v": 1, "kind": "report", "source": "centre", "replies": replies});
    let nested = report(json!([{"passed": report(json!([]))}]));
    assert!(
        read(&frame(nested.to_string()))
            .unwrap_err()
            .to_string()
            .contains("cannot hold another")
    );
}
