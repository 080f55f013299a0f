//! The `items` of some letters, a zero byte, and any payload. It gets its right hash, so that it is opened.

#![no_main]

use libfuzzer_sys::fuzz_target;
use serde_json::{Value, json};
use towpath_wire::mail::LetterBatch;
use towpath_wire::{
    Body, Chunk, Exchange, Frame, Hash, MAX_PACKET_BYTES, Message, Packet, decode, encode,
};

fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let items: Value = serde_json::from_slice(parts.next().unwrap_or_default()).unwrap_or_default();
    let payload = parts.next().unwrap_or_default();
    for zstd in [false, true] {
        let packet = json!({ "kind": "packet", "zstd": zstd, "blake3": Hash::of(payload) });
        let letters = json!({ "kind": "letters", "from": "PEKFMXH", "address": "CTUFMXH", "items": items, "packet": packet });
        let Some(Body::Packet(packet)) = read(packet, payload) else {
            panic!("no packet")
        };
        assert!(packet.unpack(1000).unwrap_or_default().len() <= 1000);
        if let Some(Body::Letters(letters)) = read(letters, payload) {
            check_letters(letters);
        }
    }

    assert_eq!(
        Packet::new(payload.to_vec().into(), true)
            .unpack(MAX_PACKET_BYTES)
            .unwrap(),
        payload
    );
    if let Ok(chunks) = Chunk::decode_list(payload, 1 << 30) {
        assert_eq!(Chunk::encode_list(&chunks), payload);
    }
});

fn read(mut message: Value, payload: &[u8]) -> Option<Body> {
    message["v"] = 1.into();
    message["source"] = "centre".into();
    let json = message.to_string();
    let headers = [("payload-at".into(), json.len().to_string())].into();
    let body = [json.as_bytes(), payload].concat().into();
    let frame = Frame {
        exchange: Exchange::Mail,
        routing_key: "centre".into(),
        headers,
        body,
        expires_after: None,
    };
    decode(&frame).ok().map(|message| message.body)
}

/// Each part lies within its letter, and all come back the same from being packed again.
fn check_letters(letters: LetterBatch) {
    let route = letters.route.clone();
    let Ok(parts) = letters.into_parts().expect("its hash is right") else {
        return;
    };
    for part in &parts {
        assert!(part.offset + part.bytes.len() as u64 <= part.header.size);
        assert!(!part.is_whole() || Hash::of(&part.bytes) == part.header.hash);
    }
    let body = Body::Letters(LetterBatch::new(route, parts.clone()));
    let Ok(frame) = encode(&Message::new("centre".parse().unwrap(), None, body)) else {
        return;
    };
    let Body::Letters(again) = decode(&frame).unwrap().body else {
        panic!("no letters")
    };
    assert_eq!(again.into_parts(), Some(Ok(parts)));
}
