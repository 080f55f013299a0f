//! Any bytes as a token, as a directory that the monitor has signed, and as a frame's body and headers.

#![no_main]

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use libfuzzer_sys::fuzz_target;
use serde_json::json;
use towpath_wire::trust::{FrameSerial, Invitation, NodeKeys, SealFor, ShareKey, SignedDirectory};
use towpath_wire::{Exchange, Frame, compress};

static KEYS: LazyLock<NodeKeys> = LazyLock::new(NodeKeys::generate);

fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    if let Ok(invitation) = text.parse::<Invitation>() {
        assert_eq!(invitation.token(), text.trim());
    }
    check_directory(&compress(input));
    check_frame(input, &text);
});

fn check_directory(packed: &[u8]) {
    let directory = BASE64_STANDARD.encode(packed);
    let signed = json!({ "directory": directory, "signature": KEYS.sign("directory", &[directory.as_bytes()]) });
    if let Ok(opened) = serde_json::from_value::<SignedDirectory>(signed)
        .unwrap()
        .verify(&KEYS.public())
    {
        assert_eq!(
            opened.sign(&KEYS).unwrap().verify(&KEYS.public()),
            Ok(opened)
        );
    }
}

/// Each line that has a space is a header too.
fn check_frame(body: &[u8], text: &str) {
    let headers = text.lines().filter_map(|line| line.split_once(' '));
    let headers = headers
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let routing_key = "centre.grid".into();
    let body = body.to_vec().into();
    let plain = Frame {
        exchange: Exchange::Data,
        routing_key,
        headers,
        body,
        expires_after: None,
    };
    let node = "harbour".parse().unwrap();
    let key = ShareKey::random("grid".parse().unwrap());
    let _ = (plain.serial(), plain.key_id());
    assert!(!plain.is_signed_by(&KEYS.public()));
    assert_eq!(
        (plain.unsealed_with(&key), plain.unsealed_for(&node, &KEYS)),
        (None, None)
    );

    let mut sealed = plain.clone();
    sealed.seal(SealFor::Share(&key)).unwrap();
    sealed.sign(
        &KEYS,
        FrameSerial {
            run: 1,
            number: 1,
            directory_version: 1,
        },
    );
    assert!(sealed.is_signed_by(&KEYS.public()));
    assert_eq!(sealed.unsealed_with(&key).unwrap().body, plain.body);
}
